package sandboxes

import "github.com/mayfly-fleet/mayfly/internal/store/relay"

// What a dispatcher asks of a sandbox's worker, through the relay.
const (
	// RecheckVerb takes a [Key], and returns once the worker has acted on that sandbox's record.
	RecheckVerb = "recheck"
	// HaltVerb takes the [Key] of a sandbox that is about to be ended, and returns once that is
	// frozen and its record of activity is stored.
	HaltVerb = "halt"
	// SnapshotVerb takes a [SnapshotRequest], and answers with the standing after it.
	SnapshotVerb = "snapshot"
)

// The kinds of a worker's refusal.
const (
	NotHere relay.Kind = "not here" // the sandbox has been paused, has ended or is lost
	NoRoom  relay.Kind = "no room"  // the store cannot take its snapshot
)

// SnapshotRequest asks for a snapshot, after which the sandbox runs on unless it is to pause.
type SnapshotRequest struct {
	Key   Key
	Actor string
	Pause bool
}
