// Package api holds the documents of the HTTP API other than jobs and results.
// The dispatcher and the client share them.
package api

import (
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
	Events []audit.Entry `json:"events"`
	Next   string        `json:"next,omitempty" doc:"Pass as cursor to get the following page."`
}

// Session is the standing of a session's quota.
type Session struct {
	ID    string           `json:"id"`
	Quota map[string]Meter `json:"quota" doc:"By budget: jobs, jobs_per_minute, cpu_ms and concurrent."`
}

// Meter is the state of one budget.
type Meter struct {
	Used  int64  `json:"used"`
	Limit *int64 `json:"limit" doc:"Null when unlimited."`
	Left  *int64 `json:"left" doc:"Null when unlimited."`
}
