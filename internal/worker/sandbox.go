package worker

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/internal/worker/recorder"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// A sandbox is measured at every busyEvery while it is used or computes. Otherwise the wait is
	// as long as it has been quiet, within these bounds.
	busyEvery, quietEvery = 250 * time.Millisecond, 10 * time.Second
	// recheckEvery bounds how long a change to its record goes unnoticed, if no dispatcher gets through to say so.
	recheckEvery = 2 * time.Minute
	// destroyTime bounds the wait for a kernel to be gone. What is left then is reaped.
	destroyTime = time.Minute
)

// liveSandbox is one run of a live sandbox on this worker, from its start until it is paused,
// ends or is lost.
type liveSandbox struct {
	host  *sandboxHost
	key   sandboxes.Key
	proxy *backgroundProxy
	wake  chan struct{} // its keeper has something to look at

	// life ends, with the outcome of the steps that still run, when the sandbox leaves.
	life context.Context
	stop context.CancelCauseFunc

	// These are set as it starts.
	run        *sandboxes.Sandbox
	live       *executor.Live
	background *recorder.Recorder // nil unless its activity is recorded

	lastBusy time.Time // as its keeper saw it
	meter    meter
	changing sync.Mutex // held to take a snapshot, and to thaw
	freezing sync.Mutex // keeps a freeze and a thaw in the order in which they were decided
	planting sync.Mutex // held to give it fixtures, and with the host's lock to change planted
	noting   sync.Mutex // one event at a time, since each names the one before
	leaving  sync.Once

	// The host's lock guards the rest.
	started      bool
	transit      chan struct{} // set while it is being started, paused or destroyed, and closed then
	users        int
	lastUsed     time.Time
	standing     audit.Standing
	checked      time.Time // when that was read
	spent        bool      // it is frozen until its CPU budgets have something left
	suspect      bool      // it is frozen until its record has been read again
	frozen       time.Time // since when it has stood still, or zero while it runs
	stalled      time.Time // when it last ran on after standing still for long
	retryAt      time.Time // of a pause that failed
	held         resources
	planted      string // see [audit.Standing.Planted]
	sessionQuota ratelimit.Quota
	tenantQuota  ratelimit.Quota
}

// release ends a use.
func (b *liveSandbox) release() {
	b.host.mu.Lock()
	defer b.host.mu.Unlock()
	b.users, b.lastUsed = b.users-1, time.Now()
	if b.users == 0 {
		wait.Notify(b.wake)
	}
}

// arrive ends a transit. The host's lock is held.
func (b *liveSandbox) arrive() {
	if b.transit != nil {
		close(b.transit)
		b.transit = nil
	}
}

// note adds an event that changes nothing to the sandbox's trail.
func (b *liveSandbox) note(ctx context.Context, event audit.Event) error {
	if event.Sandbox == nil {
		event.Sandbox = new(audit.SandboxEvent)
	}
	b.noting.Lock()
	defer b.noting.Unlock()
	_, err := b.host.cfg.Store.Sandboxes.Report(ctx, b.run, func(*sandboxes.Sandbox) *audit.Event { return &event })
	return err
}

// keep looks after the sandbox until it has left.
func (b *liveSandbox) keep(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for b.life.Err() == nil {
		select {
		case <-b.life.Done():
		case <-b.live.Done():
			b.lose(ctx, b.whyDead())
		case <-ctx.Done():
			b.lose(ctx, "worker "+b.host.cfg.Name+" shut down with no contact to the store")
		case <-b.wake:
			timer.Reset(b.tend(ctx))
		case <-timer.C:
			timer.Reset(b.tend(ctx))
		}
	}
	b.leave(nil) // waits for whoever began that
}

func (b *liveSandbox) whyDead() string {
	if verdict, ok := errors.AsType[*executor.Verdict](b.live.Err()); ok {
		return verdict.Reason
	}
	if b.life.Err() == nil {
		b.host.cfg.Logger.Warn("a live sandbox died", "tenant", b.key.Tenant, "sandbox", b.key.ID, "error", b.live.Err())
	}
	return "its kernel on worker " + b.host.cfg.Name + " died"
}

