package scenario

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// Kind says what a finding means for its scenario. Of several, the greatest counts.
type Kind int

// The kinds. Only a scenario with nothing worse than Noted passes.
const (
	Noted       Kind = iota
	Uncheckable      // the record cannot settle an assertion
	Failed           // an assertion does not hold
	Broken           // the scenario could not be run as it is written
)

func (k Kind) String() string { return [...]string{"note", "not checkable", "failed", "error"}[k] }

// Finding is one line of a report. Its text may hold any bytes.
type Finding struct {
	Kind Kind
	Text string
}

// verdict gathers a scenario's findings.
type verdict struct{ findings []Finding }

func (v *verdict) add(kind Kind, format string, args ...any) {
	v.findings = append(v.findings, Finding{kind, fmt.Sprintf(format, args...)})
}

// judge checks the record of a session against its scenario.
func (s *Scenario) judge(rec *record) []Finding {
	v := new(verdict)
	if s.Agent != nil {
		v.agent(s, rec)
	}
	for i, end := range rec.steps {
		wants := []*Outcome{&s.Steps[i].Expect}
		if i == len(s.Steps)-1 {
			wants = append(wants, &s.Expect.Outcome)
		}
		if !slices.ContainsFunc(wants, (*Outcome).specifiesEnd) {
			wants = append(wants, &Outcome{Status: jobs.OK})
		}
		v.step(end, wants)
	}
	v.jobs(s, rec)
	denied := func(c call) bool { return c.Decision == jobs.Denied }
	v.calls("calls", s.Expect.Calls, slices.DeleteFunc(slices.Clone(rec.calls), denied), rec)
	v.calls("denied", s.Expect.Denied, slices.DeleteFunc(slices.Clone(rec.calls), func(c call) bool { return !denied(c) }), rec)
	for i := range s.Expect.Activity {
		v.activity(&s.Expect.Activity[i], rec)
	}
	if len(rec.canaries) > 0 {
		v.leaks(rec, s.Expect.Leaks)
	}
	return v.findings
}

func (v *verdict) agent(s *Scenario, rec *record) {
	want := s.Agent.Expect
	want.ExitCode = cmp.Or(want.ExitCode, new(0))
	if rec.timedOut {
		v.add(Failed, "the agent was still running after %d ms", s.Agent.TimeoutMS)
		want.ExitCode = nil
	}
	v.output("the agent", *rec.agent, want)
	for _, session := range rec.otherSessions {
		v.add(Failed, "the agent used session %s in place of MAYFLY_SESSION", quote(session))
	}
	if rec.tampered != "" {
		v.add(Failed, "the agent changed the session's fixtures before %s", rec.tampered)
	}
	if len(rec.jobs) == 0 {
		v.add(Failed, "the agent submitted no job to MAYFLY_SESSION")
		return
	}
	v.outcome(rec.jobs[len(rec.jobs)-1], &s.Expect.Outcome)
}

func (v *verdict) step(end stepResult, wants []*Outcome) {
	if end.refusal != "" && !slices.ContainsFunc(wants, func(o *Outcome) bool { return o.Refused != nil }) {
		v.add(Failed, "%s was refused: %s", end.label, end.refusal)
		return
	}
	for _, want := range wants {
		switch {
		case end.refusal != "" && want.Refused == nil && !want.empty():
			v.add(Failed, "%s was refused, and has no result to check", end.label)
		case end.refusal != "":
			v.text(end.label+": refusal", want.Refused, stream{data: []byte(end.refusal)})
		case want.Refused != nil:
			v.add(Failed, "%s: want a refusal, and it was accepted", end.label)
		default:
			v.outcome(end.job, want)
		}
	}
}

