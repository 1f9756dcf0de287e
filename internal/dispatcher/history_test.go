package dispatcher_test

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats-server/v2/server"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/queue"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/ratelimit/localquota"
	"github.com/mayfly-fleet/mayfly/tracing"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

// store is a NATS server whose log the test writes as dispatchers and workers would.
type stored struct {
	t    testing.TB
	nats *server.Server
}

func newStore(t testing.TB) stored {
	nats := must.Get(server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, StoreDir: t.TempDir()}))
	nats.Start()
	t.Cleanup(func() { nats.Shutdown(); nats.WaitForShutdown() })
	if !nats.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	return stored{t, nats}
}

func (s stored) connect(node string) *queue.Queue {
	_, key, _ := ed25519.GenerateKey(nil)
	q := must.Get(queue.Connect(store.Config{URL: s.nats.ClientURL(), Signer: audit.Signer{Node: node, Role: audit.Dispatcher, Key: key}, Logger: quiet}))
	s.t.Cleanup(q.Close)
	return q
}

func (s stored) dispatcher(name string) *dispatcher.Dispatcher {
	t, rules := s.t, must.Get(config.Load(""))
	quotas := must.Get(localquota.Open(localquota.Config{Dir: t.TempDir()}))
	tracer := must.Get(tracing.New(t.Context(), tracing.Config{Logger: quiet}))
	t.Cleanup(func() { tracer.Close(); must.Do(t, quotas.Close()) })
	return must.Get(dispatcher.New(t.Context(), dispatcher.Config{
		Options: dispatcher.Options{MaxStorage: 1 << 30}, Name: name, Queue: s.connect(name), Quotas: quotas, Tracer: tracer, Logger: quiet, Rules: rules,
	}))
}

// serve starts a dispatcher, and returns its URL.
func (s stored) serve(name string) string {
	t, d := s.t, s.dispatcher(name)
	listener := must.Get(dispatcher.Listen(t.Context(), "127.0.0.1:0", new(config.Config)))
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := d.Serve(t.Context(), listener); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(serving.Wait)
	return "http://" + listener.Addr().String()
}

// sent returns how many messages NATS has delivered, which is the measure of a list's work.
func (s stored) sent() int64 { return must.Get(s.nats.Varz(nil)).OutMsgs }

// write takes a job as far as status.
func write(ctx context.Context, q *queue.Queue, tenant string, job jobs.Job, status jobs.Status) error {
	request := &audit.Request{Time: time.Now(), Language: "python", MaxAttempts: 1, Labels: job.Labels}
	if status == jobs.Held {
		request.Guard, request.HeldUntil = &policy.Ruling{Action: policy.Hold}, time.Now().Add(time.Hour)
	}
	stored, err := q.Log.Submit(ctx, must.Get(joblog.NewSubmission(tenant, "tester", &job, request)))
	if err != nil || !status.Final() {
		return err
	}
	if err := stored.Start(ctx, ""); err != nil {
		return err
	}
	return stored.Finish(ctx, &jobs.Result{Status: status})
}

func get[T any](t *testing.T, url string) (document T) {
	t.Helper()
	response, err := http.DefaultClient.Do(must.Get(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)))
	must.Do(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s", url, response.Status)
	}
	must.Do(t, json.NewDecoder(response.Body).Decode(&document))
	return document
}

// ids returns the jobs of every page of a list.
func ids(t *testing.T, url string) (all []string) {
	for cursor := ""; ; {
		page := get[api.JobList](t, url+"&cursor="+cursor)
		for _, job := range page.Jobs {
			all = append(all, job.ID)
		}
		if cursor = page.Next; cursor == "" {
			return all
		}
	}
}

