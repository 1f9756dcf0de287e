package audit

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"strings"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// RolesOf returns the roles in which keys trust a node's signatures with key. If there are none, it says why.
func RolesOf(keys []Key, key []byte, node string) (map[Role]bool, Kind) {
	// A key can be listed more than once, since any node can enrol any public key.
	roles, why := map[Role]bool{}, UnknownKey
	signer := hex.EncodeToString(key)
	for _, listed := range keys {
		switch {
		case !strings.EqualFold(listed.Key, signer):
		case listed.Revoked:
			return nil, RevokedKey
		case listed.Node == node:
			roles[listed.Role] = true
		default:
			why = WrongNode
		}
	}
	if len(roles) == 0 {
		return nil, why
	}
	return roles, ""
}

// checkSigner checks that a trusted node wrote l, and had the right to.
func (v *verifier) checkSigner(l *link) {
	switch roles, why := RolesOf(v.keys, l.Seal.Key, l.Node); why {
	case UnknownKey:
		v.report(l.Index, why, "%q signed it with the unknown key %x", l.Node, l.Seal.Key)
	case RevokedKey:
		v.report(l.Index, why, "%q signed it with the revoked key %x", l.Node, l.Seal.Key)
	case WrongNode:
		v.report(l.Index, why, "it names %q, but the key %x is another node's", l.Node, l.Seal.Key)
	default:
		if rule := v.broken(l, roles); rule != "" {
			v.report(l.Index, Forbidden, "%q wrote it, but %s", l.Node, rule)
		}
	}
}

// broken returns the rule that a signer with these roles broke by writing l.
func (v *verifier) broken(l *link, roles map[Role]bool) string {
	if l.Sandbox != nil {
		return v.brokenInSandbox(l, roles)
	}
	if (l.Type == Submitted) != (l.Index == 0) {
		return "a trail opens with its one submission"
	}
	switch l.Type {
	case Submitted:
		return unless(roles[Dispatcher], "only a dispatcher submits a job")
	case Approved:
		return cmp.Or(unless(roles[Dispatcher], "only a dispatcher records an approval"),
			unless(l.Index == 1 && l.Actor != "" && v.mayBeHeld(), "an approval names its approver, and follows the submission of a held job"))
	case Started:
		return cmp.Or(unless(roles[Worker], "only a worker starts a job"), v.uncleared())
	case Interrupted:
		return unless(roles[Worker] && v.holdsClaim(l), "only the worker that holds the claim hands a job back")
	case Called:
		return unless(roles[Worker] && v.holdsClaim(l), "only the worker that holds the claim records a call")
	case Observed:
		return unless(roles[Worker] && v.holdsClaim(l), "only the worker that holds the claim records activity")
	case Faulted: // whoever finds that a worker is lost says so
		return ""
	case Finished:
		switch {
		case l.Outcome == nil:
			return "a result has an outcome"
		case l.Outcome.Status == jobs.Cancelled:
			step := l.Request != nil && l.Request.Step != nil // which ends with its sandbox
			return unless(roles[Dispatcher] || step && roles[Worker], "only a dispatcher cancels a job")
		case l.Outcome.Status == jobs.Blocked:
			return unless(roles[Dispatcher] || roles[Worker] && v.holdsClaim(l), "only a dispatcher, or the worker that holds the claim, blocks a job")
		case l.Outcome.Status == jobs.Expired, l.Outcome.Status == jobs.FleetError:
			return ""
		}
		return unless(roles[Worker] && v.holdsClaim(l), "only the worker that holds the claim gives a verdict")
	}
	return "no node writes events of this type"
}

func unless(kept bool, rule string) string {
	if kept {
		return ""
	}
	return rule
}

// request returns the job's request, from whichever end of its trail is there.
func (v *verifier) request() *Request {
	if end := cmp.Or(v.chain[0], v.final); end != nil {
		return end.Request
	}
	return nil
}

// mayBeHeld reports whether the job was held, or the trail cannot say.
func (v *verifier) mayBeHeld() bool {
	request := v.request()
	return request == nil || request.Guard.Holds()
}

// uncleared returns the rule that any start of the job breaks. If the event that would
// be the approval is not there, its absence is the finding, or the retention's work.
func (v *verifier) uncleared() string {
	switch request, second := v.request(), v.chain[1]; {
	case request == nil:
		return ""
	case request.Guard.Blocks():
		return "a blocked job never starts"
	case request.Guard.Holds() && second != nil && second.Type != Approved:
		return "a held job starts only after its approval"
	default:
		return ""
	}
}

// holdsClaim reports whether l's signer wrote the event of an attempt that l follows. If that
// event is not there to ask, its absence is the finding, or the retention's work.
func (v *verifier) holdsClaim(l *link) bool {
	before := v.chain[l.Index-1]
	return before == nil || v.disowned(before) || before.Claims() && bytes.Equal(before.Seal.Key, l.Seal.Key)
}
