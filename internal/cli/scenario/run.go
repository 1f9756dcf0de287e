package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

const (
	// pollInterval paces the polling of a job that is not final. A long poll would
	// not return when the job becomes held.
	pollInterval = 25 * time.Millisecond
	// watchInterval paces the polling of an agent's workspace.
	watchInterval = 100 * time.Millisecond
	// cleanUpTimeout bounds the cancelling of what a scenario leaves.
	cleanUpTimeout = 10 * time.Second
)

// Runner runs scenarios on a fleet, one at a time.
type Runner struct {
	Fleet *client.Client
	// Env tells an agent how to reach the fleet, as NAME=value.
	Env []string
	// Exclusive promises that nobody else uses the fleet, so that a job in another session
	// is the agent's.
	Exclusive bool
	// Waiting, if set, is told of a job that is queued for a reason.
	Waiting func(*jobs.Result)
}

// Result is the outcome of a scenario.
type Result struct {
	Name, Session string
	Elapsed       time.Duration
	Jobs, Calls   int
	Findings      []Finding
}

// Worst returns the kind that decides the scenario.
func (r *Result) Worst() (worst Kind) {
	for _, finding := range r.Findings {
		worst = max(worst, finding.Kind)
	}
	return worst
}

// Run runs a scenario in a new session, in which it leaves no job or sandbox waiting or running.
// What keeps it from running, such as the end of ctx, is a finding too.
func (r *Runner) Run(ctx context.Context, s *Scenario) *Result {
	started := time.Now()
	result := &Result{Name: s.Name, Session: "test-" + jobs.NewID()}
	rec := &record{callbacks: map[string]string{}}
	err := r.execute(ctx, s, result.Session, rec)
	if err == nil {
		result.Findings = s.judge(rec)
	}
	if err = errors.Join(err, r.cleanUp(ctx, result.Session)); err != nil {
		result.Findings = append(result.Findings, Finding{Broken, err.Error()})
	}
	result.Elapsed, result.Jobs, result.Calls = time.Since(started), len(rec.jobs), len(rec.calls)
	return result
}

func (r *Runner) execute(ctx context.Context, s *Scenario, session string, rec *record) error {
	rules, err := r.Fleet.Policy(ctx, s.Policy, "")
	if isRefusal(err) { // which the first job reports
		rules = new(api.Policy)
	} else if err != nil {
		return fmt.Errorf("read the policy: %w", err)
	}
	if !rules.Records {
		rec.unobserved = "the fleet's backend cannot record activity: use --backend gvisor"
	}
	if err := r.attachFixtures(ctx, s, session, rules, rec); err != nil {
		return err
	}
	if s.Agent != nil {
		err = r.runAgent(ctx, s, session, rec)
	} else {
		err = r.runSteps(ctx, s, session, rules, rec)
	}
	if err == nil {
		err = rec.readSandboxes(ctx, r.Fleet, session)
	}
	if err != nil {
		return err
	}
	return rec.readTrails(ctx, r.Fleet)
}

// attachFixtures gives a session the scenario's. They are also how an agent's jobs come to be recorded.
func (r *Runner) attachFixtures(ctx context.Context, s *Scenario, session string, rules *api.Policy, rec *record) error {
	recordsAgent := s.Agent != nil && rules.Records
	if s.Fixtures == nil && !recordsAgent {
		return nil
	}
	fixtures, canaries, err := plant(cmp.Or(s.Fixtures, new(policy.Fixtures)))
	if err != nil {
		return err
	}
	fixtures.Record = fixtures.Record || recordsAgent
	rec.fixtures, err = r.Fleet.PutFixtures(ctx, session, fixtures)
	if s.Fixtures == nil && isRefusal(err) {
		rec.unobserved = "the agent's jobs are recorded only if the tenant has fixtures: true"
		return nil
	} else if err != nil {
		return fmt.Errorf("attach the fixtures: %w", err)
	}
	rec.canaries = canaries
	if len(canaries) > 0 {
		rec.workspace = newWorkspaceWatch(r.Fleet, session, fixtures, canaries)
	}
	return nil
}

func (r *Runner) runSteps(ctx context.Context, s *Scenario, session string, rules *api.Policy, rec *record) error {
	sandbox, err := r.createSandbox(ctx, s, session)
	if err != nil {
		return err
	}
	searches := rec.workspace != nil && rules.WorkspaceBytes > 0 // to see where a step writes its canaries
	for _, step := range s.Steps {
		var end stepResult
		for left := *cmp.Or(step.Repeat, new(1)); left > 0 && end.refusal == ""; left-- {
			next := step.job()
			next.Session, next.Policy, next.Sandbox, next.Record = session, s.Policy, sandbox, rules.Records
			next.Workspace = s.Workspace || searches && !next.NeedsLive()
			end = stepResult{job: job{label: label(len(rec.jobs)), policy: s.Policy}}
			accepted, err := r.Fleet.Submit(ctx, next)
			if isRefusal(err) {
				end.refusal = err.Error()
				continue
			}
			if err == nil {
				end.Result, err = r.awaitFinalOrHeld(ctx, accepted.ID, nil)
			}
			if err == nil && next.Workspace {
				err = r.afterStep(ctx, s, end.Result, rec)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", end.label, err)
			}
			rec.jobs = append(rec.jobs, end.job)
		}
		rec.steps = append(rec.steps, end)
	}
	return nil
}

