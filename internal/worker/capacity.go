package worker

import (
	"context"
	"math"
	"sync"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// resources is an amount of what jobs reserve.
type resources struct{ milliCPUs, memoryMB int64 }

func reserved(limits jobs.Limits, overheadMB int64) resources {
	return resources{int64(math.Round(limits.CPUs * 1000)), limits.MemoryMB + overheadMB}
}

// capacity is the slots, CPU and memory that the worker has free.
//
// A job's size is not known until it is pulled, so each pull takes a slot and
// the usual job's resources, and the job then resizes its share.
type capacity struct {
	slots int
	usual resources

	mu      sync.Mutex
	busy    int
	free    resources     // negative for a moment if a pull is answered late
	growing int           // shares that wait for more
	changed chan struct{} // closed, and replaced, when anything is given back
}

func newCapacity(slots int, total, usual resources) *capacity {
	usual = resources{min(usual.milliCPUs, total.milliCPUs), min(usual.memoryMB, total.memoryMB)}
	return &capacity{slots: slots, usual: usual, free: total, changed: make(chan struct{})}
}

// room waits until more jobs can be taken, and returns how many. While a large
// job waits for its share there is no room, so that small ones cannot starve it.
func (c *capacity) room(ctx context.Context) (n int, err error) {
	err = c.await(ctx, func() bool {
		n = min(c.slots-c.busy, int(c.free.milliCPUs/c.usual.milliCPUs), int(c.free.memoryMB/c.usual.memoryMB))
		return n > 0 && c.growing == 0
	})
	return n, err
}

// await calls done, with the lock held, until it returns true.
func (c *capacity) await(ctx context.Context, done func() bool) error {
	for {
		c.mu.Lock()
		ok, changed := done(), c.changed
		c.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// update runs change with the lock held, and wakes those who wait.
func (c *capacity) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *capacity) inUse() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.busy
}

// share is one job's part of the capacity. One goroutine uses it.
type share struct {
	of       *capacity
	held     resources
	released bool
}

func (c *capacity) take() *share {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy++
	s := &share{of: c}
	s.hold(c.usual)
	return s
}

// hold makes the share's resources r. The lock is held.
func (s *share) hold(r resources) {
	s.of.free.milliCPUs += s.held.milliCPUs - r.milliCPUs
	s.of.free.memoryMB += s.held.memoryMB - r.memoryMB
	s.held = r
}

// resize waits until the share is need. It holds nothing meanwhile, so two large
// jobs cannot block each other.
func (s *share) resize(ctx context.Context, need resources) error {
	c := s.of
	c.update(func() {
		s.hold(resources{})
		c.growing++
	})
	defer c.update(func() { c.growing-- })
	return c.await(ctx, func() bool {
		fits := need.milliCPUs <= c.free.milliCPUs && need.memoryMB <= c.free.memoryMB
		if fits {
			s.hold(need)
		}
		return fits
	})
}

// release gives the share back. Later calls do nothing.
func (s *share) release() {
	if !s.released {
		s.released = true
		s.of.update(func() {
			s.hold(resources{})
			s.of.busy--
		})
	}
}
