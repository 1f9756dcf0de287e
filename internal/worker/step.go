package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/lanes"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/internal/worker/egress"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing"
)

// stepsAtOnce is how many tickets one pull of the worker's own lane asks for.
const stepsAtOnce = 256

// pullSteps takes the steps of this worker's sandboxes until intake ends. They wait for no
// room, since their sandboxes have theirs. A job that prefers this worker comes the same way.
func (w *Worker) pullSteps(life lifetimes, run func(*lanes.Lane, *lanes.Ticket)) {
	lane, err := w.cfg.Store.Lanes.Join(life.intake, membership.OwnLane(w.cfg.Name))
	if err != nil {
		return // it was told to stop
	}
	for life.intake.Err() == nil {
		if err := lane.Pull(life.intake, stepsAtOnce, func(ticket *lanes.Ticket) { run(lane, ticket) }); err != nil {
			w.cfg.Logger.DebugContext(life.intake, "cannot pull steps", "error", err)
			wait.For(life.intake, 100*time.Millisecond)
		}
	}
}

// executeStep is [delivery.execute] for a job in a live sandbox.
func (d *delivery) executeStep(ctx context.Context, job *joblog.Job) (result *jobs.Result, err error) {
	if need := membership.NeedOf(job.Request); !d.capabilities.Runs(need) {
		return &jobs.Result{Status: jobs.Blocked, Reason: fmt.Sprintf("its sandbox is on worker %s, which does not offer %s", d.cfg.Name, need.Language)}, nil
	}
	resolved, mocks, err := d.resolve(ctx, job)
	if err != nil {
		return new(jobs.Result), err
	}
	ctx, span := d.cfg.Tracer.Execute(ctx, &job.Last.Event, resolved.Job())
	result, err = d.runStep(ctx, job, resolved, mocks, span)
	if decided, ok := errors.AsType[outcome](err); ok {
		result.Status, result.Reason, result.ExitCode, result.Signal, err = decided.status, decided.reason, nil, nil, nil
	}
	result.Sandbox.Worker = d.cfg.Name
	span.Report(result)
	span.End(err)
	return result, err
}

func (d *delivery) runStep(ctx context.Context, job *joblog.Job, resolved jobs.Resolved, mocks egress.Mocks, span tracing.Span) (*jobs.Result, error) {
	d.sandboxes.claimTTL.Store(int64(d.ttl))
	box, done, err := d.sandboxes.enter(ctx, job, mocks)
	if err != nil {
		return new(jobs.Result), err
	}
	defer done()
	defer box.charge(d.life.flush) // whoever sees the result finds it charged
	d.share.release()              // from here on the sandbox holds what it uses
	if refusal := box.run.Refuses(job.Request.Step); refusal != nil {
		return refusal, nil
	}
	if job.Request.Step.Wake {
		return &jobs.Result{Status: jobs.OK, Sandbox: box.live.Describe()}, nil
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(box.life, stop)()
	if job.Request.Workspace == nil { // a workspace remembers its own
		if resolved, err = box.plant(ctx, job, resolved); err != nil {
			return new(jobs.Result), box.explain(err)
		}
	}
	onStart, hide := d.access.expose(job.Last.Key(), resolved.Job())
	defer hide()
	opts := executor.StepOptions{Tap: d.claims.expose(job.Last, true), OnStart: onStart}
	began := time.Now()
	result, err := d.inWorkspace(ctx, job, resolved, func(resolved jobs.Resolved, workspace *executor.Workspace) (*jobs.Result, error) {
		return d.supervised(ctx, job, mocks, span, func(proxy executor.Proxy, observer executor.Observer) (*jobs.Result, error) {
			opts.Workspace, opts.Proxy, opts.Observer = workspace, proxy, observer
			return box.live.Run(ctx, resolved, opts)
		})
	})
	result.Sandbox = box.live.Describe() // so that no fault is taken for one before the program ran
	if err == nil && outOfWallTime(result, resolved.Job()) && (d.stalls.stalledSince(began) || box.stoodStillSince(began)) {
		result.Status, result.Reason, err = "", "", errStalled
	}
	if err != nil {
		err = box.explain(err)
	}
	return result, err
}

// follow gives the sandbox the rules of its latest step, so that it sees changes to its policy.
func (b *liveSandbox) follow(job *joblog.Job, mocks egress.Mocks) {
	b.proxy.follow(job.Request.Network, mocks)
	b.host.mu.Lock()
	defer b.host.mu.Unlock()
	b.sessionQuota, b.tenantQuota = job.Request.Quota, job.Request.TenantQuota
}

// plant puts the files of a job's fixtures into /workspace, and returns the job without them. It
// does so only once, since a program may change or delete them.
func (b *liveSandbox) plant(ctx context.Context, job *joblog.Job, resolved jobs.Resolved) (jobs.Resolved, error) {
	var files []jobs.File
	resolved = resolved.FilterFixtures(func(fixtures []jobs.File) []jobs.File {
		files = fixtures
		return nil
	})
	b.planting.Lock()
	defer b.planting.Unlock()
	if len(files) == 0 || b.planted == job.Request.Attachment {
		return resolved, nil
	}
	for _, file := range files {
		_, err := b.live.Files(jobs.DefaultUser).Create(ctx, file.Path, 0, bytes.NewReader(file.Bytes()))
		if refused, ok := errors.AsType[*fs.PathError](err); ok {
			return resolved, outcome{jobs.Failed, "a file of the session's fixtures cannot be written: " + refused.Err.Error()}
		} else if err != nil {
			return resolved, err
		}
	}
	b.host.mu.Lock()
	defer b.host.mu.Unlock()
	b.planted = job.Request.Attachment
	return resolved, nil
}

// explain returns what became of the sandbox, if that is why a step failed, and otherwise err.
func (b *liveSandbox) explain(err error) error {
	select {
	case <-b.live.Done():
		<-b.life.Done()
	default:
	}
	if cause := context.Cause(b.life); cause != nil {
		return cause
	}
	return err
}
