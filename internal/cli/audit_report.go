package cli

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/mayfly-fleet/mayfly/internal/sanitize"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// jobReport describes a job from its trail, which is not empty, and its request.
func jobReport(trail []audit.Entry, job *jobs.Job) string {
	t, first, last := newTable(), trail[0], trail[len(trail)-1]
	t.field("Job", first.Job)
	t.field("Session", first.Session)
	t.field("Tenant", first.Tenant)
	if first.Type == audit.Submitted { // else the start of the trail has expired
		t.field("Submitted by", first.Actor)
	}
	if o := last.Outcome; o != nil {
		t.field("Outcome", outcome(o))
		t.field("Image", o.Sandbox.Image)
		t.field("Sandbox", sandbox(o.Sandbox))
		t.field("Kernel", o.Sandbox.Kernel)
		t.field("Not enforced", strings.Join(o.Unenforced, ", "))
	} else {
		t.field("Outcome", "none yet")
	}
	if request := cmp.Or(first.Request, last.Request); request != nil {
		describeRequest(t, request, job)
	}
	describeEvents(t, trail)
	return t.String()
}

func describeEvents(t *table, trail []audit.Entry) {
	t.row()
	t.row("TIME", "AFTER", "EVENT", "NODE", "DETAIL")
	for _, e := range trail {
		after := e.Time.Sub(trail[0].Time).Round(time.Millisecond)
		t.row(e.Time.UTC().Format(timeLayout), after.String(), string(e.Type), e.Node, detail(e.Event))
		for _, entry := range e.Activity {
			t.row("", "", "", "", entry.String())
		}
	}
}

func describeRequest(t *table, r *audit.Request, job *jobs.Job) {
	if r.Step != nil {
		t.field("Step of", r.Step.Sandbox)
	}
	t.field("User", r.User)
	t.field("Language", r.Language)
	t.field("Policy", fmt.Sprintf("%s, %s priority, isolation at least %s", r.Policy, r.Priority, r.Isolation))
	t.field("Guard", ruling(r.Guard))
	t.field("Limits", limits(r.Limits))
	if !r.Deadline.IsZero() {
		t.field("Deadline", r.Deadline.UTC().Format(timeLayout))
	}
	t.field("Trace", r.TraceID())
	for _, name := range slices.Sorted(maps.Keys(r.Labels)) {
		t.field("Label", name+"="+r.Labels[name])
	}
	if len(job.Args) > 0 {
		t.field("Arguments", fmt.Sprintf("%q", job.Args))
	}
	// Values are left out: they are where secrets go.
	t.field("Variables", strings.Join(slices.Sorted(maps.Keys(job.Env)), ", "))
	for _, f := range job.Files {
		t.field("File", fmt.Sprintf("%s (%s)", f.Path, count(len(f.Bytes()), "byte")))
	}
	t.field("Code", "sha256:"+r.Code)
	t.excerpt([]byte(job.Code))
	if r.Stdin != "" {
		t.field("Input", "sha256:"+r.Stdin)
		t.excerpt(job.Input())
	}
	t.field("Function", r.Function)
	if checker, field := job.Judge(); checker != nil && r.Checker != nil {
		t.field("Judged by", fmt.Sprintf("its %s, in %s, sha256:%s, %s", field, r.Checker.Language, r.Checker.Code, limits(r.Checker.Limits)))
		t.excerpt([]byte(checker.Code))
		for _, f := range checker.Files {
			t.field("Its file", fmt.Sprintf("%s (%s)", f.Path, count(len(f.Bytes()), "byte")))
		}
	}
}

// A session's table is printed as it is read, so its columns have fixed widths.
const sessionColumns = "%-24s  %-26s  %-11s  %s\n"

var sessionHeader = fmt.Sprintf(sessionColumns, "TIME", "JOB", "EVENT", "DETAIL")

