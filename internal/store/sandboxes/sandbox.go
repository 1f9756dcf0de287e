// Package sandboxes keeps the state of live sandboxes.
//
// As with a job, a sandbox's state is its audit trail: a chain of signed events, each appended
// on condition that the chain still ends where its writer saw it. So of two workers that would
// start a sandbox one is refused, and a worker whose sandbox was declared lost can store nothing
// more of it. The chains have a stream of their own, since a sandbox can outlast the log's
// retention and must not hold up its pruning.
package sandboxes

import (
	"fmt"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Key names a sandbox. Ids are unique within a tenant.
type Key struct{ Tenant, ID string }

// Sandbox is a live sandbox as it stood at one time. It is immutable.
type Sandbox struct {
	Key
	audit.Standing

	Session string
	Created time.Time
	Spec    *audit.SandboxSpec
	Env     map[string]string // nil in a [View]
	Origin  uint64            // the sequence of its first event, which orders all sandboxes

	seq uint64 // of the last event that its [Store] had read or written; zero in a [View]
}

// Idle returns how long it runs unused.
func (s *Sandbox) Idle() time.Duration { return time.Duration(s.IdleMS) * time.Millisecond }

const (
	// NotStarted is why a new sandbox is paused.
	NotStarted = "it has yet to be started"
	// StartTime is how long one may stay so. By then its request has failed and was not sent again.
	StartTime = 15 * time.Minute
)

// Overdue reports whether it has yet to be ended, although its time is up.
func (s *Sandbox) Overdue(now time.Time) bool {
	return s.State != jobs.SandboxEnded && !now.Before(s.Expires) || s.Reason == NotStarted && now.Sub(s.Created) > StartTime
}

// SameRun reports whether it is still running since it was started as earlier shows it.
func (s *Sandbox) SameRun(earlier *Sandbox) bool {
	return s.State == jobs.SandboxRunning && s.Origin == earlier.Origin && s.Worker == earlier.Worker && s.Since.Equal(earlier.Since)
}

// Meter returns the name under which the CPU time of its present run is charged.
func (s *Sandbox) Meter(session, tenant ratelimit.Quota) ratelimit.Job {
	id := fmt.Sprintf("\x00sandbox %d %d", s.Origin, s.Since.UnixNano()) // no job's id has a NUL
	return ratelimit.Job{Tenant: s.Tenant, Session: s.Session, ID: id, SessionQuota: session, TenantQuota: tenant}
}

// Refuses returns the result of a job that can no longer run in it, and nil for one that can.
func (s *Sandbox) Refuses(step *audit.SandboxStep) *jobs.Result {
	switch {
	case s.State == jobs.SandboxEnded:
		return &jobs.Result{Status: jobs.Cancelled, Reason: "its sandbox has ended: " + s.Reason}
	case s.State == jobs.SandboxLost:
		return &jobs.Result{Status: jobs.FleetError, Reason: "its sandbox was lost: " + s.Reason}
	case s.Rollbacks != step.Rollbacks:
		return &jobs.Result{Status: jobs.FleetError, Reason: "its sandbox was lost after the job was submitted, and has gone back to a snapshot"}
	default:
		return nil
	}
}

// Becomes returns the event by which it comes to another state, on no worker.
func (s *Sandbox) Becomes(kind audit.Type, state jobs.SandboxState, reason string) *audit.Event {
	next := s.Standing
	next.State, next.Reason, next.Worker, next.Since = state, reason, "", time.Now().UTC()
	return &audit.Event{Type: kind, Reason: reason, Sandbox: &audit.SandboxEvent{Standing: &next}}
}

// Stays returns an event that leaves it in its state, and whose standing the caller amends.
func (s *Sandbox) Stays(kind audit.Type) *audit.Event {
	return &audit.Event{Type: kind, Sandbox: &audit.SandboxEvent{Standing: new(s.Standing)}}
}

// after returns the sandbox as an event leaves it.
func (s *Sandbox) after(event *audit.Event) *Sandbox {
	if event.Sandbox.Standing == nil {
		return s
	}
	next := *s
	next.Standing = *event.Sandbox.Standing
	return &next
}
