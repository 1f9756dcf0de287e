package scheduler

import (
	"context"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/dispatcher/history"
	"github.com/mayfly-fleet/mayfly/internal/wait"
)

// backfillWindow is how many sequences of the log are read back at a time.
const backfillWindow = 32 << 10

// History returns a tenant's jobs, given the first sequence that the log still has. It
// copies none of them, so that no list or page holds up scheduling.
// Those that finished before the scheduler started are read in the background, latest
// first, from the first call on: a dispatcher that nobody asks does not pay for that.
func (s *Scheduler) History(tenant string, first uint64) *history.View {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished.Forget(first)
	if s.finished.From > first && !s.finished.Full() {
		wait.Notify(s.backfillRequested)
	}
	return &history.View{Index: s.finished, To: s.position, Tenant: tenant, Unfinished: s.unfinished.Snapshot()}
}

// backfill extends the index backwards whenever [Scheduler.History] finds it short.
func (s *Scheduler) backfill(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.backfillRequested:
		}
		for more := true; more; {
			var err error
			more, err = s.backfillOlder(ctx)
			s.warn(ctx, "index the finished jobs", err)
		}
	}
}

// backfillOlder adds one window to the index, unless that is full or has the whole log.
func (s *Scheduler) backfillOlder(ctx context.Context) (added bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	storage, err := s.cfg.Store.Log.Storage(ctx)
	s.mu.Lock()
	until, full := s.finished.From, s.finished.Full()
	s.mu.Unlock()
	first := max(storage.First, 1)
	if err != nil || full || until <= first {
		return false, err
	}
	from := until - min(backfillWindow, until-first)
	var older []history.Job
	for record, err := range s.cfg.Store.Log.Results(ctx, from, until-1) {
		if err != nil {
			return false, err
		}
		older = append(older, history.Finished(record))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	added = s.finished.From == until
	if added { // or else it has moved on, and there would be a gap
		s.finished.Prepend(from, older)
	}
	return added, nil
}