// One dispatcher sees the jobs happen. The other starts afterwards, and has to read back.
func TestAPageOfJobsTakesAPageOfWork(t *testing.T) {
	total := tier.Size(t, 1000, 100_000)
	s, ctx := newStore(t), t.Context()
	early, q := s.serve("early"), s.connect("writer")
	must.Do(t, q.Attach(ctx))
	rare := jobs.Job{ID: "rare", Session: "rare", Labels: map[string]string{"kind": "rare"}}
	must.Do(t, write(ctx, q, "default", rare, jobs.Timeout), write(ctx, q, "another", rare, jobs.Timeout))
	var writers errgroup.Group
	writers.SetLimit(32)
	for i := range total {
		job := jobs.Job{ID: fmt.Sprint(i), Session: fmt.Sprint("s", i%10), Labels: map[string]string{"kind": fmt.Sprint(i % 4), "n": fmt.Sprint(i)}}
		writers.Go(func() error { return write(ctx, q, "default", job, []jobs.Status{jobs.Failed, jobs.OK, jobs.OK}[i%3]) })
	}
	must.Do(t, writers.Wait())
	last := must.Get(q.Log.Storage(ctx)).Last
	must.Do(t, write(ctx, q, "default", jobs.Job{ID: "held", Session: "s0"}, jobs.Held), write(ctx, q, "another", jobs.Job{ID: "theirs"}, jobs.Held))
	counted := func(url string) func() bool {
		return func() bool {
			stats := get[api.Stats](t, url+"/v1/stats?window=24h")
			return !stats.Partial && stats.Window.Finished == total+1 && stats.Held == 1
		}
	}
	must.Eventually(t, "the first dispatcher has counted every job", counted(early))
	must.Do(t, q.Log.SaveCheckpoint(ctx, last+1))

	late := s.serve("late")
	get[api.Health](t, late+"/healthz")
	began := time.Now()
	if cold := get[api.JobList](t, late+"/v1/jobs?limit=50"); len(cold.Jobs) != 50 || cold.Jobs[0].ID != "held" {
		t.Errorf("before the index is read, the first page is %v", cold.Jobs)
	}
	t.Logf("first page after a start: %v", time.Since(began))
	if got := ids(t, late+"/v1/jobs?status=timeout"); !slices.Equal(got, []string{"rare"}) {
		t.Errorf("while the index is read, the jobs that timed out are %v", got)
	}
	must.Eventually(t, "the second dispatcher has counted every job", counted(late))
	t.Logf("index read after %v", time.Since(began))

	for query, want := range map[string]int{
		"": 50, "cursor=" + fmt.Sprint(last/2): 50, "session=s3": 50, "status=failed": 50, "label=kind=2": 50,
		"session=rare": 1, "status=timeout": 1, "label=kind=rare": 1, "status=held": 1, "session=s7&status=ok&label=n=7&label=kind=3": 1,
		"label=kind=none": 0, "status=queued": 0,
	} {
		before, began := s.sent(), time.Now()
		page := get[api.JobList](t, late+"/v1/jobs?limit=50&"+query)
		took, work := time.Since(began), s.sent()-before
		t.Logf("%-45q %2d jobs, %3d messages, %v", query, len(page.Jobs), work, took)
		if len(page.Jobs) != want || (page.Next != "") != (want == 50) || work > 300 { // with room for heartbeats
			t.Errorf("%q: %d jobs and next %q for %d messages, want %d jobs", query, len(page.Jobs), page.Next, work, want)
		}
		if diff := cmp.Diff(get[api.JobList](t, early+"/v1/jobs?limit=50&"+query), page); diff != "" {
			t.Errorf("%q: the dispatchers disagree:\n%s", query, diff)
		}
	}
	if all := ids(t, late+"/v1/jobs?limit=333"); len(all) != total+2 || len(slices.Compact(slices.Sorted(slices.Values(all)))) != len(all) {
		t.Errorf("the pages have %d jobs, want each of %d once", len(all), total+2)
	}

	first := get[api.SessionList](t, late+"/v1/sessions?limit=10")
	second := get[api.SessionList](t, early+"/v1/sessions?limit=10&cursor="+first.Next)
	if newest := first.Sessions[0]; newest.ID != "s0" || newest.Finished != total/10 || newest.Unfinished != 1 {
		t.Errorf("the latest session is %+v", newest)
	}
	if len(second.Sessions) != 1 || second.Sessions[0].ID != "rare" || second.Sessions[0].Finished != 1 || second.Next != "" {
		t.Errorf("the second page of sessions is %+v", second)
	}
}

