// Package audit defines the trail that each job leaves: a chain of signed
// events, each of which names the hash of the one before it.
package audit

import (
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/ratelimit"
)

// Type says what an event records.
type Type string

// A trail opens with Submitted and closes with Finished. In between, each
// attempt opens with Started and ends with the next event that is neither Called nor Observed.
const (
	Submitted   Type = "submitted"   // a dispatcher accepted the job
	Approved    Type = "approved"    // a person let a held job run
	Started     Type = "started"     // a worker claimed it
	Called      Type = "called"      // the program is making a call through the proxy
	Observed    Type = "observed"    // the kernel saw the program run, read, write, delete or connect
	Faulted     Type = "faulted"     // the fleet failed the attempt, and the job waits again
	Interrupted Type = "interrupted" // the worker handed it back, and no attempt is spent
	Finished    Type = "finished"    // the one final result
)

// Event is one step in the life of a job.
type Event struct {
	Type    Type      `json:"type" enum:"submitted,approved,started,called,observed,faulted,interrupted,finished,created,resumed,snapshotted,paused,lost,rolled_back,updated,accessed,ended"`
	Index   int       `json:"index" doc:"Position in the job's trail, from 0."`
	Prev    string    `json:"prev,omitempty" doc:"Hash of the event before."`
	Time    time.Time `json:"time"`
	Node    string    `json:"node" doc:"The dispatcher or worker that wrote the event."`
	Tenant  string    `json:"tenant"`
	Session string    `json:"session"`
	Job     string    `json:"job"`
	Attempt int       `json:"attempt,omitzero" required:"false" doc:"Attempts spent so far."`
	Denials int       `json:"denials,omitzero" required:"false" doc:"Calls denied so far, in all attempts."`
	Actor   string    `json:"actor,omitempty" doc:"Who asked for this, on submission, approval, rejection and cancellation."`
	Reason  string    `json:"reason,omitempty"`
	Image   string    `json:"image,omitempty" doc:"Digest of the image on which an attempt starts."`
	Payload string    `json:"payload_sha256,omitempty" doc:"Digest of the job or result stored with the event."`

	Follows []Link `json:"follows,omitzero" required:"false" doc:"On a submission: earlier jobs of its session."`

	Snapshot string `json:"snapshot,omitempty" doc:"On the approval of a job with a workspace: the only files that it may start from, or none for a session that has none."`

	Call  *jobs.Call `json:"call,omitempty" doc:"On a called event."`
	Since time.Time  `json:"since,omitzero" required:"false" doc:"On a called or observed event: when its attempt started."`

	Observation

	Request *Request `json:"request,omitempty" doc:"On the first event, on an approval, and again on the last, which can outlive it."`
	Outcome *Outcome `json:"outcome,omitempty" doc:"On the last event, and on an attempt that had a sandbox and gave no verdict."`

	Sandbox *SandboxEvent `json:"sandbox,omitempty" doc:"On the events of a live sandbox's own trail, where job is the sandbox's id."`
}

// Claims reports whether the event leaves its job running on Node.
func (e *Event) Claims() bool { return e.Type == Started || e.MidAttempt() }

// MidAttempt reports whether the event tells what a running program does, and changes no status.
func (e *Event) MidAttempt() bool { return e.Type == Called || e.Type == Observed }

// AttemptStart returns when the attempt of an event that [Event.Claims] started.
func (e *Event) AttemptStart() time.Time {
	if e.MidAttempt() {
		return e.Since
	}
	return e.Time
}

