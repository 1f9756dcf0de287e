// Package worker pulls jobs from the queue, runs them, and stores their results.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/lanes"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/internal/worker/egress"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/tracing"
)

const (
	// flushTime is how long results may take to store once jobs have been stopped.
	flushTime = 4 * time.Second
	// jobsPerCore bounds the jobs at once, nearly all of them asleep, unless --slots does.
	jobsPerCore = 32
	// pollEvery is how often a worker whose cores are all taken by large jobs looks for a
	// small one. It leaves no pull open, so that idle workers get the tickets first.
	pollEvery = 100 * time.Millisecond
)

// Runner runs jobs in sandboxes. [*executor.Executor] is one.
type Runner interface {
	RunWith(ctx context.Context, job jobs.Resolved, opts executor.RunOptions) (*jobs.Result, error)
	Check(ctx context.Context) error
	Info() executor.Info
	Stats() executor.Stats
}

// Config configures a [Worker].
type Config struct {
	Options
	Name   string
	Store  Store
	Quotas ratelimit.Store
	Runner Runner
	Egress egress.Config // for the proxies of jobs that have one
	// Disposable says that the fleet keeps nothing, so a drain ends live sandboxes and does not pause them.
	Disposable bool
	Tracer     *tracing.Tracer
	Logger     *slog.Logger
}

// Worker runs jobs on one node.
type Worker struct {
	cfg          Config
	info         executor.Info
	capabilities membership.Capabilities
	gateway      *egress.Gateway
	capacity     *capacity
	health       *health
	claims       claims
	sandboxes    *sandboxHost
	access       *sandboxAccess
	stalls       stallDetector
	changed      chan struct{} // the heartbeat has changed
	joined       atomic.Bool
	draining     atomic.Bool
}

// New returns a worker that does nothing until it is run.
func New(cfg Config) (*Worker, error) {
	info := cfg.Runner.Info()
	if cfg.Slots < 0 || cfg.Memory < 0 || cfg.Drain < 0 {
		return nil, errors.New("--slots, --max-memory and --drain cannot be negative")
	}
	cores := int(math.Ceil(info.CPUs))
	maxRunning := cmp.Or(cfg.Slots, jobsPerCore*cores)
	cfg.Slots = cmp.Or(cfg.Slots, cores)
	cfg.Drain = cmp.Or(cfg.Drain, defaultDrain)
	// More slots than cores is the operator's wish to share cores among jobs.
	total := resources{int64(core * max(info.CPUs, float64(cfg.Slots))), cmp.Or(cfg.Memory>>20, info.MemoryMB*4/5)}
	largest := total.memoryMB - info.OverheadMB
	if largest < jobs.MinLimits().MemoryMB || total.memoryMB > info.MemoryMB {
		return nil, fmt.Errorf("--max-memory is %d MiB, and must be between %d and the node's %d",
			total.memoryMB, jobs.MinLimits().MemoryMB+info.OverheadMB, info.MemoryMB)
	}
	if largest > 4<<10 {
		largest -= largest % (1 << 10) // so that like nodes share a lane
	}
	cfg.Egress.Logger = cfg.Logger
	gateway, err := egress.New(cfg.Egress)
	if err != nil {
		return nil, err
	}
	w := &Worker{
		cfg: cfg, info: info, gateway: gateway, changed: make(chan struct{}, 1),
		capabilities: membership.Capabilities{Isolation: info.Isolation, Languages: info.Languages, CPUs: info.CPUs, MemoryMB: largest, Judges: true, Records: info.Records},
	}
	w.capacity = newCapacity(maxRunning, total, reserved(jobs.DefaultLimits(), info.OverheadMB), w.announce)
	_, canOpen := cfg.Runner.(LiveRunner)
	w.capabilities.Live, w.sandboxes = canOpen && info.Live, newSandboxHost(w)
	w.access = newSandboxAccess(w.sandboxes)
	w.capabilities.ImageLanguages = info.ImageLanguages
	w.health = &health{cfg: cfg, changed: w.announce}
	return w, nil
}

// Capabilities returns the jobs that the worker can run.
func (w *Worker) Capabilities() membership.Capabilities { return w.capabilities }

// Ready says why the worker takes no jobs, and is nil if it does.
func (w *Worker) Ready() error {
	switch problem := w.health.reason(); {
	case w.draining.Load():
		return errors.New("the worker is draining")
	case problem != "":
		return errors.New(problem)
	case !w.joined.Load() || !w.cfg.Store.Conn.Connected():
		return errors.New("the worker is waiting for NATS or for a dispatcher")
	default:
		return nil
	}
}

// lifetimes are the three contexts of a shutdown, which end in this order.
type lifetimes struct {
	intake context.Context // no more jobs are taken
	work   context.Context // running jobs are stopped and handed back
	flush  context.Context // nothing more is written
}

