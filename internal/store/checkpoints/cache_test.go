package checkpoints

import (
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
)

func exists(dir string) bool {
	_, err := os.Stat(dir)
	return err == nil
}

func TestTheCacheKeepsWhatIsInUseAndThenTheLatest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t.TempDir())
		defer c.close()
		add := func(digest string) (dir string, release func()) {
			time.Sleep(time.Second)
			dir = must.Get(c.newDir())
			return dir, c.adopt(blobs.Blob{Digest: digest}, dir, cacheBytes/3)
		}
		held, release := add("a")
		var idle []string
		for _, digest := range []string{"b", "c", "d"} {
			dir, release := add(digest)
			release()
			idle = append(idle, dir)
		}
		if !exists(held) || exists(idle[0]) || !exists(idle[1]) {
			t.Error("it did not evict the oldest that is idle")
		}
		dir, releaseAgain, err := c.provide(t.Context(), blobs.Blob{Digest: "a"}, func(string) (int64, error) { return 0, errors.New("it was read back") })
		must.Do(t, err)
		if dir != held {
			t.Errorf("it gave %s for %s", dir, held)
		}
		release()
		release()
		time.Sleep(cacheIdle + time.Minute)
		if !exists(held) || exists(idle[1]) || exists(idle[2]) {
			t.Error("it did not evict just those that are idle")
		}
		releaseAgain()
	})
}

func TestAFailedFetchLeavesTheNextToTry(t *testing.T) {
	c := newCache(t.TempDir())
	defer c.close()
	var partial string
	_, _, err := c.provide(t.Context(), blobs.Blob{}, func(dir string) (int64, error) {
		partial = dir
		return 0, errors.New("broken")
	})
	if err == nil || exists(partial) || len(c.entries) > 0 {
		t.Errorf("after %v it keeps %v", err, c.entries)
	}
	dir, release, err := c.provide(t.Context(), blobs.Blob{}, func(string) (int64, error) { return 1, nil })
	must.Do(t, err)
	release()
	if !exists(dir) {
		t.Error("the second try left no folder")
	}
}

func TestANodeRemovesOnlyTheFoldersOfDeadOnes(t *testing.T) {
	parent := t.TempDir()
	alive, dead := newCache(parent), newCache(parent)
	kept, left := must.Get(alive.newDir()), must.Get(dead.newDir())
	must.Do(t, dead.folder.lock.Close()) // as its death would
	newCache(parent)
	if !exists(kept) || exists(left) {
		t.Errorf("the live node's folder is there: %t; the dead one's: %t", exists(kept), exists(left))
	}
	alive.close()
	if _, err := alive.newDir(); err == nil || len(must.Get(os.ReadDir(parent))) > 0 {
		t.Errorf("a closed cache has a folder, or makes one: %v", err)
	}
}
