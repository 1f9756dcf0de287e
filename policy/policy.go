// Package policy holds the operator's rules for jobs. A job can tighten its
// policy, and never loosen it.
package policy

import (
	"cmp"
	"errors"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/ratelimit"
)

// Policy is one named set of rules. The zero value allows no network, the
// default ceilings and any isolation, and sets no budget.
type Policy struct {
	Isolation jobs.Isolation  `yaml:"isolation"` // the weakest allowed
	Limits    jobs.Limits     `yaml:"limits"`    // ceilings
	Quota     ratelimit.Quota `yaml:"quota"`     // for each session

	// CompileLimits are the compiler's ceilings. One that is left out is that of Limits.
	CompileLimits jobs.Limits `yaml:"compile_limits"`
	// MaxTests bounds a job's test cases, each of which has the job's limits afresh.
	MaxTests int `yaml:"max_tests"`

	// Record puts what every program does in its trail.
	Record bool `yaml:"record"`

	// Images are patterns of the images that a job or a sandbox may name.
	Images []string `yaml:"images"`

	Folders Folders `yaml:",inline"`
	Guard   Guard   `yaml:",inline"`
	Network Network `yaml:",inline"`

	Workspace Workspace `yaml:"workspace"`
	Sandboxes Sandboxes `yaml:"sandboxes"`

	Mocks    []Mock `yaml:"mocks"`
	MockSeed int64  `yaml:"mock_seed"`
	// MaxMockCalls caps a session's calls to mocked hosts, be the mocks its own or these.
	MaxMockCalls int64 `yaml:"max_mock_calls"`
}

// Validate checks the policy itself. The error joins one [*jobs.FieldError] for
// each fault.
func (p Policy) Validate() error {
	_, limitsErr := p.Limits.Within(jobs.Limits{})
	_, compileErr := p.CompileLimits.Resolve("compile_limits", jobs.Limits{}, jobs.Limits{})
	errs := []error{limitsErr, compileErr, ValidateQuota(p.Quota), p.Folders.Validate(), p.Guard.Validate(), p.Network.Validate(), p.validateMocks()}
	errs = append(errs, p.Workspace.Validate(), p.Sandboxes.Validate(), p.validateImages())
	if p.Isolation != "" && !p.Isolation.Valid() {
		errs = append(errs, jobs.Invalid("isolation", "%q is not %s", p.Isolation, jobs.IsolationChoices))
	}
	if p.MaxTests < 0 || p.MaxTests > jobs.MaxTests {
		errs = append(errs, jobs.Invalid("max_tests", "%d is not between 1 and %d", p.MaxTests, jobs.MaxTests))
	}
	return errors.Join(errs...)
}

// ValidateQuota checks a session's or a tenant's quota.
func ValidateQuota(q ratelimit.Quota) error {
	if min(q.Jobs, q.JobsPerMinute, q.CPUMS, q.Concurrent, q.Sandboxes, q.SandboxMemoryMB) < 0 {
		return jobs.Invalid("quota", "a budget cannot be negative; leave it out for no limit")
	}
	return nil
}

// Ceilings returns the most that a job may ask for.
func (p Policy) Ceilings() jobs.Limits {
	usual := jobs.DefaultCeilings()
	usual.DiskMB = max(usual.DiskMB, p.Workspace.MaxMB)
	return p.Limits.Or(usual)
}

// Apply returns job as it runs under the policy, with its limits, folders, isolation and
// attempts filled in. The error joins one [*jobs.FieldError] for each limit out
// of range.
func (p Policy) Apply(job jobs.Job) (jobs.Job, error) {
	if floor := cmp.Or(p.Isolation, jobs.Container); !job.Isolation.Satisfies(floor) {
		job.Isolation = floor
	}
	job.MaxAttempts = cmp.Or(job.MaxAttempts, jobs.DefaultMaxAttempts)
	job.Record = job.Record || p.Record
	var limitsErr, compileErr error
	defaults := jobs.DefaultLimits()
	if job.Workspace { // whatever the session may keep must fit
		defaults.DiskMB = max(defaults.DiskMB, p.WorkspaceBytes()>>20)
	}
	job.Limits, limitsErr = job.Limits.Resolve("limits", defaults, p.Ceilings())
	job.CompileLimits, compileErr = job.CompileLimits.Resolve("compile_limits", jobs.DefaultCompileLimits(), p.CompileLimits.Or(p.Ceilings()))
	if err := errors.Join(limitsErr, compileErr, p.Folders.apply(&job), p.limitChecker(&job), p.AllowsImage(job.NamedImage())); err != nil {
		return job, err
	}
	if job.Workspace && p.Workspace.Disabled {
		return job, jobs.Invalid("workspace", "the policy disables workspaces")
	}
	if why := p.NoSandboxes(); why != "" && job.NeedsLive() {
		return job, jobs.Invalid("policy", "cell, user and cwd need a live sandbox, and %s", why)
	}
	return job, p.admitTests(&job)
}

// limitChecker fills in the limits of the job's checker or interactor. That is the
// submitter's code too, so it has the same ceilings.
func (p Policy) limitChecker(job *jobs.Job) error {
	given, field := job.Judge()
	if given == nil {
		return nil
	}
	own, err := p.Apply(*given.Job())
	checker := *given
	checker.Limits, checker.CompileLimits = own.Limits, own.CompileLimits
	job.SetJudge(&checker)
	return jobs.Under(field, err)
}

// admitTests checks the cases of a job whose limits are filled in.
func (p Policy) admitTests(job *jobs.Job) error {
	if most := cmp.Or(p.MaxTests, jobs.MaxTests); len(job.Tests) > most {
		return jobs.Invalid("tests", "has %d cases; the policy allows %d", len(job.Tests), most)
	}
	for i := range job.Tests {
		if _, err := job.TestLimits(i); err != nil {
			return err
		}
	}
	return nil
}
