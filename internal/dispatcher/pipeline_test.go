package dispatcher_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/queue"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// pipeline is two dispatchers, and the test as their worker.
type pipeline struct {
	t        *testing.T
	one, two string // URLs
	q        *queue.Queue
}

func newPipeline(t *testing.T) pipeline {
	s := newStore(t)
	p := pipeline{t, s.serve("one"), s.serve("two"), s.connect("writer")}
	must.Do(t, p.q.Attach(t.Context()))
	return p
}

// add writes a job with a label "run", and another tenant's twin of it.
func (p pipeline) add(id, session, run string, status jobs.Status) {
	job := jobs.Job{ID: id, Session: session, Labels: map[string]string{"run": run}}
	must.Do(p.t, write(p.t.Context(), p.q, "default", job, status), write(p.t.Context(), p.q, "other", job, status))
}

func (p pipeline) load(id string) *joblog.Job {
	return must.Get(p.q.Log.Load(p.t.Context(), joblog.Key{Tenant: "default", ID: id}))
}

func (p pipeline) finish(id string, cpuMS int64, calls ...jobs.Decision) {
	ctx, job := p.t.Context(), p.load(id)
	must.Do(p.t, job.Start(ctx, ""))
	for _, decision := range calls {
		must.Do(p.t, job.RecordCall(ctx, jobs.Call{Decision: decision}))
	}
	must.Do(p.t, job.Finish(ctx, &jobs.Result{Status: jobs.OK, Stdout: id, Usage: jobs.Usage{CPUMS: cpuMS}}))
}

func (p pipeline) send(method, url, body, lastEvent string) *http.Response {
	request := must.Get(http.NewRequestWithContext(p.t.Context(), method, url, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Last-Event-ID", lastEvent)
	return must.Get(http.DefaultClient.Do(request))
}

func (p pipeline) ask(method, url, body string) string {
	response := p.send(method, url, body, "")
	defer response.Body.Close()
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(must.Get(io.ReadAll(response.Body)))))
}

func (p pipeline) wait(query, body string) string {
	var waited api.Waited
	status, answer, _ := strings.Cut(p.ask("POST", p.two+"/v1/wait"+query, body), " ")
	must.Do(p.t, json.Unmarshal([]byte(answer), &waited))
	var finished []string
	for _, job := range waited.Finished {
		finished = append(finished, job.ID)
	}
	return fmt.Sprint(status, finished, waited.Pending)
}

// follow returns a function that reads the next event: its id, and its name, job, status and output.
func (p pipeline) follow(url, after string) (next func() (id, event string)) {
	response := p.send("GET", url, "", after)
	p.t.Cleanup(func() { response.Body.Close() })
	lines := bufio.NewScanner(response.Body)
	return func() (id, event string) {
		fields := map[string]string{}
		for lines.Scan() && lines.Text() != "" {
			name, value, _ := strings.Cut(lines.Text(), ": ")
			fields[name] = value
		}
		var job jobs.Result
		if err := json.Unmarshal([]byte(fields["data"]), &job); err != nil {
			return "", response.Status
		}
		return fields["id"], strings.TrimSpace(fmt.Sprint(fields["event"], " ", job.ID, " ", job.Status, " ", job.Stdout))
	}
}

func same(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestWaitingForMany(t *testing.T) {
	p := newPipeline(t)
	for _, id := range []string{"a", "b", "c"} {
		p.add(id, "s", "x", jobs.Queued)
	}
	same(t, p.wait("?wait=1ms", `{"ids": ["c", "a", "b"]}`), "200[] [c a b]")
	answers := make(chan string, 2)
	for _, until := range []string{"first", "all"} {
		go func() { answers <- p.wait("?wait=5m", `{"ids": ["a", "b", "c"], "until": "`+until+`"}`) }()
	}
	p.finish("b", 1)
	same(t, <-answers, "200[b] [a c]")
	same(t, p.wait("?wait=5m", `{"ids": ["a", "b"], "until": "first"}`), "200[b] [a]")
	p.finish("c", 1)
	p.finish("a", 1)
	same(t, <-answers, "200[b c a] []")

	must.Do(t, write(t.Context(), p.q, "other", jobs.Job{ID: "theirs"}, jobs.OK))
	for body, want := range map[string]string{
		`{"ids": ["a", "theirs"]}`: `404 .*no job ."theirs`, `{"ids": []}`: "422 .*from 1 to 1000", `{"ids": ["a", ".."]}`: `422 .*ids\[1\]`,
		`{"ids": ["a"], "until": "any"}`: "422 .*all or first",
	} {
		if got := p.ask("POST", p.one+"/v1/wait", body); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s: got %s", body, got)
		}
	}
}

