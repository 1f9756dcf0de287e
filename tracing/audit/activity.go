package audit

import (
	"cmp"
	"fmt"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// Activity returns what the events of one job or live sandbox have observed, in order, and
// why that may not be all that its programs did. The reason is empty if it is all.
func Activity(trail []Entry) (entries []jobs.Activity, incomplete string) {
	var open *Event // the latest event of a run whose record has not been closed
	for i := range trail {
		event := &trail[i].Event
		switch event.Type {
		case Submitted:
			if event.Request != nil && !event.Request.Record {
				return nil, "it was not recorded"
			}
		case Created:
			if event.Sandbox != nil && event.Sandbox.Spec != nil && !event.Sandbox.Spec.Record {
				return nil, "it was not recorded"
			}
		case Started, Resumed:
			incomplete, open = cmp.Or(incomplete, unclosed(open)), event
		case Lost:
			incomplete = cmp.Or(incomplete, "it was lost while it ran")
		case Observed:
			entries, incomplete, open = append(entries, event.Activity...), cmp.Or(incomplete, event.Incomplete), event
			if event.Closes {
				open = nil
			}
		}
		if open != nil && open.Type != Observed && ranNothing(open, event) {
			open = nil
		}
	}
	if len(trail) == 0 || trail[0].Index != 0 {
		return entries, "the start of its trail is missing"
	}
	return entries, cmp.Or(incomplete, unclosed(open))
}

func unclosed(open *Event) string {
	if open == nil {
		return ""
	}
	return fmt.Sprintf("worker %s has not closed its record", open.Node)
}

// ranNothing reports whether a worker gave up the run that it had begun before it had a sandbox.
func ranNothing(begun, e *Event) bool {
	if e.Type == Paused { // any other pause takes a snapshot
		return snapshotTime(e).Equal(snapshotTime(begun))
	}
	return e.Type == Interrupted && e.Outcome == nil ||
		e.Outcome != nil && e.Outcome.Status == jobs.OverQuota && e.Outcome.Sandbox.ID == ""
}

func snapshotTime(e *Event) time.Time {
	if e.Sandbox == nil || e.Sandbox.Standing == nil {
		return time.Time{}
	}
	return e.Sandbox.Standing.SnapshotTime
}

// Observation is the part of an observed event that says what a program did.
type Observation struct {
	Activity   []jobs.Activity `json:"activity,omitzero" required:"false" doc:"On an observed event: what the program has done since the last. A repeat is left out."`
	Incomplete string          `json:"incomplete,omitempty" doc:"On an observed event: the bound that was reached, beyond which entries are dropped."`
	Closes     bool            `json:"closes,omitzero" required:"false" doc:"On the last observed event of a run. Without it, the end of the record is missing."`
}
