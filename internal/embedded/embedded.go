// Package embedded runs a whole fleet in one process: a dispatcher, a worker,
// JetStream and the quota store, all on one data folder.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher"
	"github.com/mayfly-fleet/mayfly/internal/doctor"
	"github.com/mayfly-fleet/mayfly/internal/node"
	"github.com/mayfly-fleet/mayfly/internal/node/identity"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/internal/store/queue"
	"github.com/mayfly-fleet/mayfly/internal/worker"
	"github.com/mayfly-fleet/mayfly/internal/worker/backends"
	"github.com/mayfly-fleet/mayfly/internal/worker/egress"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Config configures a [Fleet]. The zero value, with a Logger, is a private fleet
// that keeps nothing.
type Config struct {
	Listen string // empty to open no port
	Data   string // empty for a temporary folder, which is not synced to disk
	Logger *slog.Logger

	node.Common
	Dispatcher dispatcher.Options
	Worker     worker.Options
	Sandboxes  backends.Options

	// Policies join those of the configuration, which is then not watched for changes.
	Policies map[string]policy.Policy
	// OneJob promises a single job, so a temporary folder may be kept in memory, and
	// the sandbox is not vetted, which would take as long as the job.
	OneJob bool
	// Unvetted leaves the sandbox to be examined by the caller. No flag sets it.
	Unvetted bool
	// NoWorker makes a fleet that only reads and queues.
	NoWorker bool
	// Runner, if set, runs the jobs in place of a backend. No flag sets it.
	Runner worker.Runner
	// Resolver and Dialer, if set, are how the proxy reaches hosts.
	Resolver egress.Resolver
	Dialer   egress.Dialer

	expected map[string]bool      // names of policies; see Expect
	syncFile func(*os.File) error // if set, syncs the files of the log
}

// Flags defines a flag for every setting of a fleet that runs jobs for one
// command.
func (c *Config) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&c.Data, "data", "", "`folder` for jobs, results, quotas and audit trails")
	c.Common.Flags(flags)
	c.Worker.Flags(flags)
	c.Sandboxes.Flags(flags)
}

// DefaultData returns the folder that `mayfly serve` uses by default.
func DefaultData() string { return filepath.Join(identity.DefaultDir(), "data") }

// Fleet is a running fleet.
type Fleet struct {
	queue  *queue.Queue // the dispatcher's
	url    string
	client *http.Client
	info   executor.Info
	why    string

	failed context.Context // ends, with the cause, when a part fails
	fail   context.CancelCauseFunc
	undo   []func() error // in the order of starting
	close  func() error
}

