package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Bounds on a sandbox's times. The longest idle time is as good as never.
const minSandboxTime, maxIdle = 100 * time.Millisecond, 365 * 24 * time.Hour

// CreateSandbox returns a new live sandbox once it can take a job. If it cannot be started,
// it is ended, unless sending the request again may yet do that.
func (s *Service) CreateSandbox(ctx context.Context, c Caller, asked api.NewSandbox) (*api.Sandbox, error) {
	box, err := s.resolveSandbox(ctx, c, asked)
	if err != nil {
		return nil, err
	}
	c.share.Drop()
	return c.describeSandbox(s.startNew(ctx, c, box, asked.ID != ""))
}

// resolveSandbox puts a sandbox under its policy.
func (s *Service) resolveSandbox(ctx context.Context, c Caller, asked api.NewSandbox) (*sandboxes.Sandbox, error) {
	like := &jobs.Job{
		ID: asked.ID, Session: asked.Session, Policy: asked.Policy, Isolation: asked.Isolation, Image: asked.Image,
		Env: asked.Env, Labels: asked.Labels, Egress: asked.Egress, Credentials: asked.Credentials,
	}
	if err := like.Validate(); err != nil {
		return nil, err
	}
	name, err := c.policy(asked.Policy)
	if err != nil {
		return nil, err
	}
	rules := c.rules.Policies[name]
	if why := rules.NoSandboxes(); why != "" {
		return nil, errorf(Forbidden, "%s", why)
	}
	now, longest := time.Now().UTC(), rules.Sandboxes.Longest()
	limits, limitsErr := rules.SandboxLimits(asked.Limits)
	_, networkErr := rules.Network.Apply(like)
	idle, idleErr := sandboxTime("idle_ms", asked.IdleMS, policy.DefaultSandboxIdle, maxIdle)
	lifetime, lifetimeErr := sandboxTime("lifetime_ms", asked.LifetimeMS, policy.DefaultSandboxLifetime, longest)
	if err := errors.Join(limitsErr, networkErr, idleErr, lifetimeErr, checkSandboxImage(rules, asked.Image)); err != nil {
		return nil, err
	}
	if err := screenEnv(ctx, rules.Guard, asked.Env); err != nil {
		return nil, err
	}
	sent, err := store.Encode(asked)
	if err != nil {
		return nil, err
	}
	return &sandboxes.Sandbox{
		Key: sandboxes.Key{Tenant: c.tenant, ID: cmp.Or(asked.ID, jobs.NewID())}, Session: cmp.Or(asked.Session, jobs.DefaultSession),
		Created: now, Env: asked.Env,
		Standing: audit.Standing{State: jobs.SandboxPaused, Reason: sandboxes.NotStarted, Since: now, Expires: now.Add(lifetime), IdleMS: idle.Milliseconds()},
		Spec: &audit.SandboxSpec{
			Digest: audit.Digest(sent), Policy: name, Isolation: asked.Isolation.AtLeast(rules.Isolation).AtLeast(jobs.GVisor), Image: asked.Image,
			Limits: limits, Labels: asked.Labels, Egress: asked.Egress, Credentials: asked.Credentials, LatestEnd: now.Add(longest),
			Record: rules.Record || asked.Record == nil || *asked.Record,
		},
	}, nil
}

// sandboxTime returns the time that a field asks for, or else the default as far as that is allowed.
func sandboxTime(field string, ms int64, usual, most time.Duration) (time.Duration, error) {
	switch {
	case ms == 0:
		return min(usual, most), nil
	case ms < minSandboxTime.Milliseconds():
		return 0, jobs.Invalid(field, "%d is under the minimum of %d", ms, minSandboxTime.Milliseconds())
	case ms > most.Milliseconds():
		return 0, jobs.Invalid(field, "%d is over the ceiling of %d", ms, most.Milliseconds())
	default:
		return time.Duration(ms) * time.Millisecond, nil
	}
}

func checkSandboxImage(rules policy.Policy, image string) error {
	switch {
	case image == "":
		return nil
	case jobs.PinsImage(image):
		return jobs.Invalid("image", "must name an image; to pin one, write NAME@sha256:DIGEST")
	default:
		return rules.AllowsImage(image)
	}
}

// screenEnv refuses variables that would be blocked or held as a job's.
func screenEnv(ctx context.Context, guard policy.Guard, env map[string]string) error {
	if len(env) == 0 {
		return nil
	}
	ruling, err := screenWithTimeout(ctx, guard, &jobs.Job{Env: env})
	switch {
	case err != nil:
		return err
	case ruling.Blocks():
		return errorf(Forbidden, "%s", ruling.Reason)
	case ruling.Holds():
		return errorf(Forbidden, "%s; a new sandbox cannot wait for that, so send it in a job's env", ruling.Reason)
	default:
		return nil
	}
}

// startNew stores a sandbox and starts it. One that an earlier request made is started too,
// unless it has been. A request is repeatable if its caller has named it.
func (s *Service) startNew(ctx context.Context, c Caller, box *sandboxes.Sandbox, repeatable bool) (*sandboxes.Sandbox, error) {
	// Whatever would refuse the job that starts it refuses it now, and leaves no record.
	if _, err := s.resolve(ctx, c, wakeJob(box), box); err != nil {
		return nil, err
	}
	stored, err := s.storeSandbox(ctx, c, box)
	if err != nil {
		return nil, err
	}
	if stored.State != jobs.SandboxPaused || stored.Reason != sandboxes.NotStarted {
		return stored, usable(stored)
	}
	running, err := s.wakeNew(ctx, c, stored)
	if err != nil && (!repeatable || !mayPass(err)) {
		s.abandon(ctx, c, stored.Key, "it could not be started: "+classify(err).Message)
	}
	return running, err
}

