package scheduler

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/dispatcher/backlog"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/lanes"
	"github.com/mayfly-fleet/mayfly/internal/wait"
)

const (
	// reconcileEvery is how often the view is checked against the lanes when nothing
	// has gone wrong.
	reconcileEvery = 10 * time.Second
	// callTimeout keeps one stuck call from holding up the leader's other work.
	callTimeout  = 5 * time.Second
	releaseBatch = 256
)

// releaser is the only writer of the lanes. One goroutine runs it, so that the
// lanes are never compared with the view while a release is under way.
type releaser struct {
	*Scheduler
	opened     map[string]bool
	reconciled time.Time // zero when the view of the lanes cannot be trusted
	generation uint64    // of the queue, then
	checked    int64     // the members' clock at the last look for stranded jobs
}

func (s *Scheduler) release(ctx context.Context) {
	r := releaser{Scheduler: s, opened: map[string]bool{}}
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake: // at least once a heartbeat
		}
		if !s.Leads() {
			r.reconciled = time.Time{}
			continue
		}
		if err := r.pass(ctx); err != nil {
			r.reconciled = time.Time{}
			s.warn(ctx, "release jobs", err)
			wait.For(ctx, 200*time.Millisecond)
			wait.Notify(s.wake)
		}
	}
}

func (r *releaser) pass(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if generation := r.cfg.Store.Conn.Generation(); generation != r.generation || time.Since(r.reconciled) > reconcileEvery {
		if err := r.reconcile(ctx); err != nil {
			return err
		}
		r.reconciled, r.generation = time.Now(), generation
		clear(r.opened)
	}
	if err := r.reroute(ctx); err != nil {
		return err
	}
	if err := r.openLanes(ctx); err != nil {
		return err
	}
	return r.cfg.Store.Lanes.Release(ctx, r.next())
}

func (r *releaser) next() []lanes.Release {
	r.mu.Lock()
	defer r.mu.Unlock()
	var releases []lanes.Release
	for len(releases) < releaseBatch {
		job := r.backlog.Next()
		if job == nil {
			return releases
		}
		releases = append(releases, lanes.Release{Lane: job.Lane, Origin: job.Origin, Record: r.uncache(job.Origin)})
	}
	wait.Notify(r.wake)
	return releases
}

func (r *releaser) openLanes(ctx context.Context) error {
	r.mu.Lock()
	lanes := slices.Collect(r.backlog.OwnLanes())
	for _, lane := range r.backlog.Lanes() {
		lanes = append(lanes, lane.Name)
	}
	r.mu.Unlock()
	for _, lane := range lanes {
		if !r.opened[lane] {
			if err := r.cfg.Store.Lanes.Open(ctx, lane, r.cfg.ClaimTTL); err != nil {
				return err
			}
			r.opened[lane] = true
		}
	}
	return nil
}

// reroute takes jobs back from lanes whose workers are gone: at once if another
// lane can run them, and in any case before they hold their owners' caps for long.
func (r *releaser) reroute(ctx context.Context) error {
	var stranded []lanes.Release
	r.mu.Lock()
	if r.checked != r.members.now {
		r.checked = r.members.now
		for job := range r.backlog.Out() {
			if r.backlog.Stranded(job) || job.Holder == "" && job.Lane != "" && r.members.abandoned(job.Lane) {
				stranded = append(stranded, lanes.Release{Lane: job.Lane, Origin: job.Origin})
			}
		}
	}
	r.mu.Unlock()
	for _, ticket := range stranded {
		if err := r.cfg.Store.Lanes.Withdraw(ctx, ticket); err != nil {
			return err
		}
		r.requeue(ticket.Origin)
	}
	return nil
}

func (r *releaser) requeue(origin uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if job := r.backlog.Get(origin); job != nil {
		r.backlog.Requeue(job)
	}
}

// reconcile makes the view agree with the lanes: it adopts the tickets that an
// earlier leader released, restores those that are missing, and removes those
// that no worker will come for.
func (r *releaser) reconcile(ctx context.Context) error {
	tickets, err := r.cfg.Store.Lanes.Released(ctx)
	if err != nil {
		return err
	}
	missing, stale := r.adopt(tickets)
	for _, job := range missing {
		if err := r.restore(ctx, job); err != nil {
			return err
		}
	}
	for _, ticket := range stale {
		if err := r.cfg.Store.Lanes.Withdraw(ctx, ticket); err != nil {
			return err
		}
	}
	return nil
}

func (r *releaser) adopt(tickets []lanes.Release) (missing []backlog.Job, stale []lanes.Release) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ticketed := make(map[uint64]bool, len(tickets))
	for _, ticket := range tickets {
		if job := r.backlog.Get(ticket.Origin); job != nil && job.Parked {
			stale = append(stale, ticket)
		} else if job != nil {
			r.backlog.Place(job, ticket.Lane, job.Holder)
			ticketed[job.Origin] = true
		} else if ticket.Origin <= r.position && !r.backlog.HasLane(ticket.Lane) {
			stale = append(stale, ticket)
		}
	}
	for job := range r.backlog.Out() {
		if !ticketed[job.Origin] {
			missing = append(missing, *job)
		}
	}
	return missing, stale
}

// restore deals with a job that is out and has no ticket. Nearly always it has
// just finished, and the view has yet to hear of it.
func (r *releaser) restore(ctx context.Context, seen backlog.Job) error {
	job, err := r.load(ctx, seen)
	if job == nil {
		return err
	}
	if job.Running() {
		if job.StillHeld(ctx) {
			return nil
		}
		if err := job.Lose(ctx); errors.Is(err, store.ErrSuperseded) {
			return nil
		} else if err != nil {
			return err
		}
		r.cfg.Logger.WarnContext(ctx, "a claimed job had lost its ticket", "tenant", job.Last.Tenant, "job", job.Last.Job)
	}
	if !job.Final() {
		r.requeue(seen.Origin)
	}
	return nil
}