// Run takes jobs until ctx ends, and then drains: running jobs get Drain to
// finish, and the rest go back to the queue with no attempt spent. It returns once every live
// sandbox is paused, however long that takes.
func (w *Worker) Run(ctx context.Context) error {
	stopAnswering, err := w.cfg.Store.Log.AnswerFor(ctx, &w.claims)
	if err != nil {
		return err
	}
	defer stopAnswering()

	mux := relay.NewMux()
	w.sandboxes.serve(mux)
	w.access.serve(mux)
	defer w.access.wait()
	stopServing, err := w.cfg.Store.Relay.Serve(ctx, mux)
	if err != nil {
		return err
	}
	defer stopServing()

	member, leave := context.WithCancel(context.WithoutCancel(ctx))
	flush, stopFlush := context.WithCancel(member)
	work, stopWork := context.WithCancelCause(flush)
	defer stopWork(nil)
	defer stopFlush()
	var background, running sync.WaitGroup
	var announceErr error
	background.Go(func() { announceErr = w.cfg.Store.Members.Announce(member, w.state, w.changed) })
	background.Go(func() { w.cfg.Store.Conn.Watch(member) })
	background.Go(func() { w.health.watch(ctx) })
	background.Go(func() { w.stalls.watch(member) })
	if w.capabilities.Live {
		background.Go(func() { w.sandboxes.watchContact(member) })
		background.Go(func() { w.sandboxes.watchMemory(member) })
	}

	pullErr := w.pull(lifetimes{ctx, work, flush}, &running)
	w.draining.Store(true)
	w.announce()
	w.cfg.Logger.InfoContext(ctx, "draining", "running", w.state().Busy, "sandboxes", len(w.sandboxes.all()), "for", w.cfg.Drain.String())
	w.sandboxes.drain(w.cfg.Drain / 2)
	defer time.AfterFunc(w.cfg.Drain, func() { stopWork(errDraining) }).Stop()
	defer time.AfterFunc(w.cfg.Drain+flushTime, stopFlush).Stop()
	running.Wait()
	w.sandboxes.wait()
	leave()
	background.Wait()
	return errors.Join(pullErr, announceErr)
}

// pull asks for as many jobs as there is room for, until intake ends.
func (w *Worker) pull(life lifetimes, running *sync.WaitGroup) error {
	lane, err := w.cfg.Store.Lanes.Join(life.intake, w.capabilities.Lane())
	if life.intake.Err() != nil {
		return nil //nolint:nilerr // stopped before it began
	} else if err != nil {
		return err
	}
	w.joined.Store(true)
	w.cfg.Logger.InfoContext(life.intake, "worker ready", "backend", w.info.Backend, "runtime", w.info.Runtime,
		"isolation", w.info.Isolation, "emulated", w.info.Emulated, "languages", w.info.Languages, "slots", w.cfg.Slots)
	run := func(lane *lanes.Lane, ticket *lanes.Ticket) {
		d := &delivery{Worker: w, life: life, ticket: ticket, share: w.capacity.take(), ttl: lane.ClaimTTL()}
		running.Go(d.run)
	}
	if w.capabilities.HasOwnLane() {
		running.Go(func() { w.pullSteps(life, run) })
	}
	take := func(ticket *lanes.Ticket) { run(lane, ticket) }
	for life.intake.Err() == nil {
		healthy := w.health.await(life.intake)
		n, idle, err := w.capacity.room(healthy)
		if err != nil {
			continue
		}
		if idle {
			err = lane.Pull(healthy, n, take)
		} else {
			err = lane.Poll(n, take)
			w.capacity.awaitChange(healthy, time.After(pollEvery))
		}
		if err != nil {
			w.cfg.Logger.DebugContext(healthy, "cannot pull", "error", err)
			wait.For(healthy, 100*time.Millisecond)
		}
	}
	return nil
}

func (w *Worker) state() membership.WorkerState {
	pool := w.cfg.Runner.Stats()
	running, waiting := w.capacity.state()
	return membership.WorkerState{
		Capabilities: w.capabilities, Backend: w.info.Backend, Runtime: w.info.Runtime, Emulated: w.info.Emulated,
		Slots: w.cfg.Slots, Busy: running, Waiting: waiting, Warm: pool.Warm, WarmHits: pool.WarmHits, ColdStarts: pool.ColdStarts,
		Draining: w.draining.Load(), Unhealthy: w.health.reason(), Images: membership.ImageKeys(pool.Images),
	}
}

func (w *Worker) announce() { wait.Notify(w.changed) }

// inBackground calls run in a goroutine. The function stop ends its context, and waits for it.
func inBackground(ctx context.Context, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
