package executor

import (
	"context"
	"time"
)

// This file keeps a job's kernel for the next job of its session, where the backend's
// sandboxes are [Renewer]s. Such kernels wait in buckets that are never refilled, and whose
// keys have the session.

// session is whose jobs may run on one kernel. The zero value shares with nobody.
type session struct{ owner, name string }

// renew makes a released sandbox new in the background, and keeps it for its session.
func (p *pool) renew(key poolKey, box Sandbox) {
	p.mu.Lock()
	defer p.mu.Unlock()
	renewer, b := box.(Renewer), p.bucket(key)
	b.lastUsed = time.Now()
	b.eachMB = p.limits.overheadMB + key.residentMB() + renewer.KeptMB()
	b.starting++
	p.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(p.lifetime, startTimeout)
		defer cancel()
		err := renewer.Renew(ctx)
		if err == nil {
			err = key.launch(ctx, box)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		b.starting--
		if err == nil {
			p.place(b, box)
			return
		}
		p.log.Debug("replacing a kernel", "kernel", renewer.Kernel(), "reason", err)
		p.discard(box)
		if len(b.waiters) > b.starting {
			b.serve(startResult{err: err})
		}
	})
}

// The methods from here on need mu held.

// takeKept returns a sandbox on a kernel that is kept for the key's session, or nil if a new
// kernel is needed. It waits for one that is being renewed, which is far quicker than a boot.
func (p *pool) takeKept(ctx context.Context, key poolKey) (*lease, error) {
	b := p.buckets[key]
	if b == nil || b.spares() == 0 {
		return nil, nil
	}
	b.lastUsed, b.reused = time.Now(), true
	var got startResult
	if len(b.ready) > 0 {
		got.box = b.take(0)
	} else {
		got = p.await(ctx, b)
	}
	if got.box == nil {
		return nil, ctx.Err()
	}
	p.hits++
	return p.newLease(key, got.box.(Sandbox), true, func() {}), nil
}

// isBusy reports whether b is that of a session which keeps coming back for its kernels.
func (b *bucket) isBusy() bool { return b.reused && time.Since(b.lastUsed) < outOfUse }

// evictIdle destroys a kernel that its session seems to be done with, and reports whether
// there was one.
func (p *pool) evictIdle() bool {
	return p.evict(func(b *bucket) bool { return b.key.isKept() && !b.isBusy() }) != nil
}

// evictForKept makes room for a session's kernel, and reports whether it could. That is
// worth more than a spare, which the session would take in its place.
func (p *pool) evictForKept() bool {
	if b := p.evict(func(b *bucket) bool { return !b.key.isKept() && len(b.ready) > b.floor }); b != nil {
		b.target = b.spares() // or it would be started again
		return true
	}
	return p.evict(func(b *bucket) bool { return b.key.isKept() }) != nil
}

// evict destroys a sandbox of the eligible bucket that was used longest ago, and returns that.
func (p *pool) evict(eligible func(*bucket) bool) (stale *bucket) {
	for _, b := range p.buckets {
		if len(b.ready) > 0 && eligible(b) && (stale == nil || b.lastUsed.Before(stale.lastUsed)) {
			stale = b
		}
	}
	if stale != nil {
		p.discard(stale.take(0))
	}
	return stale
}
