package audit

import (
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// Decision is what a policy's patterns, or an approver, made of a job.
type Decision string

// The first four are made on submission, and the others end a hold.
const (
	DecisionBlocked    Decision = "blocked"
	DecisionHeld       Decision = "held"
	DecisionWouldBlock Decision = "would_block" // in monitor mode
	DecisionWouldHold  Decision = "would_hold"
	DecisionApproved   Decision = "approved"
	DecisionRejected   Decision = "rejected"
	DecisionExpired    Decision = "expired"
)

// Decisions returns every decision.
func Decisions() []Decision {
	return []Decision{DecisionBlocked, DecisionHeld, DecisionWouldBlock, DecisionWouldHold, DecisionApproved, DecisionRejected, DecisionExpired}
}

// Decision returns the one that the event records, and is empty if there is none.
func (e *Event) Decision() Decision {
	if e.Request == nil || e.Request.Guard == nil {
		return ""
	}
	ruling := e.Request.Guard
	switch endsHold := ruling.Holds() && e.Index == 1 && e.Outcome != nil; {
	case e.Type == Submitted && ruling.Blocks():
		return DecisionBlocked
	case e.Type == Submitted && ruling.Holds():
		return DecisionHeld
	case e.Type == Submitted && ruling.Action == policy.Block:
		return DecisionWouldBlock
	case e.Type == Submitted:
		return DecisionWouldHold
	case e.Type == Approved:
		return DecisionApproved
	case endsHold && e.Outcome.Status == jobs.Blocked:
		return DecisionRejected
	case endsHold && e.Outcome.Status == jobs.Expired:
		return DecisionExpired
	default:
		return ""
	}
}

// Denied reports whether the proxy, a policy, an approver or a quota had said no to the job by this event.
func (e *Event) Denied() bool {
	return e.Denials > 0 || e.Decision() == DecisionBlocked ||
		e.Outcome != nil && (e.Outcome.Status == jobs.Blocked || e.Outcome.Status == jobs.OverQuota)
}
