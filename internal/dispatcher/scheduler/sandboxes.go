package scheduler

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/internal/dispatcher/backlog"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const sweepSandboxesEvery = 500 * time.Millisecond

// Sandboxes returns the view of the live sandboxes.
func (s *Scheduler) Sandboxes() *sandboxes.View { return s.cfg.Sandboxes }

// home is a [backlog.Home].
func (s *Scheduler) home(tenant, id string) string {
	if box := s.cfg.Sandboxes.Get(sandboxes.Key{Tenant: tenant, ID: id}); box != nil && box.State == jobs.SandboxRunning {
		return membership.OwnLane(box.Worker)
	}
	return ""
}

// sweepSandboxes ends the sandboxes whose time is up, declares those lost whose workers are
// gone, and ends the steps that wait for either.
func (s *Scheduler) sweepSandboxes(ctx context.Context) {
	s.cfg.Sandboxes.Forget(time.Now().Add(-s.cfg.Retention))
	overdue, orphaned, stranded := s.findUnkept(time.Now())
	var ending errgroup.Group
	ending.SetLimit(sweepWidth)
	for _, box := range overdue {
		ending.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			_, err := s.cfg.Store.Sandboxes.Expire(ctx, box.Key)
			return err
		})
	}
	for _, box := range orphaned {
		ending.Go(func() error { return s.loseSandbox(ctx, box) })
	}
	for _, job := range stranded {
		ending.Go(func() error { return s.end(ctx, job, s.refuseStep) })
	}
	s.warn(ctx, "look after live sandboxes", ending.Wait())
}

func (s *Scheduler) findUnkept(now time.Time) (overdue, orphaned []*sandboxes.Sandbox, stranded []backlog.Job) {
	open := s.cfg.Sandboxes.Open()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.members.leads() || !s.space.reachable {
		return nil, nil, nil
	}
	for _, box := range open {
		if box.Overdue(now) {
			overdue = append(overdue, box)
		} else if box.State == jobs.SandboxRunning && s.members.goneSince(box.Worker, box.Since) {
			orphaned = append(orphaned, box)
		}
	}
	for job := range s.backlog.Steps() {
		box := s.cfg.Sandboxes.Get(sandboxes.Key{Tenant: job.Key().Tenant, ID: job.Group.Value().Sandbox})
		if job.Holder == "" && (box == nil || box.State == jobs.SandboxLost) {
			stranded = append(stranded, *job)
		}
	}
	return overdue, orphaned, stranded
}

func (s *Scheduler) loseSandbox(ctx context.Context, seen *sandboxes.Sandbox) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := s.cfg.Store.Sandboxes.Report(ctx, seen, func(box *sandboxes.Sandbox) *audit.Event {
		return box.Becomes(audit.Lost, jobs.SandboxLost, "worker "+box.Worker+" was lost")
	})
	if errors.Is(err, sandboxes.ErrMoved) { // it was paused as its worker left
		return nil
	}
	return err
}

// refuseStep ends a waiting step, if the store confirms that its sandbox is gone.
func (s *Scheduler) refuseStep(ctx context.Context, job *joblog.Job) error {
	if job.Running() {
		return nil
	}
	box, err := s.cfg.Store.Sandboxes.Load(ctx, sandboxes.Key{Tenant: job.Last.Tenant, ID: job.Request.Step.Sandbox})
	if errors.Is(err, sandboxes.ErrNoSandbox) {
		return job.Finish(ctx, &jobs.Result{Status: jobs.FleetError, Reason: "the store has lost its sandbox"})
	} else if err != nil {
		return err
	}
	if refusal := box.Refuses(job.Request.Step); refusal != nil {
		return job.Finish(ctx, refusal)
	}
	return nil
}
