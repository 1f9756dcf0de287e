//go:build linux

package rootfs

import (
	"errors"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
)

func version(text string) testenv.Image {
	return testenv.Image{Files: map[string]string{"version": text}}
}

// pullVersion returns an image that is held until it is released or the test ends.
func pullVersion(t *testing.T, s *Store, pin executor.ImagePin, want string) *Pulled {
	t.Helper()
	pulled, err := s.Pull(t.Context(), pin, 1<<20)
	must.Do(t, err)
	t.Cleanup(func() { pulled.Store.Close() })
	if got := string(must.Get(os.ReadFile(filepath.Join(pulled.Dir, "version")))); got != want {
		t.Errorf("%+v is version %s, want %s", pin, got, want)
	}
	return pulled
}

func TestATagMovesAndAPinDoesNot(t *testing.T) {
	registry, s := testenv.NewImageRegistry(t), newStore(t, Config{})
	tag := executor.ImagePin{Name: registry.Push(t, "task:latest", version("1"))}
	pin := pullVersion(t, s, tag, "1").Pin
	downloads := registry.Downloads()
	pullVersion(t, newStore(t, s.cfg), tag, "1")
	if registry.Downloads() != downloads {
		t.Error("another process downloaded the image again")
	}

	registry.Push(t, "task:latest", version("2"))
	pullVersion(t, s, tag, "2")
	pullVersion(t, newStore(t, Config{}), pin, "1")
	_, err := newStore(t, Config{}).Pull(t.Context(), executor.ImagePin{Name: tag.Name, Digest: pin.Digest}, 1<<20)
	if _, bad := errors.AsType[*executor.BadImageError](err); !bad {
		t.Errorf("another image than the one that is pinned: %v", err)
	}

	registry.Fail(http.StatusNotImplemented)
	pullVersion(t, s, pin, "1")
	pullVersion(t, s, tag, "2")
	registry.Fail(http.StatusForbidden)
	if _, err := s.Pull(t.Context(), tag, 1<<20); err == nil {
		t.Error("an image that its registry now refuses came from the cache")
	}
}

func TestProcessesThatPullTogetherDownloadEachLayerOnce(t *testing.T) {
	registry, cfg := testenv.NewImageRegistry(t), newStore(t, Config{}).cfg
	tag := executor.ImagePin{Name: registry.Push(t, "task:1", version("1"))}
	const processes = 4
	var pulling sync.WaitGroup
	for range processes {
		s := newStore(t, cfg)
		pulling.Go(func() {
			if pulled, err := s.Pull(t.Context(), tag, 1<<20); err != nil {
				t.Error(err)
			} else {
				pulled.Release()
			}
			must.Get(s.Trim(t.Context(), math.MaxInt64))
		})
	}
	pulling.Wait()
	if n := registry.Downloads(); n > processes+1 { // each may read the configuration
		t.Errorf("%d downloads", n)
	}
}

func TestEvictionTakesTheOldestThatNobodyHolds(t *testing.T) {
	registry, s := testenv.NewImageRegistry(t), newStore(t, Config{})
	var names []string
	var images []*Pulled
	for i, text := range []string{"a", "b", "c"} {
		names = append(names, registry.Push(t, text+":1", version(text)))
		images = append(images, pullVersion(t, s, executor.ImagePin{Name: names[i]}, text))
		record := filepath.Join(images[i].Store.dir, recordName)
		if i > 0 {
			images[i].Release()
		}
		used := written.Add(time.Duration(i) * time.Hour)
		check(os.Chtimes(record, used, used))
	}
	if _, err := s.Pull(t.Context(), executor.ImagePin{Name: registry.Push(t, "d:1", version("d"))}, 0); !errors.Is(err, executor.ErrImageTooLarge) {
		t.Errorf("with no room: %v", err)
	}
	all := must.Get(s.Trim(t.Context(), math.MaxInt64))
	if left := must.Get(s.Trim(t.Context(), all.Bytes-1)); !slices.Equal(left.Names, []string{names[2], names[0]}) {
		t.Errorf("of %q, %q are left", all.Names, left.Names)
	}
	if left := must.Get(s.Trim(t.Context(), 0)); !slices.Equal(left.Names, names[:1]) {
		t.Errorf("%q are left, and only the first is held", left.Names)
	}
	images[0].Release()
	left := must.Get(s.Trim(t.Context(), 0))
	if files := must.Get(filepath.Glob(s.cfg.CacheDir + "/*/*")); left.Bytes != 0 || len(files) > 0 {
		t.Errorf("%d bytes are left, and %q", left.Bytes, files)
	}
}
