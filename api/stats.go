package api

import "time"

// Stats is the work of one tenant: as it stands, and over a window that ends now.
type Stats struct {
	Queued  int `json:"queued"`
	Held    int `json:"held"`
	Running int `json:"running"`

	Window  Period   `json:"window" doc:"The whole window."`
	Steps   []Period `json:"steps" doc:"The window in 60 steps, oldest first. The last ends now, so it is shorter."`
	Partial bool     `json:"partial,omitzero" required:"false" doc:"The dispatcher has not read, or no longer holds, the window's oldest jobs."`
}

// Period sums up a span of time. A job's latency runs from its submission to its
// result, and counts in the period in which it finished.
type Period struct {
	Start        time.Time `json:"start"`
	End          time.Time `json:"end"`
	Waiting      float64   `json:"waiting" doc:"The mean number of jobs that were queued or held."`
	Running      float64   `json:"running" doc:"The mean number of jobs that ran."`
	PeakWaiting  int       `json:"peak_waiting" doc:"The most jobs that were queued or held at one time."`
	PeakRunning  int       `json:"peak_running"`
	Finished     int       `json:"finished"`
	OK           int       `json:"ok" doc:"Those that finished with the status ok."`
	LatencyP50MS int64     `json:"latency_p50_ms" doc:"Zero if no job finished."`
	LatencyP95MS int64     `json:"latency_p95_ms" doc:"Zero if no job finished."`
}

// SessionList is a page of sessions, the latest to submit or finish a job first.
type SessionList struct {
	Sessions []SessionSummary `json:"sessions"`
	Next     string           `json:"next,omitempty" doc:"Pass as cursor to get the following page."`
	Partial  bool             `json:"partial,omitzero" required:"false" doc:"The dispatcher has not read, or no longer holds, the oldest jobs."`
}

// SessionSummary is a session that has a job within the retention.
type SessionSummary struct {
	Session
	Active     time.Time `json:"active" doc:"When it last submitted or finished a job."`
	Unfinished int       `json:"unfinished"`
	Finished   int       `json:"finished"`
}

// Caller is who the server takes a request's sender for.
type Caller struct {
	Tenant   string `json:"tenant"`
	Name     string `json:"name,omitempty" doc:"Of the token. Left out for a caller who needs none and has none."`
	Approves bool   `json:"approves" doc:"Whether they can approve and reject held jobs."`
}
