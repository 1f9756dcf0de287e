package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"

	"github.com/mayfly-fleet/mayfly/internal/embedded"
)

// The suites of scenarios.
const (
	Sandbox   = "sandbox"   // whole jobs, through `mayfly serve`
	Control   = "control"   // everything but the sandbox, as separate processes with Redis
	Eval      = "eval"      // `mayfly eval`, on the native backend unless another is named
	Isolation = "isolation" // one kind of sandbox, to compare with the others
	Live      = "live"      // live sandboxes, through `mayfly serve`
)

// Config chooses and sizes a run.
type Config struct {
	Suites []string
	Run    *regexp.Regexp // a scenario runs only if its name matches

	// Fleet describes the fleets of the sandbox suite. Each round starts a new one,
	// with every quota set and a temporary data folder, which is in Fleet.Data if
	// that is set.
	Fleet embedded.Config
	// FleetArgs are the flags behind Fleet, for commands with a private fleet. They
	// leave out --backend, --config, --data and --languages.
	FleetArgs []string
	NoSync    bool // do not sync their logs
	// Samples and Jobs are the runs timed for latency and for throughput, shared out
	// over Rounds. Zero is the backend's default for each.
	Samples, Jobs, Rounds int
	Parallel              int // Mayfly's runs under way at once for throughput; 0 leaves it to `mayfly batch`

	HumanEval     string // the path of its problems
	HumanEvalPlus string // the same
	MBXP          string // the folder of its problems and samples
	GoJudge       string // the URL of a running go-judge
	EvalPlus      string // the folder from which its harness is imported

	Backlog  int      // the most jobs that the control suite queues; at least 100
	Python   string   // the path of the unsandboxed interpreter
	NodeArgs []string // make this program call [ServeNode]

	scratch string // a folder that lasts for the run
}

// Run measures the chosen scenarios, and tells progress what it is about to do.
func Run(ctx context.Context, cfg Config, progress func(step string)) (_ *Report, err error) {
	if err := supported(); err != nil {
		return nil, err
	}
	progress("preparing")
	if cfg.scratch, err = os.MkdirTemp(cfg.Fleet.Data, "mayfly-bench-"); err != nil {
		return nil, fmt.Errorf("make a data folder: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(cfg.scratch)) }()

	report := &Report{Setup: map[string]string{"cores": strconv.Itoa(runtime.NumCPU())}}
	var list []scenario
	for _, name := range cfg.Suites {
		suite, known := map[string]func(context.Context, Config, map[string]string) ([]scenario, error){
			Sandbox: sandboxScenarios, Control: controlScenarios, Eval: evalScenarios, Isolation: isolationScenarios, Live: liveScenarios,
		}[name]
		if !known {
			return nil, fmt.Errorf("--suite %q is not %s, %s, %s, %s or %s", name, Sandbox, Control, Eval, Isolation, Live)
		}
		scenarios, err := suite(ctx, cfg, report.Setup)
		if err != nil {
			return nil, err
		}
		list = append(list, scenarios...)
	}
	if list, err = matching(list, cfg.Run); err != nil {
		return nil, err
	}
	for i, s := range list {
		progress(fmt.Sprintf("measuring %s (%d of %d)", s.Name, i+1, len(list)))
		comparison, err := s.compare(ctx)
		if err != nil {
			return nil, err
		}
		report.Comparisons = append(report.Comparisons, comparison)
	}
	return report, nil
}

func matching(all []scenario, wanted *regexp.Regexp) (chosen []scenario, err error) {
	var names []string
	for _, s := range all {
		names = append(names, s.Name)
		if wanted.MatchString(s.Name) {
			chosen = append(chosen, s)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("--run %q matches none of %q", wanted, names)
	}
	return chosen, nil
}
