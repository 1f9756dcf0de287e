// Package replay runs a recorded job again as a new one, and says what differs.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// replayLabel is the label by which a replay names the recorded job.
const replayLabel = "replay_of"

// Options loosen a replay. The zero value pins the image and reaches no real host.
type Options struct {
	AnyImage   bool
	RealEgress bool // and credentials
}

// Replay is a recorded job and the new one that repeats it.
type Replay struct {
	// Job is for the caller to run. Its session has the recorded fixtures.
	Job *jobs.Job

	fleet    *client.Client
	options  Options
	recorded *run
}

// Report is the outcome of a replay.
type Report struct {
	Same        bool         `json:"same"`
	Differences []Difference `json:"differences"`
	Notes       []string     `json:"notes"` // how the circumstances differed
	Recorded    *jobs.Result `json:"recorded"`
	Replayed    *jobs.Result `json:"replayed"`
}

// run is a finished job, with what its trail says of its last attempt.
type run struct {
	*jobs.Result
	request *audit.Request
	image   string
	calls   []*jobs.Call
}

func readRun(ctx context.Context, fleet *client.Client, result *jobs.Result) (*run, error) {
	trail, err := fleet.Audit(ctx, result.ID)
	if err != nil {
		return nil, fmt.Errorf("read the trail of job %s: %w", result.ID, err)
	}
	r := &run{Result: result}
	for _, event := range trail {
		r.request = cmp.Or(r.request, event.Request)
		if event.Type == audit.Started {
			r.image, r.calls = event.Image, nil
		} else if event.Call != nil {
			r.calls = append(r.calls, event.Call)
		}
	}
	if r.request == nil {
		return nil, fmt.Errorf("the trail of job %s does not say how it was submitted", result.ID)
	}
	r.image = cmp.Or(result.Sandbox.Image, r.image)
	return r, nil
}

// Prepare reads the record of a finished job, and readies a session for its replay.
func Prepare(ctx context.Context, fleet *client.Client, id string, options Options) (*Replay, error) {
	result, err := fleet.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	if !result.Status.Final() {
		return nil, fmt.Errorf("job %s is still %s, and has no result to compare with", id, result.Status)
	}
	r := &Replay{fleet: fleet, options: options}
	if r.recorded, err = readRun(ctx, fleet, result); err != nil {
		return nil, err
	}
	submitted, err := fleet.Request(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("read the code and inputs of job %s: %w", id, err)
	}
	if submitted.Sandbox != "" {
		return nil, fmt.Errorf("job %s is a step of live sandbox %s, and cannot be replayed: it depends on the files and processes "+
			"that earlier steps left, which are not recorded; to try a step again from the same state, fork the sandbox before it", id, submitted.Sandbox)
	}
	r.Job = r.repeat(*submitted)
	if err := r.restoreWorkspace(ctx); err != nil {
		return nil, err
	}
	return r, r.restoreFixtures(ctx)
}

// repeat spells out what the job had left to defaults, which may have changed since.
func (r *Replay) repeat(job jobs.Job) *jobs.Job {
	request := r.recorded.request
	job.ID = jobs.NewID()
	job.Session, job.Deadline, job.Callback = "replay-"+job.ID, time.Time{}, ""
	job.Policy, job.Isolation, job.Limits, job.CompileLimits = request.Policy, request.Isolation, request.Limits, request.CompileLimits
	job.Image = cmp.Or(job.Image, r.recorded.image)
	if r.options.AnyImage && jobs.PinsImage(job.Image) {
		job.Image = ""
	}
	job.Egress, job.Credentials = []string{}, []string{}
	if allowed := request.Network; allowed != nil && r.options.RealEgress {
		for _, entry := range allowed.Egress {
			job.Egress = append(job.Egress, entry.Host)
		}
		job.Credentials = append(job.Credentials, allowed.Credentials...)
	}
	if len(job.Tests) > 0 {
		job.TestSet = ""
	}
	if len(job.Labels) < jobs.MaxLabels {
		job.Labels = maps.Collect(maps.All(job.Labels)) // a copy, and never nil
		job.Labels[replayLabel] = r.recorded.ID
	}
	return &job
}

