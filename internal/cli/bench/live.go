package bench

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// loadFrame is the cell that a fork spares its copies.
const loadFrame = `import numpy, pandas
frame = pandas.DataFrame(numpy.arange(1_000_000).reshape(-1, 10))`

// readFrame needs the variable of loadFrame.
func readFrame(n int) program {
	return program{code: fmt.Sprintf("print(frame.iat[%d, 0])", n), want: fmt.Sprintln(n * 10)}
}

// liveScenarios measures live sandboxes beside containers, and forks beside new sandboxes.
func liveScenarios(ctx context.Context, cfg Config, setup map[string]string) ([]scenario, error) {
	s, err := newSandboxSuite(ctx, cfg, "live", setup)
	if err != nil {
		return nil, err
	}
	if !s.info.Live {
		return nil, fmt.Errorf("--suite %s needs --backend gvisor, not %s", Live, s.info.Backend)
	}
	s.size(20, 500, 2)
	runs := s.perRound(s.Samples)
	list := []scenario{{
		Name: "create, then a first command", Metric: Latency, Target: 0.2, Rounds: s.Rounds, BaselineName: "docker run -d and docker exec",
		Mayfly:   medianLatency(s.fleets.openLive(true), oneLineBash, runs, firstIdle),
		Baseline: medianLatency(openContainers(true), oneLineBash, runs, firstIdle),
	}, {
		Name: "a command in a live sandbox", Metric: Latency, Target: 0.5, Rounds: s.Rounds, BaselineName: "docker exec",
		Mayfly:   medianLatency(s.fleets.openLive(false), oneLineBash, runs, shortRest),
		Baseline: medianLatency(openContainers(false), oneLineBash, runs, shortRest),
	}}
	for _, count := range []int{1, 4} {
		list = append(list, scenario{
			Name: fmt.Sprintf("each fork with a data frame, %d at once", count), Metric: Latency, Target: 0.5, Rounds: s.Rounds,
			BaselineName: "a new sandbox that loads it",
			Mayfly:       s.fleets.timeCopies(count, divideUp(runs, 3*count), true),
			Baseline:     s.fleets.timeCopies(count, divideUp(runs, 3*count), false),
		})
	}
	memory, cpu := s.idleLive(s.Jobs)
	return append(list,
		scenario{Name: "idle live sandboxes, memory of each", Metric: Memory, Target: 20, Mayfly: memory},
		scenario{Name: "idle live sandboxes, CPU of 500", Metric: CPU, Target: 5, Mayfly: cpu},
	), nil
}

// create returns the id of a new live sandbox.
func (f *fleet) create(ctx context.Context) (string, error) {
	box, err := f.client.CreateSandbox(ctx, api.NewSandbox{Session: f.session, IdleMS: time.Hour.Milliseconds()})
	if err != nil {
		return "", err
	}
	return box.ID, nil
}

// step runs a shell command in a live sandbox, or a Python cell.
func (f *fleet) step(ctx context.Context, id, language, code string) (*jobs.Result, error) {
	result, err := f.client.Run(ctx, &jobs.Job{Sandbox: id, Language: language, Cell: language == "python", Code: code})
	if err != nil {
		return nil, err
	}
	return result, f.check(code, result)
}

func (f *fleet) checkedStep(ctx context.Context, id, language string, p program) error {
	result, err := f.step(ctx, id, language, p.code)
	if err != nil {
		return err
	}
	return p.check(result.Stdout)
}

// end passes over the ids that are empty.
func (f *fleet) end(ctx context.Context, ids ...string) error {
	return each(ctx, 0, len(ids), usualParallel(), func(ctx context.Context, n int) (err error) {
		if ids[n] != "" {
			_, err = f.client.EndSandbox(ctx, ids[n])
		}
		return err
	})
}

// liveRunner runs commands in a live sandbox, which the first of them creates.
type liveRunner struct {
	fleet   *fleet
	id      string
	oneEach bool // every command has a sandbox of its own
}

func (f fleets) openLive(oneEach bool) opener {
	return func(ctx context.Context) (runner, error) {
		started, err := f.start(ctx, caller{})
		return &liveRunner{fleet: started, oneEach: oneEach}, err
	}
}