// tend does what is due, and returns how long it is until more may be.
func (b *liveSandbox) tend(ctx context.Context) time.Duration {
	h := b.host
	h.mu.Lock()
	unchecked := b.suspect || time.Since(b.checked) > recheckEvery
	h.mu.Unlock()
	if unchecked && !h.cutOff.Load() {
		b.recheck(ctx)
	}
	computing, spent := b.measure(ctx, false)
	b.holdIfSpent(spent != nil)

	h.mu.Lock()
	now, drainBy, idle, expires := time.Now(), h.drainBy, b.users == 0, b.standing.Expires
	idleAt := b.lastUsed.Add(time.Duration(b.standing.IdleMS) * time.Millisecond)
	mayPause, quiet := !b.suspect && !now.Before(b.retryAt), idle && !computing && !b.suspect && drainBy.IsZero()
	h.mu.Unlock()
	if !quiet {
		b.lastBusy = now
	}
	switch {
	case b.life.Err() != nil:
	case !now.Before(expires):
		b.expire(ctx)
	case !drainBy.IsZero() && h.cfg.Disposable:
		b.end(ctx, "its fleet shut down, and keeps nothing")
	case !mayPause:
	case !drainBy.IsZero():
		b.pauseUnasked(ctx, pause{reason: "worker " + h.cfg.Name + " shut down", force: now.After(drainBy), orLose: true})
	case spent != nil:
		b.pauseUnasked(ctx, pause{reason: spent.Error(), force: true, overQuota: true})
	case idle && !now.Before(idleAt):
		b.pauseUnasked(ctx, pause{reason: "it was idle"})
	case quiet:
		return min(max(busyEvery, now.Sub(b.lastBusy)), quietEvery, idleAt.Sub(now), expires.Sub(now))
	}
	return busyEvery
}

// recheck acts on the sandbox's record, if it can be read.
func (b *liveSandbox) recheck(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, store.TryTimeout)
	defer cancel()
	asked := time.Now()
	now, err := b.host.cfg.Store.Sandboxes.Load(bounded, b.key)
	switch {
	case errors.Is(err, sandboxes.ErrNoSandbox):
		b.leave(outcome{jobs.FleetError, "the store has lost its sandbox"})
	case err == nil:
		b.adopt(now, asked)
	}
}

// adopt acts on the sandbox's record as it stood at some time after asked.
func (b *liveSandbox) adopt(now *sandboxes.Sandbox, asked time.Time) {
	if !now.SameRun(b.run) {
		b.leave(b.outcomeAfter(now))
		return
	}
	h := b.host
	h.mu.Lock()
	if asked.After(b.checked) {
		b.standing, b.checked = now.Standing, asked
	}
	suspect := b.suspect
	h.mu.Unlock()
	if suspect && !h.cutOff.Load() {
		b.changing.Lock()
		defer b.changing.Unlock()
		h.mu.Lock()
		b.suspect = false
		h.mu.Unlock()
		b.thaw()
	}
}

// outcomeAfter returns that of the steps that were running when the sandbox came to be as now shows it.
func (b *liveSandbox) outcomeAfter(now *sandboxes.Sandbox) error {
	if refusal := now.Refuses(&audit.SandboxStep{Rollbacks: b.run.Rollbacks}); refusal != nil {
		return outcomeOf(refusal)
	}
	return outcome{jobs.Cancelled, "its sandbox was paused, and its processes go on in the background when that resumes"}
}

// distrust keeps the sandbox from being thawed until its record has been read again, and
// reports whether that is news.
func (b *liveSandbox) distrust() bool {
	b.host.mu.Lock()
	defer b.host.mu.Unlock()
	was := b.suspect
	b.suspect = true
	wait.Notify(b.wake)
	return !was
}

// freeze stops the sandbox, and reports whether it has. With onlyIfSuspect it leaves one that
// has been cleared meanwhile.
func (b *liveSandbox) freeze(onlyIfSuspect bool) bool {
	b.freezing.Lock()
	defer b.freezing.Unlock()
	b.host.mu.Lock()
	due := b.suspect || !onlyIfSuspect
	if due {
		b.frozen = cmp.Or(b.frozen, time.Now())
	}
	b.host.mu.Unlock()
	if !due {
		return false
	}
	err := b.live.Freeze()
	b.logFailure("cannot freeze a sandbox", err)
	return err == nil
}

