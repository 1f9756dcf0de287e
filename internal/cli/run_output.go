package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// passthrough prints a program's output as it comes, byte for byte.
type passthrough struct {
	msg            *messenger
	stdout, stderr io.Writer
	shared         bool // both go to a terminal
	// afterEvent, if set, is called after each event that shows the program to be running.
	afterEvent func()

	attempt int
	printed [2]int // bytes of this attempt's stdout and stderr
	midLine bool   // where messages appear
}

func newPassthrough(cmd *cobra.Command, msg *messenger) *passthrough {
	_, shared := terminal(cmd.OutOrStdout())
	return &passthrough{msg: msg, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr(), shared: shared}
}

// run prints what a job does, and returns its final result. If ctx ends, or nobody
// takes the output any more, it cancels the job.
func (p *passthrough) run(ctx context.Context, conn connection, job *jobs.Job) (*jobs.Result, error) {
	for event, err := range conn.Stream(ctx, job) {
		switch {
		case err != nil && ctx.Err() != nil:
			return p.interrupted(ctx, conn, job.ID)
		case err != nil:
			return nil, err
		case event.Type == api.EventResult:
			return event.Result, nil
		}
		if err := p.show(event); err != nil {
			if _, cancelErr := conn.cancel(ctx, job.ID); cancelErr != nil {
				p.sayf("%v", cancelErr)
			}
			return nil, err
		}
		if p.afterEvent != nil && (event.Type != api.EventStatus || event.Progress.Status == jobs.Running) {
			p.afterEvent()
		}
	}
	return nil, errors.New("the job's events ended without a result")
}

// interrupted cancels the job, and prints what its result has beyond the output so far.
func (p *passthrough) interrupted(ctx context.Context, conn connection, id string) (*jobs.Result, error) {
	result, err := conn.cancel(ctx, id)
	if err != nil || !result.Status.Verdict() && result.Stdout+result.Stderr == "" {
		return result, err
	}
	if p.attempt != 0 && p.attempt != result.Attempts {
		p.retry(result.Attempts)
	}
	for stream, all := range [][]byte{result.StdoutBytes(), result.StderrBytes()} {
		if err := p.print(stream, all[min(p.printed[stream], len(all)):]); err != nil {
			return nil, err
		}
	}
	return result, nil
}

func (p *passthrough) show(event client.Event) error {
	switch {
	case event.Type == api.EventStdout:
		return p.print(0, event.Output.Bytes())
	case event.Type == api.EventStderr:
		return p.print(1, event.Output.Bytes())
	case event.Progress.Retry:
		p.retry(event.Progress.Attempts)
	case event.Progress.Status == jobs.Running:
		p.attempt = event.Progress.Attempts
	}
	return nil
}

func (p *passthrough) retry(attempt int) {
	p.sayf("the fleet lost that run, so the program starts again (attempt %d), and its output does too", attempt)
	p.attempt, p.printed = attempt, [2]int{}
}

// print writes to standard output if stream is 0, and to standard error if it is 1.
func (p *passthrough) print(stream int, piece []byte) error {
	if len(piece) == 0 {
		return nil
	}
	if _, err := [...]io.Writer{p.stdout, p.stderr}[stream].Write(piece); err != nil {
		return writeError(err)
	}
	p.printed[stream] += len(piece)
	if stream == 1 || p.shared {
		p.midLine = piece[len(piece)-1] != '\n'
	}
	return nil
}

// printValue prints the value of a cell's last expression, as an interpreter's prompt would.
func (p *passthrough) printValue(result *jobs.Result) error {
	if result.Value == nil {
		return nil
	}
	return p.print(0, []byte(*result.Value+"\n"))
}

// sayf prints a message on a line of its own.
func (p *passthrough) sayf(format string, args ...any) {
	if p.midLine {
		p.midLine = false
		fmt.Fprintln(p.stderr)
	}
	p.msg.sayf(format, args...)
}

// explain says what the output and the exit code do not.
func (p *passthrough) explain(result *jobs.Result, why string) {
	const cut = "%s was cut after %s; --max-output keeps more"
	if result.StdoutTruncated {
		p.sayf(cut, "standard output", count(p.printed[0], "byte"))
	}
	if result.StderrTruncated {
		p.sayf(cut, "standard error", count(p.printed[1], "byte"))
	}
	if why != "" {
		p.sayf("%s", why)
	}
}

// explainWorkspace says what a job left that its session does not have.
func (p *passthrough) explainWorkspace(result *jobs.Result) {
	saved := result.Workspace
	if saved == nil || !result.Status.Verdict() {
		return
	}
	if !saved.Saved {
		p.sayf("the workspace was not saved: %s", saved.Reason)
	}
	for _, omitted := range saved.Omitted {
		p.sayf("%s was not saved: %s", omitted.Path, omitted.Reason)
	}
}
