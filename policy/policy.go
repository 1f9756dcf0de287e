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
}

// Validate checks the policy itself. The error joins one [*jobs.FieldError] for
// each fault.
func (p Policy) Validate() error {
	_, limitsErr := p.Limits.Within(jobs.Limits{})
	var isolationErr error
	if p.Isolation != "" && !p.Isolation.Valid() {
		isolationErr = jobs.Invalid("isolation", "%q is not container, gvisor or vm", p.Isolation)
	}
	return errors.Join(isolationErr, limitsErr, ValidateQuota(p.Quota))
}

// ValidateQuota checks a session's or a tenant's quota.
func ValidateQuota(q ratelimit.Quota) error {
	if min(q.Jobs, q.JobsPerMinute, q.CPUMS, q.Concurrent) < 0 {
		return jobs.Invalid("quota", "a budget cannot be negative; leave it out for no limit")
	}
	return nil
}

// Ceilings returns the most that a job may ask for.
func (p Policy) Ceilings() jobs.Limits { return p.Limits.Or(jobs.DefaultCeilings()) }

// Apply returns job as it runs under the policy, with its limits, isolation and
// attempts filled in. The error joins one [*jobs.FieldError] for each limit out
// of range.
func (p Policy) Apply(job jobs.Job) (jobs.Job, error) {
	if floor := cmp.Or(p.Isolation, jobs.Container); !job.Isolation.Satisfies(floor) {
		job.Isolation = floor
	}
	job.MaxAttempts = cmp.Or(job.MaxAttempts, jobs.DefaultMaxAttempts)
	var err error
	job.Limits, err = job.Limits.Within(p.Ceilings())
	return job, err
}
