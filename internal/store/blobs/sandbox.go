package blobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
)

// sandboxName starts the name of a live sandbox's head.
const sandboxName = "sandbox"

var errLaterCheckpoints = store.KindOf(store.ErrSuperseded, "the sandbox has a later checkpoint")

// sandboxRoot says which checkpoints a live sandbox keeps. Its head is in [store.LiveFormat],
// beside which the collector of an earlier release drops none of the tenant's blobs.
type sandboxRoot struct {
	Manifests []string  `cbor:"1,keyasint"`
	Until     time.Time `cbor:"2,keyasint"`
	Version   uint64    `cbor:"3,keyasint"`
}

// Manifest is what a [Collector] reads of the blob that names a checkpoint. That blob is in
// [store.LiveFormat], and may have other fields.
type Manifest struct {
	Blobs []string `cbor:"1,keyasint"` // the digests of its content
}

// NewLastingHold is [Store.NewHold] for a checkpoint. What it stores outlasts the retention,
// and goes once no hold and no sandbox needs it.
func (s *Store) NewLastingHold(tenant string) *Hold {
	hold := s.NewHold(tenant)
	hold.state.lasting = true
	return hold
}

// KeepCheckpoints replaces what a sandbox keeps, and until when. It is [store.ErrSuperseded] if
// that is of a later version. Each manifest must be safe as it is called: under a [Hold], or kept
// by this sandbox or another. It takes nothing of the tenant's share, so that a full one does not
// keep a sandbox from letting go.
func (s *Store) KeepCheckpoints(ctx context.Context, tenant, sandbox string, version uint64, until time.Time, manifests ...string) error {
	if i := slices.IndexFunc(manifests, func(digest string) bool { return !Blob{Digest: digest}.valid() }); i >= 0 {
		return fmt.Errorf("keep checkpoint %.70q: %w", manifests[i], ErrNoBlob)
	}
	var head blobHead
	if len(manifests) > 0 {
		head = blobHead{Lasting: true, Sandbox: &sandboxRoot{Manifests: manifests, Until: until.UTC(), Version: version}}
	}
	for subject := (Blob{tenant, sandboxName + store.Token(sandbox)}).subject(headToken); ; {
		old, err := s.headAt(ctx, subject)
		if err != nil {
			return err
		}
		if old.Sandbox != nil && old.Sandbox.Version > version {
			return errLaterCheckpoints
		}
		head.seq = old.seq
		if err := s.updateHead(ctx, subject, head); !errors.Is(err, store.ErrSuperseded) {
			return err
		}
	}
}

// manifestContents returns the blobs that a manifest refers to.
func (s *Store) manifestContents(ctx context.Context, blob Blob) ([]string, error) {
	data, err := s.Get(ctx, blob)
	if err != nil {
		return nil, err
	}
	var manifest Manifest
	err = store.DecodeUpTo(store.LiveFormat, data, &manifest)
	return manifest.Blobs, err
}

// outlast moves a lasting head to the end of the stream, so that [Store.Prune] does not
// read it each time. Where there is no room for that, it stays where it is.
func (s *Store) outlast(ctx context.Context, subject string, head blobHead) error {
	if err := s.updateHead(ctx, subject, head); !errors.Is(err, store.ErrFull) {
		return err
	}
	return nil
}
