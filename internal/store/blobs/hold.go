package blobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// anyHold is the Holder of a blob that more than one hold has stored. It is safe from a
// [Collector] for as long as any hold lasts that is older than its head.
const anyHold = "*"

// errHoldLapsed is what a node finds that stood still for [Grace] with a hold.
var errHoldLapsed = fmt.Errorf("%w: the hold on the files being saved has lapsed", store.ErrUnavailable)

// Hold keeps a [Collector] from blobs that no workspace refers to yet. A writer stores its
// blobs through one, writes the workspace, and only then releases it. It writes nothing until
// it is used, and lapses [Grace] after its last use. It is safe for concurrent use.
type Hold struct {
	blobs  *Store
	tenant string

	mu      sync.Mutex // guards the rest
	name    string     // in its subject; empty until it is stored
	state   holdState
	seq     uint64
	written time.Time
}

// holdState is a hold as it is stored, in the head of a blob that has no parts.
type holdState struct {
	ID       string `cbor:"1,keyasint"`
	Since    uint64 `cbor:"2,keyasint,omitempty"` // the sequence of its first head, unless this is that
	Snapshot string `cbor:"3,keyasint,omitempty"`

	lasting bool // see [Store.NewLastingHold]
}

// holdNames lends out the names under which a node stores holds. They are used again, so
// that holds leave few subjects behind.
type holdNames struct {
	mu   sync.Mutex
	free []string
}

func (n *holdNames) take() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.free) == 0 {
		return "hold" + store.Token(jobs.NewID())
	}
	name := n.free[len(n.free)-1]
	n.free = n.free[:len(n.free)-1]
	return name
}

func (n *holdNames) giveBack(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.free = append(n.free, name)
}

// NewHold returns a hold on none of a tenant's blobs. Call [Hold.Release].
func (s *Store) NewHold(tenant string) *Hold {
	return &Hold{blobs: s, tenant: tenant, state: holdState{ID: jobs.NewID()}}
}

// Put is [Store.Put] for a workspace's content, which is dropped as soon as no hold
// and no snapshot needs it.
func (h *Hold) Put(ctx context.Context, content []byte) (Blob, error) {
	blob := Of(h.tenant, content)
	if err := h.blobs.awaitDisk(ctx, int64(len(content)), h.Confirm); err != nil {
		return blob, err
	}
	h.mu.Lock()
	var err error
	if time.Since(h.written) >= h.blobs.renewAfter {
		err = h.write(ctx)
	}
	by := h.state
	h.mu.Unlock()
	if err != nil {
		return blob, err
	}
	return blob, h.blobs.put(ctx, blob, content, by)
}

// KeepSnapshot holds one snapshot with its content. That counts only if the caller then
// finds a workspace that still has it.
func (h *Hold) KeepSnapshot(ctx context.Context, id string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state.Snapshot = id
	return h.write(ctx)
}

// Confirm fails if the hold has lapsed, and otherwise makes it last for most of [Grace].
func (h *Hold) Confirm(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.name == "" || time.Since(h.written) < h.blobs.renewAfter {
		return nil
	}
	return h.write(ctx)
}

// write stores or renews the hold. The lock is held.
func (h *Hold) write(ctx context.Context) error {
	if h.name == "" {
		h.name = h.blobs.holdNames.take()
	}
	var unchanged []jetstream.PublishOpt
	if h.seq != 0 {
		unchanged = append(unchanged, store.IfLast(h.seq))
	}
	began := time.Now()
	seq, err := h.blobs.setHead(ctx, h.subject(), blobHead{Hold: &h.state}, unchanged...)
	if errors.Is(err, store.ErrSuperseded) {
		head, err := h.blobs.headAt(ctx, h.subject())
		if err != nil {
			return err
		}
		if head.Hold == nil || head.Hold.ID != h.state.ID {
			return errHoldLapsed
		}
		h.seq = head.seq // an earlier try was stored, and only its answer was lost
		return h.write(ctx)
	} else if err != nil {
		return err
	}
	h.state.Since = cmp.Or(h.state.Since, seq)
	h.seq, h.written = seq, began
	return nil
}

func (h *Hold) subject() string { return Blob{h.tenant, h.name}.subject(headToken) }

// Release ends the hold, even if ctx has ended. If that fails, the hold lapses.
func (h *Hold) Release(ctx context.Context) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.name == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), store.TryTimeout)
	defer cancel()
	if _, err := h.blobs.setHead(ctx, h.subject(), blobHead{}); err == nil {
		h.blobs.holdNames.giveBack(h.name)
	}
	h.name = ""
}

// holderOf returns the Holder that a head must have for a hold to rely on its blob. The zero
// hold stands for a user that no [Collector] knows of, such as a job's test set.
func (by holdState) holderOf(head blobHead) string {
	switch {
	case head.dropped():
		return by.ID
	case by.ID == "", head.Holder == "":
		return ""
	case head.Holder == by.ID:
		return by.ID
	default:
		return anyHold
	}
}

// covers reports whether a head as it stands lets a hold rely on its blob.
func (by holdState) covers(head blobHead) bool {
	return head.Holder == by.holderOf(head) && (head.Holder != anyHold || head.seq > by.Since) && (head.Lasting || !by.lasting)
}
