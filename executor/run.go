package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// Run is [Executor.RunWith] for a job that takes the defaults for whatever it leaves out.
func (e *Executor) Run(ctx context.Context, job *jobs.Job) (*jobs.Result, error) {
	compilable := *job
	compilable.CompileLimits = job.CompileLimits.Or(jobs.DefaultCompileLimits())
	if given, _ := job.Judge(); given != nil {
		checker := *given
		checker.CompileLimits = given.CompileLimits.Or(jobs.DefaultCompileLimits())
		compilable.SetJudge(&checker)
	}
	resolved, err := jobs.Resolve(&compilable)
	if err != nil {
		return &jobs.Result{ID: job.ID, Session: job.Session}, err
	}
	return e.RunWith(ctx, resolved, RunOptions{})
}

// RunOptions are the inputs and hooks of a run that are no part of the job. A compiler
// gets only Workspace, Monitor and Observer.
type RunOptions struct {
	Proxy     Proxy
	Workspace *Workspace // nil unless the job has its session's files
	// Tap is shown the output that the result will hold. With test cases that is not
	// known until they have run, so it is shown nothing.
	Tap Tap
	// CaseTap is shown the output of each test case, and empty streams as one starts.
	CaseTap Tap
	// Monitor, if set, follows the compiler and the program, and can bound their CPU time.
	Monitor Monitor
	// Observer, if set, is shown what the compiler and the program do, and not their checker.
	Observer Observer
	// Repeatable says that the caller will run the job once more after [ErrKilled]. A job
	// with a proxy then gets that error for any kill that may have come from outside.
	Repeatable bool
	// Owner, if set, lets the job use a checker that was compiled for another job of the same
	// owner. If its isolation allows, it may also share a kernel with that owner's other jobs
	// of its session.
	Owner string
	// Unpooled gives a probe a sandbox that the pool neither supplies nor replaces.
	Unpooled bool
}

// RunWith runs a job. What the program did is the result's status; what the fleet did
// wrong is an error.
//
// The result is never nil. With an error it has no status, and holds the usage and
// output so far. When ctx ends, RunWith kills the program and returns ctx's error.
func (e *Executor) RunWith(ctx context.Context, resolved jobs.Resolved, opts RunOptions) (*jobs.Result, error) {
	job := resolved.Job()
	result := &jobs.Result{ID: job.ID, Session: job.Session}
	r := &run{Executor: e, job: job, opts: opts, result: result, progress: new(Progress)}
	if opts.Owner != "" && !job.Isolation.Satisfies(jobs.GVisor) {
		r.session = session{opts.Owner, job.Session}
	}
	return conclude(result, r.do(ctx))
}

// conclude gives a result the status of a [*Verdict], which is then no error.
func conclude(result *jobs.Result, err error) (*jobs.Result, error) {
	if err == nil {
		return result, nil
	}
	verdict := new(Verdict) // after any other error, the result has no status
	if errors.As(err, &verdict) {
		err = nil
	}
	result.Status, result.Reason, result.ExitCode, result.Signal = verdict.Status, verdict.Reason, nil, nil
	return result, err
}

// admit checks that this node can run a job in its language as it asks.
func (e *Executor) admit(job *jobs.Job, lang prepared) error {
	switch {
	case job.Isolation != "" && !e.node.Isolation.Satisfies(job.Isolation):
		return fmt.Errorf("the job needs %s isolation, and this node has %s", job.Isolation, e.node.Isolation)
	case jobs.PinsImage(job.Image) && job.Image != lang.image.Digest:
		return &Verdict{jobs.Blocked, fmt.Sprintf("the job is pinned to image %s, and this node's is %s", job.Image, lang.image.Digest)}
	case job.Function != "" && !lang.CallsFunctions(), job.Interactor != nil && !lang.Converses():
		return fmt.Errorf("%s cannot have a function or an interactor on this node", job.Language)
	case len(lang.Compile) > 0 && job.CompileLimits == jobs.Limits{}:
		return fmt.Errorf("%s has a compiler on this node, and the job was admitted with no limits for one", job.Language)
	default:
		return nil
	}
}

// run is one job on its way through its steps.
type run struct {
	*Executor
	lang    prepared
	job     *jobs.Job
	opts    RunOptions
	result  *jobs.Result
	session session // whose kernels it may use

	selfInflicted []string // see checkExternalKill

	given   []File    // the job's own files
	files   []File    // what a step finds, beside its session's files
	placed  placement // of the program's steps
	plots   bool      // whether files has the plot hook
	box     *lease    // that of the latest step, if it may yet be used
	key     poolKey   // of box
	unwatch func()    // ends the observer's view of box, if it has one

	checker  *checker  // nil unless the job has one, or an interactor
	progress *Progress // the latest that the monitor was given, by this run or its checker's
}

// do admits the job and takes its steps, which stop when the executor does.
func (r *run) do(ctx context.Context) error {
	if (r.job.Record || r.opts.Observer != nil) && (!r.node.Records || r.opts.Observer == nil) {
		return fmt.Errorf("the job's activity cannot be recorded on the %s backend, or without an observer", r.node.Backend)
	}
	lang, release, err := r.languageFor(ctx, r.job)
	if err != nil {
		return r.failTests(err)
	}
	defer release()
	if err := r.admit(r.job, lang); err != nil {
		return err
	}
	r.lang = lang
	steps, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.pool.lifetime, cancel)()
	defer r.releaseSandboxes()
	switch err := r.blameImage(r.steps(steps)); {
	case isVerdict(err), err == nil:
		return r.failTests(err)
	case ctx.Err() != nil:
		return ctx.Err()
	case steps.Err() != nil:
		return ErrClosed
	default:
		return err
	}
}

