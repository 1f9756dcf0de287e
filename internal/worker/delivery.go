package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/lanes"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// fitTime is how long a job waits here for its share before other workers are
	// offered it, which costs it no place in line. After the first time, a worker
	// keeps one that is due, or else smaller jobs would always come between.
	fitTime = 2 * time.Second
	// retryDelay is how long a job that could not run stays out of workers' way.
	retryDelay = time.Second
)

// errElsewhere means that another worker is running the job.
var errElsewhere = errors.New("the job is running elsewhere")

// delivery is one ticket on this worker, from its arrival until it is acknowledged or returned.
type delivery struct {
	*Worker
	life   lifetimes
	ticket *lanes.Ticket
	share  *share
	ttl    time.Duration
	claim  atomic.Pointer[claim]

	appending sync.Mutex // held to add a call or activity to the job's trail
}

// run takes the job as far as it can. This is the one place that decides what
// becomes of a ticket, and it discards one only when the log holds the result.
func (d *delivery) run() {
	defer d.share.release()
	origin := d.ticket.Origin()
	recheck, first := d.claims.add(origin)
	if !first {
		return // the job is running here, and its first delivery settles the ticket
	}
	stopKeeping := inBackground(d.life.flush, func(ctx context.Context) { d.keep(ctx, recheck) })

	job, err := d.ticket.Job(d.life.work)
	if err == nil {
		err = d.advance(job)
	}

	stopKeeping()
	d.claims.remove(origin)
	switch {
	case job != nil && job.Final():
		d.ticket.Done()
	case errors.Is(err, joblog.ErrNotCleared):
		d.cfg.Logger.Error("discarding a ticket that should not have been released", "origin", origin, "error", err)
		d.ticket.Done()
	case errors.Is(err, errElsewhere), errors.Is(err, store.ErrSuperseded):
		d.ticket.Return(d.ttl)
	case d.life.intake.Err() != nil, errors.Is(err, errNoFit):
		d.ticket.Return(0)
	case err == nil:
		d.ticket.Return(retryDelay)
	case errors.Is(err, store.ErrNotFound), store.IsDamaged(err):
		d.cfg.Logger.Error("discarding the ticket of a job that the log has lost", "origin", origin, "error", err)
		d.ticket.Done()
	default:
		d.cfg.Logger.Error("returning a job", "origin", origin, "error", err)
		d.ticket.Return(retryDelay)
	}
}

var errNoFit = errors.New("the job does not fit here now")

// advance gets the job claimed, whatever state it finds it in, and attempts it.
func (d *delivery) advance(job *joblog.Job) error {
	ctx := d.life.work
	for !job.Final() {
		var err error
		switch waiting := job.Last; {
		case job.Running() && job.Last.Node != d.cfg.Name && job.StillHeld(ctx):
			return errElsewhere
		case job.Running():
			err = job.Lose(ctx)
		case job.Overdue(time.Now()):
			err = job.Expire(ctx, joblog.MissedDeadline)
		default:
			if err = d.start(job); err == nil {
				return d.attempt(job, waiting)
			}
		}
		if err != nil && !errors.Is(err, store.ErrSuperseded) {
			return err
		}
	}
	return nil
}

// start waits for the job's share of the node, and claims it.
func (d *delivery) start(job *joblog.Job) error {
	if !d.admit(job) || d.life.intake.Err() != nil || job.Overdue(time.Now()) {
		return errNoFit
	}
	traceless := evictable(job) && job.Request.Workspace == nil
	var image string // the digest of a named one is not known until it has been pulled
	if job.Request.Image == "" {
		image = d.info.Images[job.Request.Language]
	}
	err := job.Start(d.life.work, image)
	if err != nil || traceless { // its slot need not idle until the claim is on disk
		return err
	}
	return job.Sync(d.life.work)
}

// admit reports whether the job has room. A step has, if its sandbox is running here.
func (d *delivery) admit(job *joblog.Job) bool {
	if job.Request.Step != nil && d.sandboxes.has(sandboxKey(job)) {
		d.share.release()
		return true
	}
	d.share.describe(d.ticket.Place(), job.Request.Largest().MemoryMB, evictable(job))
	return d.await(job, d.share.ask(d.need(job.Request, 0)))
}

// need returns what a job reserves, with extraMB beside its sandboxes.
func (d *delivery) need(request *audit.Request, extraMB int64) resources {
	need := reserved(request.Largest(), d.info.OverheadMB+extraMB)
	if request.Checker != nil { // the worker's capabilities left room for only one sandbox's overhead
		need.memoryMB = max(need.memoryMB, min(need.memoryMB+d.info.OverheadMB, d.capacity.total.memoryMB))
	}
	return need
}

// evictable reports whether nothing outside the job can tell if it is run again. Only
// a first run is, so no job is evicted twice.
func evictable(job *joblog.Job) bool {
	request := job.Request
	return job.Last.Type == audit.Submitted && request.MaxAttempts > 1 && request.Network == nil && request.Step == nil && !request.HasEffects()
}

// await reports whether the job got its share before it was time to give the ticket back.
func (d *delivery) await(job *joblog.Job, admitted <-chan struct{}) bool {
	for {
		select {
		case <-admitted:
			return true
		case <-d.life.intake.Done():
			return false
		case <-time.After(fitTime):
		}
		if !d.ticket.Redelivered() || !d.share.next() || job.Overdue(time.Now()) || d.ended(job) {
			return false
		}
	}
}

// ended reports whether a waiting job is known to have its result, as when it was cancelled.
func (d *delivery) ended(job *joblog.Job) bool {
	ctx, cancel := context.WithTimeout(d.life.intake, fitTime)
	defer cancel()
	last, err := d.cfg.Store.Log.Last(ctx, job.Last.Key())
	return err == nil && last.Type == audit.Finished
}
