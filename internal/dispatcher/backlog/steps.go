package backlog

import (
	"iter"
	"maps"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// A step is a job in a live sandbox. It takes turns like any other. While its sandbox is
// running, it goes into the lane that the sandbox's worker has to itself. Otherwise one step goes
// to any worker that can start the sandbox, and the others wait until that has happened.

// Home returns the own lane of the worker on which a sandbox is running, or "" if it is not.
type Home func(tenant, sandbox string) (lane string)

// OwnLanes yields those of the workers that were last set.
func (b *Backlog) OwnLanes() iter.Seq[string] { return maps.Keys(b.workers) }

// Steps yields the unfinished steps, in no order.
func (b *Backlog) Steps() iter.Seq[*Job] { return maps.Values(b.steps) }

// laneFor returns the lane for the next job of a group, or "" if that must wait.
func (b *Backlog) laneFor(group Group) string {
	if group.Sandbox == "" {
		return b.anyLane(group.Need)
	}
	out := b.active[owner{tenant: group.Tenant, sandbox: group.Sandbox}]
	switch home := b.home(group.Tenant, group.Sandbox); {
	case home == "" && out == 0:
		return b.anyLane(group.Need)
	case b.workers[home].State.Capabilities.Live && out < jobs.MaxSteps:
		return home
	default:
		return ""
	}
}

// misplaced reports whether an unclaimed step is in a lane that its sandbox has left.
func (b *Backlog) misplaced(job *Job) bool {
	group := job.Group.Value()
	if home := b.home(group.Tenant, group.Sandbox); home != "" {
		return job.Lane != home
	}
	return !b.served(job)
}