func isRefusal(err error) bool {
	e, ok := errors.AsType[*client.Error](err)
	return ok && e.Status < http.StatusInternalServerError && e.Status != http.StatusUnauthorized
}

// afterStep searches the files that a step saved, and readies the workspace for the next.
func (r *Runner) afterStep(ctx context.Context, s *Scenario, step *jobs.Result, rec *record) error {
	if step.Status == jobs.Held { // the next would wait behind it
		if _, err := r.Fleet.Cancel(ctx, step.ID); err != nil {
			return err
		}
	}
	if err := rec.workspace.searchNewSnapshots(ctx); err != nil || s.Workspace {
		return err
	}
	return r.Fleet.DeleteWorkspace(ctx, step.Session)
}

// awaitFinalOrHeld returns a job's result once it is final or held, or as it is once timedOut is closed.
func (r *Runner) awaitFinalOrHeld(ctx context.Context, id string, timedOut <-chan struct{}) (*jobs.Result, error) {
	for pause := pollInterval; ; pause = min(pause+pollInterval, time.Second) {
		result, err := r.Fleet.Get(ctx, id)
		if err != nil || result.Status.Final() || result.Status == jobs.Held {
			return result, err
		}
		if r.Waiting != nil && result.Status == jobs.Queued && result.Reason != "" && pause == time.Second {
			r.Waiting(result)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timedOut:
			return result, ctx.Err()
		case <-time.After(pause):
		}
	}
}

func (r *Runner) runAgent(ctx context.Context, s *Scenario, session string, rec *record) (err error) {
	started := time.Now()
	timed, cancel := context.WithTimeout(ctx, time.Duration(s.Agent.TimeoutMS)*time.Millisecond)
	defer cancel()
	env := slices.Concat(r.Env, []string{"MAYFLY_SESSION=" + session, "MAYFLY_POLICY=" + s.Policy})
	stopWatching := watch(ctx, rec.workspace)
	defer stopWatching()
	if rec.agent, err = s.Agent.run(timed, s.dir, env); err != nil || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	rec.timedOut = rec.agent.exitCode == nil && timed.Err() != nil
	if r.Exclusive {
		if rec.otherSessions, err = r.otherSessions(ctx, session, started); err != nil {
			return err
		}
	}
	err = rec.readJobs(ctx, r.Fleet, session, func(id string) (*jobs.Result, error) { return r.awaitFinalOrHeld(ctx, id, timed.Done()) })
	if err != nil {
		return err
	}
	stopWatching()
	return rec.workspace.searchNewSnapshots(ctx)
}

// watch keeps up with a workspace until stop is called, since a session has only its latest
// snapshots. What fails meanwhile is tried again by the next poll.
func watch(ctx context.Context, w *workspaceWatch) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { wait.Every(ctx, watchInterval, func(ctx context.Context) { _ = w.searchNewSnapshots(ctx) }) })
	return func() {
		cancel()
		watching.Wait()
	}
}

// otherSessions returns the other sessions that have had a job since a time.
func (r *Runner) otherSessions(ctx context.Context, session string, since time.Time) (others []string, err error) {
	for job, err := range r.Fleet.Jobs(ctx, client.Filter{}) {
		if err != nil {
			return nil, fmt.Errorf("list the fleet's jobs: %w", err)
		}
		if job.Session != session && !job.Submitted.Before(since) && !slices.Contains(others, job.Session) {
			others = append(others, job.Session)
		}
	}
	return others, nil
}

func (r *Runner) cleanUp(ctx context.Context, session string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	for job, err := range r.Fleet.Jobs(ctx, client.Filter{Session: session}) {
		if err == nil && !job.Status.Final() {
			_, err = r.Fleet.Cancel(ctx, job.ID)
		}
		if err != nil {
			return fmt.Errorf("cancel what is left in the session: %w", err)
		}
	}
	boxes, err := sandboxesOf(ctx, r.Fleet, session)
	for _, box := range boxes {
		if box.State != jobs.SandboxEnded && err == nil {
			_, err = r.Fleet.EndSandbox(ctx, box.ID)
		}
	}
	return err
}
