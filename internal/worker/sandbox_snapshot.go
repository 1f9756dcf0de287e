package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// snapshotTime bounds taking and storing one snapshot.
	snapshotTime = 10 * time.Minute
	// pauseRetry is how long a sandbox that could not be paused runs on before the next try.
	pauseRetry = 30 * time.Second
)

// errInUse means that a sandbox was not paused, because it was no longer idle.
var errInUse = errors.New("the sandbox is in use")

// pause says why and how a sandbox is paused.
type pause struct {
	actor, reason string
	force         bool // even under running steps
	overQuota     bool // which is then their status
	orLose        bool // if the pause fails, the sandbox cannot stay
}

func (h *sandboxHost) snapshotOnRequest(ctx context.Context, request sandboxes.SnapshotRequest) (audit.Standing, error) {
	box, done, err := h.use(ctx, request.Key)
	if err != nil {
		return audit.Standing{}, err
	}
	defer done()
	var after *sandboxes.Sandbox
	if request.Pause { // which goes on if its caller does not
		after, err = box.pause(h.lifetime, pause{actor: request.Actor, reason: "paused by " + request.Actor, force: true})
	} else {
		after, err = box.snapshot(ctx, request.Actor)
	}
	switch {
	case err == nil:
		return after.Standing, nil
	case isNotHere(err) || box.life.Err() != nil:
		return audit.Standing{}, errNotHere
	case errors.Is(err, store.ErrFull), errors.Is(err, blobs.ErrTooLarge):
		return audit.Standing{}, &relay.Error{Kind: sandboxes.NoRoom, Message: noRoom(err)}
	default:
		h.cfg.Logger.WarnContext(ctx, "cannot take a snapshot", "tenant", box.key.Tenant, "sandbox", box.key.ID, "error", err)
		return audit.Standing{}, err
	}
}

// pauseUnasked is [liveSandbox.pause] with nobody to tell of an error. It reports whether the sandbox has left.
func (b *liveSandbox) pauseUnasked(ctx context.Context, how pause) bool {
	_, err := b.pause(ctx, how)
	if err == nil || errors.Is(err, errInUse) || b.life.Err() != nil {
		return b.life.Err() != nil
	}
	h := b.host
	h.cfg.Logger.ErrorContext(ctx, "cannot pause a sandbox", "tenant", b.key.Tenant, "sandbox", b.key.ID, "because", how.reason, "error", err)
	if how.orLose && !errors.Is(err, store.ErrUnavailable) { // an outage is waited out, for as long as the host does
		why := "its snapshot failed"
		if errors.Is(err, store.ErrFull) {
			why = noRoom(err)
		}
		b.lose(ctx, how.reason+", and "+why)
		return true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !how.orLose {
		b.retryAt = time.Now().Add(pauseRetry)
	}
	return false
}

// pause stores the sandbox and destroys it. Nothing of it runs between the two, so whatever
// a step has reported is in the snapshot. After an error it runs on.
func (b *liveSandbox) pause(ctx context.Context, how pause) (*sandboxes.Sandbox, error) {
	done, err := b.turnToSave(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	if err := b.beginPause(how.force); err != nil {
		return nil, err
	}
	after, err := b.save(ctx, true, func(box *sandboxes.Sandbox) *audit.Event {
		event := box.Becomes(audit.Paused, jobs.SandboxPaused, how.reason)
		event.Actor = how.actor
		return event
	})
	switch {
	case err == nil && how.overQuota:
		b.leave(outcome{jobs.OverQuota, how.reason + ", so its sandbox was paused"})
	case err == nil:
		b.leave(b.outcomeAfter(after))
	default:
		b.abortPause(err)
	}
	return after, err
}

// turnToSave waits until a snapshot may be taken. One sandbox never has more than one of the
// host's turns, however many are asked of it.
func (b *liveSandbox) turnToSave(ctx context.Context) (done func(), _ error) {
	b.changing.Lock()
	if err := b.host.saving.Acquire(ctx, 1); err != nil {
		b.changing.Unlock()
		return nil, err
	}
	return func() {
		b.host.saving.Release(1)
		b.changing.Unlock()
	}, nil
}

func (b *liveSandbox) beginPause(force bool) error {
	b.host.mu.Lock()
	defer b.host.mu.Unlock()
	switch {
	case b.life.Err() != nil:
		return errNotHere
	case b.users > 0 && !force:
		return errInUse
	}
	b.transit = make(chan struct{})
	return nil
}

func (b *liveSandbox) abortPause(cause error) {
	if errors.Is(cause, store.ErrUnavailable) || isNotHere(cause) { // the record may say that it is paused after all
		b.distrust()
	}
	b.thaw()
	b.host.mu.Lock()
	defer b.host.mu.Unlock()
	if b.life.Err() == nil {
		b.arrive()
	}
}

// snapshot stores the sandbox, which runs on.
func (b *liveSandbox) snapshot(ctx context.Context, actor string) (*sandboxes.Sandbox, error) {
	done, err := b.turnToSave(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	return b.save(b.host.lifetime, false, func(box *sandboxes.Sandbox) *audit.Event {
		event := box.Stays(audit.Snapshotted)
		event.Actor = actor
		return event
	})
}

// save takes a snapshot, and makes it the sandbox's latest by the event that commit returns.
func (b *liveSandbox) save(ctx context.Context, stop bool, commit func(*sandboxes.Sandbox) *audit.Event) (after *sandboxes.Sandbox, _ error) {
	ctx, cancel := context.WithTimeout(ctx, snapshotTime)
	defer cancel()
	h, stores := b.host, b.host.cfg.Store
	dir, err := stores.Checkpoints.NewDir()
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	planted := b.planted
	b.frozen = cmp.Or(b.frozen, time.Now())
	h.mu.Unlock()
	taken := time.Now().UTC()
	if err = b.live.Checkpoint(ctx, dir, true); err != nil {
		b.freeze(false) // a failed checkpoint lets it run, which is for this worker to decide
	}
	if !stop {
		b.thaw()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("checkpoint: %w", err), os.RemoveAll(dir))
	}
	if stop {
		b.sealRecord(ctx)
	}
	err = stores.Checkpoints.Save(ctx, b.key.Tenant, dir, func(digest string) (err error) {
		after, err = stores.Sandboxes.CommitSnapshot(ctx, b.run, digest, func(box *sandboxes.Sandbox) *audit.Event {
			event := commit(box)
			event.Sandbox.Standing.SnapshotTime, event.Sandbox.Standing.Planted = taken, planted
			return event
		})
		return err
	})
	return after, err
}
