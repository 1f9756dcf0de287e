package service

import (
	"context"
	"strconv"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/history"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	maxStatsWindow = 24 * time.Hour
	// viewPace is how often a call looks whether the index has caught up.
	viewPace = 5 * time.Millisecond
)

// tenantLog is a tenant's jobs, and the sequences that the log has. The view may reach neither end.
type tenantLog struct {
	*history.View
	first, last uint64
}

func (l tenantLog) partial() bool { return l.From > l.first }

// lacks reports whether the view may lack jobs that finished since a time, which may be zero.
func (l tenantLog) lacks(since time.Time) bool { return l.partial() && !l.Reaches(since) }

// withHistory waits for the call's turn, and passes use a view of the caller's jobs. The
// context that use gets is bounded by [queueContext].
func withHistory[T any](ctx context.Context, s *Service, c Caller, use func(context.Context, tenantLog) (*T, error)) (*T, error) {
	turn, cancel := context.WithTimeout(ctx, shareWait)
	defer cancel()
	if s.views.Acquire(turn, 1) != nil {
		return nil, Busy("lists to make")
	}
	defer s.views.Release(1)
	storage, err := fromQueue(ctx, s.cfg.Queue.Log.Storage)
	if err != nil {
		return nil, err
	}
	first := max(storage.First, 1)
	view := s.cfg.Scheduler.History(c.tenant, first)
	ctx, cancel = queueContext(ctx)
	defer cancel()
	return use(ctx, tenantLog{view, first, max(storage.Last, view.To)}) // the log may have grown meanwhile
}

// withCurrentHistory is [withHistory] with a view that has all of the tenant's records so far, so
// that it agrees with a list, which also reads the log.
func withCurrentHistory[T any](ctx context.Context, s *Service, c Caller, use func(context.Context, tenantLog) (*T, error)) (*T, error) {
	return withHistory(ctx, s, c, func(ctx context.Context, log tenantLog) (*T, error) {
		var latest uint64
		for record, err := range s.cfg.Queue.Log.Tail(ctx, joblog.Filter{Tenant: c.tenant}, log.To+1, log.last) {
			if err != nil {
				return nil, err
			}
			latest = record.Seq
		}
		for log.To < latest {
			if !wait.For(ctx, viewPace) {
				return nil, Busy("records of the log to catch up with")
			}
			log.View = s.cfg.Scheduler.History(c.tenant, log.first)
		}
		return use(ctx, log)
	})
}

// reachBack gives a dispatcher that has just started a while to index the jobs that finished since a time.
func (s *Service) reachBack(ctx context.Context, log tenantLog, since time.Time) tenantLog {
	ctx, cancel := context.WithTimeout(ctx, searchTime)
	defer cancel()
	for log.lacks(since) && !log.Full() && wait.For(ctx, viewPace) {
		log.View = s.cfg.Scheduler.History(log.Tenant, log.first)
	}
	return log
}

// Stats returns the tenant's queue depth, throughput and latency over the last window.
func (s *Service) Stats(ctx context.Context, c Caller, window time.Duration) (*api.Stats, error) {
	if window < time.Minute || window > maxStatsWindow {
		return nil, jobs.Invalid("window", "must be a duration from 1m to 24h")
	}
	return withCurrentHistory(ctx, s, c, func(ctx context.Context, log tenantLog) (*api.Stats, error) {
		log = s.reachBack(ctx, log, time.Now().Add(-window))
		stats := log.Stats(time.Now(), window)
		stats.Partial = log.lacks(stats.Window.Start)
		return stats, nil
	})
}

// ListSessions returns a page of the caller's sessions, the latest to be active first.
func (s *Service) ListSessions(ctx context.Context, c Caller, page Page) (*api.SessionList, error) {
	limit, err := page.size()
	if err != nil {
		return nil, err
	}
	cursor, err := parseSequence(page.Cursor)
	if err != nil {
		return nil, err
	}
	return withHistory(ctx, s, c, func(ctx context.Context, log tenantLog) (*api.SessionList, error) {
		list := &api.SessionList{Partial: log.partial()}
		for _, session := range log.Sessions() {
			if cursor != 0 && session.Seq > cursor {
				continue
			}
			if len(list.Sessions) == limit {
				list.Next = strconv.FormatUint(session.Seq, 10)
				break
			}
			usage, err := s.usage(ctx, c, session.ID)
			if err != nil {
				return nil, err
			}
			session.Session = *usage
			list.Sessions = append(list.Sessions, session.SessionSummary)
		}
		return list, nil
	})
}
