package worker

import (
	"context"

	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/lanes"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/store/queue"
	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/internal/store/snapshot"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Store is the parts of the store that a worker uses.
type Store struct {
	Conn interface {
		Connected() bool
		Watch(ctx context.Context)
	}
	Log interface {
		AnswerFor(ctx context.Context, claims joblog.Claims) (stop func(), err error)
		Last(ctx context.Context, key joblog.Key) (*joblog.Record, error)
	}
	Lanes interface {
		Join(ctx context.Context, name string) (*lanes.Lane, error)
	}
	Members interface {
		Announce(ctx context.Context, worker func() membership.WorkerState, changed <-chan struct{}) error
	}
	Fixtures interface {
		Get(ctx context.Context, blob blobs.Blob) (*policy.Fixtures, error)
	}
	Sandboxes interface {
		Ping(ctx context.Context) error
		Load(ctx context.Context, key sandboxes.Key) (*sandboxes.Sandbox, error)
		Change(ctx context.Context, key sandboxes.Key, decide func(*sandboxes.Sandbox) (*audit.Event, error)) (*sandboxes.Sandbox, error)
		Report(ctx context.Context, running *sandboxes.Sandbox, decide func(*sandboxes.Sandbox) *audit.Event) (*sandboxes.Sandbox, error)
		CommitSnapshot(ctx context.Context, running *sandboxes.Sandbox, digest string, decide func(*sandboxes.Sandbox) *audit.Event) (*sandboxes.Sandbox, error)
		End(ctx context.Context, key sandboxes.Key, actor, reason string) (_ *sandboxes.Sandbox, worker string, _ error)
		Expire(ctx context.Context, key sandboxes.Key) (*sandboxes.Sandbox, error)
	}
	Checkpoints interface {
		NewDir() (string, error)
		Save(ctx context.Context, tenant, dir string, commit func(digest string) error) error
		Fetch(ctx context.Context, tenant, digest string) (dir string, release func(), err error)
	}
	Relay interface {
		Serve(ctx context.Context, mux *relay.Mux) (stop func(), err error)
	}
	Snapshots interface {
		Checkout(ctx context.Context, job *joblog.Job) (*snapshot.Checkout, error)
	}
}

// NewStore returns a worker's parts of a queue.
func NewStore(q *queue.Queue) Store {
	return Store{
		Conn: q.Conn, Log: q.Log, Lanes: q.Lanes, Members: q.Members, Fixtures: q.Fixtures,
		Snapshots: snapshot.NewStore(q.Blobs, q.Workspaces), Sandboxes: q.Sandboxes, Checkpoints: q.Checkpoints, Relay: q.Relay,
	}
}
