package policy

import (
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/jobs"
)

func TestCompilerIsBoundByThePolicy(t *testing.T) {
	tight := jobs.Limits{TimeoutMS: 2000}
	for name, c := range map[string]struct {
		policy Policy
		wantMS int64
	}{
		"by default":          {Policy{}, jobs.DefaultCompileLimits().TimeoutMS},
		"by the program's":    {Policy{Limits: tight}, 2000},
		"by ceilings for it":  {Policy{Limits: tight, CompileLimits: jobs.Limits{TimeoutMS: 5000}}, 5000},
		"not by another kind": {Policy{Limits: tight, CompileLimits: jobs.Limits{Pids: 9}}, 2000},
	} {
		if job, err := c.policy.Apply(jobs.Job{}); err != nil || job.CompileLimits.TimeoutMS != c.wantMS {
			t.Errorf("%s: %d ms, %v; want %d", name, job.CompileLimits.TimeoutMS, err, c.wantMS)
		}
	}
}

func TestJobCannotLoosen(t *testing.T) {
	policy := Policy{Limits: jobs.Limits{TimeoutMS: 2000}, MaxTests: 2}
	longer := jobs.Limits{TimeoutMS: 2001}
	for field, job := range map[string]jobs.Job{
		"limits.timeout_ms":          {Limits: longer},
		"compile_limits.timeout_ms":  {CompileLimits: longer},
		"tests[1].limits.timeout_ms": {Tests: []jobs.Test{{}, {Limits: longer}}},
		"tests":                      {Tests: make([]jobs.Test, 3)},
	} {
		if _, err := policy.Apply(job); err == nil || !strings.HasPrefix(err.Error(), field+":") {
			t.Errorf("got %v, want an error on %s", err, field)
		}
	}
}
