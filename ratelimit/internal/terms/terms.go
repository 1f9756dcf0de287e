// Package terms holds the durations, checks and refusals that every quota store
// must agree on.
package terms

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/mayfly-fleet/mayfly/ratelimit"
)

const (
	// Window is the span over which a rate is counted.
	Window = time.Minute
	// DefaultIdle is how long counters outlive their last use.
	DefaultIdle = 24 * time.Hour
	// Unfinished is how long a job that is not settled is remembered after the last
	// call about it. It is finite because a job cancelled in the queue never settles.
	Unfinished = 7 * 24 * time.Hour
	// Settled is how long a settled job is remembered, for repeated and late calls.
	Settled = 5 * time.Minute
	// Counted is how long a call to a mock is remembered, for the client's repeats.
	Counted = time.Minute
	// Busy is the wait suggested at a concurrency cap, where no one can know it.
	Busy = 250 * time.Millisecond
	// maxLease is the longest lease. It is well within Unfinished.
	maxLease = 24 * time.Hour
	// Ample is so much free CPU time that the first moments of the jobs which are
	// starting cannot use it up, on a fleet of 10,000 cores.
	Ample = time.Hour
	// MaxLeft is the most that a balance shows. A budget can be longer than any duration.
	MaxLeft = 100 * 365 * 24 * time.Hour
)

// Idle defaults and checks a configured idle time. Counters that expired within
// the window would let more through than the rate allows.
func Idle(idle time.Duration) (time.Duration, error) {
	idle = cmp.Or(idle, DefaultIdle)
	if idle < Window {
		return 0, fmt.Errorf("the quotas' idle time is %v, and must be at least %v", idle, Window)
	}
	return idle, nil
}

// CheckLease checks the arguments of Acquire and Renew.
func CheckLease(attempt int, ttl time.Duration) error {
	if ttl < time.Millisecond || ttl > maxLease {
		return fmt.Errorf("a lease of %v is not between 1ms and %v", ttl, maxLease)
	}
	return checkAttempt(attempt)
}

// CheckCharge checks the arguments of Settle and Charge.
func CheckCharge(attempt int, cpu time.Duration) error {
	if cpu < 0 {
		return fmt.Errorf("the CPU time %v is negative", cpu)
	}
	return checkAttempt(attempt)
}

// Sandbox returns the job under which a live sandbox is charged. No real job has its id,
// though one may have the sandbox's.
func Sandbox(job ratelimit.Job) ratelimit.Job {
	job.ID += "\x00sandbox"
	return job
}

// CheckDraw checks the arguments of Begin and Draw.
func CheckDraw(attempt int, draw ratelimit.Draw, ttl time.Duration) error {
	return cmp.Or(CheckLease(attempt, ttl), CheckCharge(attempt, min(draw.Used, draw.Reserved)))
}

// Balance returns the balance of so many milliseconds.
func Balance(left, reserved int64) ratelimit.Balance {
	left = min(left, MaxLeft.Milliseconds())
	return ratelimit.Balance{Left: time.Duration(left) * time.Millisecond, Reserved: time.Duration(reserved) * time.Millisecond}
}

// CheckCall checks the argument of Count.
func CheckCall(call ratelimit.Call) error {
	if call.ID == "" || len(call.Counters) == 0 {
		return errors.New("a call needs an id and a counter")
	}
	return nil
}

func checkAttempt(attempt int) error {
	if attempt < 1 {
		return fmt.Errorf("attempts are numbered from 1, not %d", attempt)
	}
	return nil
}

// Deny returns the refusal of job by one of its budgets.
func Deny(job ratelimit.Job, scope ratelimit.Scope, budget ratelimit.Budget, wait time.Duration) *ratelimit.DeniedError {
	quota := job.SessionQuota
	if scope == ratelimit.OfTenant {
		quota = job.TenantQuota
	}
	denied := &ratelimit.DeniedError{Scope: scope, Budget: budget, RetryAfter: wait}
	switch budget {
	case ratelimit.Jobs:
		denied.Limit = quota.Jobs
	case ratelimit.JobsPerMinute:
		denied.Limit = quota.JobsPerMinute
	case ratelimit.CPUMS:
		denied.Limit = quota.CPUMS
	case ratelimit.Concurrent:
		denied.Limit = quota.Concurrent
	}
	return denied
}
