package ratelimit

import (
	"fmt"
	"time"
)

// Budget names one field of a [Quota].
type Budget string

// The budgets, by their names in the configuration.
const (
	Jobs          Budget = "jobs"
	JobsPerMinute Budget = "jobs_per_minute"
	CPUMS         Budget = "cpu_ms"
	Concurrent    Budget = "concurrent"

	Sandboxes       Budget = "sandboxes"
	SandboxMemoryMB Budget = "sandbox_memory_mb"
)

// Scope says whose quota refused a job.
type Scope string

// A job counts against its session and against its tenant.
const (
	OfSession Scope = "session"
	OfTenant  Scope = "tenant"
)

// DeniedError is a refusal by a quota. Its text is meant for the submitter.
type DeniedError struct {
	Scope  Scope
	Budget Budget
	Limit  int64
	// RetryAfter is how long to wait before asking again, and zero when the budget
	// is a spent total that no waiting refills.
	RetryAfter time.Duration
}

func (d *DeniedError) Error() string {
	if d.RetryAfter > 0 {
		return fmt.Sprintf("the %s is at its quota of %d %s", d.Scope, d.Limit, d.Budget)
	}
	return fmt.Sprintf("the %s has spent its quota of %d %s", d.Scope, d.Limit, d.Budget)
}
