package service

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// forkWidth is how many copies of one fork are being started at a time.
	forkWidth = 32
	// minSandboxTime is the shortest lifetime and idle time.
	minSandboxTime = 100 * time.Millisecond
)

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

// maxIdle is longer than any sandbox is likely to last, and so means never.
const maxIdle = 365 * 24 * time.Hour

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
	running, err := s.wake(ctx, c, stored)
	if err != nil && (!repeatable || !mayPass(err)) {
		s.abandon(ctx, c, stored.Key, "it could not be started: "+classify(err).Message)
	}
	return running, err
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
	if stored.Snapshot != "" {
		err = s.cfg.Queue.Sandboxes.Keep(ctx, stored, stored.Snapshot)
	}
	if err = cmp.Or(err, s.cfg.Scheduler.Sandboxes().Await(ctx, stored)); err == nil {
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

// ForkSandbox returns running copies of a sandbox: all of them, or else none. If the
// request can be sent again, a failure that may pass leaves those that it has made for then.
func (s *Service) ForkSandbox(ctx context.Context, c Caller, id string, asked api.SandboxFork) (*api.SandboxList, error) {
	count, request := cmp.Or(asked.Count, 1), cmp.Or(asked.ID, jobs.NewID())
	if count < 1 || count > jobs.MaxForks {
		return nil, jobs.Invalid("count", "%d is not between 1 and %d", count, jobs.MaxForks)
	}
	if err := jobs.ValidateName("id", request); err != nil {
		return nil, err
	}
	parent, err := s.loadSandbox(ctx, c, id)
	if err != nil {
		return nil, err
	}
	keys := make([]sandboxes.Key, count)
	for i := range keys {
		keys[i] = sandboxes.Key{Tenant: c.tenant, ID: copyID(id, request, i)}
	}
	model, err := s.forkModel(ctx, c, parent, keys)
	if err != nil {
		return nil, err
	}
	list := &api.SandboxList{Sandboxes: make([]api.Sandbox, count)}
	starting, untilFailure := errgroup.WithContext(ctx)
	starting.SetLimit(forkWidth)
	for i, key := range keys {
		starting.Go(func() error {
			child := *model
			child.Key = key
			running, err := s.startNew(untilFailure, c.another(), &child, true)
			if err == nil {
				list.Sandboxes[i] = c.summarizeSandbox(running)
			}
			return err
		})
	}
	err = starting.Wait()
	if err == nil {
		return list, nil
	}
	if asked.ID == "" || !mayPass(err) {
		for _, key := range keys {
			s.abandon(ctx, c, key, "a copy of its fork could not be started: "+classify(err).Message)
		}
	}
	return nil, err
}

// copyID returns the id of a fork's nth copy, in the form of [jobs.NewID].
func copyID(parent, request string, nth int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d", parent, request, nth))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:26])
}

// forkModel returns what the copies of one fork have in common. They start from a new snapshot
// of the parent, or if the request is a repeat, from the one that was taken for it.
func (s *Service) forkModel(ctx context.Context, c Caller, parent *sandboxes.Sandbox, keys []sandboxes.Key) (*sandboxes.Sandbox, error) {
	from := parent
	switch first, err := s.loadSandbox(ctx, c, keys[0].ID); {
	case err == nil:
		from = first
		from.Snapshot = first.Spec.ParentSnapshot
	case !errors.Is(err, sandboxes.ErrNoSandbox):
		return nil, err
	default:
		bounded, cancel := queueContext(ctx)
		defer cancel()
		if err := cmp.Or(usable(parent), s.roomForSandboxes(bounded, c, parent, len(keys))); err != nil {
			return nil, err
		}
		if from, err = s.snapshot(ctx, c, parent, false); err != nil {
			return nil, err
		}
	}
	now, spec := time.Now().UTC(), *parent.Spec
	spec.Parent, spec.ParentSnapshot = parent.ID, from.Snapshot
	return &sandboxes.Sandbox{
		Session: parent.Session, Created: now, Spec: &spec, Env: parent.Env,
		Standing: audit.Standing{
			State: jobs.SandboxPaused, Reason: sandboxes.NotStarted, Since: now, Expires: parent.Expires, IdleMS: parent.IdleMS,
			Snapshot: from.Snapshot, SnapshotTime: from.SnapshotTime, Planted: from.Planted,
		},
	}, nil
}

// another returns the same caller with a share of its own, for a call that runs beside others.
func (c Caller) another() Caller {
	c.share = c.share.pool.NewShare()
	return c
}
