package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/history"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	defaultPage = 100
	maxPage     = 1000
	lookUpWidth = 8 // records read at once
	// JetStream reads only forwards, so where the index does not reach, a list reads ever
	// larger windows of the log, latest first, and returns what it has after searchTime.
	firstWindow = 512
	maxWindow   = 16 << 10
	searchTime  = 2 * time.Second
)

// Page selects one page of a list.
type Page struct {
	Cursor string // the Next of the page before
	Limit  uint64 // zero is the default
}

// search is the state of one call of [Service.ListJobs].
type search struct {
	joblog.Filter
	wanted JobFilter
	query  history.Query // the same
	limit  int
	jobCursor

	view    *history.View
	indexed uint64          // from here to view.To, the view has every match
	ended   map[uint64]bool // by origin, the jobs whose results were found after view.To
}

// row is a job, and the record by which it is listed: its last if it has
// finished, and otherwise its first.
type row struct {
	api.JobSummary
	seq, origin uint64
}

// ListJobs returns a page of the caller's jobs, the latest to be submitted or to finish first.
func (s *Service) ListJobs(ctx context.Context, c Caller, filter JobFilter, page Page) (*api.JobList, error) {
	q, err := newSearch(c.tenant, filter, page)
	if err != nil {
		return nil, err
	}
	if err := c.share.Hold(ctx, int64(q.limit)<<10); err != nil {
		return nil, err
	}
	return withHistory(ctx, s, c, func(ctx context.Context, log tenantLog) (*api.JobList, error) {
		return s.searchPage(ctx, q, log)
	})
}

// searchPage returns the page that starts at the search's cursor.
func (s *Service) searchPage(ctx context.Context, q search, log tenantLog) (*api.JobList, error) {
	list, first, end := new(api.JobList), log.first, min(cmp.Or(q.end, log.last), log.last)
	q.view, q.ended = log.View, map[uint64]bool{}
	q.indexed = q.view.From
	if q.Type == audit.Submitted { // the view has every unfinished job
		q.indexed = first
	}
	if q.view.Reaches(q.wanted.Since) { // nothing older can match
		first = max(first, q.indexed)
	}
	giveUp := time.Now().Add(searchTime)
	if err := s.noteEnded(ctx, q, max(end, q.view.To), log.last); err != nil {
		return nil, err
	}
	rows, seen, err := s.moved(ctx, q, log.last, giveUp)
	if err != nil {
		return nil, err
	}
	// One match more than the page holds shows that there is another page, and where.
	caughtUp := seen >= log.last
	for window := uint64(firstWindow); caughtUp && end >= first && len(rows) <= q.limit && time.Now().Before(giveUp); window = min(4*window, maxWindow) {
		found, start, err := s.searchBack(ctx, q, end+1-min(window, end+1-first), end, q.limit+1-len(rows))
		if err != nil {
			return nil, err
		}
		rows, end = append(rows, found...), start-1
	}
	if len(rows) > q.limit {
		rows, end = rows[:q.limit], rows[q.limit].seq
	}
	for _, row := range rows {
		list.Jobs = append(list.Jobs, row.JobSummary)
	}
	if end >= first || !caughtUp {
		list.Next = jobCursor{end, seen}.String()
	}
	return list, nil
}

// searchBack returns up to n matches from end down, latest first, and the sequence that
// it got down to. Where it has to read the log, it reads from start at the earliest.
func (s *Service) searchBack(ctx context.Context, q search, start, end uint64, n int) ([]row, uint64, error) {
	switch {
	case end > q.view.To:
		start = max(start, q.view.To+1)
	case end >= q.indexed:
		return s.lookUp(ctx, q, end, n)
	}
	var rows []row
	for record, err := range s.cfg.Queue.Log.Scan(ctx, q.Filter, start, end) {
		if err != nil {
			return nil, 0, err
		}
		var unfinished jobs.Status
		if record.Seq > q.view.To {
			unfinished = jobs.Queued
		}
		found, listed := s.row(q, record, unfinished)
		if !listed {
			continue
		}
		if record.Seq > q.view.To && found.Status.Final() { // the scheduler may not know yet
			q.ended[record.Origin] = true
			rows = slices.DeleteFunc(rows, func(r row) bool { return r.origin == record.Origin })
		}
		rows = append(rows, found)
		rows = rows[max(0, len(rows)-n):]
	}
	slices.Reverse(rows)
	return rows, start, nil
}

