package worker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/internal/wait"
)

// watchEvery is how often the host looks at its contact with the store, and at its memory.
const watchEvery = 250 * time.Millisecond

// errNotHere means that a sandbox is not, or no longer, running on this worker.
var errNotHere = &relay.Error{Kind: sandboxes.NotHere, Message: "the sandbox is not running on this worker"}

// LiveRunner is a [Runner] that may have live sandboxes, if its Info says so.
type LiveRunner interface {
	OpenLive(ctx context.Context, spec executor.LiveSpec, checkpointDir string) (*executor.Live, error)
}

// sandboxHost is the live sandboxes on this worker.
type sandboxHost struct {
	*Worker
	saving   *semaphore.Weighted // bounds the snapshots being taken
	claimTTL atomic.Int64        // as the latest ticket had it
	cutOff   atomic.Bool         // the store has been silent for so long that the fleet may take this worker for dead
	keepers  sync.WaitGroup

	// lifetime bounds the writes that must not be given up while there is hope for them.
	lifetime context.Context
	giveUp   context.CancelFunc

	mu      sync.Mutex // guards the rest, and the fields of each sandbox that say so
	boxes   map[sandboxes.Key]*liveSandbox
	drainBy time.Time // when busy sandboxes are paused too; zero unless the worker is draining
}

func newSandboxHost(w *Worker) *sandboxHost {
	h := &sandboxHost{Worker: w, saving: semaphore.NewWeighted(int64(w.cfg.Slots)), boxes: map[sandboxes.Key]*liveSandbox{}}
	h.lifetime, h.giveUp = context.WithCancel(context.Background())
	return h
}

func (h *sandboxHost) has(key sandboxes.Key) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.boxes[key] != nil
}

func (h *sandboxHost) all() []*liveSandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(h.boxes)), func(b *liveSandbox) bool { return !b.started })
}

// use returns a running sandbox, which is not idle until done is called. It waits for one that
// is being started or paused, and is errNotHere if there is none then.
func (h *sandboxHost) use(ctx context.Context, key sandboxes.Key) (box *liveSandbox, done func(), _ error) {
	for {
		h.mu.Lock()
		box = h.boxes[key]
		if box == nil {
			h.mu.Unlock()
			return nil, nil, errNotHere
		}
		transit := box.transit
		if transit == nil {
			box.users++
		}
		h.mu.Unlock()
		if transit == nil {
			wait.Notify(box.wake)
			return box, sync.OnceFunc(box.release), nil
		}
		select {
		case <-transit:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

// serve answers a dispatcher's requests about the life of a sandbox.
func (h *sandboxHost) serve(mux *relay.Mux) {
	relay.Handle(mux, sandboxes.HaltVerb, h.haltOnRequest)
	relay.Handle(mux, sandboxes.SnapshotVerb, h.snapshotOnRequest)
	relay.Handle(mux, sandboxes.RecheckVerb, func(ctx context.Context, key sandboxes.Key) (struct{}, error) {
		h.mu.Lock()
		box := h.boxes[key]
		started := box != nil && box.started
		if box != nil {
			box.checked = time.Time{}
		}
		h.mu.Unlock()
		if started {
			box.recheck(ctx)
			wait.Notify(box.wake)
		}
		return struct{}{}, nil
	})
}

// watchContact freezes every sandbox before the fleet can take this worker for dead, and so
// before anybody can resume one elsewhere. Each is thawed once its record shows that it is
// still this worker's.
func (h *sandboxHost) watchContact(ctx context.Context) {
	var freezing sync.WaitGroup // one that is slow must not hold up the others
	defer freezing.Wait()
	heard := time.Now()
	wait.Every(ctx, watchEvery, func(ctx context.Context) {
		ttl, asked := time.Duration(h.claimTTL.Load()), time.Now()
		h.mu.Lock()
		empty, draining := len(h.boxes) == 0, !h.drainBy.IsZero()
		h.mu.Unlock()
		if empty {
			heard = asked
			h.cutOff.Store(false)
		}
		if asked.Sub(heard) < ttl/8 {
			return
		}
		ping, cancel := context.WithTimeout(ctx, ttl/4)
		defer cancel()
		err := h.cfg.Store.Sandboxes.Ping(ping)
		silence := time.Since(heard) // also if it is this process that stood still
		if err == nil {
			heard = asked
		}
		h.cutOff.Store(err != nil && silence > ttl/2)
		if silence > ttl/2 {
			for _, box := range h.all() {
				if box.distrust() {
					freezing.Go(func() { box.freeze(true) })
				}
			}
		}
		if draining && err != nil && silence > 2*ttl {
			h.giveUp()
		}
	})
}

// watchMemory pauses sandboxes while the node is short of what they hold. Each holds only what it
// uses, so that many idle ones fit.
func (h *sandboxHost) watchMemory(ctx context.Context) {
	wait.Every(ctx, watchEvery, func(ctx context.Context) {
		for crowded, overdrawn := h.capacity.pressure(); crowded; crowded, overdrawn = h.capacity.pressure() {
			box := h.victim(overdrawn)
			if box == nil || !box.pauseUnasked(ctx, pause{reason: "its node needed the memory", force: overdrawn}) {
				return
			}
		}
	})
}

// victim returns the sandbox that has been idle for longest, or else if need be the largest.
func (h *sandboxHost) victim(evenBusy bool) *liveSandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	var idlest, largest *liveSandbox
	for _, box := range h.boxes {
		if box.transit != nil || time.Now().Before(box.retryAt) {
			continue
		}
		if box.users == 0 && (idlest == nil || box.lastUsed.Before(idlest.lastUsed)) {
			idlest = box
		}
		if largest == nil || box.held.memoryMB > largest.held.memoryMB {
			largest = box
		}
	}
	if idlest == nil && evenBusy {
		return largest
	}
	return idlest
}

// drain has each sandbox paused once it is idle, or at the latest after patience.
func (h *sandboxHost) drain(patience time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.drainBy = time.Now().Add(patience)
	for _, box := range h.boxes {
		box.retryAt = time.Time{}
		wait.Notify(box.wake)
	}
}

// wait returns once a drained host has no sandbox left.
func (h *sandboxHost) wait() {
	h.keepers.Wait()
	h.giveUp()
}

// isNotHere reports whether err says that a sandbox has left this worker.
func isNotHere(err error) bool {
	return errors.Is(err, errNotHere) || errors.Is(err, sandboxes.ErrMoved)
}