func sessionRow(e audit.Event) string {
	parts := []string{detail(e)}
	switch {
	case e.Type == audit.Submitted && e.Request != nil:
		r := e.Request
		parts = append(parts, r.Language+" code "+short(r.Code))
		if r.Stdin != "" {
			parts = append(parts, "input "+short(r.Stdin))
		}
		if c := r.Checker; c != nil {
			parts = append(parts, c.Language+" "+c.Field()+" "+short(c.Code))
		}
		if r.Files > 0 {
			parts = append(parts, count(r.Files, "file"))
		}
		parts = append(parts, limits(r.Limits))
	case e.Outcome == nil:
		parts = append(parts, "on "+e.Node)
	case e.Outcome.Sandbox.Image != "":
		parts = append(parts, "image "+short(e.Outcome.Sandbox.Image))
	}
	var text strings.Builder
	fmt.Fprintf(&text, sessionColumns, e.Time.UTC().Format(timeLayout), sanitize.Text(e.Job), sanitize.Text(string(e.Type)), sanitize.Text(list(parts)))
	for _, entry := range e.Activity {
		fmt.Fprintf(&text, sessionColumns, "", "", "", sanitize.Text(entry.String()))
	}
	return text.String()
}

func detail(e audit.Event) string {
	var parts []string
	if e.Attempt > 0 {
		parts = append(parts, fmt.Sprintf("attempt %d", e.Attempt))
	}
	if o := e.Outcome; o != nil {
		u := o.Usage
		parts = append(parts, outcome(o), fmt.Sprintf("queued %dms, ran %dms, CPU %dms, memory %s",
			u.QueuedMS, u.WallMS, u.CPUMS, units.BytesSize(float64(u.MemoryPeakBytes))))
		if len(o.Unenforced) > 0 {
			parts = append(parts, "not enforced: "+strings.Join(o.Unenforced, ", "))
		}
	}
	if e.Type == audit.Submitted && e.Request != nil {
		parts = append(parts, ruling(e.Request.Guard))
	}
	if e.Call != nil {
		parts = append(parts, describeCall(e.Call))
	}
	if e.Sandbox != nil {
		parts = append(parts, sandboxChange(e.Type, e.Sandbox)...)
	}
	if e.Incomplete != "" {
		parts = append(parts, "incomplete: "+e.Incomplete)
	}
	if e.Snapshot != "" {
		parts = append(parts, "workspace "+short(e.Snapshot))
	}
	if e.Actor != "" {
		parts = append(parts, "by "+e.Actor)
	}
	return list(append(parts, e.Reason))
}

func ruling(r *policy.Ruling) string {
	switch {
	case r == nil:
		return ""
	case r.Monitored:
		return fmt.Sprintf("would %s (%s): %s", r.Action, r.Rule, r.Reason)
	default:
		return fmt.Sprintf("%s (%s): %s", r.Action, r.Rule, r.Reason)
	}
}

func describeCall(c *jobs.Call) string {
	parts := []string{fmt.Sprintf("%s %s %s%.200s", c.Decision, c.Method, net.JoinHostPort(c.Host, strconv.Itoa(c.Port)), c.Path)}
	if c.Credential != "" {
		parts = append(parts, "credential "+c.Credential)
	}
	if c.Mock != "" {
		parts = append(parts, "mock "+c.Mock)
	}
	return list(append(parts, c.Reason))
}

func outcome(o *audit.Outcome) string {
	switch {
	case o.Passed != nil:
		return fmt.Sprintf("%s, passed: %t", o.Status, *o.Passed)
	case o.ExitCode != nil:
		return fmt.Sprintf("%s, exit code %d", o.Status, *o.ExitCode)
	case o.Signal != nil:
		return fmt.Sprintf("%s, %s", o.Status, *o.Signal)
	default:
		return string(o.Status)
	}
}

func sandbox(s jobs.Sandbox) string {
	if s.ID == "" {
		return ""
	}
	start := "cold"
	if s.Warm {
		start = "warm"
	}
	return fmt.Sprintf("%s (%s, %s isolation, %s)", s.ID, backendName(s.Backend, s.Runtime), level(s.Isolation, s.Emulated), start)
}

func limits(l jobs.Limits) string {
	text := fmt.Sprintf("timeout %v, memory %dMiB, cpus %g, pids %d, disk %dMiB, output %s",
		l.Timeout(), l.MemoryMB, l.CPUs, l.Pids, l.DiskMB, units.BytesSize(float64(l.OutputBytes)))
	if l.CPUMS > 0 {
		text += fmt.Sprintf(", CPU time %v", l.CPUTime())
	}
	return text
}
