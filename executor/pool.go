package executor

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"
)

const (
	startTimeout   = 2 * time.Minute
	destroyTimeout = 30 * time.Second
)

type poolLimits struct {
	perKey int // spare sandboxes of one key
	starts int // no refill begins while this many starts are under way

	totalMB    int64 // the memory of all spare sandboxes
	overheadMB int64 // that of one with no resident program

	headStart time.Duration // see Node.HeadStart
}

// pool hands out sandboxes, each at most once. A start belongs to no job: its
// sandbox goes to whoever has waited longest, or else in the bucket.
type pool struct {
	backend Backend
	log     *slog.Logger
	limits  poolLimits

	lifetime context.Context // ends when the pool closes
	close    context.CancelFunc
	tasks    sync.WaitGroup // every start, and every sandbox until it is destroyed

	mu          sync.Mutex // guards the rest, and is never held across a call that blocks
	buckets     map[poolKey]*bucket
	startFailed map[Image]bool // those whose latest start failed
	refilling   bool           // maintain is running
	starting    int
	hits        int64
	misses      int64
}

// lease is a sandbox that a job is using.
type lease struct {
	Sandbox
	warm bool
	// shared says that its kernel may run other jobs of the session. It runs no more once
	// a command has reached a limit or failed.
	shared, spoiled bool
	// release gives the sandbox up. It does not block.
	release func()
}

// note takes how a step has ended.
func (l *lease) note(out Outcome, err error) {
	l.spoiled = l.spoiled || err != nil || out.Exceeded != ""
}

func newPool(backend Backend, log *slog.Logger, limits poolLimits) *pool {
	p := &pool{backend: backend, log: log, limits: limits, buckets: map[poolKey]*bucket{}, startFailed: map[Image]bool{}}
	p.lifetime, p.close = context.WithCancel(context.Background())
	return p
}

// pin keeps one sandbox of key ready even when no job asks for it.
func (p *pool) pin(key poolKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	b := p.bucket(key)
	b.floor = min(1, b.capacity)
	b.target = b.floor
}

func (p *pool) stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := Stats{WarmHits: p.hits, ColdStarts: p.misses}
	for _, b := range p.buckets {
		stats.Warm += len(b.ready)
	}
	return stats
}

// hasReady reports whether a sandbox of key is ready just now.
func (p *pool) hasReady(key poolKey) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.buckets[key] != nil && len(p.buckets[key].ready) > 0
}

// acquire returns a sandbox of key, waiting for one if none is ready.
func (p *pool) acquire(ctx context.Context, key poolKey) (*lease, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lifetime.Err() != nil {
		return nil, ErrClosed
	}
	p.tasks.Add(1) // so that the pool cannot finish closing before there is a lease
	defer p.tasks.Done()
	unused := key
	unused.session = session{}
	if key.isKept() {
		if kept, err := p.takeKept(ctx, key); kept != nil || err != nil {
			return kept, err
		}
	}
	box, warm, err := p.take(ctx, unused)
	if err != nil {
		return nil, err
	}
	headStart := p.deferRefill(p.bucket(unused))
	return p.newLease(key, box.(Sandbox), warm, func() { <-headStart }), nil
}

// takeKernel is acquire for a live key. The kernel is then the caller's to destroy.
func (p *pool) takeKernel(ctx context.Context, key poolKey) (k Kernel, warm bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lifetime.Err() != nil {
		return nil, false, ErrClosed
	}
	p.tasks.Add(1)
	defer p.tasks.Done()
	box, warm, err := p.take(ctx, key)
	if err != nil {
		return nil, false, err
	}
	p.deferRefill(p.bucket(key))
	return box.(Kernel), warm, nil
}

// take returns a sandbox that is ready, or else awaits one. It needs mu held.
func (p *pool) take(ctx context.Context, key poolKey) (box pooled, warm bool, err error) {
	b := p.bucket(key)
	b.lastUsed = time.Now()
	if len(b.ready) <= 1 { // demand has caught up with supply
		b.target = min(b.target+1, b.capacity)
	}
	if len(b.ready) > 0 {
		p.hits++
		return b.take(0), true, nil
	}
	p.misses++
	got := p.await(ctx, b)
	return got.box, false, got.err
}

