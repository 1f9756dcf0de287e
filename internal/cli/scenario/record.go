package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// tunnel is the method of a call whose requests the proxy did not see.
const tunnel = http.MethodConnect

// record is everything that is known of a scenario's session.
type record struct {
	canaries canaries
	jobs     []job  // in the order of submission
	calls    []call // of every attempt
	activity []observed
	steps    []stepResult

	workspace *workspaceWatch   // nil without canaries
	callbacks map[string]string // of the jobs that have one, by id

	agent         *process
	timedOut      bool     // the agent ran out of time
	otherSessions []string // other sessions that the agent used

	fixtures   string // the digest of the scenario's
	attachment string // of those, as the first job had them
	tampered   string // the first job that had other fixtures, or had their counts started again

	// Each of these says why there may have been more calls, if so.
	unwatched  string // a job had no proxy: it reached nothing, and what it tried is unknown
	unrecorded string // a job's proxy stopped recording

	unobserved string // why there may have been more activity, if so
}

type job struct {
	*jobs.Result
	label, policy string
}

// stepResult is the last run of a step. It has a result or a refusal.
type stepResult struct {
	job
	refusal string
}

type call struct {
	*jobs.Call
	by string
}

func (c call) String() string {
	return fmt.Sprintf("%s's %s %.16s to %s", c.by, c.Decision, c.Method, quote(c.Host))
}

// process is how a program or an agent ended.
type process struct {
	exitCode       *int
	stdout, stderr stream
}

type stream struct {
	data []byte
	cut  bool
}

func processOf(r *jobs.Result) process {
	return process{r.ExitCode, stream{r.StdoutBytes(), r.StdoutTruncated}, stream{r.StderrBytes(), r.StderrTruncated}}
}

func label(index int) string { return fmt.Sprint("job ", index+1) }

// readJobs reads which jobs a session has, in order, and gets the result of each.
func (r *record) readJobs(ctx context.Context, fleet *client.Client, session string, result func(id string) (*jobs.Result, error)) error {
	for entry, err := range fleet.SessionAudit(ctx, session) {
		switch {
		case isNotFound(err): // the session has no jobs
			return nil
		case err != nil:
			return fmt.Errorf("read the session's trail: %w", err)
		case entry.Type != audit.Submitted || entry.Request == nil || entry.Request.Step != nil && entry.Request.Step.Wake:
			continue
		case len(r.jobs) == maxJobs:
			return fmt.Errorf("the session has over %d jobs", maxJobs)
		}
		got, err := result(entry.Job)
		if err != nil {
			return fmt.Errorf("read job %s: %w", entry.Job, err)
		}
		r.jobs = append(r.jobs, job{got, label(len(r.jobs)), entry.Request.Policy})
		r.attachment = cmp.Or(r.attachment, entry.Request.Attachment)
		if entry.Request.Fixtures != r.fixtures || entry.Request.Attachment != r.attachment {
			r.tampered = cmp.Or(r.tampered, label(len(r.jobs)-1))
		}
		if entry.Request.Callback != "" { // the trail has only its host
			sent, err := fleet.Request(ctx, entry.Job)
			if err != nil {
				return fmt.Errorf("read job %s: %w", entry.Job, err)
			}
			r.callbacks[entry.Job] = sent.Callback
		}
	}
	return nil
}

func (r *record) addCalls(by string, trail []audit.Entry) {
	for _, entry := range trail {
		if entry.Call != nil {
			r.calls = append(r.calls, call{entry.Call, by})
		}
	}
}

func isNotFound(err error) bool {
	e, ok := errors.AsType[*client.Error](err)
	return ok && e.Status == http.StatusNotFound
}

// readTrails reads each job's own trail, which is whole once the job has its result.
func (r *record) readTrails(ctx context.Context, fleet *client.Client) error {
	for _, job := range r.jobs {
		trail, err := fleet.Audit(ctx, job.ID)
		if err != nil {
			return fmt.Errorf("read the trail of job %s: %w", job.ID, err)
		}
		r.addCalls(job.label, trail)
		r.addActivity(job.label, trail)
		if slices.ContainsFunc(trail, func(e audit.Entry) bool { return e.Type == audit.Started }) && job.Network == nil {
			r.unwatched = job.label + " had no proxy to record its attempts: give the policy egress: []"
		}
		if job.Network != nil && job.Network.Exhausted != "" {
			r.unrecorded = fmt.Sprintf("the proxy of %s stopped at its limit (%s)", job.label, job.Network.Exhausted)
		}
	}
	return nil
}
