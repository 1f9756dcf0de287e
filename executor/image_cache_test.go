package executor

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/must"
)

// fakePuller has images of one byte each, which take a second to pull.
type fakePuller struct {
	fakeBackend
	holders map[string]int // of those that it has
	pulls   int
}

func (b *fakePuller) Pull(ctx context.Context, pin ImagePin, maxBytes int64) (Pulled, error) {
	if err := pause(ctx, time.Second); err != nil {
		return Pulled{}, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pulls++
	if _, has := b.holders[pin.Name]; !has && maxBytes == 0 {
		return Pulled{}, ErrImageTooLarge
	}
	b.holders[pin.Name]++
	return Pulled{Image: Image{Ref: pin.Name}, Pin: pin, Release: func() { b.with(func() { b.holders[pin.Name]-- }) }}, nil
}

func (b *fakePuller) Trim(_ context.Context, maxBytes int64) (PulledImages, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.holders, func(_ string, holders int) bool { return holders == 0 && int64(len(b.holders)) > maxBytes })
	return PulledImages{Bytes: int64(len(b.holders)), Names: slices.Sorted(maps.Keys(b.holders))}, nil
}

func (b *fakePuller) state() (pulls, held int) {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, holders := range b.holders {
		held += holders
	}
	return b.pulls, held
}

// withPuller runs a test on a fake clock, with a cache of two images. None may be held after it.
func withPuller(t *testing.T, test func(*testing.T, *Executor, *fakePuller)) {
	synctest.Test(t, func(t *testing.T) {
		b := &fakePuller{holders: map[string]int{}}
		e := must.Get(New(t.Context(), Config{Backend: b, ImageCacheBytes: 2, Languages: map[string]Language{"bash": DefaultLanguages()["bash"]}}))
		ctx, stop := context.WithCancel(t.Context())
		var maintaining sync.WaitGroup
		maintaining.Go(func() { e.Maintain(ctx) })
		defer func() {
			stop()
			maintaining.Wait()
			if _, held := b.state(); held != 0 {
				t.Errorf("%d images are held after the end", held)
			}
		}()
		test(t, e, b)
	})
}

func use(t *testing.T, e *Executor, name string) (release func()) {
	t.Helper()
	_, _, release, err := e.useImage(t.Context(), ImagePin{Name: name})
	must.Do(t, err)
	return release
}

func TestAPullOutlastsItsJobAndServesTheNext(t *testing.T) {
	withPuller(t, func(t *testing.T, e *Executor, b *fakePuller) {
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		var waiting sync.WaitGroup
		for name := range strings.FieldsSeq("a a a b c d") {
			waiting.Go(func() {
				if _, _, _, err := e.useImage(impatient, ImagePin{Name: name}); err == nil {
					t.Error("a job waited beyond its context")
				}
			})
		}
		synctest.Wait()
		_, _, _, _ = e.useImage(impatient, ImagePin{Name: "unwanted"}) // it gives up before its turn
		waiting.Wait()
		release := use(t, e, "docker.io/library/a:latest")
		defer release()
		time.Sleep(5 * time.Second)
		if pulls, _ := b.state(); pulls != maxPulls {
			t.Errorf("%d pulls of %d images", pulls, maxPulls)
		}
	})
}

func TestANameIsLookedUpAgainAndAnIdleImageIsGivenBack(t *testing.T) {
	withPuller(t, func(t *testing.T, e *Executor, b *fakePuller) {
		long := use(t, e, "a")
		time.Sleep(imageFresh + time.Second)
		use(t, e, "a")()
		if pulls, held := b.state(); pulls != 2 || held != 2 {
			t.Errorf("%d pulls, of which %d are held", pulls, held)
		}
		long()
		time.Sleep(imageFresh + 2*reapEvery)
		if _, held := b.state(); held != 0 || len(e.Stats().Images) != 1 {
			t.Errorf("%d are held, and the node has %q", held, e.Stats().Images)
		}
	})
}

func TestImagesInUseStayAndThenNoMoreArePulled(t *testing.T) {
	withPuller(t, func(t *testing.T, e *Executor, _ *fakePuller) {
		releases := []func(){use(t, e, "a"), use(t, e, "b"), use(t, e, "c")}
		if _, _, _, err := e.useImage(t.Context(), ImagePin{Name: "d"}); err == nil || isVerdict(err) || !strings.Contains(err.Error(), "--max-image-cache") {
			t.Errorf("with a full cache: %v", err)
		}
		releases[0]()
		releases[1]()
		defer releases[2]()
		use(t, e, "d")()
		if got, want := e.Stats().Images, []string{"docker.io/library/c:latest", "docker.io/library/d:latest"}; !slices.Equal(got, want) {
			t.Errorf("the node has %q, want %q", got, want)
		}
	})
}
