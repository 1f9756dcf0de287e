package service

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/history"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// JobFilter selects jobs. The zero value selects them all.
type JobFilter struct {
	Session, Sandbox string
	Status           jobs.Status // or [api.AnyFinal]
	Labels           []string    // each name=value
	Denied           bool
	// A job's time is when it finished, or else when it was submitted. Until is not included.
	Since, Until time.Time
}

// query checks the filter, and returns it in the index's terms.
func (f JobFilter) query() (history.Query, error) {
	q := history.Query{Session: f.Session, Sandbox: f.Sandbox, Status: f.Status, Denied: f.Denied, Since: f.Since, Until: f.Until}
	if err := jobs.ValidateName("session", f.Session); err != nil && f.Session != "" {
		return q, err
	}
	if err := jobs.ValidateName("sandbox", f.Sandbox); err != nil && f.Sandbox != "" {
		return q, err
	}
	if known := append(jobs.Statuses(), api.AnyFinal); f.Status != "" && !slices.Contains(known, f.Status) {
		return q, jobs.Invalid("status", "must be one of %v", known)
	}
	labels := map[string]string{}
	for _, label := range f.Labels {
		name, value, paired := strings.Cut(label, "=")
		if _, repeated := labels[name]; !paired || repeated {
			return q, jobs.Invalid("label", "must be name=value, with each name given once")
		}
		labels[name] = value
	}
	q.Labels = history.HashLabels(labels)
	return q, nil
}

func (f JobFilter) matches(job *api.JobSummary) bool {
	at := cmp.Or(job.Finished, job.Submitted)
	return cmp.Or(f.Session, job.Session) == job.Session && cmp.Or(f.Sandbox, job.Sandbox) == job.Sandbox &&
		history.HasStatus(job.Status, f.Status) && (job.Denied || !f.Denied) && history.Within(at.UnixMilli(), f.Since, f.Until) &&
		!slices.ContainsFunc(f.Labels, func(pair string) bool { return !hasLabel(job.Labels, pair) })
}

// hasLabel compares whole pairs, since a name may have an equals sign too.
func hasLabel(labels map[string]string, pair string) bool {
	for name, value := range labels {
		if name+"="+value == pair {
			return true
		}
	}
	return false
}

// summarize describes a job as it stood at one of its events.
func summarize(event *audit.Event, request *audit.Request) api.JobSummary {
	job := api.JobSummary{
		ID: event.Job, Session: event.Session, Status: jobs.Queued, Denied: event.Denied(),
		Language: request.Language, Submitted: request.Time, Labels: request.Labels,
	}
	if request.Step != nil {
		job.Sandbox = request.Step.Sandbox
	}
	switch {
	case event.Type == audit.Finished:
		job.Status, job.Reason, job.Passed = event.Outcome.Status, event.Reason, event.Outcome.Passed
		job.Usage, job.Worker, job.Finished = event.Outcome.Usage, event.Outcome.Sandbox.Worker, history.FinishTime(event)
	case event.Claims():
		job.Status, job.Worker = jobs.Running, event.Node
	case event.Type == audit.Submitted && request.Guard.Holds():
		job.Status, job.Reason = jobs.Held, joblog.HeldReason(request)
	case event.Type != audit.Approved: // the approver's note is no reason to wait
		job.Reason = event.Reason
	}
	return job
}