// wakeNew first has a copy keep the snapshot that it starts from.
func (s *Service) wakeNew(ctx context.Context, c Caller, box *sandboxes.Sandbox) (*sandboxes.Sandbox, error) {
	if box.Snapshot != "" {
		bounded, cancel := queueContext(ctx)
		defer cancel()
		if err := s.cfg.Queue.Sandboxes.Keep(bounded, box, box.Snapshot); err != nil {
			return nil, err
		}
	}
	return s.wake(ctx, c, box)
}

// mayPass reports whether a client would send its request again after an error.
func mayPass(err error) bool { return classify(err).RetryAfter > 0 || errors.Is(err, context.Canceled) }

// storeSandbox counts a sandbox against its quotas once it is stored. Every dispatcher sees the
// records in one order, so of two that race for the last place they agree which has it.
func (s *Service) storeSandbox(ctx context.Context, c Caller, box *sandboxes.Sandbox) (*sandboxes.Sandbox, error) {
	ctx, cancel := queueContext(context.WithoutCancel(ctx))
	defer cancel()
	switch existing, err := s.cfg.Queue.Sandboxes.Load(ctx, box.Key); {
	case err == nil:
		return sameSandbox(existing, box)
	case !errors.Is(err, sandboxes.ErrNoSandbox):
		return nil, err
	}
	if err := s.roomForSandboxes(ctx, c, box, 1); err != nil {
		return nil, err
	}
	stored, err := s.cfg.Queue.Sandboxes.Create(ctx, *box, c.actor)
	if errors.Is(err, store.ErrSuperseded) {
		return sameSandbox(stored, box)
	} else if err != nil {
		return nil, err
	}
	if err = s.cfg.Scheduler.Sandboxes().Await(ctx, stored); err == nil {
		err = s.withinQuota(c, stored, 1, stored.Origin)
	}
	if err != nil {
		s.abandon(ctx, c, stored.Key, "it was refused: "+classify(err).Message)
		return nil, err
	}
	return stored, nil
}

func sameSandbox(existing, asked *sandboxes.Sandbox) (*sandboxes.Sandbox, error) {
	if existing.Spec.Digest != asked.Spec.Digest {
		return nil, errorf(Conflict, "id: %q is taken by a different sandbox", asked.ID)
	}
	return existing, nil
}

// roomForSandboxes says why so many more sandboxes like box would be refused.
func (s *Service) roomForSandboxes(ctx context.Context, c Caller, box *sandboxes.Sandbox, count int) error {
	view := s.cfg.Scheduler.Sandboxes()
	if err := s.storeFault(); err != nil {
		return err
	}
	if view.Len()+count > sandboxes.MaxSandboxes {
		return Busy("live sandboxes")
	}
	if s.withinQuota(c, box, count, 0) == nil {
		return nil
	}
	if err := view.CatchUp(ctx, c.tenant); err != nil { // the caller may just have ended one
		return err
	}
	return s.withinQuota(c, box, count, 0)
}

// withinQuota checks so many sandboxes like box beside those that were created before a
// sequence, or with zero beside all.
func (s *Service) withinQuota(c Caller, box *sandboxes.Sandbox, count int, before uint64) error {
	quotas := map[ratelimit.Scope]ratelimit.Quota{ratelimit.OfSession: c.rules.Policies[box.Spec.Policy].Quota, ratelimit.OfTenant: c.settings.Quota}
	for _, scope := range []ratelimit.Scope{ratelimit.OfSession, ratelimit.OfTenant} {
		quota := quotas[scope]
		if quota.Sandboxes == 0 && quota.SandboxMemoryMB == 0 {
			continue
		}
		others := slices.DeleteFunc(s.cfg.Scheduler.Sandboxes().OpenOf(c.tenant), func(other *sandboxes.Sandbox) bool {
			return before != 0 && other.Origin >= before || scope == ratelimit.OfSession && other.Session != box.Session
		})
		switch {
		case quota.Sandboxes > 0 && int64(len(others)+count) > quota.Sandboxes:
			return overSandboxQuota(scope, ratelimit.Sandboxes, quota.Sandboxes)
		case quota.SandboxMemoryMB > 0 && memoryOf(others)+int64(count)*box.Spec.Limits.MemoryMB > quota.SandboxMemoryMB:
			return overSandboxQuota(scope, ratelimit.SandboxMemoryMB, quota.SandboxMemoryMB)
		}
	}
	return nil
}

func memoryOf(boxes []*sandboxes.Sandbox) (memoryMB int64) {
	for _, box := range boxes {
		memoryMB += box.Spec.Limits.MemoryMB
	}
	return memoryMB
}

func overSandboxQuota(scope ratelimit.Scope, budget ratelimit.Budget, limit int64) error {
	return errorf(OverQuota, "the %s would be over its quota of %d %s; end a sandbox first", scope, limit, budget)
}

// abandon ends a sandbox that its caller will not get. Should that fail, its lifetime does.
func (s *Service) abandon(ctx context.Context, c Caller, key sandboxes.Key, reason string) {
	if _, err := s.end(context.WithoutCancel(ctx), c, key, reason); err != nil && !errors.Is(err, sandboxes.ErrNoSandbox) {
		s.cfg.Logger.WarnContext(ctx, "cannot end a sandbox that nobody waits for", "tenant", key.Tenant, "sandbox", key.ID, "error", err)
	}
}
