package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/internal/dispatcher/backlog"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
)

const (
	sweepEvery = 200 * time.Millisecond
	sweepBatch = 2048 // jobs ended in one sweep
	sweepWidth = 16   // and how many at a time
	pruneEvery = 10 * time.Second
)

// sweep ends the jobs that can no longer start in time, and the attempts whose
// workers are gone.
func (s *Scheduler) sweep(ctx context.Context) {
	overdue, orphaned := s.findOverdue(time.Now())
	var losing, expiring errgroup.Group
	losing.SetLimit(sweepBatch) // each waits out its worker's silence, so they wait together
	expiring.SetLimit(sweepWidth)
	for _, job := range orphaned {
		losing.Go(func() error { return s.end(ctx, job, lose(job.Holder)) })
	}
	for _, job := range overdue {
		expiring.Go(func() error { return s.end(ctx, job, s.expire) })
	}
	s.warn(ctx, "end overdue jobs", errors.Join(losing.Wait(), expiring.Wait()))
}

func (s *Scheduler) findOverdue(now time.Time) (overdue, orphaned []backlog.Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.members.leads() || !s.space.reachable {
		return nil, nil
	}
	for job := range s.backlog.Out() {
		if job.Holder != "" && s.members.lost(job.Holder, job.Lane) {
			orphaned = append(orphaned, *job)
		}
	}
	if s.nextDue.IsZero() || now.Before(s.nextDue) {
		return nil, orphaned
	}
	s.nextDue = time.Time{}
	for job := range s.backlog.All() {
		if job.Holder != "" {
			continue
		}
		s.noteDeadline(job)
		if !now.Before(job.Deadline) && len(overdue) < sweepBatch {
			overdue = append(overdue, *job)
		}
	}
	return overdue, orphaned
}

func (s *Scheduler) noteDeadline(job *backlog.Job) {
	if s.nextDue.IsZero() || job.Deadline.Before(s.nextDue) {
		s.nextDue = job.Deadline
	}
}

// end applies step to a job as the log has it, which the view may trail.
func (s *Scheduler) end(ctx context.Context, seen backlog.Job, step func(context.Context, *joblog.Job) error) error {
	stepCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	job, err := s.load(stepCtx, seen)
	if job == nil {
		return err
	}
	if err := step(stepCtx, job); !errors.Is(err, store.ErrSuperseded) {
		return err
	}
	return nil
}

// load returns a job of the view as the log has it, and nil if it is finished.
// One that the log has lost or cannot read leaves the view, so that it cannot
// hold up the others.
func (s *Scheduler) load(ctx context.Context, seen backlog.Job) (*joblog.Job, error) {
	job, err := s.cfg.Store.Log.Load(ctx, seen.Key())
	if errors.Is(err, store.ErrNotFound) || store.IsDamaged(err) {
		s.cfg.Logger.ErrorContext(ctx, "the log has lost a job", "tenant", seen.Key().Tenant, "job", seen.ID, "error", err)
		s.mu.Lock()
		defer s.mu.Unlock()
		if job := s.backlog.Get(seen.Origin); job != nil {
			s.backlog.Remove(job)
			s.uncache(job.Origin)
		}
		return nil, nil
	}
	if err != nil || job.Final() {
		return nil, err
	}
	return job, nil
}

func (s *Scheduler) expire(ctx context.Context, job *joblog.Job) error {
	now := time.Now()
	if err := job.Enforce(ctx, now); err != nil || job.Final() {
		return err
	}
	if job.Running() || now.Before(s.latestStart(job.Request)) { // started, or approved, just in time
		return nil
	}
	reason := joblog.MissedDeadline
	if !job.Overdue(now) {
		reason = fmt.Sprintf("it waited for %v, which is as long as jobs are kept", s.cfg.Retention)
		if job.Request.Guard.Holds() {
			reason += ", counting the time that it was held"
		}
	}
	if why := s.UnschedulableReason(membership.NeedOf(job.Request)); why != "" {
		reason += ": " + why
	}
	return job.Expire(ctx, reason)
}

func lose(worker string) func(context.Context, *joblog.Job) error {
	return func(ctx context.Context, job *joblog.Job) error {
		if !job.Running() || job.Last.Node != worker || job.StillHeld(ctx) {
			return nil
		}
		return job.Lose(ctx)
	}
}

// prune saves where a starting dispatcher must read from, and applies the
// retention.
func (s *Scheduler) prune(ctx context.Context) {
	if !s.Leads() {
		return
	}
	pruneCtx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	expired := time.Now().Add(-s.cfg.Retention)
	checkpoint, unused := s.oldestNeeded(expired)
	if err := s.cfg.Store.Log.SaveCheckpoint(pruneCtx, checkpoint); err != nil {
		s.warn(ctx, "save the checkpoint", err)
		return
	}
	s.warn(ctx, "apply the retention", s.cfg.Store.Log.Prune(pruneCtx, expired, checkpoint))
	s.warn(ctx, "drop unused blobs", s.cfg.Store.Blobs.Prune(pruneCtx, unused))
	s.warn(ctx, "drop ended sandboxes", s.cfg.Store.Sandboxes.Prune(pruneCtx, expired))
	if s.cfg.KeepRecords > 0 {
		s.warn(ctx, "drop finished jobs", s.trim(pruneCtx, checkpoint))
	}
}

// trim applies [Config.KeepRecords].
func (s *Scheduler) trim(ctx context.Context, checkpoint uint64) error {
	s.mu.Lock()
	cut := min(checkpoint, s.trimmedAt+1, s.position+1-min(s.position, s.cfg.KeepRecords))
	s.trimmedAt = s.position
	s.finished.Forget(cut)
	s.mu.Unlock()
	return s.cfg.Store.Log.Trim(ctx, cut)
}

// oldestNeeded returns where the oldest unfinished job starts, and a time no later
// than expired or than any such job's submission, which was a use of its blobs.
func (s *Scheduler) oldestNeeded(expired time.Time) (checkpoint uint64, since time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	checkpoint, since = s.position+1, expired
	for job := range s.backlog.All() {
		checkpoint = min(checkpoint, job.Origin)
		if job.Submitted.Before(since) {
			since = job.Submitted
		}
	}
	return checkpoint, since
}
