package history_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unique"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/history"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func job(seq uint64, tenant string, status jobs.Status, submitted, started, finished int64) history.Job {
	return history.Job{
		Seq: seq, Owner: unique.Make(history.Owner{Tenant: tenant, Session: "s"}), Status: unique.Make(status),
		Submitted: submitted, Started: started, Finished: finished,
	}
}

func TestFindAgreesWithLookingAtEveryJob(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	statuses := []jobs.Status{"", jobs.OK, jobs.Failed, jobs.Queued}
	labelled := func(n int) history.Labels { return history.HashLabels(map[string]string{"n": fmt.Sprint(n)}) }
	view := history.View{Tenant: "a", To: 300}
	var ours, unfinished []history.Job
	for seq := range view.To {
		j := job(seq+1, []string{"a", "b"}[random.IntN(2)], statuses[1+random.IntN(3)], 1, 0, 0)
		if j.Labels = labelled(random.IntN(3)); j.Status.Value().Final() {
			j.Finished = 1
			view.Append(j)
		} else {
			unfinished = append(unfinished, j)
		}
		if j.Owner.Value().Tenant == "a" {
			ours = append(ours, j)
		}
	}
	view.Unfinished = history.NewUnfinished(unfinished...)
	for range 500 {
		query := history.Query{Status: statuses[random.IntN(4)], Labels: labelled(random.IntN(3))[:random.IntN(2)]}
		start, end, n := random.Uint64N(150), random.Uint64N(320), 1+random.IntN(30)
		var want []uint64
		for _, j := range slices.Backward(ours) {
			if start <= j.Seq && j.Seq <= end && len(want) < n && cmp.Or(query.Status, j.Status.Value()) == j.Status.Value() &&
				(len(query.Labels) == 0 || query.Labels[0] == j.Labels[0]) {
				want = append(want, j.Seq)
			}
		}
		var got []uint64
		for _, j := range view.Find(query, start, end, n) {
			got = append(got, j.Seq)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%+v from %d to %d: got %v, want %v", query, start, end, got, want)
		}
	}
}

func TestAFullIndexForgetsItsOldestButASnapshotDoesNot(t *testing.T) {
	view := history.View{Tenant: "a", Index: history.Index{From: 10}, Unfinished: history.NewUnfinished()}
	one := job(0, "a", jobs.OK, 1, 1, 1)
	for one.Seq = 10; !view.Full(); one.Seq++ {
		view.Append(one)
	}
	snapshot := view
	view.Append(one)
	if view.From != 11 || len(view.Find(history.Query{}, 0, 10, 5)) != 0 || len(snapshot.Find(history.Query{}, 0, 10, 5)) != 1 {
		t.Errorf("the index starts at %d, and its snapshot at %d", view.From, snapshot.From)
	}
	if view.Prepend(1, []history.Job{job(5, "a", jobs.OK, 1, 1, 1)}); view.From != 11 {
		t.Errorf("a full index claims to start at %d", view.From)
	}
}

func TestStats(t *testing.T) {
	view := history.View{Tenant: "a", To: 9}
	view.Append(job(1, "a", jobs.OK, 1000, 2000, 3000)) // before the window
	view.Append(job(2, "a", jobs.OK, 59_000, 60_500, 61_250))
	view.Append(job(3, "b", jobs.OK, 60_000, 60_500, 61_500))
	view.Append(job(4, "a", jobs.Failed, 61_000, 61_000, 61_500))
	view.Unfinished = history.NewUnfinished(job(5, "a", jobs.Queued, 118_500, 0, 0), job(6, "a", jobs.Running, 118_000, 119_000, 0))

	stats := view.Stats(time.UnixMilli(119_499), time.Minute)
	if stats.Queued != 1 || stats.Running != 1 || stats.Window.Finished != 2 || len(stats.Steps) != 60 || stats.Steps[0].Start.Unix() != 60 {
		t.Fatalf("got %+v", stats)
	}
	busy := map[int]api.Period{
		0:  {Waiting: 0.5, Running: 0.5, PeakWaiting: 1, PeakRunning: 1},
		1:  {Running: 0.75, PeakRunning: 2, Finished: 2, OK: 1, LatencyP50MS: 500, LatencyP95MS: 2250},
		58: {Waiting: 1.5, PeakWaiting: 2},
		59: {Waiting: 1, Running: 1, PeakWaiting: 1, PeakRunning: 1},
	}
	for i, step := range stats.Steps {
		if step.Start, step.End = (time.Time{}), (time.Time{}); step != busy[i] {
			t.Errorf("step %d: got %+v, want %+v", i, step, busy[i])
		}
	}
}
