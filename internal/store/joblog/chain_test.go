package joblog

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// following returns another dispatcher's view of a log, which follows it from a sequence on, and
// a function that waits until it has seen all.
func following(t *testing.T, of *Log, from uint64) (l *Log, catchUp func()) {
	l = New(of.conn, of.blobs)
	var seen atomic.Uint64
	seen.Store(from - 1)
	ctx, cancel := context.WithCancel(t.Context())
	var follower sync.WaitGroup
	follower.Go(func() { must.Do(t, l.Follow(ctx, from, func(r *Record) { seen.Store(r.Seq) }, func() {})) })
	t.Cleanup(func() { cancel(); follower.Wait() })
	return l, func() {
		last := must.Get(l.Storage(ctx)).Last
		must.Eventually(t, "the follower has caught up", func() bool { return seen.Load() >= last })
	}
}

func submissions(t *testing.T, l *Log) (all []audit.Entry) {
	for record, err := range l.Scan(t.Context(), Filter{Tenant: "t", Session: "s", Type: audit.Submitted}, 0, 1<<30) {
		must.Do(t, err)
		all = append(all, record.Entry)
	}
	return all
}

// missing returns the jobs that a chain of these submissions lacks.
func missing(all []audit.Entry, prunedBefore time.Time) (ids []string) {
	var chain audit.Chain
	for i := range all {
		chain.Add(all[i : i+1])
	}
	for _, finding := range chain.Findings(prunedBefore) {
		ids = append(ids, finding.Job)
	}
	return ids
}

// wantChained checks that the last submission leads to every other.
func wantChained(t *testing.T, all []audit.Entry) {
	t.Helper()
	if lacks := missing(all, time.Time{}); lacks != nil {
		t.Errorf("a whole session lacks %v", lacks)
	}
	for i, removed := range all[:len(all)-1] {
		if lacks := missing(slices.Concat(all[:i], all[i+1:]), time.Time{}); !slices.Equal(lacks, []string{removed.Job}) {
			t.Errorf("without %s it lacks %v", removed.Job, lacks)
		}
	}
}

func TestDispatchersThatSubmitAtOnceMakeOneChain(t *testing.T) {
	d, _, _ := fleet(t, store.Layout{})
	one, catchUp := following(t, d, 1)
	two, _ := following(t, d, 1)
	var group sync.WaitGroup
	for caller := range 8 {
		group.Go(func() {
			for n := range 20 {
				// Each id is sent twice, so half of the submissions fail.
				_, _ = submit(t.Context(), []*Log{one, two}[caller%2], "t", jobs.Job{ID: fmt.Sprint(caller/2, "-", n), Session: "s"})
			}
		})
	}
	group.Wait()
	must.Get(submit(t.Context(), two, "t", jobs.Job{ID: "elsewhere", Session: "other"}))
	must.Get(submit(t.Context(), two, "u", jobs.Job{ID: "theirs", Session: "s"}))
	for n := 0; ; n++ {
		catchUp()
		if len(must.Get(one.Latest(t.Context(), "t", "s"))) == 1 && n > 0 {
			break
		}
		must.Get(submit(t.Context(), one, "t", jobs.Job{ID: fmt.Sprint("last-", n), Session: "s"}))
	}
	wantChained(t, submissions(t, d))
}

func TestAChainGoesOnAfterARestartAndAnEarlierRelease(t *testing.T) {
	d, _, _ := fleet(t, store.Layout{})
	ctx := t.Context()
	for _, id := range []string{"old-1", "old-2"} { // with no links, as releases before the chain wrote them
		unlinked := must.Get(NewSubmission("t", "tester", &jobs.Job{ID: id, Session: "s"}, &audit.Request{Time: time.Now()}))
		must.Get(d.append(ctx, nil, unlinked.event, &pendingPayload{data: unlinked.data}))
	}
	first, catchUp := following(t, d, 1)
	catchUp()
	before := must.Get(submit(ctx, first, "t", jobs.Job{ID: "before", Session: "s"}))
	must.Do(t, first.SaveCheckpoint(ctx, before.Last.Seq+1))

	second, _ := following(t, d, must.Get(d.Checkpoint(ctx)))
	must.Get(submit(ctx, second, "t", jobs.Job{ID: "after", Session: "s"}))
	wantChained(t, submissions(t, d))

	replaced := submissions(t, d)
	replaced[2].Seal.Signed = []byte("another job under the id")
	if lacks := missing(replaced, time.Time{}); !slices.Equal(lacks, []string{"before"}) {
		t.Errorf("with a job replaced, it lacks %v", lacks)
	}

	must.Do(t, d.Trim(ctx, before.Last.Seq+1))
	left := submissions(t, d)
	if lacks := missing(left, must.Get(d.Storage(ctx)).PrunedBefore); len(left) != 1 || lacks != nil {
		t.Errorf("after the retention, %d jobs are left and it lacks %v", len(left), lacks)
	}
}