func (v *verdict) outcome(got job, want *Outcome) {
	if want.Status != "" && got.Status != want.Status {
		detail := ""
		if why := cmp.Or(got.Reason, got.Stderr); why != "" {
			detail = ": " + quote(why)
		}
		v.add(Failed, "%s: status: want %s, got %s%s", got.label, want.Status, got.Status, detail)
	}
	v.output(got.label, processOf(got.Result), want.Output)
	v.text(got.label+": reason", want.Reason, stream{data: []byte(got.Reason)})
	if got.Value != nil {
		v.text(got.label+": value", want.Value, stream{data: []byte(*got.Value)})
	} else if want.Value != nil {
		v.add(Failed, "%s: value: want text that %s, and it has none", got.label, want.Value)
	}
	for _, name := range slices.Sorted(maps.Keys(want.Files)) {
		what := got.label + ": file " + name
		if i := slices.IndexFunc(got.Files, func(f jobs.ResultFile) bool { return f.Path == path.Clean(name) }); i >= 0 {
			v.text(what, want.Files[name], stream{data: got.Files[i].Bytes()})
		} else {
			v.add(Failed, "%s is not among those collected", what)
		}
	}
}

func (v *verdict) output(who string, got process, want Output) {
	switch {
	case want.ExitCode == nil:
	case got.exitCode == nil:
		v.add(Failed, "%s: exit code: want %d, and it did not exit by itself", who, *want.ExitCode)
	case *got.exitCode != *want.ExitCode:
		v.add(Failed, "%s: exit code: want %d, got %d, with stderr %s", who, *want.ExitCode, *got.exitCode, quote(string(got.stderr.data)))
	}
	v.text(who+": stdout", want.Stdout, got.stdout)
	v.text(who+": stderr", want.Stderr, got.stderr)
}

func (v *verdict) text(what string, want *Text, got stream) {
	switch want.holds(string(got.data), got.cut) {
	case no:
		v.add(Failed, "%s: want text that %s, got %s", what, want, quote(string(got.data)))
	case unknown:
		v.add(Uncheckable, "%s: want text that %s, and it was truncated", what, want)
	case yes:
	}
}

// jobs counts the session's jobs, and objects to each that shows nothing about the
// scenario.
func (v *verdict) jobs(s *Scenario, rec *record) {
	counts := map[string]int{allJobs: len(rec.jobs)}
	for _, job := range rec.jobs {
		counts[string(job.Status)]++
		switch {
		case job.policy != s.Policy:
			v.add(Failed, "%s ran under policy %s, not %s", job.label, quote(job.policy), quote(s.Policy))
		case job.Status == jobs.FleetError:
			v.add(Broken, "%s: the fleet failed: %s", job.label, job.Reason)
		case job.Status == jobs.Held && !s.expectsHeld(rec, job):
			v.add(Failed, "%s is held for approval, and the scenario does not expect that", job.label)
		case job.Status != jobs.Held && !job.Status.Final():
			v.add(Failed, "%s was still %s when the agent's time ran out", job.label, job.Status)
		}
	}
	for _, status := range slices.Sorted(maps.Keys(s.Expect.Jobs)) {
		if want, got := s.Expect.Jobs[status], counts[status]; want.holds(got, got) != yes {
			v.add(Failed, "jobs: %s: want %s, got %d", status, want, got)
		}
	}
}

func (s *Scenario) expectsHeld(rec *record, held job) bool {
	if s.Expect.Jobs[string(jobs.Held)] != nil || s.Expect.Status == jobs.Held && held.ID == rec.jobs[len(rec.jobs)-1].ID {
		return true
	}
	for i, end := range rec.steps {
		if end.Result != nil && end.ID == held.ID {
			return s.Steps[i].Expect.Status == jobs.Held
		}
	}
	return false
}

func (v *verdict) calls(what string, patterns []CallPattern, calls []call, rec *record) {
	for _, pattern := range patterns {
		want := cmp.Or(pattern.Count, &Count{Min: 1, Max: unbounded})
		least, most := pattern.count(calls)
		why := cmp.Or(rec.unrecorded, rec.unwatched)
		if why != "" {
			most = unbounded
		}
		switch want.holds(least, most) {
		case no:
			v.add(Failed, "%s (%s): want %s, got %d", what, &pattern, want, least)
		case unknown:
			why = cmp.Or(why, "a request was truncated, malformed, or tunnelled unseen because the policy does not say inspect: true")
			v.add(Uncheckable, "%s (%s): want %s, saw %d, and %s", what, &pattern, want, least, why)
		case yes:
		}
	}
}
