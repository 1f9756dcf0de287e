package api

import "github.com/mayfly-fleet/mayfly/jobs"

// AnyFinal is no job's status. In a filter it selects the jobs that have finished.
const AnyFinal jobs.Status = "finished"

// Until says how many of its jobs a [Wait] is for.
type Until string

// The zero value is [UntilAll].
const (
	UntilAll   Until = "all"
	UntilFirst Until = "first"
)

// Wait asks to wait for many jobs.
type Wait struct {
	IDs   []string `json:"ids" doc:"From 1 to 1000 jobs."`
	Until Until    `json:"until,omitempty" enum:"all,first" doc:"all when left out."`
}

// Waited says how the jobs of a [Wait] stood when it ended.
type Waited struct {
	Finished []JobSummary `json:"finished" doc:"In the order in which they finished."`
	Pending  []string     `json:"pending" doc:"The ids of the others, in the order of the request."`
}

// The events of a stream for many jobs, beside [EventResult], which there is not the last.
const (
	EventJob      EventType = "job"       // a [JobSummary] of a job that has become queued, held or running, or whose result cannot be read
	EventCaughtUp EventType = "caught_up" // an empty object: all that has happened so far has been sent
)

// Cancelled is what came of cancelling many jobs.
type Cancelled struct {
	Cancelled int `json:"cancelled" doc:"The jobs that this request ended."`
	Remaining int `json:"remaining" doc:"Those that it had no time for. Send it again until there are none."`
}

// UsageReport adds up the jobs that a filter selects.
type UsageReport struct {
	Total   Totals   `json:"total"`
	Groups  []Totals `json:"groups,omitempty" doc:"One for each session, or each value of the label, the most CPU time first. At most 1000."`
	Omitted int      `json:"omitted,omitzero" required:"false" doc:"The groups beyond those. The total includes them."`
	Partial bool     `json:"partial,omitzero" required:"false" doc:"The dispatcher has not read, or no longer holds, the oldest jobs."`
}

// Totals is the sum of some jobs. Times are those of the jobs that have finished.
type Totals struct {
	Key      string              `json:"key,omitempty" doc:"Of a group: its session, or its label's value."`
	Jobs     int                 `json:"jobs"`
	Statuses map[jobs.Status]int `json:"statuses" doc:"How many have each status."`
	Denied   int                 `json:"denied" doc:"How many were denied something."`
	CPUMS    int64               `json:"cpu_ms" doc:"Of their programs, compilers and checkers."`
	WallMS   int64               `json:"wall_ms" doc:"Of their programs."`
}
