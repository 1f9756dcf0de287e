package service

import (
	"context"
	"slices"
	"strconv"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// A page of a session's trail ends at whichever comes first.
const (
	trailPageEvents = 1000
	trailPageBytes  = 1 << 20
)

// JobAudit returns a job's audit trail.
func (s *Service) JobAudit(ctx context.Context, c Caller, id string) (*api.Trail, error) {
	key, err := c.key(id)
	if err != nil {
		return nil, err
	}
	ctx, cancel := queueContext(ctx)
	defer cancel()
	records, err := s.cfg.Queue.Log.Trail(ctx, key)
	if err != nil {
		return nil, err
	}
	storage, err := s.cfg.Queue.Log.Storage(ctx)
	if err != nil {
		return nil, err
	}
	trail := &api.Trail{PrunedBefore: storage.PrunedBefore}
	for _, record := range records {
		trail.Events = append(trail.Events, record.Entry)
	}
	return trail, nil
}

// SessionAudit returns a page of the audit trails of a session's jobs.
func (s *Service) SessionAudit(ctx context.Context, c Caller, session, cursor string) (*api.Trail, error) {
	from, err := parseSequence(cursor)
	if err != nil {
		return nil, err
	}
	if err := c.share.Hold(ctx, 2*trailPageBytes); err != nil {
		return nil, err
	}
	latest, storage, err := s.chainEnds(ctx, c, session)
	if err != nil {
		return nil, err
	}
	ctx, cancel := queueContext(ctx)
	defer cancel()
	trail, size := &api.Trail{Latest: latest, PrunedBefore: storage.PrunedBefore}, 0
	for record, err := range s.cfg.Queue.Log.Scan(ctx, joblog.Filter{Tenant: c.tenant, Session: session}, from, storage.Last) {
		if err != nil {
			return nil, err
		}
		if len(trail.Events) == trailPageEvents || size > trailPageBytes {
			trail.Next, trail.Latest = strconv.FormatUint(record.Seq, 10), nil
			break
		}
		trail.Events = append(trail.Events, record.Entry)
		size += len(record.Seal.Signed)
	}
	return trail, nil
}

// chainEnds returns where a session's chain ends, and then the state of the log, which therefore has those jobs.
func (s *Service) chainEnds(ctx context.Context, c Caller, session string) ([]audit.Link, joblog.Storage, error) {
	if err := jobs.ValidateName("id", session); err != nil {
		return nil, joblog.Storage{}, err
	}
	ctx, cancel := queueContext(ctx)
	defer cancel()
	latest, err := s.cfg.Queue.Log.Latest(ctx, c.tenant, session)
	if err != nil {
		return nil, joblog.Storage{}, err
	}
	storage, err := s.cfg.Queue.Log.Storage(ctx)
	if storage.Used == 0 { // the retention has taken everything
		latest = nil
	}
	return latest, storage, err
}

// AuditKeys lists the keys that sign audit events.
func (s *Service) AuditKeys(ctx context.Context, c Caller) (*api.KeyList, error) {
	keys := slices.Clone(c.rules.Audit.Keys)
	if len(keys) == 0 {
		var err error
		keys, err = fromQueue(ctx, s.cfg.Queue.Keys)
		if err != nil {
			return nil, err
		}
	}
	for i, key := range keys {
		keys[i].Revoked = key.Revoked || slices.Contains(c.rules.Audit.Revoked, key.Key)
	}
	return &api.KeyList{Keys: keys}, nil
}
