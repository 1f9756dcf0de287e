package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/internal/wait"
)

const (
	// firstIdle is the pause before each timed run of a latency scenario. It doubles
	// whenever it proves too short for the pool to refill, up to lastIdle.
	firstIdle = 500 * time.Millisecond
	lastIdle  = 8 * time.Second
)

// runner is a way of running programs: Mayfly or a baseline.
type runner interface {
	// run returns a program's output, and whether a pool that should have had a
	// sandbox ready had none.
	run(ctx context.Context, code string) (stdout string, cold bool, err error)
	// close returns once all that the runs left to do is done.
	close() error
}

// batcher is a runner with a way of its own to run many programs, and check their output.
type batcher interface {
	runAll(ctx context.Context, programs []program, parallel int) error
}

// tidier is a runner that has something to remove after each run, which is not timed.
type tidier interface {
	tidy(ctx context.Context) error
}

// opener readies a runner for one measurement.
type opener func(context.Context) (runner, error)

func runChecked(ctx context.Context, r runner, p program) (cold bool, err error) {
	got, cold, err := r.run(ctx, p.code)
	if err == nil {
		err = p.check(got)
	}
	return cold, err
}

// medianLatency times runs one at a time. The first only fills caches. With an idle
// pause before each, one that found the pool empty is not counted.
func medianLatency(open opener, work workload, runs int, idle time.Duration) measureFunc {
	return func(ctx context.Context) (_ Figure, err error) {
		r, err := open(ctx)
		if err != nil {
			return Figure{}, err
		}
		defer func() { err = errors.Join(err, r.close()) }()

		var times []time.Duration
		for n, pause := 0, idle; len(times) < runs; n++ {
			if !wait.For(ctx, pause) {
				return Figure{}, ctx.Err()
			}
			p, start := work(n), time.Now()
			cold, err := runChecked(ctx, r, p)
			took := time.Since(start)
			if t, ok := r.(tidier); ok && err == nil {
				err = t.tidy(ctx)
			}
			switch {
			case err != nil:
				return Figure{}, err
			case n == 0:
			case !cold || idle == 0:
				times = append(times, took)
			case pause >= lastIdle:
				return Figure{}, fmt.Errorf("the pool had no warm sandbox after %v of rest", pause)
			default:
				pause = max(2*pause, firstIdle)
			}
		}
		return median(times), nil
	}
}

func median(times []time.Duration) Figure {
	slices.Sort(times)
	n := len(times)
	return Figure{Value: (times[(n-1)/2] + times[n/2]).Seconds() * 1000 / 2, Runs: n, times: times}
}

// sustainedRate counts runs a second with parallel of them under way, which for 0 is
// the runner's default. Untimed runs first empty any pool, and the clock stops only when
// the runner has closed, so that no start or teardown of a sandbox escapes it.
func sustainedRate(open opener, work workload, runs, parallel int) measureFunc {
	return func(ctx context.Context) (Figure, error) {
		r, err := open(ctx)
		if err != nil {
			return Figure{}, err
		}
		drain := 2 * cmp.Or(parallel, usualParallel())
		err = runMany(ctx, r, work, 0, drain, parallel)
		start := time.Now()
		if err == nil {
			err = runMany(ctx, r, work, drain, drain+runs, parallel)
		}
		if err := errors.Join(err, r.close()); err != nil {
			return Figure{}, err
		}
		return Figure{Value: float64(runs) / time.Since(start).Seconds(), Runs: runs, Parallel: parallel}, nil
	}
}

// bestRate is [sustainedRate] at one, two or four runs a core, whichever did best
// in trials before the first round.
func bestRate(open opener, work workload, runs, trialRuns int) measureFunc {
	var best Figure
	return func(ctx context.Context) (Figure, error) {
		if best.Parallel == 0 {
			for _, perCore := range []int{1, 2, 4} {
				trial, err := sustainedRate(open, work, trialRuns, perCore*runtime.NumCPU())(ctx)
				if err != nil {
					return Figure{}, err
				}
				if trial.Value > best.Value {
					best = trial
				}
			}
		}
		return sustainedRate(open, work, runs, best.Parallel)(ctx)
	}
}

// outputOf returns what one program prints.
func outputOf(ctx context.Context, open opener, code string) (string, error) {
	r, err := open(ctx)
	if err != nil {
		return "", err
	}
	stdout, _, err := r.run(ctx, code)
	return stdout, errors.Join(err, r.close())
}

func runMany(ctx context.Context, r runner, work workload, from, to, parallel int) error {
	if b, ok := r.(batcher); ok {
		return b.runAll(ctx, work.programs(from, to), parallel)
	}
	return each(ctx, from, to, cmp.Or(parallel, usualParallel()), func(ctx context.Context, n int) error {
		_, err := runChecked(ctx, r, work(n))
		return err
	})
}

func usualParallel() int { return 4 * runtime.NumCPU() }

// each calls do with every number from from up to to, parallel at a time, until
// one call fails.
func each(ctx context.Context, from, to, parallel int, do func(context.Context, int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for n := from; n < to && running.Err() == nil; n++ {
		group.Go(func() error { return do(running, n) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
