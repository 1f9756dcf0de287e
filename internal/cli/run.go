package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/internal/cli/batch"
	"github.com/mayfly-fleet/mayfly/jobs"
)

type runCommand struct {
	target  target
	fields  jobFlags
	id      string
	files   []string
	collect []string
	outDir  string
	noStdin bool
	json    bool

	workspace bool
	live      jobs.Job // the fields that ask for an image or a live sandbox
}

func newRun() *cobra.Command {
	var r runCommand
	cmd := &cobra.Command{
		Use:   "run FILE [-- ARGS]",
		Short: "Run one program",
		Long: `Run one program in a sandbox, passing its input, output and exit code through.

The language follows from the file's extension or its #! line. A FILE of - is read
from standard input. Output appears as the program writes it. Collected files and plots
are saved under --out-dir, and overwrite nothing. Ctrl-C cancels the job. A job that
its policy holds waits for "mayfly approve".

The exit code is the program's own, 128+n if signal n ended it, or:
  122  does not compile  125  a fault of the fleet, or no server
  123  out of memory     126  refused: invalid, blocked, over quota or expired
  124  timed out         130  cancelled`,
		Example: `  mayfly run hello.py
  mayfly run count.sh --timeout 5s --memory 128MiB -- --words < book.txt
  mayfly run report.py --file sales.csv --collect '*.xlsx'
  mayfly run load.py --sandbox demo --cell
  echo 'print(6 * 7)' | mayfly run - --server http://127.0.0.1:7070`,
		RunE: action(r.run),
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		err = fmt.Errorf("%w; see mayfly run --help, and put the program's own arguments after --", err)
		return exit(cmd.Context(), newMessenger(cmd.ErrOrStderr()), &exitError{exitRefused, err})
	})
	flags := cmd.Flags()
	flags.SortFlags = false
	r.fields.register(flags)
	flags.StringArrayVarP(&r.files, "file", "f", nil, "file to place in the workspace, as `PATH` or NAME=PATH; repeatable")
	flags.StringArrayVar(&r.collect, "collect", nil, "save the workspace's files that match a `pattern`, such as '*.csv' or 'out/**'; repeatable")
	flags.StringVar(&r.outDir, "out-dir", "", "`folder` for collected files and plots (default "+defaultOutDir+", or with --json none)")
	flags.BoolVarP(&r.workspace, "workspace", "w", false, "start from the session's files, and save them afterwards")
	flags.StringVar(&r.live.Sandbox, "sandbox", "", "`id` of the live sandbox to run in; see mayfly sandbox")
	flags.BoolVar(&r.live.Cell, "cell", false, "run it as a notebook's cell, whose variables last as long as the sandbox, and print its value")
	imageFlag(flags, &r.live.Image)
	userFlag(flags, &r.live.User)
	cwdFlag(flags, &r.live.Cwd)
	flags.StringVar(&r.id, "id", "", "the job's `id`; the same job under the same id runs only once")
	flags.BoolVarP(&r.noStdin, "no-stdin", "n", false, "give the program no input, instead of reading standard input to its end")
	flags.BoolVar(&r.json, "json", false, "print the result as JSON instead of the program's output")
	r.target.register(flags)
	return cmd
}

func (r *runCommand) run(cmd *cobra.Command, msg *messenger, args []string) error {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	job, err := r.job(ctx, cmd, msg, args)
	if err != nil {
		return withExitCode(ctx, exitRefused, err)
	}
	job.Workspace = r.workspace
	if job.Workspace || job.Sandbox != "" {
		r.target.usePersistentData()
	}
	r.target.sizeForOneJob(job)
	err = r.target.use(ctx, msg, func(ctx context.Context, conn connection) error {
		return r.execute(ctx, cmd, msg, conn, job)
	})
	return withRunExitCode(ctx, job, err)
}

// withRunExitCode tells a job that was refused from one that the fleet failed.
func withRunExitCode(ctx context.Context, job *jobs.Job, err error) error {
	noSandbox := job.Sandbox != "" && isHTTPStatus(err, http.StatusNotFound)
	if batch.Refusal(err) || noSandbox || isHTTPStatus(err, http.StatusTooManyRequests) || isHTTPStatus(err, http.StatusUnauthorized) {
		return withExitCode(ctx, exitRefused, err)
	}
	return withExitCode(ctx, exitFleet, err)
}

// execute runs the job, passes its result on, and returns the command's exit.
func (r *runCommand) execute(ctx context.Context, cmd *cobra.Command, msg *messenger, conn connection, job *jobs.Job) error {
	var result *jobs.Result
	var err error
	out := newPassthrough(cmd, msg)
	switch {
	case job.Interactive:
		result, err = out.attach(ctx, conn, job, cmd.InOrStdin())
	case r.json:
		if result, err = conn.Run(ctx, job); err == nil {
			err = printJSON(cmd.OutOrStdout(), result)
		}
	default:
		if result, err = out.run(ctx, conn, job); err == nil {
			err = out.printValue(result)
		}
	}
	if err != nil {
		return err
	}
	code, why := verdict(result)
	if !r.json {
		out.explain(result, why)
		out.explainWorkspace(result)
	}
	if r.json && r.outDir == "" {
		return &exitError{code: code}
	}
	if len(job.Collect) > 0 && len(result.Files)+len(result.FilesOmitted) == 0 && result.Status == jobs.OK {
		out.sayf("no file matched --collect")
	}
	result.Files = append(result.Files, displayFiles(result.Displays)...)
	if err := saveFiles(ctx, conn, result, cmp.Or(r.outDir, defaultOutDir), out.sayf); err != nil {
		return &exitError{cmp.Or(code, exitFleet), err}
	}
	return &exitError{code: code}
}
