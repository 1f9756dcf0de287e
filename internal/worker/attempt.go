package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/ratelimit"
)

const (
	// quotaTimeout bounds one call to the quota store.
	quotaTimeout = 3 * time.Second
	// leaseWait is how long a claimed job waits for a concurrency lease. The
	// dispatcher releases no more than the cap, so one is nearly always free, or is
	// about to be given up by a job that was cancelled. It waits as long for CPU time
	// that running jobs have reserved, which they soon use or give back.
	leaseWait = time.Second
)

// notRunError means that the program never started, for a reason that will pass.
// No attempt is spent on it. Its text is meant for the submitter.
type notRunError string

func (e notRunError) Error() string { return string(e) }

// errStalled replaces a timeout that the worker may have caused.
var errStalled = errors.New("the worker stood still while the program's time ran")

// attempt runs a job that this worker has just claimed, charges its session, and
// records how the attempt ended.
func (d *delivery) attempt(job *joblog.Job, waiting *joblog.Record) (err error) {
	started := job.Last
	ctx, stop := context.WithCancelCause(d.life.work)
	defer stop(nil)
	d.claim.Store(&claim{started, job.Quota(), stop})
	ctx, span := d.cfg.Tracer.Process(ctx, job.Request, &waiting.Event, &started.Event)

	result, runErr := d.execute(ctx, job)
	if runErr != nil && ctx.Err() != nil {
		runErr = context.Cause(ctx)
	} else if _, notRun := errors.AsType[notRunError](runErr); runErr != nil && !notRun {
		d.cfg.Logger.WarnContext(ctx, "an attempt failed", "tenant", started.Tenant, "job", started.Job, "attempt", started.Attempt, "error", runErr)
		// Look before the slot is free, so that an unhealthy worker pulls nothing more.
		if !d.health.check(ctx) && result.Sandbox.ID == "" {
			runErr = notRunError("worker " + d.cfg.Name + " could not start a sandbox")
		}
	}
	d.share.release()
	defer func() { span.End(errors.Join(runErr, err)) }()

	// A session pays for a program that ran to its verdict, spent its budget or was
	// cancelled, and never for the fleet's faults.
	//
	// The charge comes first. If the worker dies before the result is stored, the
	// next attempt's charge replaces it, so the session pays for the attempt that
	// counted. And whoever sees a result finds its lease already free.
	var cpu time.Duration
	if job.Request.Step == nil && (runErr == nil || errors.Is(runErr, errCancelled)) { // a live sandbox has a meter of its own
		cpu = result.CPUTime()
	}
	if d.settle(job, cpu, runErr == nil || cpu > 0) != nil {
		runErr = errDraining // a result that was not charged must not count
	}
	storing := d.cfg.Tracer.Store(ctx, &started.Event)
	err = d.record(job, result, runErr)
	storing.End(err)
	if errors.Is(err, store.ErrSuperseded) && cpu > 0 && !cancels(job.Last) {
		return errors.Join(err, d.settle(job, 0, true)) // the attempt did not count after all
	}
	return err
}

// execute always returns a result, which with an error holds only the usage.
func (d *delivery) execute(ctx context.Context, job *joblog.Job) (*jobs.Result, error) {
	if need := membership.NeedOf(job.Request); job.Request.Step == nil && !d.capabilities.Meets(need) {
		return new(jobs.Result), fmt.Errorf("the job needs %v, and this worker offers %+v", need, d.capabilities)
	}
	budget := newBudget(d.cfg.Quotas, job, d.ttl)
	if err := d.acquire(ctx, job, budget); err != nil {
		if denied, ok := errors.AsType[*ratelimit.DeniedError](err); ok {
			return &jobs.Result{Status: jobs.OverQuota, Reason: denied.Error()}, nil
		}
		return new(jobs.Result), err
	}
	if job.Request.Step != nil {
		return d.executeStep(ctx, job)
	}
	monitor := &monitor{share: d.share, budget: budget, stop: d.claim.Load().stop}
	d.share.stopWith(monitor.stop)
	if budget != nil {
		stopDrawing := inBackground(ctx, budget.keep)
		defer stopDrawing()
	}
	resolved, mocks, err := d.resolve(ctx, job)
	if err != nil {
		return new(jobs.Result), err
	}
	program := resolved.Job()
	ctx, span := d.cfg.Tracer.Execute(ctx, &job.Last.Event, program)
	tap := d.claims.expose(job.Last, !program.Tested())
	opts := executor.RunOptions{Repeatable: job.Last.Attempt == 1 && job.Request.MaxAttempts > 1, Tap: tap, CaseTap: tap, Monitor: monitor}
	// With the policy in it, no job can reach another policy's hosts and credentials through a shared kernel.
	opts.Owner = fmt.Sprintf("tenant %q, policy %q", job.Last.Tenant, job.Request.Policy)
	result, err := d.inWorkspace(ctx, job, resolved, func(resolved jobs.Resolved, workspace *executor.Workspace) (result *jobs.Result, err error) {
		opts.Workspace = workspace
		began := time.Now()
		result, err = d.supervised(ctx, job, mocks, span, func(proxy executor.Proxy, observer executor.Observer) (*jobs.Result, error) {
			opts.Proxy, opts.Observer = proxy, observer
			return d.cfg.Runner.RunWith(ctx, resolved, opts)
		})
		if err == nil && outOfWallTime(result, program) && d.stalls.stalledSince(began) {
			result.Status, result.Reason, err = "", "", errStalled
		}
		return result, err
	})
	err = monitor.overQuota(ctx, result, err)
	result.Sandbox.Worker = d.cfg.Name
	span.Report(result)
	span.End(err)
	return result, err
}