// Request describes a job as it was accepted, with its policy resolved, so that
// nodes cannot disagree about it.
type Request struct {
	Time      time.Time         `json:"time"`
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

	CompileLimits jobs.Limits `json:"compile_limits,omitzero" required:"false" doc:"In a language that has a compiler."`
	Tests         int         `json:"tests,omitzero" required:"false" doc:"How many test cases the job has."`
	Collects      bool        `json:"collects,omitzero" required:"false" doc:"Whether the job asks for files."`
	Probe         bool        `json:"probe,omitzero" required:"false" doc:"Whether a probe of mayfly doctor takes the place of the code."`
	Record        bool        `json:"record,omitzero" required:"false" doc:"Whether its trail holds what the program does, in observed events."`

	Image string `json:"image,omitempty" doc:"The full name of the image that the job or its sandbox names."`

	Step *SandboxStep `json:"step,omitempty" doc:"The live sandbox that the job runs in."`
	Live bool         `json:"live,omitzero" required:"false" doc:"Whether it needs a live sandbox: that one, or one that is made for it alone."`
	Cell bool         `json:"cell,omitzero" required:"false"`
	User string       `json:"user,omitempty"`

	Function string   `json:"function,omitempty" doc:"The function that each case calls."`
	Checker  *Checker `json:"checker,omitempty" doc:"The job's checker or interactor."`

	Callback string `json:"callback_host,omitempty" doc:"The host and port to which the result is posted."`

	Writable []string `json:"writable,omitzero" required:"false" doc:"The folders that the program can write; all three when left out."`
	NoExec   bool     `json:"noexec,omitzero" required:"false" doc:"Whether files in those three folders cannot be executed."`

	Workspace *WorkspaceLimits `json:"workspace,omitempty" doc:"The bounds of the session's files, if the job uses them."`

	Network *policy.Network `json:"network,omitempty" doc:"What the job can reach, if it has a proxy."`

	Fixtures   string `json:"fixtures_sha256,omitempty" doc:"Digest of the session's fixtures, if it had any."`
	Attachment string `json:"fixtures_attachment,omitempty" doc:"Changes whenever fixtures are attached, which starts their counts again."`
	Mocks      string `json:"mocks_sha256,omitempty" doc:"Digest of the policy's mocks, seed and cap on calls."`

	Guard     *policy.Ruling `json:"guard,omitempty" doc:"What the policy's patterns made of the job, unless they let it pass."`
	HeldUntil time.Time      `json:"held_until,omitzero" required:"false" doc:"When a held job expires."`
	Submitter string         `json:"submitter,omitempty" doc:"Of a held job: the name of the token that cannot approve it."`

	MaxAttempts int             `json:"max_attempts"`
	Quota       ratelimit.Quota `json:"quota,omitzero" required:"false"`
	TenantQuota ratelimit.Quota `json:"tenant_quota,omitzero" required:"false"`
	TraceParent string          `json:"traceparent,omitempty"`
	TraceState  string          `json:"tracestate,omitempty"`
}

// Checker describes a job's checker or interactor as it was accepted.
type Checker struct {
	Interactive   bool        `json:"interactive,omitzero" required:"false" doc:"Whether it is an interactor."`
	Language      string      `json:"language"`
	Code          string      `json:"code_sha256"`
	Files         int         `json:"files,omitzero" required:"false"`
	Limits        jobs.Limits `json:"limits"`
	CompileLimits jobs.Limits `json:"compile_limits,omitzero" required:"false" doc:"In a language that has a compiler."`
}

// Field returns the field of the job that has it.
func (c *Checker) Field() string {
	if c.Interactive {
		return "interactor"
	}
	return "checker"
}

// WorkspaceLimits is what a policy allows a session's files.
type WorkspaceLimits struct {
	MaxBytes int64 `json:"max_bytes"`
	IdleMS   int64 `json:"idle_ms"`
}

// Idle returns how long the files outlast their latest use.
func (w WorkspaceLimits) Idle() time.Duration { return time.Duration(w.IdleMS) * time.Millisecond }

// HasEffects reports whether the job needed approval, can use a credential or changes a
// live sandbox. Every
// run of such a job spends an attempt, since what it did may not be safe to repeat.
func (r *Request) HasEffects() bool {
	return r.Guard.Holds() || r.Step != nil && !r.Step.Wake || r.Network != nil && len(r.Network.Credentials) > 0
}

// Largest returns the most that any step of the job may take of a node. A program and
// its checker hold their memory at the same time, and take turns at the CPU.
func (r *Request) Largest() jobs.Limits {
	var checker Checker
	if r.Checker != nil {
		checker = *r.Checker
	}
	return jobs.Limits{
		CPUs:     max(r.Limits.CPUs, r.CompileLimits.CPUs, checker.Limits.CPUs, checker.CompileLimits.CPUs),
		MemoryMB: max(r.Limits.MemoryMB+checker.Limits.MemoryMB, r.CompileLimits.MemoryMB, checker.CompileLimits.MemoryMB),
	}
}

// TraceID returns the id of the job's trace, if it has one.
func (r *Request) TraceID() string {
	_, rest, _ := strings.Cut(r.TraceParent, "-")
	id, _, _ := strings.Cut(rest, "-")
	return id
}

// Outcome describes how a job ended, or with no status how far an attempt got.
type Outcome struct {
	Status     jobs.Status  `json:"status,omitempty"`
	ExitCode   *int         `json:"exit_code,omitempty"`
	Signal     *string      `json:"signal,omitempty"`
	Passed     *bool        `json:"passed,omitempty"`
	Usage      jobs.Usage   `json:"usage"`
	Compiling  jobs.Usage   `json:"compile_usage,omitzero" required:"false"`
	Sandbox    jobs.Sandbox `json:"sandbox,omitzero" required:"false"`
	Unenforced []string     `json:"unenforced,omitempty"`
	Workspace  *jobs.Saved  `json:"workspace,omitempty"`

	CheckerImage string     `json:"checker_image,omitempty" doc:"Digest of the image of the job's checker or interactor."`
	Checking     jobs.Usage `json:"checker_usage,omitzero" required:"false"`
}

// NoSnapshot names the files of a session that has none, where an empty id would say nothing.
const NoSnapshot = "none"
