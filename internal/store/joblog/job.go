package joblog

import (
	"context"
	"fmt"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Job is a job as one node last saw it. Its methods move it on from there, and
// fail with [store.ErrSuperseded] if someone else has: Last is then the newer record,
// and the caller decides again. A Job is not safe for concurrent use.
type Job struct {
	Request *audit.Request
	Last    *Record

	log   *Log
	first *Record // nil until it is needed
}

// Load returns a job as it stands.
func (l *Log) Load(ctx context.Context, key Key) (*Job, error) {
	last, err := l.decisive(ctx, key)
	if err != nil {
		return nil, err
	}
	return l.JobAt(ctx, last)
}

// JobAt returns a job as it stood at one of its records.
func (l *Log) JobAt(ctx context.Context, record *Record) (*Job, error) {
	job := &Job{log: l, Last: record}
	switch record.Type {
	case audit.Submitted:
		job.first, job.Request = record, record.Request
	case audit.Finished:
		job.Request = record.Request
	default:
		if err := job.loadFirst(ctx); err != nil {
			return nil, err
		}
		job.Request = job.first.Request
	}
	return job, nil
}

// JobFrom returns the job whose first record is at origin, and is encoded unless that is nil.
// It is the job as it was submitted, or if latest is set as it stands.
func (l *Log) JobFrom(ctx context.Context, origin uint64, encoded []byte, latest bool) (*Job, error) {
	var first *Record
	var err error
	if encoded != nil {
		first, err = decodeRecord(origin, encoded)
	} else {
		first, err = l.RecordAt(ctx, origin)
	}
	if err != nil {
		return nil, err
	}
	if first.Type != audit.Submitted {
		return nil, fmt.Errorf("record %d is no job's first: %w", first.Seq, store.ErrNotFound)
	}
	last := first
	if latest {
		last, err = l.decisive(ctx, first.Key())
	}
	if err != nil {
		return nil, err
	}
	return &Job{log: l, Request: first.Request, Last: last, first: first}, nil
}

func (j *Job) loadFirst(ctx context.Context) error {
	if j.first != nil {
		return nil
	}
	first, err := j.log.RecordAt(ctx, j.Last.Origin)
	if err != nil {
		return err
	}
	if first.Type != audit.Submitted || first.Key() != j.Last.Key() {
		return fmt.Errorf("record %d: %w: it names another job's origin", j.Last.Seq, store.ErrCorrupt)
	}
	j.first = first
	return nil
}

// lastOf returns the latest record of one type that has the job's id and session.
func (j *Job) lastOf(ctx context.Context, kind audit.Type) (*Record, error) {
	event := audit.Event{Type: kind, Tenant: j.Last.Tenant, Session: j.Last.Session, Job: j.Last.Job}
	return asRecord(j.log.stream.Last(ctx, recordSubject(&event)))
}

// Final reports whether the job has its result.
func (j *Job) Final() bool { return j.Last.Type == audit.Finished }

// Running reports whether a worker, Last.Node, has claimed the job.
func (j *Job) Running() bool { return j.Last.Claims() }

// Quota returns the job as the quota store knows it.
func (j *Job) Quota() ratelimit.Job {
	return ratelimit.Job{
		Tenant: j.Last.Tenant, Session: j.Last.Session, ID: j.Last.Job,
		SessionQuota: j.Request.Quota, TenantQuota: j.Request.TenantQuota,
	}
}

// Program returns the job as it is to be run: [Job.Accepted], with the cases of a
// stored set in Tests.
func (j *Job) Program(ctx context.Context) (*jobs.Job, error) {
	program, err := j.Accepted(ctx)
	if err != nil || program.TestSet == "" {
		return program, err
	}
	program.Tests, err = j.log.Tests(ctx, blobs.Blob{Tenant: j.Last.Tenant, Digest: program.TestSet})
	if err != nil {
		return nil, fmt.Errorf("read test set %s: %w", program.TestSet, err)
	}
	program.TestSet = ""
	return program, nil
}

// Accepted returns the job as it was sent, with what the dispatcher resolved
// filled in, and with large test cases named by TestSet.
func (j *Job) Accepted(ctx context.Context) (*jobs.Job, error) {
	if err := j.loadFirst(ctx); err != nil {
		return nil, err
	}
	program := new(jobs.Job)
	if err := j.log.readPayload(ctx, j.first, program); err != nil {
		return nil, err
	}
	program.Limits, program.CompileLimits, program.Policy = j.Request.Limits, j.Request.CompileLimits, j.Request.Policy
	program.Writable, program.NoExec = j.Request.Writable, j.Request.NoExec
	program.Record = j.Request.Record
	program.Isolation, program.MaxAttempts = j.Request.Isolation, j.Request.MaxAttempts
	if checker, _ := program.Judge(); checker != nil && j.Request.Checker != nil {
		checker.Limits, checker.CompileLimits = j.Request.Checker.Limits, j.Request.Checker.CompileLimits
	}
	return program, nil
}

// Start claims the job for this node and spends an attempt, unless it is
// [ErrNotCleared]. Call [Job.Sync] before the attempt does what cannot be taken back.
func (j *Job) Start(ctx context.Context, image string) error {
	if err := j.cleared(ctx); err != nil {
		return err
	}
	return j.append(ctx, audit.Event{Type: audit.Started, Attempt: j.Last.Attempt + 1, Image: image}, nil)
}

// RecordCall adds a call to the trail of the running attempt. After any error the job
// stands where it stood, so that nothing is ever appended to another node's record.
func (j *Job) RecordCall(ctx context.Context, call jobs.Call) error {
	return j.midAttempt(ctx, audit.Event{Type: audit.Called, Call: &call}, (*Job).advance)
}

// RecordActivity is [Job.RecordCall] for what the program was seen to do. Nothing waits
// on that, so it does not wait for the disk.
func (j *Job) RecordActivity(ctx context.Context, seen audit.Observation) error {
	return j.midAttempt(ctx, audit.Event{Type: audit.Observed, Observation: seen}, (*Job).append)
}

func (j *Job) midAttempt(ctx context.Context, event audit.Event, add func(*Job, context.Context, audit.Event, *pendingPayload) error) error {
	event.Attempt, event.Since = j.Last.Attempt, j.Last.AttemptStart()
	next := *j
	err := add(&next, ctx, event, nil)
	if err == nil {
		j.Last = next.Last
	}
	return err
}

// Progress is how far an attempt got that gave no verdict.
type Progress struct {
	Sandbox jobs.Sandbox
	Usage   jobs.Usage
}

func (p Progress) outcome() *audit.Outcome {
	if p.Sandbox.ID == "" {
		return nil
	}
	return &audit.Outcome{Sandbox: p.Sandbox, Usage: p.Usage}
}

// Interrupt gives up the claim, and the attempt is not spent.
func (j *Job) Interrupt(ctx context.Context, reason string, p Progress) error {
	return j.advance(ctx, audit.Event{Type: audit.Interrupted, Attempt: j.Last.Attempt - 1, Reason: reason, Outcome: p.outcome()}, nil)
}

// Fault ends the running attempt as the fleet's fault. The job waits for another,
// or ends as fleet_error if that was its last.
func (j *Job) Fault(ctx context.Context, reason string, p Progress) error {
	if j.Last.Attempt < j.Request.MaxAttempts {
		return j.advance(ctx, audit.Event{Type: audit.Faulted, Attempt: j.Last.Attempt, Reason: reason, Outcome: p.outcome()}, nil)
	}
	reason = fmt.Sprintf("%s, on attempt %d of %d", reason, j.Last.Attempt, j.Request.MaxAttempts)
	return j.Finish(ctx, &jobs.Result{Status: jobs.FleetError, Reason: reason, Sandbox: p.Sandbox, Usage: p.Usage})
}

// Lose is [Job.Fault] for a job whose worker is gone.
func (j *Job) Lose(ctx context.Context) error {
	return j.Fault(ctx, "worker "+j.Last.Node+" was lost", Progress{})
}

// MissedDeadline is the reason for which an overdue job expires.
const MissedDeadline = "its deadline passed before it could start"

// Overdue reports whether it is too late to start the job.
func (j *Job) Overdue(now time.Time) bool {
	return !j.Request.Deadline.IsZero() && !now.Before(j.Request.Deadline)
}

// Expire ends a job that did not start in time.
func (j *Job) Expire(ctx context.Context, reason string) error {
	return j.Finish(ctx, &jobs.Result{Status: jobs.Expired, Reason: reason})
}

// Sync returns once the job is on disk as it stands. Only [Log.Submit], [Job.Start],
// [Job.Finish] and [Log.Follow] give a record that may not be.
func (j *Job) Sync(ctx context.Context) error {
	if j.log.conn.Syncer == nil {
		return nil
	}
	return store.Retry(ctx, "sync the log", func(ctx context.Context) error {
		if err := j.log.checkStored(ctx, j.Last); err != nil {
			return err
		}
		return j.log.stream.Sync(ctx, j.Last.Seq)
	})
}

// advance is [Job.append], and waits until the record is on disk.
func (j *Job) advance(ctx context.Context, event audit.Event, data *pendingPayload) error {
	if err := j.append(ctx, event, data); err != nil {
		return err
	}
	return j.Sync(ctx)
}

// append appends event, and tells the worker whose claim that ends.
func (j *Job) append(ctx context.Context, event audit.Event, data *pendingPayload) error {
	before := j.Last
	if j.Final() {
		return store.ErrSuperseded
	}
	event.Time, event.Tenant, event.Session, event.Job = time.Now().UTC(), before.Tenant, before.Session, before.Job
	event.Denials = before.Denials
	if event.Call != nil && event.Call.Decision == jobs.Denied {
		event.Denials++
	}
	record, err := j.log.append(ctx, before, event, data)
	if record != nil {
		j.Last = record
	}
	if err == nil && before.Claims() && before.Node != j.log.conn.Signer.Node {
		j.log.nudge(before.Node, before.Origin)
	}
	return err
}
