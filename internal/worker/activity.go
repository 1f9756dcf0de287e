package worker

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/internal/worker/egress"
	"github.com/mayfly-fleet/mayfly/internal/worker/recorder"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// errActivity is wrapped by a failure to store a program's activity, which voids what it did.
var errActivity = errors.New("the record of activity is not whole")

// supervised is [delivery.proxied] within [delivery.recorded].
func (d *delivery) supervised(ctx context.Context, job *joblog.Job, mocks egress.Mocks, span tracing.Span,
	run func(executor.Proxy, executor.Observer) (*jobs.Result, error),
) (*jobs.Result, error) {
	return d.recorded(job, func(observer executor.Observer) (*jobs.Result, error) {
		return d.proxied(ctx, job, mocks, span, func(proxy executor.Proxy) (*jobs.Result, error) { return run(proxy, observer) })
	})
}

// recorded calls run with an observer whose entries go to the job's trail, or with nil if the
// job does not record. However the program ends, the record is closed before this returns.
func (d *delivery) recorded(job *joblog.Job, run func(executor.Observer) (*jobs.Result, error)) (*jobs.Result, error) {
	if !job.Request.Record {
		return run(nil)
	}
	record := recorder.New(func(seen audit.Observation) error {
		d.appending.Lock()
		defer d.appending.Unlock()
		return job.RecordActivity(d.life.flush, seen)
	})
	var halted atomic.Bool
	closed := make(chan struct{})
	d.claims.onHalt(d.claim.Load().started, func(ctx context.Context) {
		halted.Store(true)
		d.claim.Load().stop(errCancelled)
		select {
		case <-closed:
		case <-ctx.Done():
		}
	})
	result, runErr := run(record.Observe)
	record.Stop()
	err := record.Seal()
	close(closed)
	if halted.Load() {
		d.awaitCancellation(job)
	}
	if err != nil && runErr == nil {
		return result, fmt.Errorf("%w: %w", errActivity, err)
	}
	return result, runErr
}

// awaitCancellation gives the dispatcher that halted a job the time to store its result.
func (d *delivery) awaitCancellation(job *joblog.Job) {
	ctx, cancel := context.WithTimeout(d.life.work, d.ttl)
	defer cancel()
	for pause := 5 * time.Millisecond; wait.For(ctx, pause) && !d.ended(job); {
		pause = min(2*pause, 200*time.Millisecond)
	}
}