func (r *Replay) restoreFixtures(ctx context.Context) error {
	if r.recorded.request.Fixtures == "" {
		return nil
	}
	fixtures, err := r.fleet.JobFixtures(ctx, r.recorded.ID)
	if err == nil {
		_, err = r.fleet.PutFixtures(ctx, r.Job.Session, fixtures)
	}
	if err != nil {
		return fmt.Errorf("restore the fixtures of job %s: %w", r.recorded.ID, err)
	}
	return nil
}

// Compare compares the final result of [Replay.Job] with the recorded one. It is an error
// if the replay says nothing about the program.
func (r *Replay) Compare(ctx context.Context, result *jobs.Result) (*Report, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	replayed, err := readRun(ctx, r.fleet, result)
	switch {
	case err != nil:
		return nil, err
	case result.Status == jobs.Blocked && r.Job.Image != "" && replayed.image != "" && replayed.image != r.Job.Image:
		return nil, errors.New(result.Reason + "; nothing ran, and --any-image accepts that image")
	case !result.Status.Verdict() && result.Status != jobs.Blocked && result.Status != jobs.CheckerError:
		return nil, fmt.Errorf("the replay, job %s, ended as %s: %s", result.ID, result.Status, result.Reason)
	}
	found := compare(r.recorded, replayed)
	return &Report{Same: len(found) == 0, Differences: found, Notes: r.notes(replayed), Recorded: r.recorded.Result, Replayed: result}, nil
}

func (r *Replay) notes(after *run) (notes []string) {
	before := r.recorded
	note := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	met := func(decision jobs.Decision) bool {
		return slices.ContainsFunc(before.calls, func(c *jobs.Call) bool { return c.Decision == decision })
	}
	a, b := before.Sandbox, after.Sandbox
	ran := a.ID != "" && b.ID != ""
	note(ran && a.Image != b.Image, "the image was %s, and is %s", a.Image, b.Image)
	if x, y := before.Checker, after.Checker; x != nil && y != nil {
		note(x.Image != y.Image, "the checker's image was %s, and is %s", x.Image, y.Image)
	}
	note(ran && (a.Backend != b.Backend || a.Isolation != b.Isolation), "the sandbox was %s (%s), and is %s (%s)", a.Backend, a.Isolation, b.Backend, b.Isolation)
	note(met(jobs.Allowed) && !r.options.RealEgress, "the job had reached real hosts or credentials, which a replay is denied without --real-egress")
	note(met(jobs.Mocked), "mocks start afresh, and not where any earlier job of session %s had left their sequences, picks and caps", before.Session)
	note(before.request.Mocks != after.request.Mocks, "the mocks of policy %s have changed", before.request.Policy)
	note(!reflect.DeepEqual(before.rules(), after.rules()), "the network rules of policy %s have changed", before.request.Policy)
	note(slices.ContainsFunc(slices.Concat(before.calls, after.calls), func(c *jobs.Call) bool { return c.Truncated }), "a request was compared only as far as it is recorded")
	return notes
}

// rules returns a run's network rules, but for those that a replay sets itself.
func (r *run) rules() *policy.Network {
	if r.request.Network == nil {
		return nil
	}
	rules := *r.request.Network
	rules.Egress, rules.Credentials = nil, nil
	return &rules
}

// restoreWorkspace gives the replay's session the files that the recorded job started from.
func (r *Replay) restoreWorkspace(ctx context.Context) error {
	saved := r.recorded.Workspace
	if saved == nil || saved.Base == "" {
		return nil
	}
	if _, err := r.fleet.ForkWorkspace(ctx, r.Job.Session, api.Fork{Session: r.recorded.Session, Snapshot: saved.Base}); err != nil {
		return fmt.Errorf("restore the workspace of job %s: %w", r.recorded.ID, err)
	}
	return nil
}
