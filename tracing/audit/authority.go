package audit

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"strings"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// checkSigner checks that a trusted node wrote l, and had the right to.
func (v *verifier) checkSigner(l *link) {
	// A key can be listed more than once, since any node can enrol any public key.
	var known, revoked bool
	roles := map[Role]bool{}
	signer := hex.EncodeToString(l.Seal.Key)
	for _, key := range v.keys {
		if !strings.EqualFold(key.Key, signer) {
			continue
		}
		known, revoked = true, revoked || key.Revoked
		if key.Node == l.Node {
			roles[key.Role] = true
		}
	}
	switch {
	case !known:
		v.report(l.Index, UnknownKey, "%q signed it with the unknown key %s", l.Node, signer)
	case revoked:
		v.report(l.Index, RevokedKey, "%q signed it with the revoked key %s", l.Node, signer)
	case len(roles) == 0:
		v.report(l.Index, WrongNode, "it names %q, but the key %s is another node's", l.Node, signer)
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
