package service

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// span is the part of the log from one sequence on, when the log had those from first to last.
type span struct{ from, first, last uint64 }

// Steps returns a page of one session's jobs, in the order of their submission. It reads the log
// and not the index, so it reaches as far back as the retention. A page can be short and have a next.
func (s *Service) Steps(ctx context.Context, c Caller, filter JobFilter, page Page) (*api.JobList, error) {
	_, filterErr := filter.query()
	limit, limitErr := page.size()
	from, cursorErr := parseSequence(page.Cursor)
	if err := cmp.Or(jobs.ValidateName("session", filter.Session), filterErr, limitErr, cursorErr); err != nil {
		return nil, err
	}
	storage, err := fromQueue(ctx, s.cfg.Queue.Log.Storage)
	if err != nil {
		return nil, err
	}
	found, next, err := s.bySubmission(ctx, c, filter, span{from, storage.First, storage.Last}, limit)
	list := &api.JobList{Jobs: found}
	if next != 0 {
		list.Next = strconv.FormatUint(next, 10)
	}
	return list, err
}

// bySubmission returns up to n matches, and where to go on, or zero. A job whose
// submission the retention has dropped has the place of its result.
func (s *Service) bySubmission(ctx context.Context, c Caller, filter JobFilter, within span, n int) (found []api.JobSummary, next uint64, _ error) {
	ctx, cancel := queueContext(ctx)
	defer cancel()
	log, giveUp := s.cfg.Queue.Log, time.Now().Add(searchTime)
	lasting := JobFilter{Session: filter.Session, Sandbox: filter.Sandbox, Labels: filter.Labels} // what a job's first record says
	for record, err := range log.Tail(ctx, joblog.Filter{Tenant: c.tenant, Session: filter.Session}, max(within.from, 1), within.last) {
		if err != nil {
			return nil, 0, err
		}
		if time.Now().After(giveUp) && record.Seq > within.from {
			return found, record.Seq, nil
		}
		opens := record.Type == audit.Submitted || record.Type == audit.Finished && record.Origin < within.first
		if !opens || !lasting.matches(new(summarize(&record.Event, record.Request))) {
			continue
		}
		last, err := log.Last(ctx, record.Key())
		if errors.Is(err, store.ErrNotFound) || store.IsDamaged(err) { // whoever reads the job finds that out
			last = record
		} else if err != nil {
			return nil, 0, err
		}
		job := summarize(&last.Event, record.Request)
		matches := filter.matches(&job)
		if matches && len(found) == n {
			return found, record.Seq, nil
		} else if matches {
			found = append(found, job)
		}
	}
	return found, 0, nil
}