// failTests notes that a verdict has kept the job's test cases from passing, and returns err.
func (r *run) failTests(err error) error {
	if verdict, ok := errors.AsType[*Verdict](err); ok && r.job.Tested() && verdict.Status != jobs.CheckerError {
		r.result.Passed = new(false)
	}
	return err
}

func (r *run) steps(ctx context.Context) error {
	if r.job.Probe {
		return r.probe(ctx)
	}
	if r.needsLive() {
		return r.runInLive(ctx)
	}
	source, err := r.build(ctx)
	if err != nil {
		return err
	}
	if err := r.setUpPlots(ctx, source); err != nil {
		return err
	}
	if err := r.prepareChecker(ctx); err != nil {
		return err
	}
	if r.job.Tested() {
		return r.runTests(ctx)
	}
	out, err := r.runProgram(ctx, r.job)
	addUsage(&r.result.Usage, out)
	r.recordOutcome(out, judge(out, program, r.job.Limits))
	if err != nil {
		return err
	}
	if err := r.saveWorkspace(ctx, out); err != nil {
		return err
	}
	return r.collect(ctx, out)
}

// build compiles the program if it needs that, and makes the files of its steps.
func (r *run) build(ctx context.Context) (source File, err error) {
	own, err := r.lang.files(r.job)
	if err != nil {
		return source, &Verdict{jobs.CompileError, err.Error()}
	}
	source, r.given = own[0], own[1:]
	var built []File
	if len(r.lang.Compile) > 0 {
		if built, err = r.compile(ctx, source); err != nil {
			return source, err
		}
	}
	r.place(source, built)
	return source, nil
}

// runProgram runs the program with the input and limits of job, which is the run's
// own or stands for one of its test cases.
func (r *run) runProgram(ctx context.Context, job *jobs.Job) (Outcome, error) {
	key, cmd, err := r.programStep(job)
	if err != nil {
		return Outcome{}, err
	}
	return r.step(ctx, key, cmd)
}

// programStep returns the sandbox and the command that [run.runProgram] takes.
func (r *run) programStep(job *jobs.Job) (poolKey, Command, error) {
	if err := r.lang.checkResidentMemory(job.Limits); err != nil {
		return poolKey{}, Command{}, err
	}
	r.addUnenforced(r.lang.Unenforced...)
	shape, cmd := ShapeOf(job.Limits), r.lang.command(job, r.placed)
	shape.Mounts, shape.InputMB = r.job.Mounts(), inputMB(r.job)
	if !r.job.Tested() {
		cmd.Tap = r.opts.Tap
	} else if r.opts.CaseTap != nil {
		cmd.Tap = r.opts.CaseTap
		cmd.Tap(Stdout, nil)
		cmd.Tap(Stderr, nil)
	}
	if r.opts.Proxy != nil {
		shape.Proxied, cmd.Proxy = true, r.opts.Proxy
		maps.Copy(cmd.Env, proxyEnv())
		maps.Copy(cmd.Env, job.Env)
	}
	if r.plots {
		r.loadPlotHook(cmd, r.plotParent())
	}
	return r.lang.key(shape, job.Limits), cmd, nil
}

// addUnenforced names limits in the result, each once.
func (r *run) addUnenforced(limits ...string) {
	for _, limit := range limits {
		if !slices.Contains(r.result.Unenforced, limit) {
			r.result.Unenforced = append(r.result.Unenforced, limit)
		}
	}
}

// recordSandbox describes a sandbox in the result.
func (r *run) recordSandbox(box *lease) {
	r.addUnenforced(r.node.Unenforced...)
	r.result.Sandbox = jobs.Sandbox{
		ID: box.ID(), Backend: r.node.Backend, Runtime: r.node.Runtime, Isolation: r.node.Isolation, Emulated: r.node.Emulated,
		Image: r.lang.image.Digest, Warm: box.warm,
	}
	if renewer, ok := box.Sandbox.(Renewer); ok {
		r.result.Sandbox.Kernel = renewer.Kernel()
	}
	if box.shared {
		r.result.Sandbox.Isolation = jobs.GVisorShared
	}
}

// addUsage adds one run of a program to the total of its runs.
func addUsage(total *jobs.Usage, out Outcome) {
	used := usage(out)
	total.WallMS += used.WallMS
	total.CPUMS += used.CPUMS
	total.MemoryPeakBytes = max(total.MemoryPeakBytes, used.MemoryPeakBytes)
}

// recordOutcome sets the result's status and output from one run of the program.
func (r *run) recordOutcome(out Outcome, step jobs.Step) {
	r.result.Status, r.result.Reason, r.result.ExitCode, r.result.Signal = step.Status, step.Reason, step.ExitCode, step.Signal
	r.result.SetStdout(out.Stdout.first(r.job.Limits.OutputBytes))
	r.result.SetStderr(out.Stderr.first(r.job.Limits.OutputBytes))
}
