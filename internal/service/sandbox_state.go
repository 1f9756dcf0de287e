package service

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// wakeWait is how long a sandbox waits for a worker with room, and wakeTime how long it
	// then has to start, which may take pulling an image.
	wakeWait, wakeTime = 2 * time.Minute, 10 * time.Minute
	// maxChases is how often a call follows a sandbox that moves while it is on its way.
	maxChases = 3
)

var errRestless = errorf(Unavailable, "the sandbox keeps being paused and resumed; try again").after(time.Second)

// awake returns one of the caller's sandboxes once it is running.
func (s *Service) awake(ctx context.Context, c Caller, id string) (*sandboxes.Sandbox, error) {
	box, err := s.loadSandbox(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(usable(box), c.CheckPolicy(box.Spec.Policy)); err != nil || box.State == jobs.SandboxRunning {
		return box, err
	}
	return s.wake(ctx, c, box)
}

func wakeJob(box *sandboxes.Sandbox) *jobs.Job {
	return &jobs.Job{
		ID: jobs.NewID(), Session: box.Session, Policy: box.Spec.Policy, Priority: jobs.Interactive, Deadline: time.Now().Add(wakeWait),
		Sandbox: box.ID, Wake: true,
	}
}

// wake starts a paused sandbox through the queue. It may be paused again by the time that it
// is returned.
func (s *Service) wake(ctx context.Context, c Caller, box *sandboxes.Sandbox) (*sandboxes.Sandbox, error) {
	job := wakeJob(box)
	result, err := s.Submit(ctx, c, job, wakeWait+wakeTime)
	if err != nil {
		return nil, err
	}
	switch result.Status {
	case jobs.OK:
		return s.loadSandbox(ctx, c, box.ID)
	case jobs.OverQuota:
		return nil, errorf(OverQuota, "%s", result.Reason)
	case jobs.Expired:
		return nil, errorf(Unavailable, "no worker took the sandbox: %s", result.Reason).after(time.Second)
	case jobs.FleetError:
		return nil, errorf(Unavailable, "%s", result.Reason).after(time.Second)
	case jobs.Queued, jobs.Running:
		s.withdraw(ctx, c, joblog.Key{Tenant: c.tenant, ID: job.ID})
		return nil, errorf(Unavailable, "the sandbox did not start while the dispatcher could wait for it").after(time.Second)
	default:
		if box.Snapshot == "" {
			return nil, errorf(Invalid, "%s", result.Reason)
		}
		return nil, errorf(Conflict, "%s", result.Reason)
	}
}

// ResumeSandbox returns a sandbox once it is running. A lost one goes back to its last snapshot,
// which nothing but this call makes it do.
func (s *Service) ResumeSandbox(ctx context.Context, c Caller, id string) (*api.Sandbox, error) {
	_, err := s.changeSandbox(ctx, c, id, func(box *sandboxes.Sandbox) (*audit.Event, error) {
		if box.State != jobs.SandboxLost || box.Snapshot == "" {
			return nil, nil
		}
		event := box.Becomes(audit.RolledBack, jobs.SandboxPaused, "it went back to its snapshot of "+box.SnapshotTime.Format(time.RFC3339))
		event.Sandbox.Standing.Rollbacks++
		return event, nil
	})
	if err != nil {
		return nil, err
	}
	return c.describeSandbox(s.awake(ctx, c, id))
}

// changeSandbox is [sandboxes.Store.Change] in the caller's name.
func (s *Service) changeSandbox(ctx context.Context, c Caller, id string, decide func(*sandboxes.Sandbox) (*audit.Event, error)) (*sandboxes.Sandbox, error) {
	key, err := c.sandboxKey(id)
	if err != nil {
		return nil, err
	}
	ctx, cancel := queueContext(ctx)
	defer cancel()
	return s.cfg.Queue.Sandboxes.Change(ctx, key, func(box *sandboxes.Sandbox) (*audit.Event, error) {
		event, err := decide(box)
		if event != nil {
			event.Actor = c.actor
		}
		return event, err
	})
}

// PauseSandbox returns a sandbox once its memory and files are stored, and it has left its node.
func (s *Service) PauseSandbox(ctx context.Context, c Caller, id string) (*api.Sandbox, error) {
	box, err := s.loadSandbox(ctx, c, id)
	if err != nil {
		return nil, err
	}
	return c.describeSandbox(s.snapshot(ctx, c, box, true))
}

// snapshot returns a sandbox whose latest snapshot has all that it has done so far.
func (s *Service) snapshot(ctx context.Context, c Caller, box *sandboxes.Sandbox, pause bool) (_ *sandboxes.Sandbox, err error) {
	for range maxChases {
		if err := usable(box); err != nil || box.State == jobs.SandboxPaused {
			return box, err
		}
		var after audit.Standing
		request := sandboxes.SnapshotRequest{Key: box.Key, Actor: c.actor, Pause: pause}
		switch err := s.cfg.Queue.Relay.Call(ctx, box.Worker, sandboxes.SnapshotVerb, request, &after); relay.KindOf(err) {
		case sandboxes.NoRoom:
			return nil, errorf(OverQuota, "the sandbox runs on, since its snapshot could not be stored: %v", err)
		case relay.Failed:
			return nil, errorf(Unavailable, "worker %s could not take a snapshot of the sandbox; its log has the cause", box.Worker)
		case sandboxes.NotHere:
		default:
			box.Standing = after
			return box, err
		}
		if box, err = s.loadSandbox(ctx, c, box.ID); err != nil {
			return nil, err
		}
	}
	return nil, errRestless
}

// UpdateSandbox changes a sandbox's lifetime or idle time.
func (s *Service) UpdateSandbox(ctx context.Context, c Caller, id string, update api.SandboxUpdate) (*api.Sandbox, error) {
	box, err := s.changeSandbox(ctx, c, id, func(box *sandboxes.Sandbox) (*audit.Event, error) {
		now := time.Now().UTC()
		if box.State == jobs.SandboxEnded || box.Overdue(now) {
			return nil, errorf(Conflict, "the sandbox has ended")
		}
		idle, idleErr := sandboxTime("idle_ms", update.IdleMS, box.Idle(), maxIdle)
		left, lifetimeErr := sandboxTime("lifetime_ms", update.LifetimeMS, box.Expires.Sub(now), box.Spec.LatestEnd.Sub(now))
		event := box.Stays(audit.Updated)
		event.Sandbox.Standing.IdleMS, event.Sandbox.Standing.Expires = idle.Milliseconds(), now.Add(left)
		return event, errors.Join(idleErr, lifetimeErr)
	})
	if err == nil {
		s.recheck(ctx, box.Key, box.Worker)
	}
	return c.describeSandbox(box, err)
}

// EndSandbox ends a sandbox wherever it stands, with its jobs, and drops its snapshot.
func (s *Service) EndSandbox(ctx context.Context, c Caller, id string) (*api.Sandbox, error) {
	key, err := c.sandboxKey(id)
	if err != nil {
		return nil, err
	}
	return c.describeSandbox(s.end(ctx, c, key, "ended by "+c.actor))
}

func (s *Service) end(ctx context.Context, c Caller, key sandboxes.Key, reason string) (*sandboxes.Sandbox, error) {
	bounded, cancel := queueContext(ctx)
	defer cancel()
	if box, err := s.cfg.Queue.Sandboxes.Load(bounded, key); err == nil && box.Spec.Record {
		s.tell(ctx, box.Worker, sandboxes.HaltVerb, key) // or its trail shows that the record was left open
	}
	box, worker, err := s.cfg.Queue.Sandboxes.End(bounded, key, c.actor, reason)
	if err == nil {
		s.recheck(ctx, key, worker)
	}
	return box, err
}

// recheck has a sandbox's worker, if it has one, act on its record. The worker also looks by itself.
func (s *Service) recheck(ctx context.Context, key sandboxes.Key, worker string) {
	s.tell(ctx, worker, sandboxes.RecheckVerb, key)
}

// tell gives a worker, if there is one, a short time to act on its sandbox.
func (s *Service) tell(ctx context.Context, worker, verb string, key sandboxes.Key) {
	if worker == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), quotaTimeout)
	defer cancel()
	if err := s.cfg.Queue.Relay.Call(ctx, worker, verb, key, nil); err != nil {
		s.cfg.Logger.DebugContext(ctx, "cannot tell a worker of a change to its sandbox", "worker", worker, "error", err)
	}
}
