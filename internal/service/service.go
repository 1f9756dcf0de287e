// Package service is what the fleet does for its users: it admits, awaits, cancels and lists
// jobs, and keeps their sessions' files and fixtures.
//
// Every front end converts a request, gets a [Caller] from [Service.Authenticate], and calls
// one method. Tenants, roles, quotas and limits are enforced here, so no front end can skip
// them. [Service.Explain] says what a user may be told of an error.
package service

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/scheduler"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/store/fixtures"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/store/queue"
	"github.com/mayfly-fleet/mayfly/internal/store/snapshot"
	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/tracing"
)

const (
	// queueTimeout lets a call ride out an election in NATS.
	queueTimeout = 10 * time.Second
	quotaTimeout = 3 * time.Second
)

// Worker is a worker in this process.
type Worker interface {
	Capabilities() membership.Capabilities
	Ready() error
}

// Config configures a [Service]. Its owner runs the scheduler, the attachments and the collector.
type Config struct {
	Queue       *queue.Queue
	Scheduler   *scheduler.Scheduler
	Attachments *fixtures.Attachments
	Workspaces  *snapshot.Store
	Collector   *blobs.Collector
	Quotas      ratelimit.Store
	Tracer      *tracing.Tracer
	Logger      *slog.Logger
	Rules       *config.Config

	// Worker, if set, is the only worker that the fleet will ever have.
	Worker Worker
	// DiskFree, if set, returns the bytes free on the disk that holds the log.
	DiskFree func() int64
	// MaxWaiters bounds the calls that wait for a job or follow one.
	MaxWaiters int64
	// Unattended says that no person decides on held jobs.
	Unattended bool
}

// Service keeps nothing of its own, so that of any dispatcher can answer for any job.
type Service struct {
	cfg              Config
	waiters, views   *semaphore.Weighted
	batched          *semaphore.Weighted // the half of waiters that batches may take
	exports, streams *semaphore.Weighted
	watchers         watchers
	stopping         context.Context // ends when waiters must be answered
	stop             context.CancelFunc

	// storedMocks has the policies whose mocks were stored lately, so that their jobs need not each do so.
	storedMocks *lru.Cache[policyOfTenant, storedBlob]

	rules atomic.Pointer[config.Config]
	// guarded is set once there have been tenants. It is never cleared, so that a
	// file that loses its tokens lets nobody in rather than everybody.
	guarded atomic.Bool
}

// New returns a service. Pass it each new record of the log through [Service.Observe].
func New(cfg Config) *Service {
	mocks, _ := lru.New[policyOfTenant, storedBlob](maxStoredMocks) // its one error is for a size below 1
	s := &Service{cfg: cfg, waiters: semaphore.NewWeighted(cfg.MaxWaiters), views: semaphore.NewWeighted(maxViews), storedMocks: mocks}
	s.batched = semaphore.NewWeighted((cfg.MaxWaiters + 1) / 2)
	s.streams, s.exports = semaphore.NewWeighted(maxStreams), semaphore.NewWeighted(maxExports)
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.SetRules(cfg.Rules)
	return s
}

// SetRules replaces the configuration. A [Caller] keeps the one that it was let in under.
func (s *Service) SetRules(rules *config.Config) {
	if len(rules.Tenants) > 0 {
		s.guarded.Store(true)
	}
	s.rules.Store(rules)
	s.reviewApprovals(rules)
}

// NeedsTokens reports whether the fleet has, or has had, tenants.
func (s *Service) NeedsTokens() bool { return s.guarded.Load() }

// Observe wakes the feeds of a record's job.
func (s *Service) Observe(record *joblog.Record) { s.watchers.notify(record) }

// Drain makes every call that waits return now, and later ones not wait.
func (s *Service) Drain() { s.stop() }

// queueContext bounds one exchange with the queue.
func queueContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, queueTimeout)
}

// fromQueue runs one exchange with the queue, within [queueContext].
func fromQueue[T any](ctx context.Context, read func(context.Context) (T, error)) (T, error) {
	ctx, cancel := queueContext(ctx)
	defer cancel()
	return read(ctx)
}
