package bench

import (
	"context"
	"fmt"
	"runtime"
	"strconv"

	"github.com/mayfly-fleet/mayfly/internal/embedded"
)

// The suites of scenarios.
const (
	Sandbox = "sandbox" // whole jobs, through `mayfly serve`
	Control = "control" // everything but the sandbox, as separate processes with Redis
)

// Config chooses and sizes a run.
type Config struct {
	Suites []string
	// Fleet describes the fleets of the sandbox suite. Each scenario starts a new one.
	Fleet    embedded.Config
	Samples  int // runs timed for latency; at least 1
	Jobs     int // runs timed for throughput; at least 1
	Parallel int // runs under way at once for throughput; 0 means 4 a core

	Backlog  int      // the most jobs that the control suite queues; at least 100
	Python   string   // the path of the unsandboxed interpreter
	NodeArgs []string // make this program call [ServeNode]
}

// Run measures every scenario of the chosen suites, and tells progress what it is
// about to do.
func Run(ctx context.Context, cfg Config, progress func(step string)) (*Report, error) {
	progress("preparing")
	report := &Report{Setup: map[string]string{"cores": strconv.Itoa(runtime.NumCPU())}}
	var list []Scenario
	for _, name := range cfg.Suites {
		suite, known := map[string]func(context.Context, Config, map[string]string) ([]Scenario, error){
			Sandbox: sandboxScenarios, Control: controlScenarios,
		}[name]
		if !known {
			return nil, fmt.Errorf("--suite %q is not %s or %s", name, Sandbox, Control)
		}
		scenarios, err := suite(ctx, cfg, report.Setup)
		if err != nil {
			return nil, err
		}
		list = append(list, scenarios...)
	}
	for i, scenario := range list {
		progress(fmt.Sprintf("measuring %s (%d of %d)", scenario.Name, i+1, len(list)))
		comparison, err := scenario.Compare(ctx)
		if err != nil {
			return nil, err
		}
		report.Comparisons = append(report.Comparisons, comparison)
	}
	return report, nil
}