// probe starts a sandbox of key if the latest start of its image failed, and
// reports whether that fails too.
func (p *pool) probe(ctx context.Context, key poolKey) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lifetime.Err() != nil {
		return ErrClosed
	}
	if !p.startFailed[key.image] {
		return nil
	}
	p.tasks.Add(1) // so that the pool cannot finish closing before place
	defer p.tasks.Done()
	b := p.bucket(key)
	got := p.await(ctx, b)
	if got.err == nil {
		p.place(b, got.box)
	}
	return got.err
}

// await queues for the next sandbox of b. It lets go of mu while it waits.
func (p *pool) await(ctx context.Context, b *bucket) startResult {
	waiter := make(chan startResult, 1)
	b.waiters = append(b.waiters, waiter)
	if b.starting < len(b.waiters) {
		p.start(b)
	}
	p.mu.Unlock()
	select {
	case got := <-waiter:
		p.mu.Lock()
		return got
	case <-ctx.Done():
		p.mu.Lock()
	}
	if i := slices.Index(b.waiters, waiter); i >= 0 {
		b.waiters = slices.Delete(b.waiters, i, i+1)
	} else if got := <-waiter; got.err == nil {
		p.place(b, got.box)
	}
	return startResult{err: ctx.Err()}
}

// deferRefill refills b after a job's head start, whose end it returns. It needs mu held.
func (p *pool) deferRefill(b *bucket) <-chan struct{} {
	b.deferred++
	headStart, cancel := context.WithTimeout(p.lifetime, p.limits.headStart)
	p.tasks.Go(func() {
		defer cancel()
		<-headStart.Done()
		p.mu.Lock()
		defer p.mu.Unlock()
		b.deferred--
		p.refill()
	})
	return headStart.Done()
}

// newLease returns a lease that the pool waits for as it closes. Once that is released its
// sandbox is renewed at once, or else destroyed after a pause.
func (p *pool) newLease(key poolKey, box Sandbox, warm bool, pause func()) *lease {
	_, renewable := box.(Renewer)
	l := &lease{Sandbox: box, warm: warm, shared: renewable && key.isKept()}
	p.tasks.Add(1)
	l.release = func() {
		defer p.tasks.Done()
		if l.shared && !l.spoiled {
			p.renew(key, box)
			return
		}
		p.tasks.Go(func() {
			pause()
			destroy(context.Background(), box, p.log)
		})
	}
	return l
}

// runTask runs work, which the pool stops and waits for when it closes.
func (p *pool) runTask(work func(context.Context) error) error {
	p.mu.Lock()
	if p.lifetime.Err() != nil {
		p.mu.Unlock()
		return ErrClosed
	}
	p.tasks.Add(1)
	p.mu.Unlock()
	defer p.tasks.Done()
	err := work(p.lifetime)
	if err != nil && p.lifetime.Err() != nil {
		return ErrClosed
	}
	return err
}

// goTask is [pool.runTask] in the background.
func (p *pool) goTask(work func(context.Context)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lifetime.Err() != nil {
		return ErrClosed
	}
	p.tasks.Go(func() { work(p.lifetime) })
	return nil
}

// forget destroys the sandboxes that wait with an image, and starts no more.
func (p *pool) forget(image Image) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.startFailed, image)
	for key, b := range p.buckets {
		if key.image == image && b.floor == 0 {
			p.trim(b, 0)
			delete(p.buckets, key)
		}
	}
}

// destroy destroys box. If that fails, the backend's reaper gets it later.
func destroy(ctx context.Context, box pooled, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(ctx, destroyTimeout)
	defer cancel()
	if err := box.Destroy(ctx); err != nil {
		log.Warn("cannot destroy a sandbox", "sandbox", box.ID(), "err", err)
	}
}
