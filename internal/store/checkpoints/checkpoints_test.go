package checkpoints

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"go.uber.org/goleak"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/store/storetest"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type files map[string][]byte

// fleet returns a dispatcher and two workers.
func fleet(t *testing.T, layout store.Layout) (d, a, b *Store) {
	t.Parallel()
	return storetest.Fleet(t, layout, func(conn *store.Conn) *Store {
		s := New(blobs.New(conn))
		s.cache.parent = t.TempDir()
		t.Cleanup(s.Close)
		return s
	})
}

// save stores a checkpoint that a sandbox keeps for an hour.
func save(t *testing.T, s *Store, sandbox string, content files) (digest string, _ error) {
	dir := must.Get(s.NewDir())
	for name, data := range content {
		must.Do(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	err := s.Save(t.Context(), "t", dir, func(saved string) error {
		digest = saved
		return s.Keep(t.Context(), "t", sandbox, 1, time.Now().Add(time.Hour), digest)
	})
	return digest, err
}

// has checks a checkpoint's files, and returns the folder that they were in.
func has(t *testing.T, s *Store, digest string, want files) string {
	t.Helper()
	dir, release, err := s.Fetch(t.Context(), "t", digest)
	if err != nil {
		t.Error(err)
		return ""
	}
	defer release()
	if entries := must.Get(os.ReadDir(dir)); len(entries) != len(want) {
		t.Errorf("it has %v", entries)
	}
	for name, data := range want {
		if !bytes.Equal(must.Get(os.ReadFile(filepath.Join(dir, name))), data) {
			t.Errorf("%s has changed", name)
		}
	}
	return dir
}

func used(t *testing.T, s *Store) int64 {
	size, _, err := s.blobs.Usage(t.Context())
	must.Do(t, err)
	return size
}

type leader struct{}

func (leader) Leads() bool   { return true }
func (leader) AllHold() bool { return true }

// collecting runs a collector for as long as the test.
func collecting(t *testing.T, d *Store) *blobs.Collector {
	c := blobs.NewCollector(blobs.NewWorkspaces(d.blobs, nil), nil)
	var running sync.WaitGroup
	running.Go(func() { c.Run(t.Context(), leader{}) })
	t.Cleanup(running.Wait)
	return c
}

func TestACheckpointComesBackOnAnotherNode(t *testing.T) {
	d, a, b := fleet(t, store.Layout{})
	content := files{"pages": slices.Concat(storetest.Noise(1, 2<<20), make([]byte, 5<<20), []byte("end")), "empty": nil, "small": []byte("x")}
	digest := must.Get(save(t, a, "one", content))
	if size := used(t, d); size > 3<<20 {
		t.Errorf("2 MiB and some zeros take %d bytes", size)
	}
	dirs := make([]string, 4)
	var fetching sync.WaitGroup
	for i := range dirs {
		fetching.Go(func() { dirs[i] = has(t, b, digest, content) })
	}
	fetching.Wait()
	if len(slices.Compact(dirs)) != 1 {
		t.Error("callers did not share one folder")
	}
	for name, want := range content {
		if !bytes.Equal(must.Get(io.ReadAll(must.Get(d.Open(t.Context(), "t", digest, name)))), want) {
			t.Errorf("%s has changed in a stream", name)
		}
	}
	if _, err := d.Open(t.Context(), "t", digest, "other"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a file that it lacks: %v", err)
	}
	if _, _, err := b.Fetch(t.Context(), "another tenant", digest); !errors.Is(err, blobs.ErrNoBlob) {
		t.Errorf("another tenant's: %v", err)
	}
}

func TestContentThatHasMovedIsNotStoredAgain(t *testing.T) {
	d, a, b := fleet(t, store.Layout{})
	pages := storetest.Noise(1, 12<<20)
	must.Get(save(t, a, "one", files{"pages": pages}))
	before := used(t, d)
	must.Get(save(t, b, "two", files{"pages": slices.Concat(storetest.Noise(2, 4096), pages)}))
	if added := used(t, d) - before; added > maxChunk {
		t.Errorf("one more page took %d bytes", added)
	}
}

func TestACheckpointLastsAsLongAsAnySandboxKeepsIt(t *testing.T) {
	d, a, b := fleet(t, store.Layout{})
	ctx, c := t.Context(), collecting(t, d)
	collect := func() {
		c.Collect(ctx)
		must.Do(t, d.blobs.Prune(ctx, time.Now().AddDate(1, 0, 0)))
	}
	exists := func(digest string) bool {
		file, err := d.Open(ctx, "t", digest, "pages")
		if errors.Is(err, blobs.ErrNoBlob) {
			return false
		}
		must.Do(t, err)
		must.Get(io.Copy(io.Discard, file))
		return true
	}
	first := files{"pages": storetest.Noise(1, 100<<10), "same": []byte("same")}
	forked := must.Get(save(t, a, "parent", first))
	must.Do(t, d.Keep(ctx, "t", "child", 2, time.Now().Add(time.Hour), forked))
	if err := a.Keep(ctx, "t", "child", 1, time.Time{}); !errors.Is(err, store.ErrSuperseded) {
		t.Errorf("a call that comes late: %v", err)
	}
	later := must.Get(save(t, a, "parent", files{"pages": storetest.Noise(2, 100<<10), "same": []byte("same")}))
	collect()
	if !exists(later) {
		t.Error("the retention took a sandbox's checkpoint")
	}
	must.Do(t, d.Keep(ctx, "t", "parent", 2, time.Time{}))
	collect()
	if exists(later) {
		t.Error("a checkpoint outlasts its sandbox")
	}
	has(t, b, forked, first)
	must.Do(t, d.Keep(ctx, "t", "child", 3, time.Now().Add(-time.Second), forked))
	collect()
	if size := used(t, d); exists(forked) || size > 10<<10 {
		t.Errorf("%d bytes are left after the last sandbox's time", size)
	}
}

func TestACheckpointIsSafeUntilItsCommitReturns(t *testing.T) {
	d, a, b := fleet(t, store.Layout{})
	ctx, c := t.Context(), collecting(t, d)
	content, dir, refused := files{"pages": storetest.Noise(1, 100<<10)}, must.Get(a.NewDir()), errors.New("refused")
	must.Do(t, os.WriteFile(filepath.Join(dir, "pages"), content["pages"], 0o600))
	err := a.Save(ctx, "t", dir, func(digest string) error {
		c.Collect(ctx)
		has(t, b, digest, content)
		return refused
	})
	c.Collect(ctx)
	if size := used(t, d); !errors.Is(err, refused) || size > 10<<10 {
		t.Errorf("after %v, %d bytes are left", err, size)
	}
}

func TestAFullStoreLosesNothing(t *testing.T) {
	d, a, b := fleet(t, store.Layout{MaxBytes: 40 << 20})
	collecting(t, d)
	content := files{"pages": storetest.Noise(1, 1<<20)}
	digest := must.Get(save(t, a, "one", content))
	if _, err := save(t, a, "one", files{"pages": storetest.Noise(2, 6<<20)}); !errors.Is(err, blobs.ErrFull) {
		t.Errorf("over the tenant's share: %v", err)
	}
	has(t, b, digest, content)
	if dirs := must.Get(os.ReadDir(a.cache.folder.path)); len(dirs) != 1 {
		t.Errorf("the node keeps %v", dirs)
	}
}

func TestAManifestIsNotTrusted(t *testing.T) {
	_, a, _ := fleet(t, store.Layout{})
	ctx := t.Context()
	whole := must.Get(a.manifest(ctx, "t", must.Get(save(t, a, "one", files{"a": []byte("four")}))))
	for name, f := range map[string]file{
		"a path": {Name: "../a"}, "a folder": {Name: "a/b"}, "no such blob": {"a", []chunk{{1, 4}}},
		"a huge chunk": {"a", []chunk{{0, 1 << 30}}}, "another size": {"a", []chunk{{0, 5}}},
	} {
		forged := must.Get(a.blobs.Put(ctx, "t", must.Get(store.EncodeAs(store.LiveFormat, manifest{whole.Manifest, []file{f}}))))
		if _, _, err := a.Fetch(ctx, "t", forged.Digest); !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}
	dir := must.Get(a.NewDir())
	must.Do(t, os.Symlink("elsewhere", filepath.Join(dir, "link")))
	if err := a.Save(ctx, "t", dir, func(string) error { return nil }); err == nil {
		t.Error("a link was stored")
	}
}

// BenchmarkCheckpoint stores and fetches 100 MiB, a third of it noise, on a server that syncs each write.
func BenchmarkCheckpoint(b *testing.B) {
	broker := storetest.Broker(b, server.Options{JetStream: true, SyncAlways: true})
	conn := storetest.Connect(b, broker, "d", audit.Dispatcher)
	must.Do(b, conn.Provision(b.Context(), store.Layout{}))
	s := New(blobs.New(conn))
	s.cache.parent, s.cache.most = b.TempDir(), 0
	defer s.Close()
	var digest string
	var seed byte
	saving := func(b *testing.B, changes bool) {
		for b.Loop() {
			b.StopTimer()
			if changes {
				seed++
			}
			pages := storetest.Noise(seed, 100<<20)
			for at := 0; at < len(pages); at += 4096 {
				clear(pages[at+4096/3 : at+4096])
			}
			dir := must.Get(s.NewDir())
			must.Do(b, os.WriteFile(filepath.Join(dir, "pages"), pages, 0o600))
			b.StartTimer()
			must.Do(b, s.Save(b.Context(), "t", dir, func(saved string) error {
				digest = saved
				return s.Keep(b.Context(), "t", "one", 1, time.Now().Add(time.Hour), digest)
			}))
		}
	}
	b.Run("new", func(b *testing.B) { saving(b, true) })
	b.Run("unchanged", func(b *testing.B) { saving(b, false) })
	b.Run("fetch", func(b *testing.B) {
		for b.Loop() {
			_, release, err := s.Fetch(b.Context(), "t", digest)
			must.Do(b, err)
			release()
		}
	})
}
