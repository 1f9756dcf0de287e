package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/internal/worker/egress"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// restoreTries is how many workers may find that they cannot restore a snapshot, before its
// job is told so.
const restoreTries = 4

// outcome is the result of a step that its sandbox has decided, as an error.
type outcome struct {
	status jobs.Status
	reason string
}

func (o outcome) Error() string { return o.reason }

func outcomeOf(result *jobs.Result) error { return outcome{result.Status, result.Reason} }

func sandboxKey(job *joblog.Job) sandboxes.Key {
	return sandboxes.Key{Tenant: job.Last.Tenant, ID: job.Request.Step.Sandbox}
}

// enter is [sandboxHost.use] for a step. It starts the sandbox here if that is paused.
func (h *sandboxHost) enter(ctx context.Context, job *joblog.Job, mocks egress.Mocks) (box *liveSandbox, done func(), err error) {
	for {
		box, done, err = h.use(ctx, sandboxKey(job))
		if err == nil {
			box.follow(job, mocks)
		}
		if !errors.Is(err, errNotHere) {
			return box, done, err
		}
		if box, err = h.reserve(sandboxKey(job)); err != nil {
			return nil, nil, err
		} else if box == nil {
			continue // another step has come first
		}
		box.follow(job, mocks)
		if err := box.start(ctx, job); err != nil {
			box.remove()
			h.keepers.Done()
			return nil, nil, err
		}
		go func() {
			defer h.keepers.Done()
			box.keep(h.lifetime)
		}()
		return box, box.release, nil
	}
}

// reserve returns a sandbox that others wait for and that is not started, or nil if the
// host has one of that key. It counts among the keepers.
func (h *sandboxHost) reserve(key sandboxes.Key) (*liveSandbox, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case !h.drainBy.IsZero():
		return nil, errDraining
	case h.boxes[key] != nil:
		return nil, nil
	}
	box := &liveSandbox{host: h, key: key, users: 1, transit: make(chan struct{}), wake: make(chan struct{}, 1)}
	box.life, box.stop = context.WithCancelCause(context.Background())
	box.proxy = &backgroundProxy{box: box}
	h.boxes[key] = box
	h.keepers.Add(1)
	return box, nil
}

// start claims the sandbox, and only then lets anything of it run.
func (b *liveSandbox) start(ctx context.Context, job *joblog.Job) (err error) {
	h := b.host
	var paused audit.Standing
	b.run, err = h.cfg.Store.Sandboxes.Change(h.lifetime, b.key, func(box *sandboxes.Sandbox) (*audit.Event, error) {
		paused = box.Standing
		return h.claimSandbox(box, job)
	})
	switch {
	case errors.Is(err, sandboxes.ErrNoSandbox):
		return outcome{jobs.FleetError, "the store has lost its sandbox"}
	case err != nil:
		return err
	case b.run.State != jobs.SandboxRunning:
		return outcomeOf(b.run.Refuses(job.Request.Step))
	}
	claimed := time.Now()
	if b.live, err = b.open(ctx); err != nil {
		return b.giveBack(job, paused.Reason, err)
	}
	if time.Since(claimed) > time.Duration(h.claimTTL.Load())/2 {
		if err := b.confirm(); err != nil {
			return err
		}
	}
	b.lastBusy = time.Now()
	b.meter = meter{base: b.live.Usage().CPU, at: time.Now()}
	h.mu.Lock()
	defer h.mu.Unlock()
	b.started, b.standing, b.planted = true, b.run.Standing, b.run.Planted
	b.arrive()
	return nil
}

// confirm destroys a sandbox that was given up or ended while it was slow to start.
func (b *liveSandbox) confirm() error {
	b.logFailure("cannot freeze a sandbox", b.live.Freeze())
	now, err := b.host.cfg.Store.Sandboxes.Load(b.host.lifetime, b.key)
	if err == nil && !now.SameRun(b.run) {
		err = b.outcomeAfter(now)
	}
	if err == nil {
		b.logFailure("cannot thaw a sandbox", b.live.Thaw())
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), destroyTime)
	defer cancel()
	return errors.Join(err, b.live.Destroy(ctx))
}

// claimSandbox returns the event by which this worker takes a sandbox for a job.
func (h *sandboxHost) claimSandbox(box *sandboxes.Sandbox, job *joblog.Job) (*audit.Event, error) {
	switch refusal := box.Refuses(job.Request.Step); {
	case refusal != nil:
		return nil, outcomeOf(refusal)
	case box.Overdue(time.Now()):
		return nil, outcome{jobs.Cancelled, "its sandbox has ended: " + sandboxes.OutOfTime}
	case box.Worker == h.cfg.Name: // an earlier process of this name had it
		return box.Becomes(audit.Lost, jobs.SandboxLost, "worker "+box.Worker+" was lost"), nil
	case box.State == jobs.SandboxRunning:
		return nil, notRunError("its sandbox is on worker " + box.Worker)
	}
	event := box.Becomes(audit.Resumed, jobs.SandboxRunning, "")
	event.Sandbox.Standing.Worker, event.Reason = h.cfg.Name, "for job "+job.Last.Job
	return event, nil
}

func (b *liveSandbox) open(ctx context.Context) (*executor.Live, error) {
	cfg, run := b.host.cfg, b.run
	spec := executor.LiveSpec{ID: run.ID, Image: run.Spec.Image, Limits: run.Spec.Limits, Env: run.Env, Proxy: b.proxy, Observer: b.startRecording()}
	var dir string
	if run.Snapshot != "" {
		fetched, release, err := cfg.Store.Checkpoints.Fetch(ctx, run.Tenant, run.Snapshot)
		if err != nil {
			return nil, fmt.Errorf("read the snapshot: %w", err)
		}
		defer release()
		dir = fetched
	}
	return cfg.Runner.(LiveRunner).OpenLive(ctx, spec, dir)
}

// giveBack leaves a sandbox that could not be started as it was, and says what that means for its job.
func (b *liveSandbox) giveBack(job *joblog.Job, reason string, cause error) error {
	h := b.host
	_, err := h.cfg.Store.Sandboxes.Report(h.lifetime, b.run, func(box *sandboxes.Sandbox) *audit.Event {
		event := box.Becomes(audit.Paused, jobs.SandboxPaused, reason)
		event.Reason = "worker " + h.cfg.Name + " could not start it"
		return event
	})
	if err != nil && !isNotHere(err) {
		return errors.Join(cause, err)
	}
	verdict, isVerdict := errors.AsType[*executor.Verdict](cause)
	switch incompatible := errors.Is(cause, executor.ErrIncompatible); {
	case incompatible && job.Last.Index < 2*restoreTries: // each try is two events
		return notRunError("worker " + h.cfg.Name + " cannot restore its sandbox's snapshot")
	case incompatible:
		return outcome{jobs.Blocked, cause.Error() + "; the sandbox's archive still has its files"}
	case isVerdict:
		return outcome{verdict.Status, verdict.Reason}
	case errors.Is(cause, blobs.ErrNoBlob), store.IsDamaged(cause):
		return outcome{jobs.FleetError, "the store has lost its sandbox's snapshot, or a part of it"}
	default:
		return cause
	}
}
