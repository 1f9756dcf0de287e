package service

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
	"github.com/mayfly-fleet/mayfly/tracing/export"
)

const (
	maxExports = 4
	// exportPage is how many jobs an export looks for at a time.
	exportPage = 1000
)

// Export is a session that is ready to be written as one file. It has the jobs that had been
// submitted when it was opened, each as it stands when it is reached.
type Export struct {
	service   *Service
	caller    Caller
	header    export.Header
	latest    []audit.Link
	whole     span
	sandboxes map[string]bool // those that its jobs have named
	encoder   export.Encoder
	send      func(line []byte) error
}

// OpenExport does all that can be refused. Close the export.
func (s *Service) OpenExport(ctx context.Context, c Caller, session string) (*Export, error) {
	keys, err := s.AuditKeys(ctx, c)
	if err != nil {
		return nil, err
	}
	latest, storage, err := s.chainEnds(ctx, c, session)
	if err != nil {
		return nil, err
	}
	whole := span{1, storage.First, storage.Last}
	some, next, err := s.bySubmission(ctx, c, JobFilter{Session: session}, whole, 1)
	if err != nil {
		return nil, err
	}
	if len(some) == 0 && next == 0 {
		return nil, errorf(NotFound, "id: session %q has no jobs, or they are older than the retention", session)
	}
	if !s.exports.TryAcquire(1) {
		return nil, Busy("exports")
	}
	signer := s.cfg.Queue.Signer
	return &Export{
		service: s, caller: c, latest: latest, whole: whole, sandboxes: map[string]bool{}, encoder: export.Encoder{Key: signer.Key},
		header: export.Header{
			Format: export.Format, Tenant: c.tenant, Session: session, Time: time.Now().UTC(), Actor: c.actor, Signer: signer.Public(), Keys: keys.Keys,
		},
	}, nil
}

// Close frees the export's place.
func (e *Export) Close() { e.service.exports.Release(1) }

// Send passes each line of the file to send. A line is counted in the caller's share. After an
// error the file lacks its last line, and does not verify.
func (e *Export) Send(ctx context.Context, send func(line []byte) error) error {
	s := e.service
	e.send = send
	if err := e.write(export.Line{Header: &e.header}); err != nil {
		return err
	}
	if err := e.writeJobs(ctx); err != nil {
		return err
	}
	if err := e.writeSandboxes(ctx); err != nil {
		return err
	}
	storage, err := fromQueue(ctx, s.cfg.Queue.Log.Storage)
	if err != nil {
		return err
	}
	return e.write(export.Line{End: &export.End{Latest: e.latest, PrunedBefore: storage.PrunedBefore}})
}

func (e *Export) write(line export.Line) error {
	data, err := e.encoder.Encode(line)
	if err != nil {
		return err
	}
	return e.send(data)
}

func (e *Export) writeJobs(ctx context.Context) error {
	for left := e.whole; left.from != 0; {
		page, next, err := e.service.bySubmission(ctx, e.caller, JobFilter{Session: e.header.Session}, left, exportPage)
		if err != nil {
			return err
		}
		for _, job := range page {
			if job.Sandbox != "" {
				e.sandboxes[job.Sandbox] = true
			}
			if err := e.writeJob(ctx, job.ID); err != nil {
				return err
			}
		}
		left.from = next
	}
	return nil
}

// writeSandboxes covers those that are listed too, since a fork's copy may have had no job.
func (e *Export) writeSandboxes(ctx context.Context) error {
	for page := (Page{Limit: maxPage}); ; {
		list, err := e.service.Sandboxes(ctx, e.caller, SandboxFilter{Session: e.header.Session}, page)
		if err != nil {
			return err
		}
		for _, box := range list.Sandboxes {
			e.sandboxes[box.ID] = true
		}
		if list.Next == "" {
			break
		}
		page.Cursor = list.Next
	}
	for _, id := range slices.Sorted(maps.Keys(e.sandboxes)) {
		if err := e.writeSandbox(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

func (e *Export) writeSandbox(ctx context.Context, id string) error {
	for cursor := ""; ; {
		part := &export.Sandbox{ID: id}
		switch trail, err := e.service.SandboxAudit(ctx, e.caller, id, cursor); {
		case errors.Is(err, store.ErrNotFound): // the retention has taken it
			return nil
		case store.IsDamaged(err):
			part.Unreadable = err.Error()
		case err != nil:
			return err
		case cursor == "" && trail.Events[0].Session != e.header.Session: // and its id has been used again
			return nil
		default:
			part.Trail, part.More, cursor = trail.Events, trail.Next != "", trail.Next
		}
		if err := e.write(export.Line{Sandbox: part}); err != nil || !part.More {
			return err
		}
	}
}

func (e *Export) writeJob(ctx context.Context, id string) error {
	job := &export.Job{ID: id}
	switch err := e.readJob(ctx, job); {
	case errors.Is(err, store.ErrNotFound) && job.Trail == nil: // the retention has taken it meanwhile
		return nil
	case errors.Is(err, store.ErrNotFound), store.IsDamaged(err):
		job.Unreadable = err.Error()
	case err != nil:
		return err
	}
	return e.write(export.Line{Job: job})
}

// readJob fills in as much of a job as can be read.
func (e *Export) readJob(ctx context.Context, into *export.Job) error {
	log := e.service.cfg.Queue.Log
	bounded, cancel := context.WithTimeout(ctx, queueTimeout+shareWait)
	defer cancel()
	records, err := log.Trail(bounded, joblog.Key{Tenant: e.caller.tenant, ID: into.ID})
	if err != nil {
		return err
	}
	for _, record := range records {
		into.Trail = append(into.Trail, record.Entry)
	}
	first, last := records[0], records[len(records)-1]
	if err := e.caller.share.Hold(ctx, 3*(first.Size()+last.Size())); err != nil { // as stored, decoded and encoded
		return err
	}
	var requestErr, resultErr error
	if first.Type == audit.Submitted {
		into.Request, requestErr = readAt(bounded, log, first, (*joblog.Job).Accepted)
	}
	if last.Type == audit.Finished {
		into.Result, resultErr = readAt(bounded, log, last, (*joblog.Job).Result)
	}
	err = cmp.Or(requestErr, resultErr)
	if first.Type == audit.Submitted && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	// The retention may have dropped its first events, or the chunks that are stored before an event.
	storage, storageErr := log.Storage(bounded)
	into.PrunedBefore = storage.PrunedBefore
	if errors.Is(err, store.ErrNotFound) && last.Request != nil && last.Request.Time.Before(storage.PrunedBefore) {
		err = nil
	}
	return cmp.Or(storageErr, err)
}

func readAt[T any](ctx context.Context, log *joblog.Log, record *joblog.Record, read func(*joblog.Job, context.Context) (*T, error)) (*T, error) {
	job, err := log.JobAt(ctx, record)
	if err != nil {
		return nil, err
	}
	return read(job, ctx)
}
