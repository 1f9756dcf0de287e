// Package queue opens every part of the store on one connection. It is for wiring: code
// that uses a part declares the methods that it needs.
package queue

import (
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/store/callbacks"
	"github.com/mayfly-fleet/mayfly/internal/store/checkpoints"
	"github.com/mayfly-fleet/mayfly/internal/store/fixtures"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/lanes"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/internal/store/signins"
)

// Queue is one node's connection, and its view of each part.
type Queue struct {
	*store.Conn
	Log         *joblog.Log
	Lanes       *lanes.Lanes
	Members     *membership.Members
	Blobs       *blobs.Store
	Workspaces  *blobs.Workspaces
	Checkpoints *checkpoints.Store
	Sandboxes   *sandboxes.Store
	Fixtures    *fixtures.Store
	Callbacks   *callbacks.Store
	SignIns     *signins.Store
	Relay       *relay.Relay
}

// Connect dials NATS. Call [store.Conn.Provision] or [store.Conn.Attach] before anything else.
func Connect(cfg store.Config) (*Queue, error) {
	conn, err := store.Connect(cfg)
	if err != nil {
		return nil, err
	}
	return open(conn), nil
}

func open(conn *store.Conn) *Queue {
	content := blobs.New(conn)
	log := joblog.New(conn, content)
	saved := checkpoints.New(content)
	return &Queue{
		Conn: conn, Log: log, Lanes: lanes.New(conn, log), Members: membership.New(conn),
		Blobs: content, Workspaces: blobs.NewWorkspaces(content, log), Fixtures: fixtures.New(conn, content),
		Checkpoints: saved, Sandboxes: sandboxes.New(conn, saved),
		Callbacks: callbacks.New(conn), SignIns: signins.New(conn), Relay: relay.New(conn),
	}
}

// Close empties the node's cache of checkpoints, and ends the connection.
func (q *Queue) Close() {
	q.Checkpoints.Close()
	q.Conn.Close()
}
