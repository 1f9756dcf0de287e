package cli

import (
	"context"
	"errors"
	"io"
	"iter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mayfly-fleet/mayfly/internal/batch"
	"github.com/mayfly-fleet/mayfly/internal/input"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// batchFlags is what the commands that run a file of records share.
type batchFlags struct {
	target   target
	out      string // - is standard output, and empty drops the rows
	junit    string
	restart  bool
	parallel int
}

// register defines the flags but the target's, which a command lists last. out is
// the default of --out.
func (f *batchFlags) register(flags *pflag.FlagSet, out string) {
	flags.StringVarP(&f.out, "out", "o", out, "`file` for the results, from which a stopped run resumes; - is standard output")
	flags.BoolVar(&f.restart, "restart", false, "discard what --out holds, and run everything again")
	flags.StringVar(&f.junit, "junit", "", "also write a JUnit XML report to this `file`")
	flags.IntVar(&f.parallel, "parallel", defaultParallel, "most jobs submitted and not yet finished")
}

// run does work, shows its progress and says how it went. ready, if not nil, is
// called with the connection before any job is built; it is not called if nothing
// is left to run. A nil error means that every record has its row. Whether each row
// is a verdict is for the caller to ask, of [unjudged].
func (f *batchFlags) run(cmd *cobra.Command, con *console, work batch.Work, ready func(context.Context, connection) error) (batch.Summary, error) {
	return batch.Summary{}, errors.ErrUnsupported
}

// unjudged is nil if every row is a verdict on a program.
func unjudged(sum batch.Summary) error { return errors.ErrUnsupported }

// useLanguages keeps a private fleet from starting any others. Call it before run,
// or from the work's Survey; each call adds to the last.
func (f *batchFlags) useLanguages(languages ...string) {}

// openRecords opens a named input, which is standard input for "-". Only a regular
// file can be read more than once.
func openRecords(cmd *cobra.Command, name string) (_ batch.Input, closeIt func(), err error) {
	in, closeIt, err := open(cmd, name)
	if err != nil {
		return batch.Input{}, nil, err
	}
	source := batch.Input{Name: inputName(name), Once: true}
	file, info := in, regularFile(in)
	if info != nil {
		source.Files, source.Once = append(source.Files, info), name == "-"
	}
	source.Records = func(ctx context.Context) iter.Seq2[input.Record, error] {
		if at, ok := file.(io.ReaderAt); ok && !source.Once {
			return input.Records(io.NewSectionReader(at, 0, info.Size()), jobs.MaxRequestBytes)
		}
		return input.Records(interruptible(ctx, file), jobs.MaxRequestBytes)
	}
	return source, closeIt, nil
}
