package joblog

import (
	"context"
	"errors"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Submission is a job made ready for the log.
type Submission struct {
	event audit.Event
	data  []byte
	tests []byte // the test cases that were split out
}

// NewSubmission encodes job, and completes request with the digests of its parts.
// Large test cases become a set of their own, which other jobs can share.
func NewSubmission(tenant, actor string, job *jobs.Job, request *audit.Request) (*Submission, error) {
	job, tests, err := splitTests(tenant, job)
	if err != nil {
		return nil, err
	}
	format := formatFor(job.NeedsJudging())
	if job.NeedsLive() || job.NamedImage() != "" || request.Record {
		format = store.LiveFormat
	}
	data, err := store.EncodeAs(format, job)
	if err != nil {
		return nil, err
	}
	request.Digest, request.Code, request.Files = audit.Digest(data), audit.Digest([]byte(job.Code)), len(job.Files)
	if input := job.Input(); len(input) > 0 {
		request.Stdin = audit.Digest(input)
	}
	return &Submission{data: data, tests: tests, event: audit.Event{
		Type: audit.Submitted, Time: request.Time, Tenant: tenant, Session: job.Session, Job: job.ID,
		Actor: actor, Payload: request.Digest, Request: request,
	}}, nil
}

func formatFor(judged bool) byte {
	if judged {
		return store.JudgedFormat
	}
	return store.FormatVersion
}

// Size returns about how many bytes the submission will take at most.
func (s *Submission) Size() int64 { return int64(len(s.data)+len(s.tests)) + 2*store.MessageOverhead }

// Submit stores a new job. If its id is taken, it stores nothing and returns the
// job that has it, with [store.ErrSuperseded]. Call [Job.Sync] before a new job is acknowledged.
func (l *Log) Submit(ctx context.Context, s *Submission) (*Job, error) {
	if len(s.data) > maxInline || s.tests != nil { // look before writing what nothing would refer to
		switch existing, err := l.Load(ctx, Key{s.event.Tenant, s.event.Job}); {
		case err == nil:
			return existing, store.ErrSuperseded
		case !errors.Is(err, store.ErrNotFound):
			return nil, err
		}
	}
	if s.tests != nil {
		if _, err := l.blobs.Put(ctx, s.event.Tenant, s.tests); err != nil {
			return nil, err
		}
	}
	record, appendErr := l.appendLinked(ctx, s.event, s.data)
	if record == nil {
		return nil, appendErr
	}
	job, err := l.JobAt(ctx, record)
	if err != nil {
		return nil, err
	}
	return job, appendErr
}

// appendLinked is [Log.append] for a job's first record, which it adds to its session's chain.
func (l *Log) appendLinked(ctx context.Context, event audit.Event, data []byte) (_ *Record, err error) {
	session := sessionKey{event.Tenant, event.Session}
	event.Follows, err = l.readChain(ctx, session, (*chain).take)
	if err != nil {
		return nil, err
	}
	record, err := l.append(ctx, nil, event, &pendingPayload{data: data})
	if err != nil {
		l.chains.release(session, event.Follows)
		return record, err
	}
	l.chains.stored(record, false)
	return record, nil
}