// outOfWallTime reports whether any step had a timeout that its CPU time did not earn.
func outOfWallTime(result *jobs.Result, job *jobs.Job) bool {
	unearned := func(status jobs.Status, used jobs.Usage, limits jobs.Limits) bool {
		return status == jobs.Timeout && (limits.CPUMS == 0 || used.CPUMS < limits.CPUMS)
	}
	for i, test := range result.Tests {
		if unearned(test.Status, test.Usage, job.Tests[i].Limits.Or(job.Limits)) {
			return true
		}
	}
	if checker, _ := job.Judge(); result.Checker != nil {
		failure, compile := result.Checker.Failure, result.Checker.Compile
		if failure != nil && unearned(failure.Status, failure.Usage, checker.Limits) ||
			compile != nil && unearned(compile.Status, compile.Usage, checker.CompileLimits) {
			return true
		}
	}
	return result.Compile != nil && unearned(result.Compile.Status, result.Compile.Usage, job.CompileLimits) ||
		!job.Tested() && unearned(result.Status, result.Usage, job.Limits)
}

// acquire takes the job's lease, which is the final check of its quotas. It returns a
// [*ratelimit.DeniedError] only for a budget that is spent for good.
func (d *delivery) acquire(ctx context.Context, job *joblog.Job, budget *budget) error {
	waiting, cancel := context.WithTimeout(ctx, leaseWait)
	defer cancel()
	busy := func(err error) bool {
		denied, ok := errors.AsType[*ratelimit.DeniedError](err)
		return ok && denied.RetryAfter != 0
	}
	gaveUp, err := wait.Retry(waiting, backoff.NewConstantBackOff(20*time.Millisecond), busy, func() error { return d.takeLease(ctx, job, budget) })
	switch denied, ok := errors.AsType[*ratelimit.DeniedError](err); {
	case gaveUp:
		return notRunError(denied.Error())
	case err != nil && !ok:
		d.health.check(ctx)
		return notRunError("the quota store is unreachable")
	default:
		return err
	}
}

func (d *delivery) takeLease(ctx context.Context, job *joblog.Job, budget *budget) error {
	ctx, cancel := context.WithTimeout(ctx, quotaTimeout)
	defer cancel()
	if budget != nil {
		return budget.begin(ctx)
	}
	return d.cfg.Quotas.Acquire(ctx, job.Quota(), job.Last.Index, d.ttl)
}

// settle ends the lease, and makes cpu the job's charge. If that is binding it
// waits for the store until a drain's time is up, while a mere lease can be left to
// lapse.
func (d *delivery) settle(job *joblog.Job, cpu time.Duration, binding bool) error {
	gaveUp, err := wait.Retry(d.life.work, backoff.NewConstantBackOff(200*time.Millisecond), func(error) bool { return binding }, func() error {
		ctx, cancel := context.WithTimeout(d.life.flush, quotaTimeout)
		defer cancel()
		return d.cfg.Quotas.Settle(ctx, job.Quota(), d.claim.Load().started.Index, cpu)
	})
	if gaveUp {
		return fmt.Errorf("charge the session: %w", err)
	}
	return nil
}

// record writes the end of the attempt. If the claim was lost, the log refuses
// it. The cause of a fault stays in the worker's log, since it may name paths of
// the host.
func (d *delivery) record(job *joblog.Job, result *jobs.Result, runErr error) error {
	ctx, progress := d.life.flush, joblog.Progress{Sandbox: result.Sandbox, Usage: result.Usage}
	switch notRun, ok := errors.AsType[notRunError](runErr); {
	case runErr == nil:
		return job.Finish(ctx, result)
	case ok:
		return job.Interrupt(ctx, string(notRun), progress)
	case errors.Is(runErr, errDraining) && job.Request.HasEffects() && result.Sandbox.ID != "":
		return job.Fault(ctx, "worker "+d.cfg.Name+" shut down while the program ran", progress)
	case errors.Is(runErr, errDraining):
		return job.Interrupt(ctx, "worker "+d.cfg.Name+" shut down", progress)
	case errors.Is(runErr, errNoMemory), errors.Is(runErr, errNoCPU):
		return job.Interrupt(ctx, "worker "+d.cfg.Name+" "+runErr.Error(), progress)
	case errors.Is(runErr, errStalled):
		return job.Fault(ctx, "worker "+d.cfg.Name+" was paused while the program ran", progress)
	case errors.Is(runErr, executor.ErrKilled):
		return job.Fault(ctx, "the program seems to have been killed from outside, on worker "+d.cfg.Name, progress)
	case errors.Is(runErr, executor.ErrStarved):
		return job.Fault(ctx, "worker "+d.cfg.Name+" had too little CPU for the program", progress)
	case errors.Is(runErr, errWorkspace):
		return job.Fault(ctx, "worker "+d.cfg.Name+" could not read or save the session's workspace; its log has the cause", progress)
	case errors.Is(runErr, errActivity):
		return job.Fault(ctx, "worker "+d.cfg.Name+" could not store the program's activity; its log has the cause", progress)
	case errors.Is(runErr, errProxy):
		return job.Fault(ctx, "the proxy on worker "+d.cfg.Name+" failed; its log has the cause", progress)
	case errors.Is(runErr, errCutOff), errors.Is(runErr, errClaimLost), errors.Is(runErr, errCancelled):
		return job.Fault(ctx, "worker "+d.cfg.Name+" lost contact with the queue", progress)
	default:
		return job.Fault(ctx, "the sandbox on worker "+d.cfg.Name+" failed", progress)
	}
}
