// Package dispatcher wires the dispatcher's role together: the front ends, the service
// under them, the scheduler and the sender of callbacks.
package dispatcher

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/scheduler"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/webhook"
	"github.com/mayfly-fleet/mayfly/internal/frontend/rest"
	"github.com/mayfly-fleet/mayfly/internal/frontend/spool"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/store/fixtures"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/queue"
	"github.com/mayfly-fleet/mayfly/internal/store/snapshot"
	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/tracing"
)

// shutdownTime is how long requests under way get to finish. Those that only
// wait are answered at once.
const shutdownTime = 10 * time.Second

// Config configures a [Dispatcher].
type Config struct {
	Options
	Name   string
	Queue  *queue.Queue
	Quotas ratelimit.Store
	Tracer *tracing.Tracer
	Logger *slog.Logger

	Rules     *config.Config
	RulesPath string // watched for changes, if set

	// Worker, if set, is the only worker that the fleet will ever have. A job that it
	// cannot run is refused, and the dispatcher is ready only when it is.
	Worker service.Worker
	// LanesInMemory is as in [store.Layout], and so also says that there is no other dispatcher.
	LanesInMemory bool
	// DiskFree, if set, returns the bytes free on the disk that holds the log.
	DiskFree func() int64
	// SpoolDir is where large bodies lie while clients send or read them. Empty is the
	// folder for temporary files.
	SpoolDir string
}

// Dispatcher accepts, schedules and reports on jobs.
type Dispatcher struct {
	cfg         Config
	tls         *tls.Config
	api         http.Handler
	service     *service.Service
	scheduler   *scheduler.Scheduler
	sender      *webhook.Sender
	attachments *fixtures.Attachments
	collector   *blobs.Collector
	metrics     *metrics
}

// New creates the streams, and returns a dispatcher that is ready to serve.
func New(ctx context.Context, cfg Config) (*Dispatcher, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	serverTLS, err := cfg.serverTLS()
	if err != nil {
		return nil, err
	}
	d := &Dispatcher{cfg: cfg, tls: serverTLS, metrics: newMetrics()}
	d.scheduler = scheduler.New(scheduler.Config{
		Store: scheduler.Store{
			Conn: cfg.Queue.Conn, Log: cfg.Queue.Log, Lanes: cfg.Queue.Lanes, Members: cfg.Queue.Members, Blobs: cfg.Queue.Blobs,
			Sandboxes: cfg.Queue.Sandboxes,
		},
		Sandboxes: cfg.Queue.Sandboxes.NewView(), Node: cfg.Name, Logger: cfg.Logger, DiskFree: cfg.DiskFree, Observe: d.observe,
		MaxQueued: cfg.MaxQueued, Retention: cfg.Retention, ClaimTTL: cfg.ClaimTTL, KeepRecords: cfg.KeepRecords,
	})
	d.metrics.registry.MustRegister(gauges{d.scheduler})
	d.attachments = cfg.Queue.Fixtures.Attachments(cfg.LanesInMemory)
	workspaces := snapshot.NewStore(cfg.Queue.Blobs, cfg.Queue.Workspaces)
	d.collector = blobs.NewCollector(cfg.Queue.Workspaces, workspaces.Contents)
	d.service = service.New(service.Config{
		Queue: cfg.Queue, Scheduler: d.scheduler, Attachments: d.attachments, Workspaces: workspaces, Collector: d.collector,
		Quotas: cfg.Quotas, Tracer: cfg.Tracer, Logger: cfg.Logger, Rules: cfg.Rules,
		Worker: cfg.Worker, DiskFree: cfg.DiskFree, Unattended: cfg.Unattended,
		MaxWaiters: int64(cfg.MaxRequests) * 4 / 5, // the rest can still submit and cancel
	})
	d.sender = webhook.NewSender(webhook.Config{
		Conn: cfg.Queue.Conn, Log: cfg.Queue.Log, Callbacks: cfg.Queue.Callbacks,
		Rules: d.service.WebhookRules, Leads: d.scheduler.Leads, Metrics: d.metrics.registry, Logger: cfg.Logger,
	})
	d.api = rest.New(rest.Config{
		Service: d.service, Spools: spool.NewRoom(cfg.SpoolDir, cfg.DiskFree), Metrics: d.metrics.registry, Logger: cfg.Logger,
		MaxRequests: cfg.MaxRequests, MaxInFlight: cfg.MaxInFlight,
	})

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return d, cfg.Queue.Provision(ctx, store.Layout{
		Replicas: cfg.Replicas, MaxBytes: cfg.MaxStorage, LanesInMemory: cfg.LanesInMemory,
		Retention: cmp.Or(cfg.Retention, scheduler.DefaultRetention),
	})
}

