package executor

import (
	"context"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/wait"
)

// This file decides which sandboxes wait in the buckets.

const (
	// idleAfter is how long a key keeps its sandboxes after its last job.
	idleAfter = 2 * time.Minute
	// sweepEvery is also the pause in refilling after a failure.
	sweepEvery = time.Second
)

// maintain refills the pool until ctx ends, then empties it and waits.
func (p *pool) maintain(ctx context.Context) {
	if ctx.Err() == nil {
		p.sweep()
	}
	wait.Every(ctx, sweepEvery, func(context.Context) { p.sweep() })
	p.mu.Lock()
	p.refilling = false
	p.close()
	for _, b := range p.buckets {
		p.trim(b, 0)
	}
	p.mu.Unlock()
	p.tasks.Wait()
}

// sweep trims idle buckets to their floor, and retries failed refills.
func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refilling = true
	for key, b := range p.buckets {
		b.failing = false
		abandoned := key.isKept() && !b.isBusy() && b.starting+len(b.ready) == 0
		if time.Since(b.lastUsed) < idleAfter && !abandoned {
			continue
		}
		b.target = b.floor
		p.trim(b, b.floor)
		if b.floor == 0 && b.starting == 0 {
			delete(p.buckets, key)
		}
	}
	p.refill()
}

// The methods from here on need mu held.

func (p *pool) bucket(key poolKey) *bucket {
	if p.buckets[key] == nil {
		each := p.limits.overheadMB + key.residentMB()
		b := &bucket{key: key, eachMB: each, capacity: int(p.limits.totalMB / each)}
		if !key.isKept() { // a session has as many kernels as it has had jobs at once
			b.capacity = min(b.capacity, p.limits.perKey)
		}
		p.buckets[key] = b
	}
	return p.buckets[key]
}

// refill starts sandboxes for the buckets that are short, the most recently
// used first. When the budget is spent, it takes from the least recently used.
func (p *pool) refill() {
	for p.refilling && p.starting < p.limits.starts {
		var short, stale *bucket
		var sparesMB int64
		for _, b := range p.buckets {
			sparesMB += int64(b.spares()) * b.eachMB
			if b.spares()+b.deferred < b.target && !b.failing && (short == nil || b.lastUsed.After(short.lastUsed)) {
				short = b
			}
			if len(b.ready) > 0 && !b.key.isKept() && (stale == nil || b.lastUsed.Before(stale.lastUsed)) {
				stale = b
			}
		}
		if short == nil {
			return
		}
		if sparesMB+short.eachMB > p.limits.totalMB {
			if p.evictIdle() {
				continue
			}
			if stale == nil || !stale.yieldsTo(short) {
				return
			}
			p.trim(stale, len(stale.ready)-1)
			continue
		}
		p.start(short)
	}
}

// start starts one sandbox for b in the background.
func (p *pool) start(b *bucket) {
	b.starting++
	p.starting++
	p.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(p.lifetime, startTimeout)
		defer cancel()
		box, err := b.key.start(ctx, p.backend)

		p.mu.Lock()
		defer p.mu.Unlock()
		b.starting--
		p.starting--
		b.failing = err != nil
		p.startFailed[b.key.image] = b.failing
		switch {
		case err == nil:
			p.place(b, box)
		case len(b.waiters) > b.starting:
			b.serve(startResult{err: err})
		case p.lifetime.Err() == nil:
			p.log.Warn("cannot start a warm sandbox", "err", err)
		}
		p.refill()
	})
}

// place gives an unused sandbox to a waiter, or keeps it ready, or else destroys it.
func (p *pool) place(b *bucket, box pooled) {
	if len(b.waiters) > 0 {
		b.serve(startResult{box: box})
		return
	}
	if !p.refilling || p.buckets[b.key] != b || len(b.ready) >= b.capacity || !p.makeRoom(b) {
		p.discard(box)
		return
	}
	m := &readySandbox{box: box, taken: make(chan struct{})}
	b.ready = append(b.ready, m)
	p.tasks.Go(func() {
		select {
		case <-m.taken:
		case <-box.Done():
			p.mu.Lock()
			defer p.mu.Unlock()
			// The next sweep replaces it, so that sandboxes that keep dying
			// cannot make the pool spin.
			if i := slices.Index(b.ready, m); i >= 0 {
				p.log.Debug("a warm sandbox died", "sandbox", box.ID())
				p.discard(b.take(i))
			}
		}
	})
}

// makeRoom reports whether one more sandbox can wait in a bucket, if need be in place of others.
func (p *pool) makeRoom(needy *bucket) bool {
	for {
		var readyMB int64
		for _, b := range p.buckets {
			readyMB += int64(len(b.ready)) * b.eachMB
		}
		if readyMB+needy.eachMB <= p.limits.totalMB {
			return true
		}
		evicted := p.evictIdle() || needy.key.isKept() && p.evictForKept()
		if !evicted {
			return false
		}
	}
}

// trim destroys all but keep of the sandboxes in b.
func (p *pool) trim(b *bucket, keep int) {
	for len(b.ready) > keep {
		p.discard(b.take(0))
	}
}

func (p *pool) discard(box pooled) {
	p.tasks.Go(func() { destroy(context.Background(), box, p.log) })
}
