package blobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/internal/store"
)

const (
	collectEvery = 500 * time.Millisecond
	recountEvery = 10 * time.Second
	// reindexEvery bounds how long an index can miss a head that went without a tombstone.
	reindexEvery = 24 * time.Hour
	// dropWidth is how many blobs are dropped at a time.
	dropWidth = 8
)

// Collector drops the content of workspaces and sandboxes once nothing needs it, and keeps the
// tenants' accounts true. Every dispatcher runs one, and any number may collect together.
//
// It reads the heads of the blobs' stream in order. A head that is rewritten moves to the end,
// so on reaching the end it knows them all as they were at one moment. A blob that no
// workspace, sandbox or [Hold] needed at that moment can only come back into use by a write of
// its head, and it is dropped on condition that there has been none.
type Collector struct {
	blobs      *Store
	workspaces *Workspaces
	contents   func(ctx context.Context, snapshot Blob) (digests []string, _ error)
	requests   chan chan struct{}

	// Only Run uses these.
	index             *blobIndex
	complete          bool // the index stands for one moment
	generation        uint64
	built, read       time.Time
	recounted, warned time.Time
}

// NewCollector returns a collector that does nothing until it is run. contents returns the
// blobs that a snapshot refers to.
func NewCollector(workspaces *Workspaces, contents func(ctx context.Context, snapshot Blob) (digests []string, _ error)) *Collector {
	return &Collector{blobs: workspaces.blobs, workspaces: workspaces, contents: contents, requests: make(chan chan struct{})}
}