// Start returns a fleet once it can run a job. ctx bounds only the start.
func Start(ctx context.Context, cfg Config) (*Fleet, error) {
	f := new(Fleet)
	f.failed, f.fail = context.WithCancelCause(context.Background())
	f.close = sync.OnceValue(f.stop)
	if err := f.start(ctx, cfg); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *Fleet) start(ctx context.Context, cfg Config) error {
	rules, err := cfg.loadRules()
	if err != nil {
		return RulesError{err}
	}
	listener, err := f.listen(ctx, cfg, rules)
	if err != nil {
		return err
	}
	store, err := f.openStore(cfg)
	if err != nil {
		return err
	}
	f.queue = store.queues[audit.Dispatcher]
	name := store.signers[audit.Worker].Node
	tracer, err := tracing.New(ctx, tracing.Config{Service: "mayfly", Node: name, Content: cfg.TraceContent, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	f.onClose(func() error { tracer.Close(); return nil })

	dispatcherCfg := dispatcher.Config{
		Options: cfg.Dispatcher, Name: store.signers[audit.Dispatcher].Node, Queue: store.queues[audit.Dispatcher],
		Quotas: store.quotas, Tracer: tracer, Logger: cfg.Logger, Rules: rules, RulesPath: cfg.ConfigPath, DiskFree: store.diskFree,
		SpoolDir:      store.dir,
		LanesInMemory: true, // on disk each ticket would cost syncs
	}
	var w *worker.Worker
	if !cfg.NoWorker {
		workerCfg := worker.Config{Options: cfg.Worker, Name: name, Store: worker.NewStore(store.queues[audit.Worker]), Quotas: store.quotas, Tracer: tracer, Logger: cfg.Logger}
		workerCfg.Disposable = cfg.Data == ""
		workerCfg.Egress = egress.Config{Credentials: rules.Credentials, Resolver: cfg.Resolver, Dialer: cfg.Dialer}
		workerCfg.Runner, err = f.openRunner(ctx, cfg, rules, name)
		if err != nil {
			return err
		}
		w, err = worker.New(workerCfg)
		if err != nil {
			return err
		}
		dispatcherCfg.Worker, f.info = w, workerCfg.Runner.Info()
	}
	d, err := dispatcher.New(ctx, dispatcherCfg)
	if err != nil {
		return err
	}
	if err := store.broker.groupSyncs(store.broker.server.Load()); err != nil {
		return err
	}
	f.startPart(func(ctx context.Context) error { return d.Serve(ctx, listener) })
	if w != nil {
		if err := store.queues[audit.Worker].Attach(ctx); err != nil {
			return err
		}
		f.startPart(w.Run)
	}
	return f.awaitReady(ctx, d)
}

func (f *Fleet) listen(ctx context.Context, cfg Config, rules *config.Config) (listener net.Listener, err error) {
	transport := &http.Transport{MaxIdleConnsPerHost: 1024, IdleConnTimeout: 30 * time.Second}
	f.client = &http.Client{Transport: transport}
	if cfg.Listen == "" {
		pipes := newPipeListener()
		listener, transport.DialContext, f.url = pipes, pipes.dial, "http://localhost"
	} else {
		listener, err = dispatcher.Listen(ctx, cfg.Listen, rules)
		if err != nil {
			return nil, err
		}
		f.url = "http://" + listener.Addr().String()
		if cfg.Dispatcher.TLSCert != "" {
			f.url = "https://" + listener.Addr().String()
		}
	}
	f.onClose(func() error {
		transport.CloseIdleConnections()
		listener.Close() // already closed, unless the start failed
		return nil
	})
	return listener, nil
}

func (f *Fleet) openRunner(ctx context.Context, cfg Config, rules *config.Config, owner string) (worker.Runner, error) {
	if cfg.Runner != nil {
		return cfg.Runner, nil
	}
	cfg.Sandboxes.Needs = cfg.needs(rules)
	if err := doctor.MarkEnvironment(); err != nil {
		return nil, err
	}
	sandboxes, err := backends.Open(ctx, cfg.Sandboxes, rules.Languages, owner, cfg.Logger)
	if err != nil {
		return nil, err
	}
	f.onClose(sandboxes.Close)
	f.why = sandboxes.Why
	if cfg.OneJob || cfg.Unvetted {
		return sandboxes, nil
	}
	return sandboxes, doctor.Vet(ctx, sandboxes.Executor, cfg.Logger)
}

// startPart starts a part of the fleet that runs until it is told to stop.
func (f *Fleet) startPart(part func(context.Context) error) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := part(ctx); err != nil {
			f.fail(err)
		}
	})
	f.onClose(func() error {
		stop()
		running.Wait()
		return nil
	})
}

func (f *Fleet) awaitReady(ctx context.Context, d *dispatcher.Dispatcher) error {
	const patience = 5 * time.Minute // the log is read from the oldest unfinished job on
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		// With a full disk it still serves what it has, and takes jobs once there is room.
		err := d.Ready(ctx)
		if err == nil || errors.Is(err, service.ErrDiskFull) {
			return nil
		}
		select {
		case <-time.After(2 * time.Millisecond):
		case <-f.failed.Done():
			return context.Cause(f.failed)
		case <-ctx.Done():
			return fmt.Errorf("%w while %w", ctx.Err(), err)
		}
	}
}

func (f *Fleet) onClose(undo func() error) { f.undo = append(f.undo, undo) }

// URL returns the address of the API.
func (f *Fleet) URL() string { return f.url }

// HTTPClient returns a client that reaches the API, also when no port is open.
func (f *Fleet) HTTPClient() *http.Client { return f.client }

// Info describes the fleet's sandboxes.
func (f *Fleet) Info() executor.Info { return f.info }

// Why returns the reason that --backend auto passed over Docker, if it did.
func (f *Fleet) Why() string { return f.why }

// Wait returns when ctx ends or a part of the fleet fails.
func (f *Fleet) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-f.failed.Done():
		return context.Cause(f.failed)
	}
}

// Close drains the worker and stops the fleet. It may be called again.
func (f *Fleet) Close() error { return f.close() }

func (f *Fleet) stop() error {
	var errs []error
	for _, undo := range slices.Backward(f.undo) {
		errs = append(errs, undo())
	}
	return errors.Join(errs...)
}
