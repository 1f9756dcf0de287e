package worker

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// core is one core, in thousandths. A job that asks for more is a large one.
	core = 1000
	// crowding is how many times over the cores may be wanted. Three times leaves a
	// program well short of the delay at which it counts as starved.
	crowding = 3
	// smallSleeperMB is what an interpreter that has done little holds, in any sandbox.
	smallSleeperMB = 128
	// announceDelay is how long after a change in the waiting jobs the dispatcher is told.
	// Most waits are over by then.
	announceDelay = 100 * time.Millisecond
)

// resources is an amount of what jobs reserve.
type resources struct{ milliCPUs, memoryMB int64 }

func reserved(limits jobs.Limits, overheadMB int64) resources {
	return resources{int64(math.Round(limits.CPUs * core)), limits.MemoryMB + overheadMB}
}

// capacity decides when each job that the worker has pulled may start.
//
// A job starts when its limits fit beside what the running jobs hold. Later jobs may
// pass one that does not fit, until it is due: the jobs before it in the lane have left
// it room. From then on only those pass that cannot delay it.
type capacity struct {
	total      resources
	usual      resources // what a job is taken to need until it has been read
	maxRunning int
	maxWaiting int
	announce   func() // tells the dispatcher which jobs wait

	mu         sync.Mutex
	clock      int64    // counts events, so as to order them
	unread     int      // tickets whose jobs have yet to ask for their share
	waiting    []*share // in the order of their tickets
	running    []*share
	kept       resources     // by live sandboxes; their cores keep no job out, but let other workers go first
	crowded    time.Time     // since when too many jobs have wanted the cores, or zero
	announcing bool          // announce is about to be called
	changed    chan struct{} // fires when there may be more room
}

func newCapacity(maxRunning int, total, usual resources, announce func()) *capacity {
	return &capacity{
		total: total, usual: resources{min(usual.milliCPUs, total.milliCPUs), min(usual.memoryMB, total.memoryMB)},
		maxRunning: maxRunning, announce: announce, changed: make(chan struct{}, 1),
		// Twice what the lane holds for this worker, so that there is room to pull what can pass.
		maxWaiting: 2 * int(total.milliCPUs/core),
	}
}

// load is what some running jobs hold together.
type load struct {
	resources
	jobs       int
	smallCPUs  int64 // the part of milliCPUs that small jobs hold
	sleepersMB int64 // the part of memoryMB that small sleepers hold
	pinnedCPUs int64 // the limits of the jobs that cannot be evicted
}

// with returns the load and one more job, as the job that asks for room sees them.
func (l load) with(s, asker *share) load {
	l.jobs++
	l.memoryMB += s.held.memoryMB
	if s.lentMemory && s.held.milliCPUs == 0 && s.held.memoryMB <= smallSleeperMB {
		l.sleepersMB += s.held.memoryMB
	}
	if !s.evictable {
		l.pinnedCPUs += s.need.milliCPUs
	}
	switch {
	case s.need.milliCPUs > core:
		l.milliCPUs += s.held.milliCPUs
	case s.place <= asker.place: // else it only borrowed a core while the asker waited
		l.milliCPUs += s.held.milliCPUs
		l.smallCPUs += s.held.milliCPUs
	}
	return l
}

// loadFor sums the running jobs that count selects. This and the methods up to
// [capacity.room] need the lock held.
func (c *capacity) loadFor(asker *share, count func(*share) bool) (l load) {
	l.memoryMB = c.kept.memoryMB
	for _, s := range c.running {
		if count(s) {
			l = l.with(s, asker)
		}
	}
	return l
}

func every(*share) bool { return true }

func (c *capacity) fits(s *share, beside load) bool {
	return beside.jobs < c.maxRunning && c.fitsMemory(s, beside) && c.fitsCPU(s, beside)
}

// fitsMemory lets a job whose limit is most of the node overlook small sleepers, since
// a single one could otherwise keep it out. They are evicted if it comes to need theirs.
func (c *capacity) fitsMemory(s *share, beside load) bool {
	heldMB, half := beside.memoryMB, c.total.memoryMB/2
	if s.evictable && s.need.memoryMB > half {
		heldMB -= min(beside.sleepersMB, half)
	}
	return heldMB+s.need.memoryMB <= c.total.memoryMB
}

