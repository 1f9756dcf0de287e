package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// joinSandbox returns the live sandbox that a job names, or nil if it names none, and gives
// the job that sandbox's session and policy.
func (s *Service) joinSandbox(ctx context.Context, c Caller, job *jobs.Job) (*sandboxes.Sandbox, error) {
	if job.Sandbox == "" {
		return nil, nil
	}
	box, err := s.loadSandbox(ctx, c, job.Sandbox)
	if errors.Is(err, sandboxes.ErrNoSandbox) {
		return nil, errorf(NotFound, "sandbox: %v", err)
	} else if err != nil {
		return nil, err
	}
	job.Session, job.Policy = cmp.Or(job.Session, box.Session), cmp.Or(job.Policy, box.Spec.Policy)
	switch {
	case job.Session != box.Session:
		return nil, jobs.Invalid("session", "the sandbox belongs to session %q", box.Session)
	case job.Policy != box.Spec.Policy:
		return nil, jobs.Invalid("policy", "the sandbox is under policy %q", box.Spec.Policy)
	case job.Isolation.AtLeast(c.rules.Policies[job.Policy].Isolation).AtLeast(box.Spec.Isolation) != box.Spec.Isolation:
		return nil, jobs.Invalid("isolation", "the job or its policy needs more than the sandbox's %s", box.Spec.Isolation)
	}
	refusal := usable(box)
	if refusal != nil && job.ID != "" {
		if _, err := s.load(ctx, c, job.ID); err == nil { // a job that is sent again gets its result
			return box, nil
		}
	}
	return box, refusal
}

// applyPolicy returns a job as it runs under its policy, and in its live sandbox if it has one.
func applyPolicy(rules policy.Policy, job *jobs.Job, box *sandboxes.Sandbox) (jobs.Job, error) {
	if box == nil {
		return rules.Apply(*job)
	}
	if !box.Spec.Record && !job.Wake && (job.Record || rules.Record) {
		return *job, jobs.Invalid("record", "the job or its policy asks for a record of activity, and the sandbox was created with record: false")
	}
	step := *job
	step.Record = box.Spec.Record
	step.Isolation, step.Egress, step.Credentials = job.Isolation.AtLeast(box.Spec.Isolation), box.Spec.Egress, box.Spec.Credentials
	step, err := rules.ApplyStep(step, box.Spec.Limits)
	return step, errors.Join(err, rules.AllowsImage(box.Spec.Image)) // the policy may have changed
}

// resolveLive completes the request of a job that needs a live sandbox. That of one which only
// starts its sandbox is then whole: it has no code for a guard to read, and can be tried again.
func (s *Service) resolveLive(rules policy.Policy, resolved *jobs.Job, box *sandboxes.Sandbox, request *audit.Request) (err error) {
	request.Live, request.Cell, request.User = resolved.NeedsLive(), resolved.Cell, resolved.User
	if box != nil {
		request.Step = &audit.SandboxStep{Sandbox: box.ID, Rollbacks: box.Rollbacks, Wake: resolved.Wake, Context: resolved.Context}
	}
	if resolved.Wake {
		request.Language, request.MaxAttempts = "", jobs.DefaultMaxAttempts
		request.Network, err = rules.Network.Apply(resolved)
	}
	return cmp.Or(err, s.checkLive(request))
}

// checkLive names the backends of a fleet that has workers, none of which has live sandboxes.
func (s *Service) checkLive(request *audit.Request) error {
	if !request.Live {
		return nil
	}
	offers := s.capabilities()
	if len(offers) == 0 {
		return nil
	}
	if !slices.ContainsFunc(offers, func(worker membership.Capabilities) bool { return worker.Live }) {
		var backends []string
		for _, node := range s.cfg.Scheduler.Workers() {
			backends = append(backends, node.Worker.Backend)
		}
		slices.Sort(backends)
		return errorf(Invalid, "the %s backend has no live sandboxes, and so cannot keep state, pause, fork, or take cell, user or cwd; "+
			"start a worker with --backend gvisor", strings.Join(slices.Compact(backends), " or "))
	}
	if s.cfg.Worker == nil {
		return nil
	}
	return cmp.Or(isolates(offers[0], request.Isolation), fits(offers[0], "limits", request.Limits))
}
