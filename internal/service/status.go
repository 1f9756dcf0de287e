package service

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/ratelimit"
)

// Session returns what a session has used of its quotas, and what is left.
func (s *Service) Session(ctx context.Context, c Caller, id string) (*api.Session, error) {
	if err := jobs.ValidateName("id", id); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, quotaTimeout)
	defer cancel()
	return s.usage(ctx, c, id)
}

func (s *Service) usage(ctx context.Context, c Caller, id string) (*api.Session, error) {
	session, err := s.cfg.Quotas.Session(ctx, c.tenant, id)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoQuotas, err)
	}
	if session.Used.Jobs == 0 { // show what its first job would get
		session.Quota = c.rules.Policies[c.defaultPolicy()].Quota
	}
	standing := &api.Session{ID: id, Quota: meters(session.Quota, session.Used), TenantQuota: meters(c.settings.Quota, session.TenantUsed)}
	s.meterSandboxes(c, standing)
	return standing, nil
}

// meterSandboxes adds the budgets of live sandboxes, where there is a quota or a use. The
// session's are those of its newest sandbox's policy.
func (s *Service) meterSandboxes(c Caller, standing *api.Session) {
	add := func(meters map[string]api.Meter, quota ratelimit.Quota, boxes []*sandboxes.Sandbox) {
		if len(boxes) > 0 || quota.Sandboxes > 0 || quota.SandboxMemoryMB > 0 {
			meters[string(ratelimit.Sandboxes)] = meter(quota.Sandboxes, int64(len(boxes)))
			meters[string(ratelimit.SandboxMemoryMB)] = meter(quota.SandboxMemoryMB, memoryOf(boxes))
		}
	}
	boxes := s.cfg.Scheduler.Sandboxes().OpenOf(c.tenant)
	add(standing.TenantQuota, c.settings.Quota, boxes)
	boxes = slices.DeleteFunc(boxes, func(box *sandboxes.Sandbox) bool { return box.Session != standing.ID })
	name := c.defaultPolicy()
	if len(boxes) > 0 {
		name = slices.MaxFunc(boxes, func(a, b *sandboxes.Sandbox) int { return cmp.Compare(a.Origin, b.Origin) }).Spec.Policy
	}
	add(standing.Quota, c.rules.Policies[name].Quota, boxes)
}

func meter(limit, used int64) api.Meter {
	if limit == 0 {
		return api.Meter{Used: used}
	}
	return api.Meter{Used: used, Limit: &limit, Left: new(max(0, limit-used))}
}

func meters(quota ratelimit.Quota, used ratelimit.Usage) map[string]api.Meter {
	return map[string]api.Meter{
		string(ratelimit.Jobs):          meter(quota.Jobs, used.Jobs),
		string(ratelimit.JobsPerMinute): meter(quota.JobsPerMinute, used.JobsPerMinute),
		string(ratelimit.CPUMS):         meter(quota.CPUMS, used.CPUMS),
		string(ratelimit.Concurrent):    meter(quota.Concurrent, used.Concurrent),
	}
}

// Workers lists the live workers.
func (s *Service) Workers(Caller) *api.WorkerList {
	list := new(api.WorkerList)
	for _, node := range s.cfg.Scheduler.Workers() {
		w := node.Worker
		list.Workers = append(list.Workers, api.Worker{
			Name: node.Node, State: WorkerState(w), Reason: w.Unhealthy, Started: node.Started, Backend: w.Backend, Runtime: w.Runtime,
			Isolation: w.Capabilities.Isolation, Languages: w.Capabilities.Languages, CPUs: w.Capabilities.CPUs, MemoryMB: w.Capabilities.MemoryMB,
			Emulated: w.Emulated, Slots: w.Slots, Busy: w.Busy, Warm: w.Warm, WarmHits: w.WarmHits, ColdStarts: w.ColdStarts,
		})
	}
	return list
}

// WorkerState returns ready, draining or unhealthy.
func WorkerState(w membership.WorkerState) string {
	switch {
	case w.Draining:
		return "draining"
	case w.Unhealthy != "":
		return "unhealthy"
	default:
		return "ready"
	}
}
