package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/worker/egress"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing"
)

// errProxy is wrapped by a fault of the proxy's, which voids what the program did.
var errProxy = errors.New("the proxy failed")

// proxied calls run with a proxy of the job's own, or with nil if it has no network. Each call is
// in the job's trail before the proxy acts on it, so neither a cancellation nor a lost worker
// can hide one.
func (d *delivery) proxied(ctx context.Context, job *joblog.Job, mocks egress.Mocks, span tracing.Span, run func(executor.Proxy) (*jobs.Result, error)) (*jobs.Result, error) {
	if job.Request.Network == nil {
		return run(nil)
	}
	proxy, err := d.gateway.Open(ctx, egress.Attempt{
		Rules: *job.Request.Network,
		Mocks: mocks,
		Record: func(call jobs.Call) error {
			span.Call(call)
			d.appending.Lock()
			defer d.appending.Unlock()
			return job.RecordCall(d.life.flush, call) // a write that is given up may yet be stored
		},
	})
	if err != nil {
		return new(jobs.Result), fmt.Errorf("%w: %w", errProxy, err)
	}
	result, runErr := run(proxy)
	traffic, err := proxy.Close()
	if err != nil && runErr == nil {
		return result, fmt.Errorf("%w: %w", errProxy, err)
	}
	result.Network = &traffic
	return result, runErr
}
