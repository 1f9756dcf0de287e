package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mayfly-fleet/mayfly/internal/cli/batch"
	"github.com/mayfly-fleet/mayfly/internal/cli/bench"
	"github.com/mayfly-fleet/mayfly/internal/command/flagvar"
	"github.com/mayfly-fleet/mayfly/tracing"
)

type benchCommand struct {
	config      bench.Config
	fleetFlags  *pflag.FlagSet
	json, check bool
}

func newBench() *cobra.Command {
	var b benchCommand
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure latency and throughput beside their baselines",
		Long: `Measure a fleet on this machine, through HTTP, beside what it replaces.
It takes a few minutes and wants an idle machine.

The sandbox suite runs whole jobs as serve does, with every quota set, and takes
its rates from mayfly batch. The control suite measures HTTP, JetStream, Redis and
audit alone, and needs redis-server on PATH. The eval suite times mayfly eval, on
the native backend unless --backend names gvisor. The isolation suite measures any
one kind of sandbox, with no baseline. The live suite measures live sandboxes
beside Docker containers.`,
		Example: `  mayfly bench
  mayfly bench --suite sandbox --runtime runc --jobs 1000 --json
  mayfly bench --suite sandbox --backend native --humaneval HumanEval.jsonl.gz
  mayfly bench --suite sandbox --backend native --run numpy
  mayfly bench --suite sandbox --backend gvisor --run gvisor-shared
  mayfly bench --suite eval --mbxp datasets
  mayfly bench --suite isolation --runtime runsc --run python
  mayfly bench --suite live --run fork`,
		Args: cobra.NoArgs,
		RunE: action(b.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&b.config.Suites, "suite", []string{bench.Sandbox, bench.Control}, "`names` of the suites to measure: sandbox, control, eval, isolation or live")
	flagvar.Suggest(flags, "suite", bench.Sandbox, bench.Control, bench.Eval, bench.Isolation, bench.Live)
	b.config.Run = new(regexp.Regexp)
	flags.TextVar(b.config.Run, "run", regexp.MustCompile(""), "measure only the scenarios whose name matches this regular `expression`")
	flags.IntVar(&b.config.Samples, "samples", 0, "jobs timed for latency (default 30, or 200 on native and gvisor; 20 in the live suite)")
	flags.IntVar(&b.config.Jobs, "jobs", 0, "jobs timed for throughput (default 200, or 4000 on native and gvisor), or idle live sandboxes (default 500)")
	flags.IntVar(&b.config.Rounds, "rounds", 0, "turns that Mayfly and a baseline take at those jobs (default 1, or 4 on native and gvisor)")
	flags.IntVar(&b.config.Parallel, "parallel", 0, "jobs under way at once for throughput (default: as for batch)")
	flags.BoolVar(&b.config.NoSync, "no-sync", false, "do not sync the sandbox suite's log before each answer, as serve does")
	flags.StringVar(&b.config.HumanEval, "humaneval", "", "`file` of HumanEval's problems, for the native and gvisor backends")
	flags.StringVar(&b.config.HumanEvalPlus, "humaneval-plus", "", "`file` of HumanEval+'s problems, for the eval suite")
	flags.StringVar(&b.config.MBXP, "mbxp", "", "`folder` of MBXP's problems and samples, for the eval suite")
	flags.StringVar(&b.config.GoJudge, "go-judge", "", "`URL` of a go-judge on this machine, to compare the native or gvisor backend with")
	flags.StringVar(&b.config.EvalPlus, "evalplus", "", "`folder` to import EvalPlus's own harness from, to compare the eval suite with")
	flags.IntVar(&b.config.Backlog, "backlog", 100_000, "most jobs that the control suite queues")
	flags.StringVar(&b.config.Python, "python", "/usr/bin/python3", "`path` of the unsandboxed interpreter")
	flags.BoolVar(&b.json, "json", false, "print JSON instead of a table")
	flags.BoolVar(&b.check, "check", false, "exit with 1 if a target is missed")
	b.fleetFlags = pflag.NewFlagSet("fleet", pflag.ContinueOnError)
	b.fleetFlags.SortFlags = false
	b.config.Fleet.Flags(b.fleetFlags)
	flags.AddFlagSet(b.fleetFlags)
	flags.Lookup("data").Usage = "`folder` on the disk to measure (default: the temporary folder)"

	b.config.NodeArgs = []string{"bench", "node"}
	cmd.AddCommand(&cobra.Command{
		Use: "node", Short: "Be one process of the control suite", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return bench.ServeNode(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	})
	return cmd
}

func (b *benchCommand) validate() error {
	const mostRuns, mostRounds = 10_000_000, 100
	switch c := b.config; {
	case min(c.Samples, c.Jobs) < 0 || max(c.Samples, c.Jobs) > mostRuns:
		return fmt.Errorf("--samples and --jobs must be between 1 and %d", mostRuns)
	case c.Rounds < 0 || c.Rounds > mostRounds:
		return fmt.Errorf("--rounds must be between 1 and %d", mostRounds)
	case c.Parallel < 0 || c.Parallel > batch.MaxParallel:
		return fmt.Errorf("--parallel must be between 1 and %d", batch.MaxParallel)
	case c.Backlog < 100 || c.Backlog > 1_000_000:
		return errors.New("--backlog must be between 100 and 1000000")
	case c.NoSync && c.Fleet.Data != "":
		return errors.New("--no-sync uses no data folder: leave out --data")
	}
	return nil
}

func (b *benchCommand) run(cmd *cobra.Command, msg *messenger, _ []string) error {
	if err := b.validate(); err != nil {
		return err
	}
	b.config.Fleet.Logger = tracing.NewLogger(msg.out, slog.LevelWarn)
	b.fleetFlags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && !slices.Contains([]string{"backend", "config", "data", "languages"}, flag.Name) {
			b.config.FleetArgs = append(b.config.FleetArgs, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	report, err := bench.Run(cmd.Context(), b.config, msg.status)
	msg.status("")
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