// thaw lets the sandbox run on, unless it is suspect or over quota. The caller holds changing.
func (b *liveSandbox) thaw() {
	b.freezing.Lock()
	defer b.freezing.Unlock()
	b.host.mu.Lock()
	due := !b.suspect && !b.spent
	if due && !b.frozen.IsZero() {
		if time.Since(b.frozen) > stallAfter {
			b.stalled = time.Now()
		}
		b.frozen = time.Time{}
	}
	b.host.mu.Unlock()
	if due {
		b.logFailure("cannot thaw a sandbox", b.live.Thaw())
	}
}

// logFailure passes over what fails because the sandbox has left.
func (b *liveSandbox) logFailure(message string, err error) {
	if err != nil && b.life.Err() == nil {
		b.host.cfg.Logger.Error(message, "tenant", b.key.Tenant, "sandbox", b.key.ID, "error", err)
	}
}

// stoodStillSince reports whether the sandbox is frozen, or has been for long since start.
func (b *liveSandbox) stoodStillSince(start time.Time) bool {
	b.host.mu.Lock()
	defer b.host.mu.Unlock()
	return !b.frozen.IsZero() || b.stalled.After(start)
}

// expire ends the sandbox at the end of its lifetime, whether or not the store can be told.
func (b *liveSandbox) expire(ctx context.Context) {
	defer b.halt(ctx)()
	bounded, cancel := context.WithTimeout(ctx, store.TryTimeout)
	defer cancel()
	asked := time.Now()
	if now, err := b.host.cfg.Store.Sandboxes.Expire(bounded, b.key); err == nil {
		b.adopt(now, asked) // its lifetime may have been extended
		return
	}
	b.end(ctx, sandboxes.OutOfTime)
}

func (b *liveSandbox) end(ctx context.Context, reason string) {
	b.leaveThen(outcome{jobs.Cancelled, "its sandbox has ended: " + reason}, func() error {
		_, _, err := b.host.cfg.Store.Sandboxes.End(ctx, b.key, "", reason)
		return err
	})
}

func (b *liveSandbox) lose(ctx context.Context, reason string) {
	b.leaveThen(outcome{jobs.FleetError, "its sandbox was lost: " + reason}, func() error {
		_, err := b.host.cfg.Store.Sandboxes.Report(ctx, b.run, func(box *sandboxes.Sandbox) *audit.Event {
			return box.Becomes(audit.Lost, jobs.SandboxLost, reason)
		})
		return err
	})
}

// leave destroys a sandbox whose record no longer has it here. Its steps end with cause.
func (b *liveSandbox) leave(cause error) { b.leaveThen(cause, func() error { return nil }) }

// leaveThen is [liveSandbox.leave], and calls record once nothing of the sandbox runs. Steps that
// come meanwhile wait for that.
func (b *liveSandbox) leaveThen(cause error, record func() error) {
	b.leaving.Do(func() {
		h := b.host
		h.mu.Lock()
		if b.transit == nil {
			b.transit = make(chan struct{})
		}
		b.stop(cause)
		h.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), destroyTime)
		defer cancel()
		err := b.live.Destroy(ctx)
		b.charge(ctx)
		b.sealRecord(ctx)
		if recordErr := record(); !isNotHere(recordErr) {
			err = errors.Join(err, recordErr)
		}
		if err != nil {
			h.cfg.Logger.Warn("a sandbox did not leave cleanly", "tenant", b.key.Tenant, "sandbox", b.key.ID, "error", err)
		}
		b.remove()
	})
}

// remove takes the sandbox off its host.
func (b *liveSandbox) remove() {
	b.stop(errNotHere)
	b.proxy.close()
	if b.background != nil {
		b.background.Stop()
	}
	b.host.mu.Lock()
	defer b.host.mu.Unlock()
	b.hold(resources{})
	delete(b.host.boxes, b.key)
	b.arrive()
}