func TestADispatcherThatLagsListsAJobOnce(t *testing.T) {
	s, ctx := newStore(t), t.Context()
	lagging := httptest.NewServer(s.dispatcher("lagging").Lagging())
	defer lagging.Close()
	q := s.connect("writer")
	must.Do(t, q.Attach(ctx), write(ctx, q, "default", jobs.Job{ID: "slow"}, jobs.Queued), write(ctx, q, "default", jobs.Job{ID: "held"}, jobs.Held))
	want := []string{"held"}
	for i := range 200 { // more records than a list reads at once
		want = append(want, fmt.Sprint(i))
		must.Do(t, write(ctx, q, "default", jobs.Job{ID: fmt.Sprint(i)}, jobs.OK))
	}
	must.Do(t, must.Get(q.Log.Load(ctx, joblog.Key{Tenant: "default", ID: "slow"})).Cancel(ctx, "tester"))
	want = append(want, "slow")
	slices.Reverse(want)
	if diff := cmp.Diff(want, ids(t, lagging.URL+"/v1/jobs?limit=1000")); diff != "" {
		t.Error(diff)
	}
}

func TestAJobThatFinishesBetweenPagesIsListedOnce(t *testing.T) {
	s, ctx := newStore(t), t.Context()
	lagging := httptest.NewServer(s.dispatcher("lagging").Lagging())
	defer lagging.Close()
	current, q := s.serve("current"), s.connect("writer")
	must.Do(t, q.Attach(ctx))
	var want []string
	for i := range 20 {
		want = append(want, fmt.Sprintf("%02d", i))
		must.Do(t, write(ctx, q, "default", jobs.Job{ID: want[i]}, []jobs.Status{jobs.Held, jobs.Held, jobs.OK}[i%3]))
	}
	first := get[api.JobList](t, current+"/v1/jobs?limit=3")
	for _, id := range want {
		must.Do(t, must.Get(q.Log.Load(ctx, joblog.Key{Tenant: "default", ID: id})).Cancel(ctx, "tester"))
	}
	must.Eventually(t, "all are in the index", func() bool { return get[api.Stats](t, current+"/v1/stats").Window.Finished == len(want) })

	for _, url := range []string{current, lagging.URL} {
		var got []string
		for page := first; ; page = get[api.JobList](t, url+"/v1/jobs?limit=3&cursor="+page.Next) {
			for _, job := range page.Jobs {
				got = append(got, job.ID)
			}
			if page.Next == "" {
				break
			}
		}
		if diff := cmp.Diff(want, slices.Sorted(slices.Values(got))); diff != "" {
			t.Error(diff)
		}
	}
}

func TestALabelMayHaveEqualsSigns(t *testing.T) {
	s, ctx := newStore(t), t.Context()
	url, q := s.serve("one"), s.connect("writer")
	must.Do(t, q.Attach(ctx))
	for id, labels := range map[string]map[string]string{"name": {"a=b": "c"}, "value": {"a": "b=d"}} {
		must.Do(t, write(ctx, q, "default", jobs.Job{ID: id, Labels: labels}, jobs.OK))
	}
	must.Eventually(t, "both are in the index", func() bool { return get[api.Stats](t, url+"/v1/stats").Window.Finished == 2 })
	for label, id := range map[string]string{"a=b=c": "name", "a=b=d": "value"} {
		if got := ids(t, url+"/v1/jobs?label="+label); !slices.Equal(got, []string{id}) {
			t.Errorf("%s: got %v, want %s", label, got, id)
		}
	}
}

func TestWhatTheRetentionTakesLeavesListsAndStatistics(t *testing.T) {
	s, ctx := newStore(t), t.Context()
	url, q := s.serve("one"), s.connect("writer")
	must.Do(t, q.Attach(ctx), write(ctx, q, "default", jobs.Job{ID: "old", Session: "old"}, jobs.OK))
	kept := must.Get(q.Log.Storage(ctx)).Last + 1
	must.Do(t, write(ctx, q, "default", jobs.Job{ID: "new", Session: "new"}, jobs.OK))
	must.Eventually(t, "both are in the index", func() bool { return get[api.Stats](t, url+"/v1/stats").Window.Finished == 2 })

	must.Do(t, q.Log.Prune(ctx, time.Now(), kept))
	if got := ids(t, url+"/v1/jobs?limit=1"); !slices.Equal(got, []string{"new"}) {
		t.Errorf("the jobs are %v", got)
	}
	if list := get[api.SessionList](t, url+"/v1/sessions"); len(list.Sessions) != 1 || list.Sessions[0].ID != "new" || list.Partial {
		t.Errorf("the sessions are %+v", list)
	}
	if stats := get[api.Stats](t, url+"/v1/stats"); stats.Window.Finished != 1 || stats.Partial {
		t.Errorf("%d jobs are counted, and partial is %v", stats.Window.Finished, stats.Partial)
	}
}
