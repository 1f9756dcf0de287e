package sandboxes_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/internal/store/storetest"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// kept is what the latest call of Keep named.
type kept struct{ digests []string }

func (k *kept) Keep(_ context.Context, _, _ string, _ uint64, _ time.Time, digests ...string) error {
	k.digests = digests
	return nil
}

func open(t *testing.T, snapshots *kept) *sandboxes.Store {
	s, _, _ := storetest.Fleet(t, store.Layout{MaxBytes: 1 << 20}, func(conn *store.Conn) *sandboxes.Store { return sandboxes.New(conn, snapshots) })
	return s
}

func create(t *testing.T, s *sandboxes.Store, id string) *sandboxes.Sandbox {
	now := time.Now()
	return must.Get(s.Create(t.Context(), sandboxes.Sandbox{
		Key: sandboxes.Key{Tenant: "t", ID: id}, Created: now, Spec: new(audit.SandboxSpec), Env: map[string]string{"KEY": "secret"},
		Standing: audit.Standing{State: jobs.SandboxPaused, Expires: now.Add(time.Hour)},
	}, "tester"))
}

// claim returns the sandbox as it stands after a worker has tried to take it.
func claim(t *testing.T, s *sandboxes.Store, key sandboxes.Key, worker string) *sandboxes.Sandbox {
	return must.Get(s.Change(t.Context(), key, func(box *sandboxes.Sandbox) (*audit.Event, error) {
		if box.State != jobs.SandboxPaused {
			return nil, nil
		}
		event := box.Becomes(audit.Resumed, jobs.SandboxRunning, "")
		event.Sandbox.Standing.Worker = worker
		return event, nil
	}))
}

func TestOneOfManyWorkersGetsASandbox(t *testing.T) {
	s := open(t, new(kept))
	key := create(t, s, "a.b *>").Key
	var racing sync.WaitGroup
	var winners atomic.Int32
	for range 8 {
		racing.Go(func() {
			if worker := jobs.NewID(); claim(t, s, key, worker).Worker == worker {
				winners.Add(1)
			}
		})
	}
	if racing.Wait(); winners.Load() != 1 {
		t.Errorf("%d workers have the sandbox", winners.Load())
	}
	if env := must.Get(s.Load(t.Context(), key)).Env; env["KEY"] != "secret" {
		t.Errorf("its variables are %v", env)
	}
}

func TestAWorkerThatWasGivenUpStoresNothing(t *testing.T) {
	ctx, snapshots := t.Context(), new(kept)
	s := open(t, snapshots)
	pause := func(box *sandboxes.Sandbox) *audit.Event { return box.Becomes(audit.Paused, jobs.SandboxPaused, "") }
	first := claim(t, s, create(t, s, "box").Key, "w")
	must.Get(s.CommitSnapshot(ctx, first, "one", pause))
	second := claim(t, s, first.Key, "w")

	_, err := s.CommitSnapshot(ctx, first, "stale", pause)
	must.Fail(t, "a snapshot of an earlier run", err, sandboxes.ErrMoved)
	must.Get(s.Report(ctx, second, func(*sandboxes.Sandbox) *audit.Event {
		return &audit.Event{Type: audit.Accessed, Sandbox: &audit.SandboxEvent{Port: 80}}
	}))
	if now := must.Get(s.Load(ctx, first.Key)); !now.SameRun(second) || now.Snapshot != "one" || len(snapshots.digests) != 1 || snapshots.digests[0] != "one" {
		t.Errorf("it stands as %+v, and keeps %v", now.Standing, snapshots.digests)
	}
	if _, worker, err := s.End(ctx, first.Key, "tester", "done"); err != nil || worker != "w" || len(snapshots.digests) != 0 {
		t.Errorf("it ended on %q with %v, and keeps %v", worker, err, snapshots.digests)
	}
}

func TestTheRetentionDropsOnlyEndedSandboxes(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	s := open(t, new(kept))
	lasting, ended := create(t, s, "open"), create(t, s, "ended")
	view := s.NewView()
	var viewing sync.WaitGroup
	defer viewing.Wait()
	defer stop()
	viewing.Go(func() { view.Run(ctx, func() {}) })
	_, _, err := s.End(ctx, ended.Key, "tester", "done")
	must.Do(t, err, view.CatchUp(ctx, "t"), s.Prune(ctx, ended.Created))
	all := func(*sandboxes.Sandbox) bool { return true }
	if must.Get(s.Load(ctx, ended.Key)); len(view.Of("t", all)) != 2 || view.Get(ended.Key) != nil || view.Get(lasting.Key) == nil {
		t.Errorf("the view has %v", view.Of("t", all))
	}

	later := time.Now().Add(time.Minute)
	view.Forget(later)
	must.Do(t, s.Prune(ctx, later))
	_, err = s.Load(ctx, ended.Key)
	must.Fail(t, "a sandbox past the retention", err, store.ErrNotFound)
	if must.Get(s.Load(ctx, lasting.Key)); len(view.Of("t", all)) != 1 {
		t.Errorf("the view has %v", view.Of("t", all))
	}
}