func TestAStreamOfManyJobsResumesAnywhere(t *testing.T) {
	p := newPipeline(t)
	p.add("before", "s", "y", jobs.OK)
	p.add("a", "s", "x", jobs.Queued)
	p.add("held", "t", "x", jobs.Held)
	for i := range 60 { // more than are read one at a time
		p.add(fmt.Sprint(i), "u", "y", jobs.OK)
	}
	p.finish("a", 1, jobs.Allowed)
	for query, want := range map[string][]string{
		"label=run=x": {"job a queued", "job held held", "job a running", "result a ok a", "caught_up"},
		"session=s":   {"job before queued", "job before running", "result before ok", "job a queued", "job a running", "result a ok a", "caught_up"},
	} {
		var id, event string
		for i := range want { // each from a new stream, and from the other dispatcher
			id, event = p.follow([]string{p.one, p.two}[i%2]+"/v1/events?"+query, id)()
			same(t, event, want[i])
		}
	}

	next := p.follow(p.one+"/v1/events?label=run=x&from=now", "")
	start, event := next()
	same(t, event, "caught_up")
	p.add("other", "s", "y", jobs.OK)
	p.add("b", "s", "x", jobs.Queued)
	for event == "caught_up" {
		_, event = next()
	}
	same(t, event, "job b queued")
	_, event = p.follow(p.two+"/v1/events?label=run=x&from=now", start)()
	same(t, event, "job b queued")

	seq, _, _ := strings.Cut(start, "-")
	for id, want := range map[string]string{seq + "-1": "410 Gone", "999999-1": "410 Gone", "end": "422 Unprocessable Entity"} {
		_, event = p.follow(p.two+"/v1/events", id)()
		same(t, event, want)
	}
	must.Do(t, p.q.Log.Trim(t.Context(), p.load("b").Last.Seq))
	_, event = p.follow(p.two+"/v1/events", start)()
	same(t, event, "410 Gone")
}

func TestCancellingByLabel(t *testing.T) {
	p := newPipeline(t)
	p.add("done", "s", "x", jobs.OK)
	p.add("spared", "s", "y", jobs.Queued)
	p.add("elsewhere", "t", "x", jobs.Queued)
	p.add("held", "s", "x", jobs.Held)
	p.add("running", "s", "x", jobs.Queued)
	must.Do(t, p.load("running").Start(t.Context(), ""))
	p.add("queued", "s", "x", jobs.Queued)
	for _, query := range []string{"", "?session=&label=run=x", "?label=", "?status=queued&session=s"} {
		same(t, p.ask("DELETE", p.one+"/v1/jobs"+query, "")[:3], "422")
	}
	same(t, p.ask("DELETE", p.one+"/v1/jobs?session=s&label=run=x", ""), `200 {"cancelled":3,"remaining":0}`)
	same(t, p.ask("DELETE", p.two+"/v1/jobs?label=run=x", ""), `200 {"cancelled":1,"remaining":0}`)
	same(t, fmt.Sprint(slices.Sorted(slices.Values(ids(t, p.one+"/v1/jobs?status=cancelled")))), "[elsewhere held queued running]")
	if must.Get(p.q.Log.Load(t.Context(), joblog.Key{Tenant: "other", ID: "queued"})).Final() {
		t.Error("another tenant's job was cancelled")
	}
}

func TestUsageAndStatisticsAgreeWithTheList(t *testing.T) {
	p := newPipeline(t)
	p.add("a", "s", "x", jobs.Queued)
	p.add("b", "s", "y", jobs.Queued)
	p.add("c", "t", "y", jobs.Queued)
	p.add("calling", "t", "x", jobs.Queued)
	p.finish("a", 100, jobs.Allowed)
	p.finish("b", 20, jobs.Denied, jobs.Allowed)
	time.Sleep(2 * time.Millisecond) // times are compared in whole milliseconds
	split := url.QueryEscape(time.Now().Format(time.RFC3339Nano))
	p.finish("c", 3)
	calling := p.load("calling")
	must.Do(t, calling.Start(t.Context(), ""), calling.RecordCall(t.Context(), jobs.Call{Decision: jobs.Denied}))
	must.Do(t, write(t.Context(), p.q, "default", jobs.Job{ID: "bare", Session: "s"}, jobs.Held))

	for by, want := range map[string]string{
		"":          "{ 5 map[held:1 ok:3 running:1] 2 123 0} []",
		"session":   "{ 5 map[held:1 ok:3 running:1] 2 123 0} [{s 3 map[held:1 ok:2] 1 120 0} {t 2 map[ok:1 running:1] 1 3 0}]",
		"label:run": "{ 5 map[held:1 ok:3 running:1] 2 123 0} [{x 2 map[ok:1 running:1] 1 100 0} {y 2 map[ok:2] 1 23 0}]",
	} {
		report := get[api.UsageReport](t, p.two+"/v1/usage?by="+by)
		same(t, fmt.Sprint(report.Total, report.Groups), want)
	}
	for query, want := range map[string]string{
		"denied=true": "[b calling]", "status=finished": "[c b a]", "since=" + split: "[bare c]", "until=" + split: "[b a calling]",
		"label=run=y&session=s": "[b]", "sandbox=none": "[]",
	} {
		listed := ids(t, p.two+"/v1/jobs?"+query)
		same(t, fmt.Sprint(listed), want)
		same(t, fmt.Sprint(get[api.UsageReport](t, p.two+"/v1/usage?"+query).Total.Jobs), fmt.Sprint(len(listed)))
	}
	stats := get[api.Stats](t, p.one+"/v1/stats?window=24h")
	same(t, fmt.Sprint(stats.Queued, stats.Held, stats.Running, stats.Window.Finished), "0 1 1 3")
	for _, query := range []string{"by=label:", "by=status", "denied=false", "since=yesterday"} {
		same(t, p.ask("GET", p.one+"/v1/usage?"+query, "")[:3], "422")
	}
}