// Collect returns once what was garbage when it was called has been dropped, or ctx ends.
func (c *Collector) Collect(ctx context.Context) {
	done := make(chan struct{})
	select {
	case c.requests <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// Fleet is what a [Collector] must know of the live nodes.
type Fleet interface {
	// Leads reports whether this node is the one that does the chores.
	Leads() bool
	// AllHold reports whether every node takes a [Hold] on what it saves.
	AllHold() bool
}

// Run follows the stream until ctx ends. It collects while it leads, and when asked. It drops
// nothing beside a node that takes no holds, which may be about to refer to any blob.
func (c *Collector) Run(ctx context.Context, fleet Fleet) {
	ticker := time.NewTicker(collectEvery)
	defer ticker.Stop()
	for asked := []chan struct{}(nil); ctx.Err() == nil; asked = c.awaitRound(ctx, ticker.C) {
		var err error
		switch {
		case !fleet.AllHold():
			c.index = nil // such a node leaves no tombstones either
		case len(asked) > 0 || fleet.Leads():
			err = c.round(ctx, time.Now())
		default:
			err = c.catchUp(ctx)
		}
		for _, done := range asked {
			close(done)
		}
		if err != nil && ctx.Err() == nil && time.Since(c.warned) > time.Minute {
			c.warned = time.Now()
			c.blobs.conn.Logger.WarnContext(ctx, "a chore failed and will be tried again", "chore", "drop unused files", "error", err)
		}
	}
}

// awaitRound returns when a round is due, with the callers who wait for it.
func (c *Collector) awaitRound(ctx context.Context, tick <-chan time.Time) (asked []chan struct{}) {
	select {
	case done := <-c.requests:
		asked = append(asked, done)
	case <-tick:
	case <-ctx.Done():
	}
	for {
		select {
		case done := <-c.requests:
			asked = append(asked, done)
		default:
			return asked
		}
	}
}

// catchUp reads on to the end of the stream.
func (c *Collector) catchUp(ctx context.Context) error {
	// Tombstones last for Grace, so an index that has been away for long may have missed some.
	generation := c.blobs.conn.Generation()
	c.complete = false
	if c.index == nil || generation != c.generation || time.Since(c.read) > Grace/2 || time.Since(c.built) > reindexEvery {
		c.index, c.generation, c.built, c.read = newBlobIndex(), generation, time.Now(), time.Now()
	}
	_, err := c.blobs.stream.Each(ctx, c.index.seq, store.BlobPrefix+"*.*."+headToken, func(msg *store.Message) {
		head, err := parseHead(msg)
		c.index.apply(msg.Subject, head, err != nil)
		c.read = time.Now()
	})
	if err != nil {
		return err
	}
	if c.blobs.conn.Generation() != generation {
		return fmt.Errorf("read the blobs' heads: %w", store.ErrUnavailable)
	}
	c.complete, c.read = true, time.Now()
	return nil
}

func (c *Collector) round(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, Grace/2)
	defer cancel()
	if err := c.catchUp(ctx); err != nil {
		return err
	}
	var errs []error
	for _, t := range c.index.tenants {
		errs = append(errs, c.endRoots(ctx, t, now), c.sweep(ctx, t))
	}
	for _, t := range c.index.tenants {
		if t.wanted > 0 {
			errs = append(errs, c.makeRoom(ctx, t))
		}
	}
	if now.Sub(c.recounted) >= recountEvery {
		c.recounted = now
		errs = append(errs, c.recount(ctx), c.removeTombstones(ctx, now))
	}
	return errors.Join(errs...)
}

// endRoots drops the workspaces and sandboxes that have expired, and the holds that have lapsed.
// Their snapshots are let go only once the index has read that, since a writer may come first.
func (c *Collector) endRoots(ctx context.Context, t *tenantBlobs, now time.Time) error {
	heads := map[string]blobHead{}
	for _, name := range t.ended(now) {
		head := t.roots[name]
		if w := head.Workspace; w != nil && len(w.Waiting) > 0 {
			if now.Before(t.awaited[name]) {
				continue
			}
			expired, err := c.workspaces.expired(ctx, store.FromToken(t.token), w)
			if err != nil || !expired { // what cannot be told stays
				t.awaited[name] = now.Add(recountEvery)
				continue
			}
		}
		heads[name] = head
	}
	return c.drop(ctx, t, heads)
}

// sweep drops a tenant's garbage.
func (c *Collector) sweep(ctx context.Context, t *tenantBlobs) error {
	if !c.complete || c.index.tenants[t.token] != t {
		return nil
	}
	if err := c.listSnapshots(ctx, t); errors.Is(err, store.ErrSuperseded) {
		return nil
	} else if err != nil {
		return err
	}
	heads := map[string]blobHead{}
	for _, blob := range t.garbage() {
		heads[blob.name] = blobHead{seq: blob.seq, Charged: blob.charged}
	}
	return c.drop(ctx, t, heads)
}

// listSnapshots counts the blobs of the snapshots that are new to the index. It is
// [store.ErrSuperseded] if one has gone since the index was read.
func (c *Collector) listSnapshots(ctx context.Context, t *tenantBlobs) error {
	for id, snapshot := range t.unlisted {
		if !t.blobs[id].whole { // the retention has taken it
			continue
		}
		contents := c.contents
		if snapshot.checkpoint {
			contents = c.blobs.manifestContents
		}
		digests, err := contents(ctx, Blob{store.FromToken(t.token), id})
		switch {
		case errors.Is(err, ErrNoBlob):
			return cmp.Or(c.reread(ctx, t, id), store.ErrSuperseded)
		case store.IsDamaged(err):
			// A list that is being dropped looks damaged too, and may be stored again.
			if head, err := c.blobs.headAt(ctx, t.subject(id)); err != nil {
				return err
			} else if head.seq != t.blobs[id].seq {
				return store.ErrSuperseded
			}
		case err != nil:
			return err
		}
		t.use(snapshot, digests...)
		delete(t.unlisted, id)
	}
	return nil
}

// drop removes the heads that are still as the index has them, with their parts, and brings
// the index up to date.
func (c *Collector) drop(ctx context.Context, t *tenantBlobs, heads map[string]blobHead) error {
	if len(heads) == 0 {
		return nil
	}
	var freed atomic.Int64
	var dropping errgroup.Group
	dropping.SetLimit(dropWidth)
	moved := make(chan string, len(heads))
	for name, head := range heads {
		dropping.Go(func() error {
			err := c.blobs.remove(ctx, t.subject(name), head)
			if errors.Is(err, store.ErrSuperseded) {
				moved <- name
				return nil
			} else if err == nil {
				freed.Add(head.Charged)
			}
			return err
		})
	}
	err := errors.Join(dropping.Wait(), c.blobs.refund(ctx, t.token, freed.Load()))
	close(moved)
	for name := range moved {
		err = errors.Join(err, c.reread(ctx, t, name))
	}
	return errors.Join(err, c.catchUp(ctx))
}

// reread takes a head out of the index if it has gone without a tombstone. Any other change
// is further on in the stream.
func (c *Collector) reread(ctx context.Context, t *tenantBlobs, name string) error {
	head, err := c.blobs.headAt(ctx, t.subject(name))
	if err == nil && head.seq == 0 {
		c.complete = false
		t.set(name, head)
	}
	return err
}

// removeTombstones also removes the parts that a node left when it died in dropping a blob.
func (c *Collector) removeTombstones(ctx context.Context, now time.Time) error {
	const most = 2000 // in one round
	removed := 0
	for subject, head := range c.index.tombstones {
		if now.Sub(head.used) < Grace || removed == most {
			continue
		}
		if err := c.blobs.purge(ctx, subject, head.seq+1); err != nil {
			return err
		}
		delete(c.index.tombstones, subject)
		removed++
	}
	return nil
}
