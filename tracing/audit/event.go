// Package audit defines the trail that each job leaves: a chain of signed
// events, each of which names the hash of the one before it.
package audit

import (
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// Type says what an event records.
type Type string

// A trail is one Submitted event, any number of attempts, and one Finished
// event. An attempt opens with Started; one whose worker was lost has no end.
const (
	Submitted   Type = "submitted"   // a dispatcher accepted the job
	Started     Type = "started"     // a worker claimed it
	Faulted     Type = "faulted"     // the fleet failed the attempt, and the job waits again
	Interrupted Type = "interrupted" // a draining worker handed it back, and no attempt is spent
	Finished    Type = "finished"    // the one final result
)

// Event is one step in the life of a job.
type Event struct {
	Type    Type      `json:"type" enum:"submitted,started,faulted,interrupted,finished"`
	Index   int       `json:"index" doc:"Position in the job's trail, from 0."`
	Prev    string    `json:"prev,omitempty" doc:"Hash of the event before."`
	Time    time.Time `json:"time"`
	Node    string    `json:"node" doc:"The dispatcher or worker that wrote the event."`
	Tenant  string    `json:"tenant"`
	Session string    `json:"session"`
	Job     string    `json:"job"`
	Attempt int       `json:"attempt,omitzero" required:"false" doc:"Attempts spent so far."`
	Actor   string    `json:"actor,omitempty" doc:"Who asked for this, on submission and cancellation."`
	Reason  string    `json:"reason,omitempty"`
	Payload string    `json:"payload_sha256,omitempty" doc:"Digest of the job or result stored with the event."`

	Request *Request `json:"request,omitempty"`
	Outcome *Outcome `json:"outcome,omitempty"`
}

// Request describes a job as it was accepted.
type Request struct {
	Digest    string            `json:"job_sha256" doc:"Digest of the job as it was sent."`
	Code      string            `json:"code_sha256"`
	Stdin     string            `json:"stdin_sha256,omitempty"`
	Files     int               `json:"files,omitzero" required:"false"`
	Language  string            `json:"language"`
	Policy    string            `json:"policy"`
	Isolation jobs.Isolation    `json:"isolation"`
	Priority  jobs.Priority     `json:"priority"`
	Limits    jobs.Limits       `json:"limits"`
	Deadline  time.Time         `json:"deadline,omitzero" required:"false"`
	Labels    map[string]string `json:"labels,omitempty"`
	TraceID   string            `json:"trace_id,omitempty"`
}

// Outcome describes how a job ended.
type Outcome struct {
	Status   jobs.Status  `json:"status"`
	ExitCode *int         `json:"exit_code,omitempty"`
	Signal   *string      `json:"signal,omitempty"`
	Usage    jobs.Usage   `json:"usage"`
	Sandbox  jobs.Sandbox `json:"sandbox,omitzero" required:"false"`
}

// Seal is the proof of one event.
type Seal struct {
	Signed    []byte `json:"signed" doc:"The event as the exact bytes that were hashed and signed."`
	Key       []byte `json:"key" doc:"The signer's Ed25519 public key."`
	Signature []byte `json:"signature"`
}

// Entry is an event with its proof.
type Entry struct {
	Event
	Seal Seal `json:"seal"`
}
