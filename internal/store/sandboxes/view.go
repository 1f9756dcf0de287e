package sandboxes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// MaxListedEnded bounds the ended sandboxes that a view remembers.
	MaxListedEnded = 10_000
	// lookEvery is how soon a view finds that the stream may have lost something.
	lookEvery = 200 * time.Millisecond
)

// View is a dispatcher's copy of every sandbox's standing, which may trail the store. It is
// safe for concurrent use.
type View struct {
	store *Store

	mu      sync.Mutex // guards the rest
	index   *index
	changed chan struct{} // closed and replaced whenever the index moves on
}

// index is the sandboxes up to a sequence.
type index struct {
	seq     uint64
	tenants map[string]map[string]*Sandbox
	open    map[Key]*Sandbox // those that have not ended
	ended   []*Sandbox       // oldest first
}

func newIndex() *index {
	return &index{tenants: map[string]map[string]*Sandbox{}, open: map[Key]*Sandbox{}}
}

// NewView returns a view that is empty until it is run.
func (s *Store) NewView() *View {
	return &View{store: s, index: newIndex(), changed: make(chan struct{})}
}

func (x *index) apply(r *record) {
	box := x.open[r.key()]
	switch {
	case r.Type == audit.Created:
		box = r.sandbox()
	case box == nil:
		return
	default:
		box = box.after(&r.Event)
	}
	if x.tenants[box.Tenant] == nil {
		x.tenants[box.Tenant] = map[string]*Sandbox{}
	}
	x.tenants[box.Tenant][box.ID], x.open[box.Key] = box, box
	if box.State == jobs.SandboxEnded {
		delete(x.open, box.Key)
		x.ended = append(x.ended, box)
	}
	if len(x.ended) > MaxListedEnded {
		x.forgetOldest()
	}
}

func (x *index) forgetOldest() {
	if oldest := x.ended[0]; x.tenants[oldest.Tenant][oldest.ID] == oldest { // or else its id is in use again
		delete(x.tenants[oldest.Tenant], oldest.ID)
	}
	x.ended[0], x.ended = nil, x.ended[1:]
}

// Run follows the store until ctx ends, and calls changed whenever the view has.
func (v *View) Run(ctx context.Context, changed func()) {
	for ctx.Err() == nil {
		if err := v.follow(ctx, changed); ctx.Err() == nil {
			v.store.conn.Logger.DebugContext(ctx, "reading the sandboxes again", "error", err)
			wait.For(ctx, lookEvery)
		}
	}
}

// follow builds a new index, puts it in place once it has caught up, and keeps it so until
// JetStream may have lost something.
func (v *View) follow(ctx context.Context, changed func()) error {
	generation := v.store.conn.Generation()
	consumer, err := v.reader(ctx)
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(256), jetstream.PullExpiry(2*time.Second),
		jetstream.PullHeartbeat(time.Second), jetstream.WithMessagesErrOnMissingHeartbeat(true))
	if err != nil {
		return err
	}
	defer messages.Stop()
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	defer context.AfterFunc(ctx, messages.Stop)()
	watching.Go(func() {
		wait.Every(ctx, lookEvery, func(context.Context) {
			if v.store.conn.Generation() != generation {
				cancel()
			}
		})
	})
	fresh, behind := newIndex(), consumer.CachedInfo().NumPending > 0
	update := func(change func()) {
		v.mu.Lock()
		change()
		if !behind {
			v.index = fresh
			close(v.changed)
			v.changed = make(chan struct{})
		}
		v.mu.Unlock()
		changed()
	}
	update(func() {})
	for delivery := uint64(1); ; delivery++ {
		msg, err := messages.Next()
		if err != nil {
			return err
		}
		meta, err := msg.Metadata()
		if err != nil || meta.Sequence.Consumer != delivery {
			return cmp.Or(err, fmt.Errorf("delivery %d was lost", delivery))
		}
		behind = behind && meta.NumPending > 0
		r, err := decodeRecord(meta.Sequence.Stream, msg.Subject(), msg.Data())
		if err != nil {
			v.store.conn.Logger.ErrorContext(ctx, "passing over a record of a sandbox", "error", err)
		}
		update(func() {
			fresh.seq = meta.Sequence.Stream
			if r != nil {
				fresh.apply(r)
			}
		})
	}
}

// reader creates a consumer of every record that changes a standing. It lapses by itself.
func (v *View) reader(ctx context.Context) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, store.TryTimeout)
	defer cancel()
	const all = store.SandboxPrefix + "*.*."
	return v.store.conn.JetStream.CreateConsumer(ctx, store.SandboxStream, jetstream.ConsumerConfig{
		FilterSubjects: []string{all + createdKind, all + stateKind, all + endedKind},
		AckPolicy:      jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
	})
}

// Await returns once the view has a sandbox's creation, and all that came before it.
func (v *View) Await(ctx context.Context, box *Sandbox) error { return v.await(ctx, box.Origin) }

// CatchUp returns once the view has all that a tenant's sandboxes had done when it was called.
func (v *View) CatchUp(ctx context.Context, tenant string) error {
	var last uint64
	for _, kind := range []string{createdKind, stateKind, endedKind} {
		msg, err := v.store.stream.Last(ctx, store.SandboxPrefix+store.Token(tenant)+".*."+kind)
		if err == nil {
			last = max(last, msg.Sequence)
		} else if !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return v.await(ctx, last)
}

func (v *View) await(ctx context.Context, seq uint64) error {
	for {
		v.mu.Lock()
		at, changed := v.index.seq, v.changed
		v.mu.Unlock()
		if at >= seq {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("read the sandboxes: %w: %w", store.ErrUnavailable, ctx.Err())
		}
	}
}

// Get returns a sandbox, or nil if it has ended or the view has yet to hear of it.
func (v *View) Get(key Key) *Sandbox {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.index.open[key]
}

// Open returns every sandbox that has not ended, in no order.
func (v *View) Open() []*Sandbox {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Values(v.index.open))
}

// Len returns how many sandboxes have not ended.
func (v *View) Len() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.index.open)
}

// Of returns those of a tenant's sandboxes that match, in no order.
func (v *View) Of(tenant string, match func(*Sandbox) bool) (found []*Sandbox) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, box := range v.index.tenants[tenant] {
		if match(box) {
			found = append(found, box)
		}
	}
	return found
}

// OpenOf returns those of a tenant's sandboxes that have not ended, in no order.
func (v *View) OpenOf(tenant string) []*Sandbox {
	return v.Of(tenant, func(box *Sandbox) bool { return box.State != jobs.SandboxEnded })
}

// Forget drops the sandboxes that ended before a time.
func (v *View) Forget(before time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for len(v.index.ended) > 0 && v.index.ended[0].Since.Before(before) {
		v.index.forgetOldest()
	}
}
