package executor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// This file runs a job's checker or interactor, and reads its verdict.

// CheckerArgs returns the arguments that every checker and interactor starts with.
func CheckerArgs() []string {
	return []string{jobs.CheckerInput, jobs.CheckerAnswer, jobs.CheckerFeedback}
}

// checker is the run of a job's checker or interactor. It has the job's mounts, and none
// of its files, variables or network.
type checker struct {
	*run
	field  string // "checker" or "interactor"
	own    []File // what it finds beside a case's files
	report *jobs.CheckerResult
}

// prepareChecker compiles the job's checker or interactor, if it has one.
func (r *run) prepareChecker(ctx context.Context) (err error) {
	given, field := r.job.Judge()
	if given == nil {
		return nil
	}
	job := given.Job()
	job.Writable, job.NoExec = r.job.Writable, r.job.NoExec
	c := &checker{field: field, report: new(jobs.CheckerResult), run: &run{
		Executor: r.Executor, job: job, opts: RunOptions{Monitor: r.opts.Monitor}, result: new(jobs.Result), progress: r.progress,
	}}
	if c.lang, err = r.language(ctx, job.Language); err == nil {
		err = r.admit(job, c.lang)
	}
	if err != nil {
		return fmt.Errorf("the %s: %w", field, err)
	}
	r.checker, r.result.Checker, c.report.Image = c, c.report, c.lang.image.Digest

	err = c.buildOnce(ctx, r.opts.Owner)
	c.session = r.session // only now, because what was built serves other sessions too
	c.own, c.report.Compile = c.files, c.result.Compile
	if step := c.report.Compile; step != nil && step.Status == jobs.Failed {
		return &Verdict{jobs.CheckerError, fmt.Sprintf("the %s does not compile; checker.compile has the compiler's message", field)}
	}
	return c.blame(err)
}

// blame makes a verdict on one of the checker's steps its own failure, and not the program's.
func (c *checker) blame(err error) error {
	if verdict, ok := errors.AsType[*Verdict](err); ok {
		return &Verdict{jobs.CheckerError, fmt.Sprintf("the %s cannot run: %s", c.field, verdict.Reason)}
	}
	if _, ok := errors.AsType[*ExecError](err); ok { // in the node's own image, whatever the job's is
		return errors.New(err.Error())
	}
	return err
}

func (c *checker) actor() actor { return actor{"the " + c.field, c.field + ".limits"} }

// command gives the checker a case's files, and returns its step for that case.
func (c *checker) command(test *jobs.Test, stdin []byte) (poolKey, Command, error) {
	c.files = append(slices.Clip(c.own),
		File{Path: jobs.CheckerInput, Content: test.Input()},
		File{Path: jobs.CheckerAnswer, Content: test.Answer()},
		File{Path: path.Clean(jobs.CheckerFeedback), Mode: fs.ModeDir | 0o755},
	)
	args := slices.Concat(CheckerArgs(), c.job.Args, test.CheckerArgs)
	key, cmd, err := c.programStep(&jobs.Job{Args: args, StdinBase64: stdin, Limits: c.job.Limits, Buffered: true})
	key.shape.Judging, key.shape.InputMB = true, roomForInput(len(stdin))
	return key, cmd, c.blame(err)
}

// check has the checker judge the output of a program that succeeded.
func (c *checker) check(ctx context.Context, test *jobs.Test, output []byte, result *jobs.TestResult) error {
	key, cmd, err := c.command(test, output)
	if err != nil {
		return err
	}
	out, err := c.step(ctx, key, cmd)
	addUsage(&c.report.Usage, out)
	if err != nil {
		return c.blame(err)
	}
	if result.Message, err = c.message(ctx, out); err != nil {
		return err
	}
	return c.decide(out, result)
}

// decide records the verdict of a checker that has ended. If it gave none, the error is
// a [jobs.CheckerError].
func (c *checker) decide(out Outcome, result *jobs.TestResult) error {
	switch {
	case accepts(out):
		result.Passed = true
		return nil
	case exitedWith(out, jobs.ExitRejected):
		result.Reason = fmt.Sprintf("the %s rejected it", c.field)
		return nil
	}
	step := judge(out, c.actor(), c.job.Limits)
	switch {
	case step.Signal != nil:
		step.Reason = fmt.Sprintf("the %s died of %s", c.field, *step.Signal)
	case step.ExitCode != nil:
		step.Reason = fmt.Sprintf("the %s exited with %d, which is neither %d to accept nor %d to reject",
			c.field, *step.ExitCode, jobs.ExitAccepted, jobs.ExitRejected)
	}
	step.Stdout, step.Stderr = excerpts(out)
	c.report.Failure, c.report.Message = &step, result.Message
	return &Verdict{jobs.CheckerError, step.Reason}
}

// message returns the start of what the checker wrote in its feedback folder.
func (c *checker) message(ctx context.Context, out Outcome) (string, error) {
	const longest = 16 << 20 // of a file whose start is read
	got, err := c.getAfterExit(ctx, out, Selection{Patterns: []string{jobs.CheckerMessage}, MaxBytes: longest, MaxFiles: 1})
	switch {
	case errors.Is(err, errDiedWithProgram), isVerdict(err):
		c.releaseSandbox()
		return "", nil
	case err != nil:
		return "", fmt.Errorf("read the %s's message: %w", c.field, err)
	case len(got.Files) == 0:
		return "", nil
	default:
		return jobs.Text(Output{Bytes: got.Files[0].Content}.first(jobs.MessageBytes)), nil
	}
}
