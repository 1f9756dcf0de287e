package audit

import (
	"cmp"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// A live sandbox has a trail of its own, beside those of its jobs. It opens with Created and
// closes with Ended, its events have [Event.Sandbox], and [Event.Job] is the sandbox's id.
// What background processes do is in it under the types that a job's trail has for that.
const (
	Created     Type = "created"     // a dispatcher accepted the sandbox, or a fork made it
	Resumed     Type = "resumed"     // a worker is starting it, from its snapshot if it has one
	Snapshotted Type = "snapshotted" // it has a new snapshot for a fork, and runs on
	Paused      Type = "paused"      // it has left its node
	Lost        Type = "lost"        // its node or its kernel died
	RolledBack  Type = "rolled_back" // somebody chose to go on from its last snapshot
	Updated     Type = "updated"     // its lifetime or its idle time changed
	Accessed    Type = "accessed"    // a caller used one of its files or ports
	Ended       Type = "ended"
)

// SandboxEvent is the part of an event that is about a live sandbox.
type SandboxEvent struct {
	ID       string           `json:"id"`
	Spec     *SandboxSpec     `json:"spec,omitempty" doc:"On the first event."`
	Standing *Standing        `json:"standing,omitempty" doc:"On each event that changes it."`
	File     *jobs.FileChange `json:"file,omitempty" doc:"On an accessed event."`
	Port     int              `json:"port,omitzero" required:"false" doc:"On an accessed event."`
}

// SandboxSpec describes a sandbox as it was accepted, with its policy resolved.
type SandboxSpec struct {
	Digest    string            `json:"request_sha256" doc:"Digest of the request as it was sent."`
	Parent    string            `json:"parent,omitempty" doc:"The sandbox that it was forked from."`
	Policy    string            `json:"policy"`
	Isolation jobs.Isolation    `json:"isolation"`
	Image     string            `json:"image,omitempty"`
	Limits    jobs.Limits       `json:"limits"`
	Labels    map[string]string `json:"labels,omitempty"`
	Record    bool              `json:"record,omitzero" required:"false" doc:"Whether what its programs do is recorded."`

	Egress      []string `json:"egress,omitzero" required:"false" doc:"Narrows the policy's allowlist for all its jobs."`
	Credentials []string `json:"credentials,omitzero" required:"false" doc:"Narrows the policy's credentials likewise."`

	LatestEnd      time.Time `json:"latest_end" doc:"How far its policy lets its lifetime be extended."`
	ParentSnapshot string    `json:"parent_snapshot,omitempty" doc:"The parent's snapshot that it started from."`
}

// Standing is all that changes about a sandbox.
type Standing struct {
	State   jobs.SandboxState `json:"state" enum:"running,paused,ended,lost"`
	Reason  string            `json:"reason,omitempty" doc:"Why it came to this state."`
	Worker  string            `json:"worker,omitempty" doc:"Where it is running."`
	Since   time.Time         `json:"since" doc:"When it came to this state, by the clock of the node that said so."`
	Expires time.Time         `json:"expires"`
	IdleMS  int64             `json:"idle_ms"`

	Snapshot     string    `json:"snapshot,omitempty"`
	SnapshotTime time.Time `json:"snapshot_time,omitzero" required:"false"`
	Rollbacks    int       `json:"rollbacks,omitzero" required:"false" doc:"How often it has gone back to a snapshot after a loss."`

	// Planted keeps a fixture's file that a program has deleted from coming back.
	Planted string `json:"planted,omitempty" doc:"The fixtures_attachment whose files it had been given by its latest snapshot."`
}

// SandboxStep ties a job to its live sandbox.
type SandboxStep struct {
	Sandbox   string `json:"sandbox"`
	Rollbacks int    `json:"rollbacks,omitzero" required:"false" doc:"The sandbox's, when the job was accepted. It does not run after another."`
	Wake      bool   `json:"wake,omitzero" required:"false" doc:"Whether the job only starts or resumes the sandbox."`
	Context   string `json:"context,omitempty" doc:"That of a cell."`
}

// brokenInSandbox is [verifier.broken] for an event of a sandbox's trail.
func (v *verifier) brokenInSandbox(l *link, roles map[Role]bool) string {
	if (l.Type == Created) != (l.Index == 0) {
		return "a sandbox's trail opens with its creation"
	}
	switch l.Type {
	case Created, RolledBack, Updated:
		return unless(roles[Dispatcher], "only a dispatcher creates a sandbox, rolls it back or changes its times")
	case Lost, Ended: // whoever finds that a node is lost, or that the time is up, says so
		return ""
	case Resumed:
		before := v.standingBefore(l)
		return cmp.Or(unless(roles[Worker], "only a worker starts a sandbox"),
			unless(before == nil || before.State == jobs.SandboxPaused, "only a paused sandbox starts"))
	default:
		before := v.standingBefore(l)
		return unless(roles[Worker] && (before == nil || before.Worker == l.Node), "only the worker that runs a sandbox reports on it")
	}
}

// standingBefore returns how a sandbox stood before an event, or nil if the trail has a gap there.
func (v *verifier) standingBefore(l *link) *Standing {
	for before := v.chain[l.Index-1]; before != nil && before.Sandbox != nil; before = v.chain[before.Index-1] {
		if before.Sandbox.Standing != nil {
			return before.Sandbox.Standing
		}
	}
	return nil
}
