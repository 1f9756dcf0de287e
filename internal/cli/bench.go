package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/internal/bench"
	"github.com/mayfly-fleet/mayfly/tracing"
)

type benchCommand struct {
	config      bench.Config
	json, check bool
}

func newBench() *cobra.Command {
	var b benchCommand
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure latency and throughput beside docker run",
		Long: `Measure a fleet on this machine, through HTTP, beside "docker run" with the same
hardening, image and runtime. It takes a few minutes and wants an idle machine.`,
		Example: `  mayfly bench
  mayfly bench --runtime runc --jobs 1000 --json`,
		Args: cobra.NoArgs,
		RunE: action(b.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&b.config.Samples, "samples", 30, "jobs timed for latency")
	flags.IntVar(&b.config.Jobs, "jobs", 200, "jobs timed for throughput")
	flags.IntVar(&b.config.Parallel, "parallel", 0, "jobs under way at once for throughput (default 4 a core)")
	flags.BoolVar(&b.json, "json", false, "print JSON instead of a table")
	flags.BoolVar(&b.check, "check", false, "exit with 1 if a target is missed")
	b.config.Fleet.Flags(flags)
	return cmd
}

func (b *benchCommand) run(cmd *cobra.Command, con *console, _ []string) error {
	if c := b.config; c.Samples < 1 || c.Jobs < 1 || c.Parallel < 0 || c.Parallel > maxParallel {
		return fmt.Errorf("--samples and --jobs must be at least 1, and --parallel between 1 and %d", maxParallel)
	}
	b.config.Fleet.Logger = tracing.NewLogger(con.out, slog.LevelWarn)
	report, err := bench.Run(cmd.Context(), b.config, func(step string) { con.status(step) })
	con.status("")
	if err != nil {
		return err
	}
	if out := cmd.OutOrStdout(); b.json {
		err = printJSON(out, report)
	} else {
		fmt.Fprintln(out, harmless(fmt.Sprintf("%s backend, runtime %s, image %s, %g cores, %d jobs at once for throughput",
			report.Backend, report.Runtime, short(report.Image), report.CPUs, report.Parallel)))
		err = writeError(report.WriteTable(out))
	}
	if err == nil && b.check && slices.ContainsFunc(report.Comparisons, func(c bench.Comparison) bool { return !c.Met }) {
		return errors.New("a target was missed")
	}
	return err
}
