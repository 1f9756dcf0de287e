package blobs

import (
	"errors"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
)

func TestACheckpointOutlastsTheRetentionAndTheWorkspaceThatStoredItFirst(t *testing.T) {
	c, d, a := newCollecting(t)
	ctx := t.Context()
	must.Get(save(ctx, a, "one", letters("ab")...))
	hold := a.NewLastingHold("t")
	manifest := Manifest{Blobs: []string{must.Get(hold.Put(ctx, []byte("a"))).Digest}}
	digest := must.Get(hold.Put(ctx, must.Get(store.EncodeAs(store.LiveFormat, manifest)))).Digest
	must.Do(t, a.KeepCheckpoints(ctx, "t", "box", 1, time.Now().Add(3*time.Hour), digest))
	hold.Release(ctx)
	c.leaves(2*time.Hour, "a")
	must.Do(t, d.Prune(ctx, time.Now().AddDate(1, 0, 0)))
	c.leaves(2*time.Hour, "a")

	root := must.Get(d.stream.Last(ctx, Blob{"t", sandboxName + store.Token("box")}.subject(headToken)))
	if err := store.Decode(root.Data, new(blobHead)); !errors.Is(err, store.ErrNewerFormat) {
		t.Errorf("an earlier release's collector would take the sandbox's head for a tombstone: %v", err)
	}
	c.leaves(4*time.Hour, "")
}
