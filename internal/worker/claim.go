package worker

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/ratelimit"
)

// Why a running job is stopped.
var (
	errCancelled = errors.New("the job was cancelled")
	errClaimLost = errors.New("the job was taken over")
	errCutOff    = errors.New("the worker lost contact with the queue")
	errDraining  = errors.New("the worker shut down")
)

// claims is the deliveries under way on this worker, by their job's origin, and the
// output of those that are running a program.
type claims struct{ deliveries, outputs sync.Map }

func (c *claims) Holds(origin uint64) bool {
	_, held := c.deliveries.Load(origin)
	return held
}

func (c *claims) Recheck(origin uint64) {
	if recheck, held := c.deliveries.Load(origin); held {
		wait.Notify(recheck.(chan struct{}))
	}
}

// add registers a delivery, unless the job has one. The channel fires when the claim
// may have ended.
func (c *claims) add(origin uint64) (recheck <-chan struct{}, ok bool) {
	fresh := make(chan struct{}, 1)
	_, taken := c.deliveries.LoadOrStore(origin, fresh)
	return fresh, !taken
}

func (c *claims) remove(origin uint64) {
	c.outputs.Delete(origin)
	c.deliveries.Delete(origin)
}

// claim is what must be kept alive while an attempt runs.
type claim struct {
	started *joblog.Record
	quota   ratelimit.Job
	stop    context.CancelCauseFunc // kills the sandbox
}

// keep renews the delivery's ticket until ctx ends. Once there is a claim, it renews
// the lease too, and stops the attempt if the log says that the claim has ended.
//
// It also stops an attempt that it cannot confirm for two claim lifetimes: after
// one the job may be running elsewhere, and the second lets NATS restart.
func (d *delivery) keep(ctx context.Context, recheck <-chan struct{}) {
	interval := d.ttl / 4
	confirmed := time.Now()
	wait.EveryOr(ctx, interval, recheck, func(ctx context.Context) {
		d.ticket.Renew()
		if claim := d.claim.Load(); claim == nil || d.confirm(ctx, claim, interval) {
			confirmed = time.Now()
		} else if time.Since(confirmed) > 2*d.ttl {
			claim.stop(errCutOff)
		}
	})
}

// confirm reports whether the log answered.
func (d *delivery) confirm(ctx context.Context, c *claim, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var renewing sync.WaitGroup
	defer renewing.Wait()
	renewing.Go(func() {
		if err := d.cfg.Quotas.Renew(ctx, c.quota, c.started.Index, d.ttl); err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			d.cfg.Logger.DebugContext(ctx, "cannot renew a lease", "job", c.started.Job, "error", err)
		}
	})
	last, err := d.cfg.Store.Log.Last(ctx, c.started.Key())
	switch {
	case errors.Is(err, store.ErrNotFound): // the log has lost the job
		c.stop(errClaimLost)
	case err != nil:
		return false
	case cancels(last):
		c.stop(errCancelled)
	case !bytes.Equal(last.Encoded(), c.started.Encoded()) && (!last.MidAttempt() || !last.Since.Equal(c.started.Time)):
		c.stop(errClaimLost)
	}
	return true
}

func cancels(record *joblog.Record) bool {
	return record.Outcome != nil && record.Outcome.Status == jobs.Cancelled
}
