package executor

import (
	"context"
	"slices"
	"time"
)

// pooled is what waits in a pool: a [Kernel] if its key is live, and otherwise a [Sandbox].
type pooled interface {
	ID() string
	Done() <-chan struct{}
	Destroy(ctx context.Context) error
}

// bucket is the pool's state for one key.
type bucket struct {
	key      poolKey
	eachMB   int64           // the memory of one spare
	capacity int             // spares that the limits allow it
	ready    []*readySandbox // oldest first
	waiters  []chan startResult
	starting int
	deferred int // refills held back by a job's head start

	target   int // spare sandboxes wanted; follows demand
	floor    int // the target when there is no demand
	lastUsed time.Time
	reused   bool // a job has taken a kernel that was kept in it
	failing  bool // refill no more until the next sweep
}

// readySandbox is a sandbox in a bucket. Closing taken ends its watcher.
type readySandbox struct {
	box   pooled
	taken chan struct{}
}

type startResult struct {
	box pooled
	err error
}

// spares counts the sandboxes, ready or starting, that no job is waiting for.
func (b *bucket) spares() int { return len(b.ready) + b.starting - len(b.waiters) }

// outOfUse is how long after its last job a bucket gives way to any other.
const outOfUse = 10 * time.Second

// yieldsTo reports whether b should give up a sandbox to make room for other.
// Two buckets in use settle at an even split instead of trading back and forth.
func (b *bucket) yieldsTo(other *bucket) bool {
	return other.lastUsed.Sub(b.lastUsed) > outOfUse ||
		other.lastUsed.After(b.lastUsed) && b.spares() > other.spares()+1
}

func (b *bucket) take(i int) pooled {
	m := b.ready[i]
	b.ready = slices.Delete(b.ready, i, i+1)
	close(m.taken)
	return m.box
}

func (b *bucket) serve(got startResult) {
	b.waiters[0] <- got
	b.waiters = slices.Delete(b.waiters, 0, 1)
}
