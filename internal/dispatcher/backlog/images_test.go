package backlog

import (
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// imageFleet has the workers a and b in lane x, each with two slots, of which b has the job's image.
func imageFleet() (f *fixture, workers []Worker, named Group) {
	x := lane("x", jobs.Container, 4)
	x.Capabilities.ImageLanguages = []string{"python"}
	state := membership.WorkerState{Capabilities: x.Capabilities, Slots: 2}
	workers = []Worker{{"a", "x", "own-a", state}, {"b", "x", "own-b", state}}
	workers[1].State.Images = []uint32{membership.ImageKey("other"), membership.ImageKey("task")}
	f, named = newFixture(x), Group{Need: python}
	named.Need.Image = "task"
	f.SetWorkers(workers)
	return f, workers, named
}

// lanesTaken releases every job that can go, and returns where each went.
func (f *fixture) lanesTaken() string {
	var lanes []string
	for job := f.Next(); job != nil; job = f.Next() {
		lanes = append(lanes, job.Lane)
	}
	return strings.Join(lanes, " ")
}

func TestAJobPrefersAnIdleWorkerThatHasItsImage(t *testing.T) {
	f, _, named := imageFleet()
	f.submit(3, named)
	expect(t, f.lanesTaken(), "own-b own-b x")

	f.Place(f.Get(1), "own-b", "b")
	f.Place(f.Get(2), "own-b", "b")
	f.Place(f.Get(3), "x", "a")
	f.submit(1, named)
	expect(t, f.lanesTaken(), "x")

	f.Remove(f.Get(1))
	f.submit(1, named)
	expect(t, f.lanesTaken(), "x") // behind the one that is there

	f.Remove(f.Get(4))
	f.Remove(f.Get(5))
	f.submit(1, named)
	expect(t, f.lanesTaken(), "own-b")
}

func TestAJobLeavesThePreferredWorkerIfThatHasNoRoomAfterAll(t *testing.T) {
	for _, sandbox := range []string{"", "paused"} {
		f, workers, named := imageFleet()
		f.home, named.Sandbox = func(_, _ string) string { return "" }, sandbox
		f.submit(1, named)
		job := f.Next()
		if job.Lane != "own-b" || f.Stranded(job) {
			t.Fatalf("it is in %s, and stranded: %t", job.Lane, f.Stranded(job))
		}
		workers[1].State.Waiting.Jobs = []membership.Size{python.Size()}
		f.SetWorkers(workers)
		if !f.Stranded(job) {
			t.Fatal("it stays at a worker where it waits")
		}
		f.Requeue(job)
		expect(t, f.lanesTaken(), "x")
	}
}

func TestAWorkerOfAnEarlierReleaseGetsNoNamedImage(t *testing.T) {
	_, _, named := imageFleet()
	f := newFixture(lane("x", jobs.Container, 4))
	f.submit(1, named)
	expect(t, f.lanesTaken(), "")
}
