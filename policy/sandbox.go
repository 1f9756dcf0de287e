package policy

import (
	"cmp"
	"errors"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// The times of a live sandbox that states none, and the most under a policy that states none.
const (
	DefaultSandboxIdle     = 5 * time.Minute
	DefaultSandboxLifetime = 24 * time.Hour
	defaultMaxLifetime     = 7 * 24 * time.Hour
)

// Sandboxes bounds live sandboxes.
type Sandboxes struct {
	Disabled    bool          `yaml:"disabled"`
	MaxLifetime time.Duration `yaml:"max_lifetime"`
}

// Longest returns the most that a sandbox may last.
func (s Sandboxes) Longest() time.Duration { return cmp.Or(s.MaxLifetime, defaultMaxLifetime) }

// Validate checks the bounds themselves.
func (s Sandboxes) Validate() error {
	if s.Longest() < time.Second {
		return jobs.Invalid("sandboxes.max_lifetime", "%v is under a second: write it like 24h", s.MaxLifetime)
	}
	return nil
}

// NoSandboxes says why the policy allows no live sandbox, and is empty if it does. A rule
// that such a sandbox cannot keep rules it out.
func (p Policy) NoSandboxes() string {
	switch {
	case p.Sandboxes.Disabled:
		return "the policy disables live sandboxes"
	case p.Workspace.Disabled:
		return "the policy disables workspaces, and a live sandbox keeps files too"
	case p.Folders.Writable != nil || p.Folders.NoExec:
		return "the policy sets writable or noexec, and a live sandbox can write and execute anywhere"
	default:
		return ""
	}
}

// SandboxLimits fills in the limits of a live sandbox.
func (p Policy) SandboxLimits(asked jobs.Limits) (jobs.Limits, error) {
	return asked.Resolve("limits", jobs.DefaultSandboxLimits(), p.StepCeilings())
}

// StepCeilings returns the most that a live sandbox or one of its jobs may ask for. A server or a
// shell can stay for a day, unless the policy states a timeout.
func (p Policy) StepCeilings() jobs.Limits {
	return p.Limits.Or(jobs.Limits{TimeoutMS: jobs.MaxLimits().TimeoutMS}).Or(p.Ceilings())
}

// ApplyStep is [Policy.Apply] for a job in a live sandbox that has those limits.
func (p Policy) ApplyStep(job jobs.Job, sandbox jobs.Limits) (jobs.Job, error) {
	errs := []error{sharedLimits("limits", job.Limits, sandbox), sharedLimits("compile_limits", job.CompileLimits, sandbox)}
	if why := p.NoSandboxes(); why != "" {
		errs = append(errs, jobs.Invalid("sandbox", "%s", why))
	}
	var limitsErr, compileErr error
	job.Limits, limitsErr = job.Limits.Resolve("limits", sandbox, p.StepCeilings())
	job.CompileLimits, compileErr = job.CompileLimits.Resolve("compile_limits", jobs.DefaultCompileLimits(), p.CompileLimits.Or(p.Ceilings()))
	for _, limits := range []*jobs.Limits{&job.Limits, &job.CompileLimits} {
		limits.MemoryMB, limits.CPUs, limits.Pids, limits.DiskMB = sandbox.MemoryMB, sandbox.CPUs, sandbox.Pids, sandbox.DiskMB
	}
	job.Isolation, job.MaxAttempts = job.Isolation.AtLeast(p.Isolation).AtLeast(jobs.GVisor), 1
	return job, errors.Join(append(errs, limitsErr, compileErr)...)
}

// sharedLimits refuses a job's own value for a limit that is its whole sandbox's.
func sharedLimits(field string, job, sandbox jobs.Limits) error {
	var errs []error
	check := func(name string, asked, has float64) {
		if asked != 0 && asked != has {
			errs = append(errs, jobs.Invalid(field+"."+name, "belongs to the sandbox, which has %v: give it when you create one", has))
		}
	}
	check("memory_mb", float64(job.MemoryMB), float64(sandbox.MemoryMB))
	check("cpus", job.CPUs, sandbox.CPUs)
	check("pids", float64(job.Pids), float64(sandbox.Pids))
	check("disk_mb", float64(job.DiskMB), float64(sandbox.DiskMB))
	return errors.Join(errs...)
}
