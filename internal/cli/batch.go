package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/internal/input"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	defaultParallel = 64
	maxParallel     = 1024

	progressEvery = 200 * time.Millisecond
	// longBatch is when a faster choice of backend becomes worth mentioning.
	longBatch = 30 * time.Second
)

type batchCommand struct {
	target    target
	fields    jobFlags
	out       string
	overwrite bool
	parallel  int
}

func newBatch() *cobra.Command {
	var b batchCommand
	cmd := &cobra.Command{
		Use:   "batch JOBS.jsonl",
		Short: "Run a file of jobs, one a line",
		Long: `Run a file of jobs, one JSON object a line, and write one result a line in the same
order. Each result has the "line" of its job. A line that is no valid job gets the
status "invalid", and the rest still run.

The file may be - for standard input, gzipped, UTF-16, or a JSON array. Flags such as
--timeout fill in what a line leaves out. The jobs share a new session at batch
priority unless a line or a flag says otherwise.

The exit code is 0 if every program ran, whether or not it succeeded, 130 after
Ctrl-C, and otherwise 1.`,
		Example: `  mayfly batch jobs.jsonl --out results.jsonl
  mayfly batch jobs.jsonl.gz --timeout 3s --server http://127.0.0.1:7070
  echo '{"code": "print(6 * 7)"}' | mayfly batch - | jq -r .stdout`,
		RunE: action(b.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&b.out, "out", "o", "-", "`file` for the results; - is standard output")
	flags.BoolVar(&b.overwrite, "overwrite", false, "replace what --out already holds")
	flags.IntVar(&b.parallel, "parallel", defaultParallel, "most jobs submitted and not yet finished")
	b.fields.register(flags)
	b.target.register(flags)
	return cmd
}

func (b *batchCommand) run(cmd *cobra.Command, con *console, args []string) (err error) {
	if len(args) != 1 {
		return errors.New("name one file of jobs, or - for standard input, as in: mayfly batch jobs.jsonl --out results.jsonl")
	}
	if b.parallel < 1 || b.parallel > maxParallel {
		return fmt.Errorf("--parallel must be between 1 and %d", maxParallel)
	}
	if err := b.fields.check(); err != nil {
		return err
	}
	in, closeInput, err := open(cmd, args[0])
	if err != nil {
		return err
	}
	defer closeInput()
	out, err := openOutput(b.out, cmd.OutOrStdout(), in, b.overwrite)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, out.close(err == nil)) }()

	return b.target.use(cmd.Context(), con, func(ctx context.Context, conn connection) error {
		return b.process(ctx, con, conn, inputName(args[0]), in, out)
	})
}

func (b *batchCommand) process(ctx context.Context, con *console, conn connection, name string, in io.Reader, out *output) error {
	runner := newLineRunner(conn, con, b.fields)
	sum := newTally(runner.defaults.job.Session)

	// Ending ctx cancels the jobs under way. Ending intake only starts no more.
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	intake, stopIntake := context.WithCancelCause(ctx)
	defer stopIntake(nil)
	stopProgress := showProgress(con, conn, sum, !out.isTerminal())

	var unwritten error
	rows := newWindow(b.parallel, func(r row) {
		if unwritten != nil {
			return
		}
		if _, unwritten = out.Write(r.json); unwritten != nil {
			abort(unwritten)
			return
		}
		sum.add(r)
		if r.status == statusInvalid {
			con.sayf("%s, line %d: %s", name, r.line, r.reason)
		}
	})
	stopped := feed(intake, name, in, rows, func(record input.Record) row {
		r, fatal := runner.run(ctx, intake, record)
		if fatal != nil {
			stopIntake(fatal)
		}
		return r
	})
	rows.close()
	stopProgress()

	con.sayf("%s", sum.summary())
	switch {
	case unwritten != nil:
		return writeError(unwritten)
	case stopped != nil:
		return stopped
	case intake.Err() != nil:
		return context.Cause(intake)
	default:
		return sum.err()
	}
}

// feed starts work for each record until the input or ctx ends, and says why if
// that left any of the input unread.
func feed(ctx context.Context, name string, in io.Reader, rows *window, work func(input.Record) row) error {
	for record, err := range input.Records(interruptible(ctx, in), jobs.MaxRequestBytes) {
		switch {
		case err != nil && ctx.Err() != nil:
			return fmt.Errorf("%w; the rest of %s was not read", context.Cause(ctx), name)
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		case !rows.start(ctx, len(record.Data), func() row { return work(record) }):
			return fmt.Errorf("%w; nothing was submitted from line %d on", context.Cause(ctx), record.Line)
		}
	}
	return nil
}

// showProgress keeps the user informed until stop is called. The status line is
// left out when results go to the terminal too.
func showProgress(con *console, conn connection, sum *tally, statusLine bool) (stop func()) {
	done := make(chan struct{})
	var shower sync.WaitGroup
	shower.Go(func() {
		tick, long := time.Tick(progressEvery), time.After(longBatch)
		for {
			select {
			case <-done:
				return
			case <-tick:
				if statusLine {
					con.status(sum.progress())
				}
			case <-long:
				if conn.faster != "" {
					con.sayf("%s", conn.faster)
				}
			}
		}
	})
	return func() {
		close(done)
		shower.Wait()
		con.status("")
	}
}