// lookUp is [Service.searchBack] within the index. It reads only the records that it lists.
func (s *Service) lookUp(ctx context.Context, q search, end uint64, n int) (rows []row, start uint64, err error) {
	found := q.view.Find(q.query, q.indexed, end, n)
	start = q.indexed
	if len(found) == n {
		start = found[n-1].Seq
	}
	rows, err = s.readRows(ctx, q, found)
	return rows, start, err
}

// readRows returns the rows of those jobs of the index that the search lists.
func (s *Service) readRows(ctx context.Context, q search, found []*history.Job) ([]row, error) {
	rows := make([]row, len(found))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(lookUpWidth)
	for i, job := range found {
		group.Go(func() error {
			record, err := s.cfg.Queue.Log.RecordAt(ctx, job.Seq)
			if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrCorrupt) { // since it was indexed
				return nil
			} else if err != nil || record.Tenant != q.Tenant {
				return err
			}
			if r, listed := s.row(q, record, job.Status.Value()); listed {
				rows[i] = r
			}
			return nil
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(rows, func(r row) bool { return r.seq == 0 }), err
}

// row returns the job that a record stands for, if the search lists it there.
//
// A job whose result arrives during the search is past the list's end. So that it does
// not go missing, it keeps the status that it had when the search began, if it had one.
func (s *Service) row(q search, record *joblog.Record, had jobs.Status) (r row, listed bool) {
	if record.Type != audit.Finished && (record.Type != audit.Submitted || q.ended[record.Origin]) {
		return r, false
	}
	r = row{summarize(&record.Event, record.Request), record.Seq, record.Origin}
	if record.Type == audit.Submitted {
		r.Status, r.Worker = s.cfg.Scheduler.Status(record)
		if r.Status == "" && q.wanted.Status == "" {
			r.Status = had
		}
		if r.Status == jobs.Queued {
			r.Reason = s.cfg.Scheduler.UnschedulableReason(membership.NeedOf(record.Request))
		} else if r.Status != jobs.Held {
			r.Reason = ""
		}
		if indexed := q.view.Unfinished.Get(record.Origin); indexed != nil {
			r.Denied = indexed.Denied
		}
	}
	return r, r.Status != "" && q.wanted.matches(&r.JobSummary)
}

func newSearch(tenant string, filter JobFilter, page Page) (search, error) {
	query, err := filter.query()
	q := search{Filter: joblog.Filter{Tenant: tenant, Session: filter.Session}, wanted: filter, query: query}
	if err != nil {
		return q, err
	}
	if filter.Status.Final() {
		q.Type = audit.Finished
	} else if filter.Status != "" {
		q.Type = audit.Submitted
	}
	q.limit, err = page.size()
	if err != nil {
		return q, err
	}
	q.jobCursor, err = parseJobCursor(page.Cursor)
	return q, err
}

func (p Page) size() (int, error) {
	if p.Limit > maxPage {
		return 0, jobs.Invalid("limit", "must be at most %d", maxPage)
	}
	return cmp.Or(int(p.Limit), defaultPage), nil
}

// parseSequence parses a cursor that is a sequence of the log. The empty one is zero.
func parseSequence(cursor string) (uint64, error) {
	seq, err := strconv.ParseUint(cmp.Or(cursor, "0"), 10, 63)
	if err != nil {
		return 0, jobs.Invalid("cursor", "must be a whole number")
	}
	return seq, nil
}
