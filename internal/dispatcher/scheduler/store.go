package scheduler

import (
	"context"
	"iter"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/lanes"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Store is the parts of the store that a scheduler uses.
type Store struct {
	Conn interface{ Generation() uint64 }
	Log  interface {
		Follow(ctx context.Context, from uint64, visit func(*joblog.Record), caughtUp func()) error
		Load(ctx context.Context, key joblog.Key) (*joblog.Job, error)
		Results(ctx context.Context, from, to uint64) iter.Seq2[*joblog.Record, error]
		Storage(ctx context.Context) (joblog.Storage, error)
		Checkpoint(ctx context.Context) (uint64, error)
		SaveCheckpoint(ctx context.Context, seq uint64) error
		Prune(ctx context.Context, before time.Time, checkpoint uint64) error
		Trim(ctx context.Context, checkpoint uint64) error
	}
	Lanes interface {
		Open(ctx context.Context, lane string, claimTTL time.Duration) error
		Release(ctx context.Context, releases []lanes.Release) error
		Released(ctx context.Context) ([]lanes.Release, error)
		Withdraw(ctx context.Context, release lanes.Release) error
	}
	Members interface {
		Announce(ctx context.Context, worker func() membership.WorkerState, changed <-chan struct{}) error
		SubscribeHeartbeats(receive func(membership.Heartbeat)) (stop func(), err error)
	}
	Sandboxes interface {
		Load(ctx context.Context, key sandboxes.Key) (*sandboxes.Sandbox, error)
		Report(ctx context.Context, running *sandboxes.Sandbox, decide func(*sandboxes.Sandbox) *audit.Event) (*sandboxes.Sandbox, error)
		Expire(ctx context.Context, key sandboxes.Key) (*sandboxes.Sandbox, error)
		Prune(ctx context.Context, before time.Time) error
	}
	Blobs interface {
		Prune(ctx context.Context, before time.Time) error
	}
}
