package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/backends"
	"github.com/mayfly-fleet/mayfly/internal/embedded"
)

// Config sizes a run.
type Config struct {
	// Fleet describes the fleets to measure. Each scenario starts a new one.
	Fleet    embedded.Config
	Samples  int // runs timed for latency; at least 1
	Jobs     int // runs timed for throughput; at least 1
	Parallel int // runs under way at once for throughput; 0 means 4 a core
}

// Run measures every scenario of the configured backend, and tells progress what
// it is about to do.
func Run(ctx context.Context, cfg Config, progress func(step string)) (*Report, error) {
	progress("starting a fleet")
	info, image, err := survey(ctx, cfg.Fleet)
	if err != nil {
		return nil, err
	}
	cfg.Parallel = cmp.Or(cfg.Parallel, int(math.Ceil(4*info.CPUs)))
	list, err := scenarios(ctx, cfg, info, image)
	if err != nil {
		return nil, err
	}
	report := &Report{Backend: info.Backend, Runtime: info.Runtime, Image: image, CPUs: info.CPUs, Parallel: cfg.Parallel}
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

// survey runs one job to learn what the baselines must match.
func survey(ctx context.Context, cfg embedded.Config) (info executor.Info, image string, err error) {
	f, err := startFleet(ctx, cfg)
	if err != nil {
		return info, "", err
	}
	defer func() { err = errors.Join(err, f.close()) }()
	result, err := f.succeed(ctx, oneLinePython(0).code)
	if err != nil {
		return info, "", err
	}
	return f.Info(), result.Sandbox.Image, nil
}

func scenarios(ctx context.Context, cfg Config, info executor.Info, image string) ([]Scenario, error) {
	mayfly := func(ctx context.Context) (runner, error) { return startFleet(ctx, cfg.Fleet) }
	if info.Backend != backends.Docker {
		return nil, fmt.Errorf("there is no benchmark for the %s backend", info.Backend)
	}
	direct, err := newDockerRun(ctx, cfg.Fleet.Sandboxes, info.Runtime, image)
	if err != nil {
		return nil, err
	}
	baseline := func(context.Context) (runner, error) { return direct, nil }
	return []Scenario{{
		Name: "warm latency", Metric: Latency, BaselineName: "docker run", Target: 0.1,
		Mayfly:   medianLatency(mayfly, oneLinePython, cfg.Samples, firstIdle),
		Baseline: medianLatency(baseline, oneLinePython, cfg.Samples, firstIdle),
	}, {
		Name: "sustained throughput", Metric: Throughput, BaselineName: "docker run", Target: 2,
		Mayfly:   sustainedRate(mayfly, oneLinePython, cfg.Jobs, cfg.Parallel),
		Baseline: sustainedRate(baseline, oneLinePython, cfg.Jobs, cfg.Parallel),
	}}, nil
}
