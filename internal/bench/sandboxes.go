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

// sandboxScenarios measures the configured backend.
func sandboxScenarios(ctx context.Context, cfg Config, setup map[string]string) ([]Scenario, error) {
	info, image, err := survey(ctx, cfg.Fleet)
	if err != nil {
		return nil, err
	}
	cfg.Parallel = cmp.Or(cfg.Parallel, int(math.Ceil(4*info.CPUs)))
	setup["sandbox"] = fmt.Sprintf("%s backend, runtime %s, image %.19s, %d jobs at once", info.Backend, info.Runtime, image, cfg.Parallel)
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
