package scheduler

import (
	"context"
	"fmt"

	"github.com/mayfly-fleet/mayfly/jobs/queue"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// FullError refuses a new job for want of room. Its text is meant for the
// submitter.
type FullError struct{ Reason string }

func (e *FullError) Error() string { return e.Reason }

// space is what the log holds, and what submissions under way will add.
type space struct {
	used, limit int64
	measured    uint64 // the last sequence that used was measured at
	reachable   bool

	held      map[queue.Key]int64
	heldBytes int64
}

func (p *space) stored(record *queue.Record) {
	if record.Seq > p.measured {
		p.used += record.Size()
	}
	if record.Type == audit.Submitted {
		p.free(record.Key())
	}
}

func (p *space) free(key queue.Key) {
	p.heldBytes -= p.held[key]
	delete(p.held, key)
}

// measure corrects the running estimate of the log's size.
func (s *Scheduler) measure(ctx context.Context) {
	storage, err := s.cfg.Queue.Storage(ctx)
	if s.cfg.DiskFree != nil {
		storage.Max = min(storage.Max, storage.Used+s.cfg.DiskFree())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.space.reachable = err == nil; err == nil {
		// A twentieth is kept back for what other dispatchers admit at the same moment.
		s.space.used, s.space.limit, s.space.measured = storage.Used, storage.Max-storage.Max/20, storage.Last
	}
}

// Reserve holds a place in the queue, and bytes of the log, for a job that is
// about to be submitted. The hold passes to the job when its record arrives. If
// the job is not stored, call [Scheduler.Unreserve].
//
// Every unfinished job keeps room for the largest result that it may have, so an
// accepted job can always finish. The error is a [*FullError].
func (s *Scheduler) Reserve(key queue.Key, bytes int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &s.space
	switch {
	case s.backlog.Len()+len(p.held) >= s.cfg.MaxQueued:
		return &FullError{fmt.Sprintf("the queue is full, with %d unfinished jobs", s.cfg.MaxQueued)}
	case p.used+s.backlog.Room()+p.heldBytes+bytes > p.limit:
		return &FullError{fmt.Sprintf("the job store is full: of %d bytes, %d are used and %d kept for the results of unfinished jobs, and this job needs %d",
			p.limit, p.used, s.backlog.Room()+p.heldBytes, bytes)}
	}
	p.free(key)
	p.held[key] = bytes
	p.heldBytes += bytes
	return nil
}

// Unreserve gives up what [Scheduler.Reserve] held.
func (s *Scheduler) Unreserve(key queue.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.space.free(key)
}

// Space is the state of the log's storage.
type Space struct {
	Used, Reserved, Limit int64
	Reachable             bool // whether JetStream answered when last asked
}

// Space returns the state of the log's storage.
func (s *Scheduler) Space() Space {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Space{s.space.used, s.backlog.Room() + s.space.heldBytes, s.space.limit, s.space.reachable}
}
