package backlog

import (
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func TestStepsFollowTheirSandbox(t *testing.T) {
	var home string
	f := newFixture(lane("shared", jobs.GVisor, 2))
	f.home = func(_, _ string) string { return home }
	live := membership.WorkerState{Capabilities: membership.Capabilities{Live: true}}
	f.SetWorkers([]Worker{{OwnLane: "own", State: live}})
	next := func() string {
		if job := f.Next(); job != nil {
			return job.Lane
		}
		return "none"
	}
	f.submit(jobs.MaxSteps+1, Group{Session: "s", Sandbox: "box"})
	expect(t, next()+" "+next(), "shared none") // one step wakes it, and the rest wait for that

	home = "own"
	if !f.Stranded(f.Get(1)) {
		t.Error("an unclaimed step stays in a lane that its sandbox is not in")
	}
	f.submit(1, Group{Session: "other"})
	counts := map[string]int{}
	for range jobs.MaxSteps + 1 {
		counts[next()]++
	}
	if counts["own"] != jobs.MaxSteps-1 || counts["shared"] != 1 || counts["none"] != 1 {
		t.Errorf("with the shared lane full, the jobs went to %v", counts)
	}

	f.Remove(f.Get(1))
	f.SetWorkers(nil)
	expect(t, next(), "none") // its worker is draining
}