// observe sees each new record of the log. Every dispatcher does, so each traces
// only what it wrote.
func (d *Dispatcher) observe(record *joblog.Record) {
	d.metrics.observe(record)
	d.sender.Observe(record)
	d.service.Observe(record)
	if record.Node == d.cfg.Name {
		d.cfg.Tracer.Decision(context.Background(), &record.Event)
	}
}

// Listen opens addr, which must be a loopback address unless rules has tenants.
// With no host it is the widest that is allowed.
func Listen(ctx context.Context, addr string, rules *config.Config) (net.Listener, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w: write it like 127.0.0.1:7070", err)
	}
	if len(rules.Tenants) == 0 {
		host = cmp.Or(host, "127.0.0.1")
		if !rest.IsLoopback(host) {
			return nil, fmt.Errorf("--listen %s would let anyone who can reach it run code: add tenants with tokens to --config, or listen on 127.0.0.1", addr)
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return listener, nil
}

// Serve schedules jobs and answers requests until ctx ends. It closes listener.
func (d *Dispatcher) Serve(ctx context.Context, listener net.Listener) error {
	listener = netutil.LimitListener(listener, d.cfg.MaxRequests)
	defer listener.Close()
	server := &http.Server{
		Handler: d.api, TLSConfig: d.tls,
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(d.cfg.Logger.Handler(), slog.LevelWarn),
	}
	// Under HTTP/2, uploads that wait for room would use up their connection's window
	// and stall the one that has it.
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	var background sync.WaitGroup
	defer background.Wait()
	// The scheduler outlasts the requests, which need it.
	scheduling, stopScheduling := context.WithCancel(context.WithoutCancel(ctx))
	defer stopScheduling()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return d.scheduler.Run(scheduling) })
	group.Go(func() error { return d.listen(ctx, server, listener) })
	background.Go(func() { d.cfg.Queue.Watch(scheduling) })
	background.Go(func() { d.collector.Run(scheduling, d.scheduler) })
	background.Go(func() { d.sender.Run(scheduling) })
	background.Go(func() { d.attachments.Follow(scheduling) })
	if d.cfg.RulesPath != "" {
		background.Go(func() { config.Watch(ctx, d.cfg.RulesPath, d.cfg.Logger, d.service.SetRules) })
	}

	<-ctx.Done()
	d.service.Drain()
	grace, cancel := context.WithTimeout(scheduling, shutdownTime)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close() // its only error would be the listener's, which is closed
	}
	stopScheduling()
	return group.Wait()
}

func (d *Dispatcher) listen(ctx context.Context, server *http.Server, listener net.Listener) error {
	select {
	case <-d.scheduler.Ready():
	case <-ctx.Done():
		return nil
	}
	d.cfg.Logger.InfoContext(ctx, "dispatcher ready", "listen", listener.Addr().String(), "tls", d.tls != nil, "tokens", d.service.NeedsTokens())
	var err error
	if d.tls != nil {
		err = server.ServeTLS(listener, "", "")
	} else {
		err = server.Serve(listener)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return fmt.Errorf("serve HTTP: %w", err)
}

// Ready says why a job would not be accepted now, and is nil if it would.
func (d *Dispatcher) Ready(ctx context.Context) error { return d.service.Ready(ctx) }
