// Package api holds the documents of the HTTP API other than jobs and results.
// The dispatcher and the client share them.
package api

import (
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// MaxWaitSeconds is the longest that one request waits for a result. A longer
// wait is cut to it.
const MaxWaitSeconds = 300

// Problem is an error as an RFC 9457 document.
type Problem struct {
	Status int            `json:"status"`
	Title  string         `json:"title"`
	Detail string         `json:"detail" doc:"The cause, and the field if one is at fault."`
	Errors []FieldProblem `json:"errors,omitempty"`
}

// FieldProblem is what is wrong with one field of a request.
type FieldProblem struct {
	Field   string `json:"field"`
	Message string `json:"message"`
}

// Trail is a page of audit events, oldest first.
type Trail struct {
	Events       []audit.Entry `json:"events"`
	Next         string        `json:"next,omitempty" doc:"Pass as cursor to get the following page."`
	Latest       []audit.Link  `json:"latest,omitempty" doc:"On a session's last page: its latest jobs, which no other may name yet."`
	PrunedBefore time.Time     `json:"pruned_before,omitzero" required:"false" doc:"The retention has dropped the events before this time."`
}

// Session is the standing of a session's quota.
type Session struct {
	ID          string           `json:"id"`
	Quota       map[string]Meter `json:"quota" doc:"By budget: jobs, jobs_per_minute, cpu_ms and concurrent; and sandboxes and sandbox_memory_mb, if there is a quota or a use."`
	TenantQuota map[string]Meter `json:"tenant_quota" doc:"The same for all sessions of the tenant together."`
}

// Meter is the state of one budget.
type Meter struct {
	Used  int64  `json:"used"`
	Limit *int64 `json:"limit" doc:"Null when unlimited."`
	Left  *int64 `json:"left" doc:"Null when unlimited."`
}

// JobList is a page of jobs, the latest to be submitted or to finish first. A
// page can be short, or empty, and still have a next.
type JobList struct {
	Jobs []JobSummary `json:"jobs"`
	Next string       `json:"next,omitempty" doc:"Pass as cursor to get the following page."`
}

// JobSummary is a job without its code and output.
type JobSummary struct {
	ID        string            `json:"id"`
	Session   string            `json:"session"`
	Status    jobs.Status       `json:"status"`
	Reason    string            `json:"reason,omitempty"`
	Passed    *bool             `json:"passed,omitempty" doc:"Whether every test case passed. Only on a verdict of a job with tests."`
	Language  string            `json:"language"`
	Submitted time.Time         `json:"submitted"`
	Usage     jobs.Usage        `json:"usage"`
	Worker    string            `json:"worker,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`

	Finished time.Time `json:"finished,omitzero" required:"false"`
	Denied   bool      `json:"denied,omitzero" required:"false" doc:"Whether a call of its was denied, or it was blocked or over a quota."`
	Sandbox  string    `json:"sandbox,omitempty" doc:"The live sandbox that it is a step of."`
}

// WorkerList is the live workers, by name.
type WorkerList struct {
	Workers []Worker `json:"workers"`
}

// Worker is one node that runs jobs.
type Worker struct {
	Name      string         `json:"name"`
	State     string         `json:"state" enum:"ready,draining,unhealthy"`
	Reason    string         `json:"reason,omitempty" doc:"Why it is unhealthy."`
	Started   time.Time      `json:"started"`
	Backend   string         `json:"backend"`
	Runtime   string         `json:"runtime,omitempty"`
	Isolation jobs.Isolation `json:"isolation"`
	Emulated  bool           `json:"emulated,omitempty" doc:"Its sandboxes' CPUs are emulated in software, which is no security boundary."`
	Languages []string       `json:"languages"`
	CPUs      float64        `json:"cpus" doc:"The most for one job."`
	MemoryMB  int64          `json:"memory_mb" doc:"The most for one job."`
	Slots     int            `json:"slots"`
	Busy      int            `json:"busy"`
	Warm      int            `json:"warm" doc:"Sandboxes that are ready."`

	WarmHits   int64 `json:"warm_hits" doc:"Jobs that found a sandbox ready, since the worker started."`
	ColdStarts int64 `json:"cold_starts" doc:"Jobs that had to wait for one."`
}

// KeyList is the keys that audit trails are checked against.
type KeyList struct {
	Keys []audit.Key `json:"keys"`
}

// Health is the answer of a node that is alive or ready.
type Health struct {
	Status string `json:"status"`
}
