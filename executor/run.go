package executor

import (
	"context"
	"errors"
	"fmt"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// Run runs a job whose language and limits are filled in. What the program did
// is the result's status; what the fleet did wrong is an error.
//
// The result is never nil. With an error it has no status, and holds the usage
// and output so far. When ctx ends, Run kills the program and returns ctx's
// error.
func (e *Executor) Run(ctx context.Context, job *jobs.Job) (*jobs.Result, error) {
	result := &jobs.Result{ID: job.ID, Session: job.Session}
	lang, ok := e.languages[job.Language]
	if !ok {
		return result, fmt.Errorf("this node has no language %q", job.Language)
	}
	if job.Isolation != "" && !e.node.Isolation.Satisfies(job.Isolation) {
		return result, fmt.Errorf("the job needs %s isolation, and this node has %s", job.Isolation, e.node.Isolation)
	}
	// To an engine, zero means no limit.
	if job.Limits.Or(jobs.DefaultLimits()) != job.Limits {
		return result, errors.New("the job's limits are not filled in")
	}

	steps, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.pool.life, cancel)()

	err := e.attempt(steps, lang, job, result)
	// A warm sandbox can die unnoticed. The program has not run, so trying
	// another is safe. Each try uses one up, so this ends at a cold start.
	for tries := e.pool.limits.perKey; tries > 0 && errors.Is(err, errStale) && steps.Err() == nil; tries-- {
		err = e.attempt(steps, lang, job, result)
	}
	if verdict, ok := errors.AsType[*Verdict](err); ok {
		result.Status, result.Reason = verdict.Status, verdict.Reason
		return result, nil
	}
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return result, ctx.Err()
	case steps.Err() != nil:
		return result, ErrClosed
	default:
		return result, err
	}
}

var errStale = errors.New("a warm sandbox had died")

// attempt runs the job's steps in one sandbox.
func (e *Executor) attempt(ctx context.Context, lang prepared, job *jobs.Job, result *jobs.Result) error {
	box, err := e.pool.acquire(ctx, poolKey{lang.image, ShapeOf(job.Limits)})
	if err != nil {
		return fmt.Errorf("start a sandbox: %w", err)
	}
	defer box.release()
	result.Sandbox = jobs.Sandbox{
		ID:        box.ID(),
		Backend:   e.node.Backend,
		Isolation: e.node.Isolation,
		Image:     lang.image.Digest,
		Warm:      box.warm,
	}

	result.Unenforced = e.node.Unenforced

	if err := box.Put(ctx, lang.files(job)); err != nil {
		if _, verdict := errors.AsType[*Verdict](err); box.warm && !verdict {
			return fmt.Errorf("%w: %w", errStale, err)
		}
		return fmt.Errorf("write the job's files: %w", err)
	}
	out, err := box.Run(ctx, lang.command(job))
	result.SetStdout(out.Stdout.Bytes, out.Stdout.Truncated)
	result.SetStderr(out.Stderr.Bytes, out.Stderr.Truncated)
	result.Usage = jobs.Usage{WallMS: out.Wall.Milliseconds(), CPUMS: out.CPU.Milliseconds(), MemoryPeakBytes: out.PeakMemory}
	if err != nil {
		return fmt.Errorf("run the program: %w", err)
	}
	judge(result, out, job.Limits)
	return nil
}

// judge sets the status that an outcome earns.
func judge(result *jobs.Result, out Outcome, limits jobs.Limits) {
	switch {
	case out.Exceeded == MemoryLimit:
		result.Status = jobs.OutOfMemory
		result.Reason = fmt.Sprintf("the program needed more than %d MiB of memory (limits.memory_mb)", limits.MemoryMB)
	case out.Exceeded == CPULimit:
		result.Status = jobs.Timeout
		result.Reason = fmt.Sprintf("the program used more than %d ms of CPU time (limits.cpu_ms)", limits.CPUMS)
	case out.Exceeded == WallLimit:
		result.Status = jobs.Timeout
		result.Reason = fmt.Sprintf("the program ran for more than %d ms (limits.timeout_ms)", limits.TimeoutMS)
	case out.Signal != "":
		result.Status, result.Signal = jobs.Failed, new(out.Signal)
	case out.ExitCode != 0:
		result.Status, result.ExitCode = jobs.Failed, new(out.ExitCode)
	default:
		result.Status, result.ExitCode = jobs.OK, new(0)
	}
}