func (r *liveRunner) run(ctx context.Context, code string) (stdout string, cold bool, err error) {
	if r.id == "" {
		if r.id, err = r.fleet.create(ctx); err != nil {
			return "", false, err
		}
	}
	result, err := r.fleet.step(ctx, r.id, "bash", code)
	if err != nil {
		return "", false, err
	}
	return result.Stdout, r.oneEach && !result.Sandbox.Warm, nil
}

func (r *liveRunner) tidy(ctx context.Context) (err error) {
	if r.oneEach {
		err, r.id = r.fleet.end(ctx, r.id), ""
	}
	return err
}

func (r *liveRunner) close() error {
	return errors.Join(r.fleet.end(context.Background(), r.id), r.fleet.close())
}

// containerRunner is [liveRunner] for the engine's default runtime. Its containers have no
// network, which makes them quicker to start.
type containerRunner struct {
	image, id string
	oneEach   bool
}

func openContainers(oneEach bool) opener {
	return func(ctx context.Context) (runner, error) {
		image := executor.DefaultLanguages()["bash"].BuiltImage
		if _, err := runDocker(ctx, "image", "inspect", image); err != nil && ctx.Err() == nil {
			return nil, unavailable(fmt.Sprintf("it needs Docker with %s: %v", image, err))
		}
		return &containerRunner{image: image, oneEach: oneEach}, nil
	}
}

// runDocker lets the command finish, or it could leave a container behind.
func runDocker(ctx context.Context, args ...string) (string, error) {
	return output(ctx, exec.Command("docker", args...))
}

func (r *containerRunner) run(ctx context.Context, code string) (stdout string, cold bool, err error) {
	if r.id == "" {
		id, err := runDocker(ctx, "run", "--detach", "--network=none", "--entrypoint=sleep", r.image, "infinity")
		if err != nil {
			return "", false, err
		}
		r.id = strings.TrimSpace(id)
	}
	stdout, err = runDocker(ctx, "exec", r.id, "bash", "-c", code)
	return stdout, false, err
}

func (r *containerRunner) tidy(context.Context) error {
	if !r.oneEach {
		return nil
	}
	return r.close()
}

func (r *containerRunner) close() (err error) {
	if r.id != "" {
		_, err = runDocker(context.Background(), "rm", "--force", r.id)
		r.id = ""
	}
	return err
}

// timeCopies times getting count sandboxes that each answer from a data frame, by forking
// one that has it or else by loading it, and shares that time out over them.
func (f fleets) timeCopies(count, runs int, fork bool) measureFunc {
	return func(ctx context.Context) (_ Figure, err error) {
		started, err := f.start(ctx, caller{})
		if err != nil {
			return Figure{}, err
		}
		defer func() { err = errors.Join(err, started.close()) }()
		parent, err := started.createLoaded(ctx)
		defer func() { err = errors.Join(err, started.end(context.WithoutCancel(ctx), parent)) }()
		if err != nil && strings.Contains(err.Error(), "ModuleNotFoundError") {
			return Figure{}, unavailable("it needs numpy and pandas in the sandboxes' Python")
		} else if err != nil {
			return Figure{}, err
		}
		var times []time.Duration
		for range runs {
			if !wait.For(ctx, 2*firstIdle) {
				return Figure{}, ctx.Err()
			}
			start := time.Now()
			ids, err := started.copies(ctx, parent, count, fork)
			times = append(times, time.Since(start)/time.Duration(count))
			if err := errors.Join(err, started.end(context.WithoutCancel(ctx), ids...)); err != nil {
				return Figure{}, err
			}
		}
		return median(times), nil
	}
}

// createLoaded returns an id even with an error, if there is a sandbox to end.
func (f *fleet) createLoaded(ctx context.Context) (string, error) {
	id, err := f.create(ctx)
	if err != nil {
		return "", err
	}
	return id, f.checkedStep(ctx, id, "python", program{code: loadFrame})
}

func (f *fleet) copies(ctx context.Context, parent string, count int, fork bool) ([]string, error) {
	ids := make([]string, count)
	if fork {
		boxes, err := f.client.ForkSandbox(ctx, parent, api.SandboxFork{Count: count})
		if err != nil {
			return nil, err
		}
		for n, box := range boxes {
			ids[n] = box.ID
		}
	}
	return ids, each(ctx, 0, count, count, func(ctx context.Context, n int) (err error) {
		if !fork {
			ids[n], err = f.createLoaded(ctx)
		}
		if err != nil {
			return err
		}
		return f.checkedStep(ctx, ids[n], "python", readFrame(n+1))
	})
}
