// Package ratelimit keeps the quotas of sessions and tenants: total jobs, jobs
// a minute, CPU time and concurrent jobs. It also counts a session's calls to mocks.
//
// A job passes a [Store] three times: the dispatcher admits it, and a worker
// acquires a lease for an attempt and then settles it. Every call is atomic and
// idempotent by job id, so a caller that is unsure whether one took effect
// simply repeats it.
package ratelimit

import (
	"context"
	"time"
)

// Quota is a budget. A zero field is unlimited.
type Quota struct {
	Jobs          int64 `json:"jobs,omitzero" yaml:"jobs" required:"false"`
	JobsPerMinute int64 `json:"jobs_per_minute,omitzero" yaml:"jobs_per_minute" required:"false"`
	CPUMS         int64 `json:"cpu_ms,omitzero" yaml:"cpu_ms" required:"false"`
	Concurrent    int64 `json:"concurrent,omitzero" yaml:"concurrent" required:"false"`

	// These bound the live sandboxes that have not ended. A [Store] does not count them:
	// their own records do, so that no count can outlast a sandbox.
	Sandboxes       int64 `json:"sandboxes,omitzero" yaml:"sandboxes" required:"false"`
	SandboxMemoryMB int64 `json:"sandbox_memory_mb,omitzero" yaml:"sandbox_memory_mb" required:"false"`
}

// Usage is what has been taken from each budget of a [Quota].
type Usage struct {
	Jobs          int64 `json:"jobs"`
	JobsPerMinute int64 `json:"jobs_per_minute"`
	CPUMS         int64 `json:"cpu_ms"`
	Concurrent    int64 `json:"concurrent"`
}

// Job names a job and the two quotas that it counts against.
type Job struct {
	Tenant, Session, ID string
	SessionQuota        Quota
	TenantQuota         Quota // shared by all of the tenant's sessions
}

// Session is the standing of one session.
type Session struct {
	Quota      Quota // the one that its latest job was admitted under
	Used       Usage
	TenantUsed Usage
}

// Draw is the CPU time that a running attempt has used, and what it may use beyond
// that before it draws again. Both count in whole milliseconds.
type Draw struct{ Used, Reserved time.Duration }

// Balance is the state of one CPU budget.
type Balance struct {
	Left     time.Duration // after settled jobs and what running ones have used; can be negative
	Reserved time.Duration // by all running jobs
}

// Balances are those of a job's two budgets. That of an unlimited one is zero.
type Balances struct{ Session, Tenant Balance }

// Store keeps the counters. A refusal is a [*DeniedError] or a [*CapError]; any other
// error means that the store could not answer, and the caller must fail closed. A
// refusal changes nothing.
//
// It follows the CPU time of attempts while they run, so that jobs which run at once,
// on any number of nodes, stay within one budget.
//
// A job is remembered for a week after the last call about it, or for five
// minutes once it is settled. Renew and Settle ignore a job that is forgotten.
type Store interface {
	// Admit counts the job against the total and the rate, unless either, or the
	// CPU budget, is spent. A job that is already counted is admitted for free.
	Admit(ctx context.Context, job Job) error
	// Refund undoes Admit for a job that was not queued after all. It does nothing
	// for a job that is not counted, or that has ever held a lease.
	Refund(ctx context.Context, job Job) error
	// Acquire is the last word before an attempt. It counts the job against the
	// total if nobody has, checks the CPU budget, and takes a concurrency lease
	// that lapses after ttl. A job has one lease, so a retry takes over its own.
	//
	// Attempts are numbered upwards from 1, and a job that runs again must use a
	// higher number: only attempt 1 is ever counted here, so that a retry is free
	// however late it comes. An attempt that a later one has overtaken gets nil
	// and no lease.
	Acquire(ctx context.Context, job Job, attempt int, ttl time.Duration) error
	// Renew extends the lease of an attempt that is running, unless that attempt
	// is settled or a later one has acquired the lease.
	Renew(ctx context.Context, job Job, attempt int, ttl time.Duration) error
	// Begin is Acquire for an attempt that draws. It also reserves CPU time for the
	// attempt's start, and returns what is left. It is refused for a while if running
	// jobs have used or reserved the rest of a CPU budget. A reservation is not stored
	// while over an hour of each budget is free, which spares short jobs the writes.
	Begin(ctx context.Context, job Job, attempt int, reserve, ttl time.Duration) (Balances, error)
	// Draw replaces what the job has drawn, and returns what is then left. A draw
	// ends when its job is settled, or lapses within a second after ttl, so a dead
	// worker's is given back. It is not recorded unless the attempt has acquired the
	// lease and is not settled. It is never refused: a reservation keeps jobs from
	// starting, and stops none that runs.
	Draw(ctx context.Context, job Job, attempt int, draw Draw, ttl time.Duration) (Balances, error)
	// Settle ends the attempt's lease and makes cpu the job's CPU charge, in place
	// of any earlier one, in whole milliseconds. It does nothing before the first
	// Acquire, or once a later attempt has acquired.
	Settle(ctx context.Context, job Job, attempt int, cpu time.Duration) error
	// Charge makes total the CPU time of a live sandbox, which job names, and returns what
	// is then left. A total below an earlier one changes nothing, so a call may be repeated
	// or come late. It counts no job, takes no lease and is never refused. The sandbox is
	// remembered for a week after its last charge, and is then charged in full again.
	Charge(ctx context.Context, job Job, total time.Duration) (Balances, error)
	// Session reports a session's standing. An unknown session has used nothing.
	Session(ctx context.Context, tenant, session string) (Session, error)
	// Count adds a call to all of its counters, and returns the new count of the
	// last. If one is at its limit it adds to none, and the error is a [*CapError].
	// For a minute, a call with the same id gets the same number for free.
	Count(ctx context.Context, call Call) (nth int64, err error)
	// Keep starts the idle time of a session's counters again, as counting does. One
	// that has been idle for longer is back at zero.
	Keep(ctx context.Context, tenant, session string, counters []string) error
	// Ping reports whether the store can answer.
	Ping(ctx context.Context) error
	Close() error
}
