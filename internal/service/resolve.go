package service

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// prepare validates a job, fills in its defaults, and returns how it is to be run.
func (s *Service) prepare(ctx context.Context, c Caller, job *jobs.Job) (*audit.Request, error) {
	if err := job.Validate(); err != nil {
		return nil, err
	}
	box, err := s.joinSandbox(ctx, c, job)
	if err != nil {
		return nil, err
	}
	if job.ID == "" {
		job.ID = jobs.NewID()
	}
	job.Session = cmp.Or(job.Session, jobs.DefaultSession)
	job.Language = cmp.Or(job.Language, jobs.DefaultLanguage)
	job.Priority = cmp.Or(job.Priority, jobs.Interactive)
	job.Deadline = job.Deadline.UTC()
	whole, err := s.withTests(ctx, c, job)
	if err != nil {
		return nil, err
	}
	return s.resolveWithFixtures(ctx, c, whole, box)
}

// resolve puts a job under its policy. box is its live sandbox, or nil.
func (s *Service) resolve(ctx context.Context, c Caller, job *jobs.Job, box *sandboxes.Sandbox) (*audit.Request, error) {
	language, err := offered(c.rules.Languages, job.Language)
	if err != nil && !job.Wake {
		return nil, err
	}
	name, err := c.policy(job.Policy)
	if err != nil {
		return nil, err
	}
	policy := c.rules.Policies[name]
	resolved, err := applyPolicy(policy, job, box)
	if err != nil {
		return nil, err
	}
	if job.Cell && !language.HasCells() {
		return nil, jobs.Invalid("cell", "%s has no cells, which need Python or Node", job.Language)
	}
	screened, err := withDecodedCode(job, c.rules.Languages)
	if err != nil {
		return nil, err
	}
	if err := resolved.FitsSandbox(language.File); err != nil {
		return nil, err
	}
	request := &audit.Request{
		Time: time.Now().UTC(), Language: job.Language, Policy: name, Isolation: resolved.Isolation, Priority: job.Priority,
		Limits: resolved.Limits, Deadline: job.Deadline, Labels: job.Labels, MaxAttempts: resolved.MaxAttempts,
		Quota: policy.Quota, TenantQuota: c.settings.Quota, Tests: len(job.Tests), Collects: len(job.Collect) > 0, Probe: job.Probe,
	}
	if request.Image, err = imageOf(job, box, language); err != nil {
		return nil, err
	}
	if err := s.resolveLive(policy, &resolved, box, request); err != nil || job.Wake {
		return request, err
	}
	request.Collects = request.Collects || !job.Tested() && (language.MayPlot(job) || language.Plots && job.Workspace)
	request.Writable, request.NoExec, request.Record = resolved.Writable, resolved.NoExec, resolved.Record
	if job.Workspace {
		request.Workspace = new(s.workspaceLimits(policy))
	}
	request.CompileLimits, err = compileLimitsOf(&resolved, language)
	if err != nil {
		return nil, err
	}
	if err := resolveJudging(c.rules.Languages, &resolved, request); err != nil {
		return nil, err
	}
	request.Callback, err = s.callbackHost(c, job)
	if err != nil {
		return nil, err
	}
	request.Network, err = policy.Network.Apply(&resolved)
	if err != nil {
		return nil, err
	}
	if request.Network != nil && len(request.Network.Credentials) > 0 {
		request.MaxAttempts = cmp.Or(job.MaxAttempts, 1) // its effects must not repeat
	}
	if err := s.screen(ctx, c, policy.Guard, screened, request); err != nil {
		return nil, err
	}
	if s.cfg.Worker != nil {
		return request, runnable(s.cfg.Worker.Capabilities(), request, language)
	}
	return request, nil
}

// imageOf returns the full name of the image that a job or its sandbox names, or "" if neither does.
func imageOf(job *jobs.Job, box *sandboxes.Sandbox, language executor.Language) (string, error) {
	name := job.NamedImage()
	if box != nil {
		name = box.Spec.Image
	}
	switch {
	case name == "":
		return "", nil
	case language.ResidentMB > 0 && !job.Wake:
		return "", jobs.Invalid("language", "%q runs only in the node's own image", job.Language)
	default:
		return policy.FullImageName(name)
	}
}

// compileLimitsOf returns those of a job under its policy, or none if its language has no compiler.
func compileLimitsOf(job *jobs.Job, language executor.Language) (jobs.Limits, error) {
	switch {
	case len(language.Compile) == 0:
		return jobs.Limits{}, nil
	case job.NoExec && language.ExecutesBuilt():
		return jobs.Limits{}, jobs.Invalid("language",
			"%q is compiled, and the job or its policy sets noexec, under which nothing that is built can run", job.Language)
	default:
		return job.CompileLimits, nil
	}
}

func offered(languages map[string]executor.Language, name string) (executor.Language, error) {
	language, known := languages[name]
	if !known {
		return language, notOffered(name, slices.Sorted(maps.Keys(languages)))
	}
	return language, nil
}

func notOffered(language string, offered []string) error {
	return jobs.Invalid("language", "%q is not offered; choose from %s", language, strings.Join(offered, ", "))
}

// runnable names the field for which a fleet's only worker cannot run a job.
func runnable(worker membership.Capabilities, request *audit.Request, language executor.Language) error {
	need := membership.NeedOf(request)
	switch {
	case !worker.Runs(need) && need.Image != "":
		return notOffered(need.Language, worker.ImageLanguages)
	case !worker.Runs(need) && language.Extra:
		return jobs.Invalid("language", "%q is not offered; %s", need.Language, language.InstallAdvice())
	case !worker.Runs(need):
		return notOffered(need.Language, worker.Languages)
	case need.Recording && !worker.Records:
		return jobs.Invalid("record", "the job or its policy asks for a record of activity, which this server's backend cannot make; start it with --backend gvisor")
	}
	if err := cmp.Or(isolates(worker, need.Isolation), fits(worker, "limits", request.Limits), fits(worker, "compile_limits", request.CompileLimits)); err != nil {
		return err
	}
	checker := request.Checker
	if checker == nil {
		return nil
	}
	err := cmp.Or(fits(worker, "limits", checker.Limits), fits(worker, "compile_limits", checker.CompileLimits))
	if !slices.Contains(worker.Languages, checker.Language) {
		err = notOffered(checker.Language, worker.Languages)
	} else if err == nil && need.MemoryMB > worker.MemoryMB {
		err = jobs.Invalid("limits.memory_mb", "%d and the program's %d are more than this server's %d",
			checker.Limits.MemoryMB, request.Limits.MemoryMB, worker.MemoryMB)
	}
	return jobs.Under(checker.Field(), err)
}

func isolates(worker membership.Capabilities, need jobs.Isolation) error {
	if worker.Isolation.Satisfies(need) {
		return nil
	}
	return jobs.Invalid("isolation", "the job or its policy needs %s, and this server provides %s; start it with %s", need, worker.Isolation, need.Flags())
}

// fits checks the limits of one step against a worker's size.
func fits(worker membership.Capabilities, field string, limits jobs.Limits) error {
	switch {
	case limits.CPUs > worker.CPUs:
		return jobs.Invalid(field+".cpus", "%v is more than this server's %v", limits.CPUs, worker.CPUs)
	case limits.MemoryMB > worker.MemoryMB:
		return jobs.Invalid(field+".memory_mb", "%d is more than this server's %d", limits.MemoryMB, worker.MemoryMB)
	default:
		return nil
	}
}
