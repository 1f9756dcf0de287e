package worker

import (
	"context"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/internal/worker/recorder"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// This file records what a sandbox's background processes do. Nothing can follow the event that
// pauses or ends a sandbox, so the record is sealed before that, while nothing runs.

// haltTime is how long a sandbox stays frozen for a dispatcher that is about to end it.
const haltTime = 10 * time.Second

// startRecording returns the observer of the background processes, or nil if there is no record.
func (b *liveSandbox) startRecording() executor.Observer {
	if !b.run.Spec.Record {
		return nil
	}
	b.background = recorder.New(func(seen audit.Observation) error {
		return b.note(b.host.lifetime, audit.Event{Type: audit.Observed, Observation: seen})
	})
	return b.background.Observe
}

// sealRecord is for a sandbox that is frozen or gone. If it fails, the trail shows that.
func (b *liveSandbox) sealRecord(ctx context.Context) {
	if b.background == nil {
		return
	}
	b.live.SyncActivity()
	if err := b.background.Seal(); err != nil && !isNotHere(err) {
		b.host.cfg.Logger.WarnContext(ctx, "cannot close a sandbox's record of activity", "tenant", b.key.Tenant, "sandbox", b.key.ID, "error", err)
	}
}

// halt freezes a sandbox that is about to end, and seals its record. It runs on if resume is called.
func (b *liveSandbox) halt(ctx context.Context) (resume func()) {
	if b.background == nil {
		return func() {}
	}
	b.changing.Lock()
	defer b.changing.Unlock()
	if b.freeze(false) { // otherwise the record stays open
		b.sealRecord(ctx)
	}
	return func() {
		b.changing.Lock()
		defer b.changing.Unlock()
		b.thaw()
	}
}

func (h *sandboxHost) haltOnRequest(ctx context.Context, key sandboxes.Key) (struct{}, error) {
	box, done, err := h.use(ctx, key)
	if err != nil {
		return struct{}{}, err
	}
	defer done()
	timer := time.AfterFunc(haltTime, box.halt(ctx))
	context.AfterFunc(box.life, func() { timer.Stop() })
	return struct{}{}, nil
}
