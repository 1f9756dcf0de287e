package joblog

import (
	"context"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// output is the payload of a final record: the part of a result that its audit
// event does not hold.
type output struct {
	Stdout          []byte `cbor:"1,keyasint,omitempty"`
	Stderr          []byte `cbor:"2,keyasint,omitempty"`
	StdoutTruncated bool   `cbor:"3,keyasint,omitempty"`
	StderrTruncated bool   `cbor:"4,keyasint,omitempty"`

	Files        []storedFile        `cbor:"5,keyasint,omitempty"`
	FilesOmitted []jobs.Omission     `cbor:"6,keyasint,omitempty"`
	Compile      *jobs.Step          `cbor:"7,keyasint,omitempty"`
	Tests        []jobs.TestResult   `cbor:"8,keyasint,omitempty"`
	Network      *jobs.Traffic       `cbor:"9,keyasint,omitempty"`
	Checker      *jobs.CheckerResult `cbor:"10,keyasint,omitempty"`

	Value     *string         `cbor:"11,keyasint,omitempty"`
	Displays  []jobs.Display  `cbor:"12,keyasint,omitempty"`
	Exception *jobs.Exception `cbor:"13,keyasint,omitempty"`
}

// maxObservations is above the observed events of an attempt that lasts a day, since a worker
// writes them ever more rarely.
const maxObservations = 256

// RoomFor returns the bytes of the log that a job may yet need once it is
// submitted: its output at the limit, and the records of its attempts.
func RoomFor(request *audit.Request) int64 {
	room := 2*request.Limits.OutputBytes + int64(2*request.MaxAttempts+2)*store.MessageOverhead
	// Text can be twice as long as the bytes that it stands for.
	room += 4*request.CompileLimits.OutputBytes + int64(request.Tests)*(4*jobs.ExcerptBytes+store.MessageOverhead)
	if checker := request.Checker; checker != nil {
		room += 4*checker.CompileLimits.OutputBytes + int64(request.Tests+1)*2*jobs.MessageBytes
	}
	if request.Network != nil {
		room += policy.MaxRecordBytes + int64(request.Network.Limits.Calls)*2*store.MessageOverhead
	}
	if request.Record {
		room += int64(len(jobs.ActivityKinds()))*jobs.MaxActivityBytes + maxObservations*store.MessageOverhead
	}
	if request.Guard != nil {
		room += 16 * store.MessageOverhead // an approval, and the reasons
	}
	if request.Workspace != nil {
		room += 2 * jobs.MaxUnsaved * store.MessageOverhead
	}
	if request.Collects {
		room += request.Limits.CollectBytes
	}
	if request.Cell {
		room += request.Limits.CollectBytes + 4*jobs.MaxCellTextBytes
	}
	for name, value := range request.Labels {
		room += 6 * int64(len(name)+len(value)) // as JSON, at worst
	}
	return room
}

// Finish stores the job's one final result. Whoever reads that waits until it is on disk.
func (j *Job) Finish(ctx context.Context, result *jobs.Result) error {
	event, data, err := j.finalEvent(ctx, result, "")
	if err != nil {
		return err
	}
	return j.append(ctx, event, data)
}

// finish is [Job.Finish] for a person, who is answered only once the result is on disk.
func (j *Job) finish(ctx context.Context, result *jobs.Result, actor string) error {
	event, data, err := j.finalEvent(ctx, result, actor)
	if err != nil {
		return err
	}
	return j.advance(ctx, event, data)
}

// finalEvent stores a result's large files, and returns its event and its payload.
func (j *Job) finalEvent(ctx context.Context, result *jobs.Result, actor string) (audit.Event, *pendingPayload, error) {
	files, err := j.log.putFiles(ctx, result.Files)
	if err != nil {
		return audit.Event{}, nil, err
	}
	data, err := store.Encode(output{
		result.StdoutBytes(), result.StderrBytes(), result.StdoutTruncated, result.StderrTruncated,
		files, result.FilesOmitted, result.Compile, result.Tests, result.Network, result.Checker,
		result.Value, result.Displays, result.Exception,
	})
	if err != nil {
		return audit.Event{}, nil, err
	}
	outcome := &audit.Outcome{
		Status: result.Status, ExitCode: result.ExitCode, Signal: result.Signal, Passed: result.Passed,
		Usage: result.Usage, Sandbox: result.Sandbox, Unenforced: result.Unenforced, Workspace: result.Workspace,
	}
	if j.Request.Workspace != nil && result.Workspace == nil {
		outcome.Workspace = &jobs.Saved{Reason: "the program did not run to its end"}
	}
	if result.Compile != nil {
		outcome.Compiling = result.Compile.Usage
	}
	if result.Checker != nil {
		outcome.CheckerImage, outcome.Checking = result.Checker.Image, result.Checker.Usage
	}
	outcome.Usage.QueuedMS = j.queued().Milliseconds()
	event := audit.Event{
		Type: audit.Finished, Attempt: j.Last.Attempt, Actor: actor, Reason: result.Reason,
		Payload: audit.Digest(data), Request: j.Request, Outcome: outcome,
	}
	if result.Status == jobs.OverQuota && j.Running() && result.Sandbox.ID == "" {
		event.Attempt-- // claimed, but never run
	}
	return event, &pendingPayload{data: data}, nil
}

// queued returns the time from submission to the running attempt, or to now.
func (j *Job) queued() time.Duration {
	until := time.Now()
	if j.Running() {
		until = j.Last.AttemptStart()
	}
	return max(0, until.Sub(j.Request.Time)) // two nodes' clocks may differ
}

// Summary returns the result so far, without the program's output.
func (j *Job) Summary() *jobs.Result {
	last := j.Last
	result := &jobs.Result{
		ID: last.Job, Session: last.Session, Status: jobs.Queued, Reason: last.Reason,
		Attempts: last.Attempt, TraceID: j.Request.TraceID(), Labels: j.Request.Labels,
	}
	if j.Final() {
		result.Status, result.ExitCode, result.Signal = last.Outcome.Status, last.Outcome.ExitCode, last.Outcome.Signal
		result.Usage, result.Sandbox, result.Unenforced = last.Outcome.Usage, last.Outcome.Sandbox, last.Outcome.Unenforced
		result.Passed, result.Workspace = last.Outcome.Passed, last.Outcome.Workspace
		return result
	}
	switch {
	case j.Running():
		result.Status = jobs.Running
	case j.Held():
		result.Status, result.Reason = jobs.Held, HeldReason(j.Request)
	case last.Type == audit.Approved:
		result.Reason = "" // the approver's note is no reason to wait
	}
	result.Usage.QueuedMS = j.queued().Milliseconds()
	return result
}

// Result returns the result so far, once that is on disk. Its large files have a URL, and
// [Job.Files] leads to their content.
func (j *Job) Result(ctx context.Context) (*jobs.Result, error) {
	if err := j.Sync(ctx); err != nil {
		return nil, err
	}
	result := j.Summary()
	if !j.Final() {
		return result, nil
	}
	var out output
	if err := j.log.readPayload(ctx, j.Last, &out); err != nil {
		return nil, err
	}
	result.SetStdout(out.Stdout, out.StdoutTruncated)
	result.SetStderr(out.Stderr, out.StderrTruncated)
	for _, file := range out.Files {
		result.Files = append(result.Files, file.describe(result.ID))
	}
	result.FilesOmitted, result.Compile, result.Tests = out.FilesOmitted, out.Compile, out.Tests
	result.Network, result.Checker = out.Network, out.Checker
	result.Value, result.Displays, result.Exception = out.Value, out.Displays, out.Exception
	if result.Passed != nil && result.Tests == nil {
		result.Tests = []jobs.TestResult{} // none ran
	}
	return result, nil
}

// ResultSize returns about how many bytes [Job.Result] reads.
func (j *Job) ResultSize() int64 {
	if !j.Final() {
		return 0
	}
	return j.Last.Size()
}

// ProgramSize returns about how many bytes [Job.Program] reads.
func (j *Job) ProgramSize(ctx context.Context) (int64, error) {
	if err := j.loadFirst(ctx); err != nil {
		return 0, err
	}
	return j.first.Size(), nil
}
