package console

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// moment is an audit event as the timeline shows it.
type moment struct {
	Time    time.Time
	SinceMS int64 // the first event
	Title   string
	Detail  string
	Reason  string
	Tone    string
	Denied  bool // the proxy, a guardrail or an approver said no

	routine bool // a call that went through, activity, or the use of a file or a port
}

// timeline returns at most maxMoments, and how many events that leaves out. Calls that
// went through are the first to go, so that a program cannot bury a denial under them.
func timeline(events []audit.Entry) (moments []moment, omitted int) {
	for _, event := range events {
		m := describe(&event.Event)
		m.Time, m.SinceMS = event.Time, max(0, event.Time.Sub(events[0].Time).Milliseconds())
		moments = append(moments, m)
	}
	for i := len(moments) - 1; i >= 0 && len(moments) > maxMoments; i-- {
		if moments[i].routine {
			moments = slices.Delete(moments, i, i+1)
		}
	}
	if len(moments) > maxMoments { // keep how it ended
		moments = slices.Delete(moments, maxMoments-1, len(moments)-1)
	}
	return slices.Clone(moments), len(events) - len(moments)
}

func describe(e *audit.Event) moment {
	m := moment{Title: string(e.Type), Detail: "by " + cmp.Or(e.Actor, e.Node), Reason: e.Reason, Tone: "idle"}
	switch {
	case e.Call != nil:
		return describeCall(e.Call)
	case e.Type == audit.Observed:
		m.Detail, m.Reason, m.routine = fmt.Sprintf("entries of activity: %d", len(e.Activity)), e.Incomplete, e.Incomplete == ""
	case e.Sandbox != nil:
		m.describeChange(e.Sandbox)
	case e.Type == audit.Started:
		m.Detail, m.Tone = fmt.Sprintf("attempt %d on %s", e.Attempt, e.Node), "busy"
	case e.Type == audit.Faulted, e.Type == audit.Interrupted:
		m.Tone = "warn"
	case e.Type == audit.Finished && e.Outcome != nil:
		m.Title, m.Tone = "finished: "+string(e.Outcome.Status), tone(e.Outcome.Status)
		m.Denied = e.Outcome.Status == jobs.Blocked || e.Outcome.Status == jobs.OverQuota
	}
	switch decision := e.Decision(); {
	case decision == audit.DecisionApproved:
		m.Tone = "good"
	case decision == audit.DecisionRejected:
		m.Title = string(decision)
	case decision != "" && e.Type == audit.Submitted:
		m.Title += ": " + string(decision)
		m.Reason, m.Tone, m.Denied = e.Request.Guard.Reason, "warn", decision == audit.DecisionBlocked
	}
	return m
}

func (m *moment) describeChange(change *audit.SandboxEvent) {
	switch {
	case change.File != nil:
		m.Detail, m.routine = fmt.Sprintf("%s %.300s %s", change.File.Op, change.File.Path, m.Detail), true
	case change.Port != 0:
		m.Detail, m.routine = fmt.Sprintf("port %d %s", change.Port, m.Detail), true
	case change.Spec != nil && change.Spec.Parent != "":
		m.Reason = "as a fork of " + change.Spec.Parent
	case change.Spec == nil && change.Standing != nil:
		m.Reason, m.Tone = cmp.Or(m.Reason, change.Standing.Reason), stateTone(change.Standing.State)
	}
}

func describeCall(call *jobs.Call) moment {
	target := net.JoinHostPort(call.Host, strconv.Itoa(call.Port)) + call.Path
	m := moment{
		Title: "call " + string(call.Decision), Detail: strings.TrimSpace(fmt.Sprintf("%.20s %.300s", call.Method, target)),
		Reason: call.Reason, Tone: "idle", Denied: call.Decision == jobs.Denied, routine: call.Decision != jobs.Denied,
	}
	if call.Credential != "" {
		m.Detail += " with the credential " + call.Credential
	}
	return m
}
