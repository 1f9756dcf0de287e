package service

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// forkWidth is how many copies of one fork are being started at a time.
const forkWidth = 32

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
	from, unpin, err := s.forkPoint(ctx, c, parent, keys)
	if err != nil {
		return nil, err
	}
	defer unpin()
	model := copyOf(parent, from)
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
	// After a repeat, the copies may be in use.
	if repeat := from.ID != parent.ID; !repeat && (asked.ID == "" || !mayPass(err)) {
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

// forkPoint returns the parent with the snapshot that its copies start from, which stays until
// unpin is called. That is a new one, or if the request is a repeat, the one that was taken for it.
func (s *Service) forkPoint(ctx context.Context, c Caller, parent *sandboxes.Sandbox, keys []sandboxes.Key) (from *sandboxes.Sandbox, unpin func(), err error) {
	first, err := s.loadSandbox(ctx, c, keys[0].ID)
	if err == nil {
		first.Snapshot = first.Spec.ParentSnapshot
		return first, func() {}, nil
	} else if !errors.Is(err, sandboxes.ErrNoSandbox) {
		return nil, nil, err
	}
	bounded, cancel := queueContext(ctx)
	defer cancel()
	if err := cmp.Or(usable(parent), s.roomForSandboxes(bounded, c, parent, len(keys))); err != nil {
		return nil, nil, err
	}
	for range maxChases {
		if from, err = s.snapshot(ctx, c, parent, false); err != nil {
			return nil, nil, err
		}
		unpin, err = fromQueue(ctx, func(ctx context.Context) (func(), error) { return s.cfg.Queue.Sandboxes.Pin(ctx, from) })
		if !errors.Is(err, store.ErrSuperseded) {
			return from, unpin, err
		}
		if parent, err = s.loadSandbox(ctx, c, parent.ID); err != nil {
			return nil, nil, err
		}
	}
	return nil, nil, errRestless
}

// copyOf returns what the copies of one fork have in common.
func copyOf(parent, from *sandboxes.Sandbox) *sandboxes.Sandbox {
	now, spec := time.Now().UTC(), *parent.Spec
	spec.Parent, spec.ParentSnapshot = parent.ID, from.Snapshot
	return &sandboxes.Sandbox{
		Session: parent.Session, Created: now, Spec: &spec, Env: parent.Env,
		Standing: audit.Standing{
			State: jobs.SandboxPaused, Reason: sandboxes.NotStarted, Since: now, Expires: parent.Expires, IdleMS: parent.IdleMS,
			Snapshot: from.Snapshot, SnapshotTime: from.SnapshotTime, Planted: from.Planted,
		},
	}
}

// another returns the same caller with a share of its own, for a call that runs beside others.
func (c Caller) another() Caller {
	c.share = c.share.pool.NewShare()
	return c
}
