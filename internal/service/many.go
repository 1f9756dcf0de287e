package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/history"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// cancelTime is how long one call goes on cancelling jobs, cancelWidth at a time.
	cancelTime  = 20 * time.Second
	cancelWidth = 32
	// jobsPerPlace is how many awaited jobs count as one more caller that waits.
	jobsPerPlace = 16
)

// awaited is one of the jobs of [Service.AwaitMany].
type awaited struct {
	key   joblog.Key
	final <-chan *joblog.Record

	// Once it has finished:
	seq     uint64
	summary api.JobSummary
}

// note keeps only the summary of a job that has finished, once that is on disk.
func (a *awaited) note(ctx context.Context, job *joblog.Job) error {
	if !job.Final() {
		return nil
	}
	a.seq, a.summary = job.Last.Seq, summarize(&job.Last.Event, job.Request)
	return job.Sync(ctx)
}

// explain names the job in an error that says that there is none.
func (a *awaited) explain(err error) error {
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, errJobLost) {
		return errorf(NotFound, "ids: there is no job %q, or it is older than the retention", a.key.ID)
	}
	return err
}

// AwaitMany returns how some jobs stand once the first or all of them have finished, or after wait.
func (s *Service) AwaitMany(ctx context.Context, c Caller, asked api.Wait, wait time.Duration) (*api.Waited, error) {
	if err := checkWait(asked); err != nil {
		return nil, err
	}
	c.share.Drop()
	all := make([]*awaited, len(asked.IDs))
	for i, id := range asked.IDs {
		key := joblog.Key{Tenant: c.tenant, ID: id}
		final, stop := s.cfg.Scheduler.Watch(key)
		defer stop()
		all[i] = &awaited{key: key, final: final}
	}
	if err := s.loadAll(ctx, all); err != nil {
		return nil, err
	}
	pending := slices.DeleteFunc(slices.Clone(all), func(a *awaited) bool { return a.seq != 0 })
	first := asked.Until == api.UntilFirst
	if wait > 0 && (!first || len(pending) == len(all)) {
		if err := s.awaitPending(ctx, pending, first, wait); err != nil {
			return nil, err
		}
	}
	waited := new(api.Waited)
	slices.SortStableFunc(all, func(a, b *awaited) int { return cmp.Compare(a.seq, b.seq) })
	for _, a := range all {
		if a.seq == 0 {
			waited.Pending = append(waited.Pending, a.key.ID)
		} else {
			waited.Finished = append(waited.Finished, a.summary)
		}
	}
	return waited, nil
}

func checkWait(asked api.Wait) error {
	if len(asked.IDs) == 0 || len(asked.IDs) > api.MaxBatchJobs {
		return jobs.Invalid("ids", "must name from 1 to %d jobs", api.MaxBatchJobs)
	}
	if !slices.Contains([]api.Until{"", api.UntilAll, api.UntilFirst}, asked.Until) {
		return jobs.Invalid("until", "must be %s or %s", api.UntilAll, api.UntilFirst)
	}
	for i, id := range asked.IDs {
		if err := jobs.ValidateName(fmt.Sprintf("ids[%d]", i), id); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) loadAll(ctx context.Context, all []*awaited) error {
	ctx, cancel := queueContext(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(lookUpWidth)
	for _, a := range all {
		group.Go(func() error {
			job, err := s.cfg.Queue.Log.Load(ctx, a.key)
			if err != nil {
				return a.explain(err)
			}
			return a.note(ctx, job)
		})
	}
	return group.Wait()
}

func (s *Service) awaitPending(ctx context.Context, pending []*awaited, first bool, wait time.Duration) error {
	places := int64(1 + len(pending)/jobsPerPlace)
	if !s.waiters.TryAcquire(places) {
		return Busy("callers waiting")
	}
	defer s.waiters.Release(places)
	waiting, stop := s.waitContext(ctx, wait)
	defer stop()
	group, waiting := errgroup.WithContext(waiting)
	for _, a := range pending {
		group.Go(func() error {
			last, err := s.awaitFinal(waiting, a.key, a.final)
			if last == nil {
				return a.explain(err)
			}
			if first {
				stop()
			}
			bounded, cancel := queueContext(ctx)
			defer cancel()
			job, err := s.cfg.Queue.Log.JobAt(bounded, last)
			if err != nil {
				return err
			}
			return a.note(bounded, job)
		})
	}
	return group.Wait()
}

// CancelMany cancels the unfinished jobs that have a session, or labels, or both. It covers
// every job that any dispatcher had accepted when it was called.
func (s *Service) CancelMany(ctx context.Context, c Caller, session string, labels []string) (*api.Cancelled, error) {
	filter := JobFilter{Session: session, Labels: labels}
	query, err := filter.query()
	if err != nil {
		return nil, err
	}
	if session == "" && len(labels) == 0 {
		return nil, jobs.Invalid("label", "is needed, or a session: say which jobs to cancel")
	}
	view, err := withCurrentHistory(ctx, s, c, func(_ context.Context, log tenantLog) (*history.View, error) { return log.View, nil })
	if err != nil {
		return nil, err
	}
	var waiting, running []*history.Job
	for job := range view.Matches(query) {
		switch status := job.Status.Value(); {
		case status == jobs.Running:
			running = append(running, job)
		case !status.Final():
			waiting = append(waiting, job)
		}
	}
	working, stop := s.waitContext(ctx, cancelTime)
	defer stop()
	count := &api.Cancelled{Remaining: len(waiting) + len(running)}
	var counting sync.Mutex
	// Those that wait go first, or they would start in the slots of the others.
	for _, stage := range [][]*history.Job{waiting, running} {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(cancelWidth)
		for _, job := range stage {
			if working.Err() != nil || ctx.Err() != nil {
				break
			}
			group.Go(func() error {
				ended, err := s.cancelAt(ctx, c, filter, job.Seq)
				counting.Lock()
				defer counting.Unlock()
				count.Remaining--
				if ended {
					count.Cancelled++
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return count, nil
}

// cancelAt cancels the job whose first record is at origin if it matches, and reports whether that ended it.
func (s *Service) cancelAt(ctx context.Context, c Caller, filter JobFilter, origin uint64) (bool, error) {
	ctx, cancel := queueContext(ctx)
	defer cancel()
	job, err := s.cfg.Queue.Log.JobFrom(ctx, origin, nil, false)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if job.Last.Tenant != c.tenant || !filter.matches(new(summarize(&job.Last.Event, job.Request))) {
		return false, nil
	}
	if err := job.Cancel(ctx, c.actor); err != nil {
		return false, err
	}
	return job.Last.Outcome.Status == jobs.Cancelled && job.Last.Actor == c.actor, nil
}
