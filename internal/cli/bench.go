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
		Short: "Measure latency and throughput beside their baselines",
		Long: `Measure a fleet on this machine, through HTTP, beside what it replaces.
It takes a few minutes and wants an idle machine.

The sandbox suite runs whole jobs. The control suite measures HTTP, JetStream,
Redis and audit alone, and needs redis-server on PATH.`,
		Example: `  mayfly bench
  mayfly bench --suite sandbox --runtime runc --jobs 1000 --json`,
		Args: cobra.NoArgs,
		RunE: action(b.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&b.config.Suites, "suite", []string{bench.Sandbox, bench.Control}, "which scenarios to measure")
	flags.IntVar(&b.config.Samples, "samples", 30, "jobs timed for latency")
	flags.IntVar(&b.config.Jobs, "jobs", 200, "jobs timed for throughput")
	flags.IntVar(&b.config.Parallel, "parallel", 0, "jobs under way at once for throughput (default 4 a core)")
	flags.IntVar(&b.config.Backlog, "backlog", 100_000, "most jobs that the control suite queues")
	flags.StringVar(&b.config.Python, "python", "/usr/bin/python3", "`path` of the unsandboxed interpreter")
	flags.BoolVar(&b.json, "json", false, "print JSON instead of a table")
	flags.BoolVar(&b.check, "check", false, "exit with 1 if a target is missed")
	b.config.Fleet.Flags(flags)

	b.config.NodeArgs = []string{"bench", "node"}
	cmd.AddCommand(&cobra.Command{
		Use: "node", Short: "Be one process of the control suite", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return bench.ServeNode(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	})
	return cmd
}

func (b *benchCommand) run(cmd *cobra.Command, con *console, _ []string) error {
	if c := b.config; c.Samples < 1 || c.Jobs < 1 || c.Parallel < 0 || c.Parallel > maxParallel {
		return fmt.Errorf("--samples and --jobs must be at least 1, and --parallel between 1 and %d", maxParallel)
	}
	if b.config.Backlog < 100 || b.config.Backlog > 1_000_000 {
		return errors.New("--backlog must be between 100 and 1000000")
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
		err = writeError(report.WriteTable(out))
	}
	if err == nil && b.check && slices.ContainsFunc(report.Comparisons, func(c bench.Comparison) bool { return c.Missed }) {
		return errors.New("a target was missed")
	}
	return err
}
