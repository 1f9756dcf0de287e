package backlog

import (
	"math"
	"slices"

	"github.com/mayfly-fleet/mayfly/internal/store/membership"
)

// Lane is the workers that have the same capabilities and are ready for jobs.
type Lane struct {
	Name           string
	Capabilities   membership.Capabilities
	Workers, Slots int64

	waiting map[membership.Size]int64 // how many jobs wait at the workers
	blocked map[membership.Size]int64 // the slots of those workers, by the largest job that can pass
}

// Join adds a worker.
func (l *Lane) Join(slots int64, waiting membership.Waiting) {
	l.Workers++
	l.Slots += slots
	if len(waiting.Jobs) == 0 {
		return
	}
	if l.waiting == nil {
		l.waiting, l.blocked = map[membership.Size]int64{}, map[membership.Size]int64{}
	}
	l.blocked[waiting.Passing] += slots
	for _, size := range waiting.Jobs {
		l.waiting[size]++
	}
}

// weight returns how many of the lane's slots a job uses up: one for each core, or
// more if memory would run out first.
func (l *Lane) weight(size membership.Size) int64 {
	fit := max(1, l.Workers) * max(1, l.Capabilities.MemoryMB/max(1, size.MemoryMB))
	return max(int64(math.Ceil(size.CPUs)), (l.Slots+fit-1)/fit)
}

// load is the slots' worth of jobs that are out in a lane, and how many of them
// no worker has claimed yet.
type load struct{ out, unclaimed int64 }

// SetLanes says which lanes have workers now. Jobs in any other stay where they
// are, and [Backlog.Stranded] finds those that could move.
func (b *Backlog) SetLanes(lanes []Lane) { b.lanes = lanes }

// Lanes returns what was last set. The caller must not change it.
func (b *Backlog) Lanes() []Lane { return b.lanes }

// HasLane reports whether a lane has workers.
func (b *Backlog) HasLane(name string) bool {
	return slices.ContainsFunc(b.lanes, func(lane Lane) bool { return lane.Name == name })
}

// CanRun reports whether any lane meets need, full or not.
func (b *Backlog) CanRun(need membership.Need) bool {
	return slices.ContainsFunc(b.lanes, func(lane Lane) bool { return lane.Capabilities.Meets(need) })
}

// Stranded reports whether a job is unclaimed in a lane that no worker will take it from soon,
// while another lane could run it, or in one that its live sandbox has left.
func (b *Backlog) Stranded(job *Job) bool {
	switch {
	case job.Lane == "" || job.Holder != "":
		return false
	case job.Group.Value().Sandbox != "":
		return b.misplaced(job)
	default:
		return !b.served(job) && b.CanRun(job.Group.Value().Need)
	}
}

// hasRoom keeps lanes short: one unclaimed job for each slot. A worker that
// finishes finds its next job ready, and a newcomer waits behind no more than
// the running jobs and one further round.
//
// A worker at which jobs wait has its next round already. Its slots are then only
// for the jobs that can pass those.
func (b *Backlog) hasRoom(lane Lane, size membership.Size) bool {
	room := lane.Slots
	for waiting, n := range lane.waiting {
		room += n * lane.weight(waiting)
	}
	for passing, slots := range lane.blocked {
		if size.CPUs > passing.CPUs || size.MemoryMB > passing.MemoryMB {
			room -= slots
		}
	}
	return b.loads[lane.Name].unclaimed < max(room, lane.Slots)
}

func (b *Backlog) anyRoom() bool {
	return slices.ContainsFunc(b.lanes, func(lane Lane) bool { return b.hasRoom(lane, membership.Size{}) })
}

// bestLane returns the lane with room that suits need best, or "" if none has
// any.
func (b *Backlog) bestLane(need membership.Need) string {
	var best *Lane
	for i := range b.lanes {
		if lane := &b.lanes[i]; lane.Capabilities.Meets(need) && b.hasRoom(*lane, need.Size()) && (best == nil || b.better(lane, best)) {
			best = lane
		}
	}
	if best == nil {
		return ""
	}
	return best.Name
}

// better prefers a lane with an idle slot, then the weaker isolation, which is
// cheaper and leaves the stronger to those who need it, and then the lighter
// load.
func (b *Backlog) better(x, y *Lane) bool {
	xOut, yOut := b.loads[x.Name].out, b.loads[y.Name].out
	if xIdle, yIdle := xOut < x.Slots, yOut < y.Slots; xIdle != yIdle {
		return xIdle
	}
	if x.Capabilities.Isolation != y.Capabilities.Isolation {
		return y.Capabilities.Isolation.Satisfies(x.Capabilities.Isolation)
	}
	return xOut*y.Slots < yOut*x.Slots
}

func (b *Backlog) weight(need membership.Need, name string) int64 {
	for _, lane := range b.lanes {
		if lane.Name == name {
			return lane.weight(need.Size())
		}
	}
	return int64(math.Ceil(need.CPUs))
}

func (b *Backlog) weigh(job *Job, sign int64) {
	slots := sign * job.weight
	load := b.loads[job.Lane]
	load.out += slots
	if job.Holder == "" {
		load.unclaimed += slots
	} else if job.Group.Value().Sandbox == "" {
		b.claimed[job.Holder] += slots
		if b.claimed[job.Holder] == 0 {
			delete(b.claimed, job.Holder)
		}
	}
	b.loads[job.Lane] = load
	if load.out == 0 {
		delete(b.loads, job.Lane)
	}
}
