package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/batch"
	"github.com/mayfly-fleet/mayfly/jobs"
)

type runCommand struct {
	target  target
	fields  jobFlags
	id      string
	files   []string
	noStdin bool
	json    bool
}

func newRun() *cobra.Command {
	var r runCommand
	cmd := &cobra.Command{
		Use:   "run FILE [-- ARGS]",
		Short: "Run one program",
		Long: `Run one program in a sandbox, passing its input, output and exit code through.

The language follows from the file's extension or its #! line. A FILE of - is read
from standard input. Ctrl-C cancels the job. A job that its policy holds waits for
"mayfly approve".

The exit code is the program's own, 128+n if signal n ended it, or:
  122  does not compile  125  a fault of the fleet, or no server
  123  out of memory     126  refused: invalid, blocked, over quota or expired
  124  timed out         130  cancelled`,
		Example: `  mayfly run hello.py
  mayfly run count.sh --timeout 5s --memory 128MiB -- --words < book.txt
  mayfly run report.py --file sales.csv --json
  echo 'print(6 * 7)' | mayfly run - --server http://127.0.0.1:7070`,
		RunE: action(r.run),
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		err = fmt.Errorf("%w; see mayfly run --help, and put the program's own arguments after --", err)
		return exit(cmd.Context(), newConsole(cmd.ErrOrStderr()), &exitError{exitRefused, err})
	})
	flags := cmd.Flags()
	flags.SortFlags = false
	r.fields.register(flags)
	flags.StringArrayVarP(&r.files, "file", "f", nil, "file to place in the workspace, as `PATH` or NAME=PATH; repeatable")
	flags.StringVar(&r.id, "id", "", "the job's id; the same job under the same id runs only once")
	flags.BoolVarP(&r.noStdin, "no-stdin", "n", false, "give the program no input, instead of reading standard input to its end")
	flags.BoolVar(&r.json, "json", false, "print the result as JSON instead of the program's output")
	r.target.register(flags)
	return cmd
}

func (r *runCommand) run(cmd *cobra.Command, con *console, args []string) error {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	job, err := r.job(ctx, cmd, con, args)
	if err != nil {
		return failure(ctx, exitRefused, err)
	}
	r.target.sizeFor(job)
	err = r.target.use(ctx, con, func(ctx context.Context, conn connection) error {
		result, err := conn.run(ctx, job)
		if err != nil {
			return err
		}
		return r.report(cmd, con, result)
	})
	if e, ok := errors.AsType[*client.Error](err); batch.Refusal(err) ||
		ok && (e.Status == http.StatusTooManyRequests || e.Status == http.StatusUnauthorized) {
		return failure(ctx, exitRefused, err)
	}
	return failure(ctx, exitFleet, err)
}

// failure gives code to an error that does not imply another.
func failure(ctx context.Context, code int, err error) error {
	_, chosen := errors.AsType[*exitError](err)
	if err == nil || chosen || errors.Is(err, errOutputClosed) || (ctx.Err() != nil && errors.Is(err, context.Canceled)) {
		return err
	}
	return &exitError{code, err}
}

// report passes a result on, and returns the command's exit.
func (r *runCommand) report(cmd *cobra.Command, con *console, result *jobs.Result) error {
	code, why := verdict(result)
	if r.json {
		if err := printJSON(cmd.OutOrStdout(), result); err != nil {
			return err
		}
		return &exitError{code: code}
	}

	if _, err := cmd.OutOrStdout().Write(result.StdoutBytes()); err != nil {
		return writeError(err)
	}
	if _, err := cmd.ErrOrStderr().Write(result.StderrBytes()); err != nil {
		return writeError(err)
	}
	var notes []string
	if result.StdoutTruncated {
		notes = append(notes, truncated("standard output", result.StdoutBytes()))
	}
	if result.StderrTruncated {
		notes = append(notes, truncated("standard error", result.StderrBytes()))
	}
	if why != "" {
		notes = append(notes, why)
	}
	last := result.Stderr
	if _, shared := terminal(cmd.OutOrStdout()); shared {
		last = result.Stdout + last
	}
	if len(notes) > 0 && last != "" && !strings.HasSuffix(last, "\n") {
		cmd.PrintErrln()
	}
	for _, note := range notes {
		con.sayf("%s", note)
	}
	return &exitError{code: code}
}

func truncated(stream string, kept []byte) string {
	return fmt.Sprintf("%s was cut after %s; --max-output keeps more", stream, count(len(kept), "byte"))
}
