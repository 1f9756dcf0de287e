package service

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// jobCursor is where a list of jobs goes on. The zero value is its start.
//
// A list runs down the log, and a job that finishes moves to the log's end. So each page
// first takes the jobs that have moved out of the part that is left since the page before.
type jobCursor struct {
	end  uint64 // the last sequence to look at
	seen uint64 // the sequence up to which moved jobs have been listed, or zero to list none
}

func (c jobCursor) String() string { return fmt.Sprintf("%d-%d", c.end, c.seen) }

func parseJobCursor(text string) (c jobCursor, err error) {
	end, seen, _ := strings.Cut(text, "-")
	c.end, err = strconv.ParseUint(cmp.Or(end, "0"), 10, 63)
	if err == nil {
		c.seen, err = strconv.ParseUint(cmp.Or(seen, "0"), 10, 63)
	}
	if err != nil || c.end == 0 && seen != "" {
		return c, jobs.Invalid("cursor", "must be a page's next: a whole number, or two with a dash between")
	}
	return c, nil
}

// moved returns up to a page of the matches that were submitted up to the cursor's end, and
// have finished since it was made, latest first. It reads the log up to last or until
// giveUp, and returns the sequence that it got to.
func (s *Service) moved(ctx context.Context, q search, last uint64, giveUp time.Time) (rows []row, seen uint64, err error) {
	seen = q.seen
	if seen == 0 || seen >= last || q.Type == audit.Submitted {
		return nil, max(seen, last), nil
	}
	if indexed := min(q.view.To, last); seen+1 >= q.view.From && seen < indexed {
		query := q.query
		query.MaxOrigin = q.end
		found := q.view.Find(query, seen+1, indexed, math.MaxInt)
		seen = indexed
		if len(found) >= q.limit {
			found = found[len(found)-q.limit:]
			seen = found[0].Seq
		}
		rows, err = s.readRows(ctx, q, found)
		if err != nil || len(found) == q.limit || seen == last {
			return rows, seen, err
		}
	}
	for record, err := range s.cfg.Queue.Log.Scan(ctx, q.results(), seen+1, last) {
		if err != nil {
			return nil, 0, err
		}
		if found, listed := s.row(q, record, ""); listed && record.Origin <= q.end {
			rows = slices.Insert(rows, 0, found)
		}
		if len(rows) == q.limit || time.Now().After(giveUp) {
			return rows, record.Seq, nil
		}
	}
	return rows, last, nil
}

// noteEnded finds the results that lie past both the cursor and the index, so that their
// jobs are not listed again as unfinished. It takes at most half of a search's time.
func (s *Service) noteEnded(ctx context.Context, q search, after, last uint64) error {
	if after >= last || q.Type == audit.Finished {
		return nil
	}
	giveUp := time.Now().Add(searchTime / 2)
	for record, err := range s.cfg.Queue.Log.Scan(ctx, q.results(), after+1, last) {
		if err != nil || time.Now().After(giveUp) {
			return err
		}
		q.ended[record.Origin] = true
	}
	return nil
}

// results returns the filter of the final records that the search may list.
func (q search) results() joblog.Filter {
	filter := q.Filter
	filter.Type = audit.Finished
	return filter
}
