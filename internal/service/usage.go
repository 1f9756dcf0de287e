package service

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/history"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const maxGroups = 1000

// Usage adds up the caller's jobs that match. by is empty, "session", or "label:" and a label's name.
func (s *Service) Usage(ctx context.Context, c Caller, filter JobFilter, by string) (*api.UsageReport, error) {
	query, err := filter.query()
	if err != nil {
		return nil, err
	}
	label, byLabel := strings.CutPrefix(by, "label:")
	if by != "" && by != "session" && (!byLabel || label == "" || strings.Contains(label, "=")) {
		return nil, jobs.Invalid("by", "must be session, or label:NAME with no equals sign")
	}
	return withCurrentHistory(ctx, s, c, func(ctx context.Context, log tenantLog) (*api.UsageReport, error) {
		log = s.reachBack(ctx, log, filter.Since)
		report := &api.UsageReport{Total: log.Total(query), Partial: log.lacks(filter.Since)}
		var groups []*history.Group
		keyOf := func(record *joblog.Record) string { return record.Session }
		if byLabel {
			groups = log.ByLabel(query, label)
			keyOf = func(record *joblog.Record) string { return record.Request.Labels[label] }
		} else if by != "" {
			groups = log.BySession(query)
		}
		report.Omitted = max(0, len(groups)-maxGroups)
		report.Groups, err = s.nameGroups(ctx, c, groups[:len(groups)-report.Omitted], keyOf)
		return report, err
	})
}

// nameGroups reads one record of each group for its key, which the index has only as a hash.
func (s *Service) nameGroups(ctx context.Context, c Caller, groups []*history.Group, keyOf func(*joblog.Record) string) ([]api.Totals, error) {
	named := make([]api.Totals, len(groups))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(lookUpWidth)
	for i, group := range groups {
		reads.Go(func() error {
			record, err := s.cfg.Queue.Log.RecordAt(ctx, group.Seq)
			if errors.Is(err, store.ErrNotFound) || err == nil && (record.Tenant != c.tenant || record.Request == nil) {
				return nil // it has gone since it was indexed
			} else if err != nil {
				return err
			}
			named[i] = group.Totals
			named[i].Key = keyOf(record)
			return nil
		})
	}
	err := reads.Wait()
	return slices.DeleteFunc(named, func(t api.Totals) bool { return t.Jobs == 0 }), err
}