// fitsCPU takes a core that is more than half idle for a free one. One core's worth
// of small jobs always fits, so that large ones cannot shut them out.
func (c *capacity) fitsCPU(s *share, beside load) bool {
	need := s.need.milliCPUs
	if !s.evictable && beside.pinnedCPUs+need > crowding*c.total.milliCPUs {
		return false
	}
	least := need - min(need, core)/2
	return beside.milliCPUs+least < c.total.milliCPUs || need <= core && beside.smallCPUs+least < core
}

// mayPass reports whether s would delay none of the waiting jobs ahead of it that are
// due. Each of those waits at most for the jobs that passed it before then.
func (c *capacity) mayPass(s *share, ahead []*share) bool {
	return !slices.ContainsFunc(ahead, func(w *share) bool {
		if w.due == 0 {
			return false
		}
		staying := c.loadFor(w, func(r *share) bool { return r.place < w.place || r.began > w.due })
		return !c.fits(w, staying.with(s, w))
	})
}

// schedule starts the waiting jobs that can start.
func (c *capacity) schedule() {
	for i := 0; i < len(c.waiting); {
		s := c.waiting[i]
		if c.fits(s, c.loadFor(s, every)) && c.mayPass(s, c.waiting[:i]) {
			c.dequeue(s)
			s.began = c.tick()
			c.running = append(c.running, s)
			close(s.admitted)
			continue
		}
		if s.due == 0 && c.fits(s, c.loadFor(s, func(r *share) bool { return r.place < s.place })) {
			s.due = c.tick()
		}
		if !s.waited {
			s.waited = true
			c.announceSoon()
		}
		i++
	}
	wait.Notify(c.changed)
}

// dequeue takes s off the waiting jobs, if it is among them.
func (c *capacity) dequeue(s *share) {
	c.waiting = slices.DeleteFunc(c.waiting, func(other *share) bool { return other == s })
	if s.waited {
		s.waited = false
		c.announceSoon()
	}
}

func (c *capacity) tick() int64 {
	c.clock++
	return c.clock
}

func (c *capacity) announceSoon() {
	if c.announcing {
		return
	}
	c.announcing = true
	time.AfterFunc(announceDelay, func() {
		c.mu.Lock()
		c.announcing = false
		c.mu.Unlock()
		c.announce()
	})
}

// room waits until jobs of the usual size could start, and returns how many, and whether
// a core is idle. One goroutine calls it and [capacity.awaitChange].
func (c *capacity) room(ctx context.Context) (n int, idle bool, _ error) {
	for ctx.Err() == nil {
		n, idle = c.vacancies()
		if n > 0 {
			return n, idle, nil
		}
		c.awaitChange(ctx, nil)
	}
	return 0, false, ctx.Err()
}

func (c *capacity) awaitChange(ctx context.Context, timeout <-chan time.Time) {
	select {
	case <-c.changed:
	case <-timeout:
	case <-ctx.Done():
	}
}

func (c *capacity) vacancies() (n int, idle bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	usual := &share{need: c.usual, held: c.usual, evictable: true, place: math.MaxUint64}
	if !c.mayPass(usual, c.waiting) {
		return 0, false
	}
	held := c.loadFor(usual, every)
	for l := held; n < c.maxWaiting-len(c.waiting) && c.fits(usual, l); l = l.with(usual, usual) {
		n++
	}
	return n - c.unread, held.milliCPUs+c.kept.milliCPUs+core/2 < c.total.milliCPUs
}

// state returns the number of running jobs, and what the dispatcher must know of the
// waiting ones.
func (c *capacity) state() (running int, waiting membership.Waiting) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.waiting) == 0 {
		return len(c.running), waiting
	}
	passing := c.total
	for _, s := range c.waiting {
		waiting.Jobs = append(waiting.Jobs, membership.Size{CPUs: float64(s.need.milliCPUs) / core, MemoryMB: s.limitMB})
		if c.fitsMemory(s, c.loadFor(s, every)) {
			passing.milliCPUs = core
		} else {
			passing.memoryMB = min(passing.memoryMB, s.limitMB-1)
		}
	}
	waiting.Passing = membership.Size{CPUs: float64(passing.milliCPUs) / core, MemoryMB: passing.memoryMB}
	return len(c.running), waiting
}
