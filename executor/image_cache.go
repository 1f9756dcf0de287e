package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/sanitize"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// This file pulls the images that jobs name, and holds them while they are in use.

const (
	// imageFresh is how long a name stands for the image that it was found to have. Until then
	// the image is held too, so that a run of jobs pays for it once.
	imageFresh  = 5 * time.Minute
	pullTimeout = 30 * time.Minute
	maxPulls    = 4 // at a time
)

// imageCache is an executor's named images.
type imageCache struct {
	backend                Puller // nil if it takes none
	pool                   *pool
	log                    *slog.Logger
	imageBytes, cacheBytes int64
	pulls                  chan struct{}
	trimming               sync.Mutex

	mu     sync.Mutex // guards the rest
	latest map[ImagePin]*heldImage
	names  []string // of those on the node's disk
}

// heldImage is one pull, and then its image. The backend holds that until it has no users and
// is no longer the latest of its name.
type heldImage struct {
	asked ImagePin
	users int

	done     chan struct{} // closed once the rest is set
	pulled   Pulled
	err      error
	pulledAt time.Time // zero unless it succeeded
}

func newImageCache(cfg Config, p *pool, log *slog.Logger) *imageCache {
	backend, _ := cfg.Backend.(Puller)
	cacheBytes := cmp.Or(cfg.ImageCacheBytes, DefaultImageCacheBytes)
	return &imageCache{
		backend: backend, pool: p, log: log, cacheBytes: cacheBytes, imageBytes: min(cmp.Or(cfg.ImageBytes, DefaultImageBytes), cacheBytes),
		pulls: make(chan struct{}, maxPulls), latest: map[ImagePin]*heldImage{},
	}
}

// useImage returns an image that a job or a sandbox names, which stays on the node until release
// is called. With a digest it is that very image. The error is a [*Verdict] if the name or the image
// is at fault. A pull belongs to no job: once it has begun, it goes on if ctx ends.
func (e *Executor) useImage(ctx context.Context, pin ImagePin) (_ Image, _ ImagePin, release func(), err error) {
	c := e.images
	if c.backend == nil {
		return Image{}, pin, nil, fmt.Errorf("the %s backend cannot run a named image", e.node.Backend)
	}
	if pin.Name, err = policy.FullImageName(pin.Name); err != nil {
		return Image{}, pin, nil, &Verdict{jobs.Failed, err.Error()}
	}
	held, isNew := c.join(pin)
	if isNew {
		if err := c.pool.goTask(func(life context.Context) { c.pull(life, held) }); err != nil {
			c.finish(held, Pulled{}, err)
		}
	}
	select {
	case <-held.done:
		err = held.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		c.leave(held)
		return Image{}, pin, nil, err
	}
	return held.pulled.Image, held.pulled.Pin, sync.OnceFunc(func() { c.leave(held) }), nil
}

func (c *imageCache) cached() (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.names
}

// join counts one more user of a name's latest pull, or of a new one that the caller must start.
func (c *imageCache) join(pin ImagePin) (held *heldImage, isNew bool) {
	c.retire(func(held *heldImage) bool { return held.asked == pin && held.isStale() })
	c.mu.Lock()
	defer c.mu.Unlock()
	held = c.latest[pin]
	if held == nil {
		held, isNew = &heldImage{asked: pin, users: 1, done: make(chan struct{})}, true // the pull is a user
		c.latest[pin] = held
	}
	held.users++
	return held, isNew
}

func (h *heldImage) isStale() bool {
	return !h.pulledAt.IsZero() && time.Since(h.pulledAt) > imageFresh
}

func (c *imageCache) leave(held *heldImage) {
	c.mu.Lock()
	held.users--
	last := held.users == 0 && c.latest[held.asked] != held
	c.mu.Unlock()
	if last && held.err == nil {
		c.pool.forget(held.pulled.Image)
		held.pulled.Release()
	}
}

// retire keeps later jobs from the images that match, and reports whether there were any. Each is
// given back once it has no users.
func (c *imageCache) retire(matches func(*heldImage) bool) bool {
	var retired []*heldImage
	c.mu.Lock()
	for pin, held := range c.latest {
		if matches(held) {
			held.users++
			delete(c.latest, pin)
			retired = append(retired, held)
		}
	}
	c.mu.Unlock()
	for _, held := range retired {
		c.leave(held)
	}
	return len(retired) > 0
}

func (c *imageCache) pull(ctx context.Context, held *heldImage) {
	c.pulls <- struct{}{} // each holder gives up when ctx ends
	defer func() { <-c.pulls }()
	if c.retire(func(other *heldImage) bool { return other == held && held.users == 1 }) {
		c.finish(held, Pulled{}, context.Canceled) // nobody waits for it any more
		return
	}
	limited, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	var pulled Pulled
	var maxBytes int64 // with no room, only an image that is already here will do
	fits, err := c.trim(limited)
	if fits {
		maxBytes = c.imageBytes
	}
	if err == nil {
		pulled, err = c.backend.Pull(limited, held.asked, maxBytes)
	}
	c.tryTrim(limited)
	switch bad, isBad := errors.AsType[*BadImageError](err); {
	case err == nil:
	case ctx.Err() != nil:
		err = ErrClosed
	case errors.Is(err, ErrImageTooLarge) && maxBytes == 0:
		err = fmt.Errorf("no room for image %s: those in use fill the node's %d MiB (--max-image-cache)", held.asked.Name, c.cacheBytes>>20)
	case errors.Is(err, ErrImageTooLarge):
		err = &Verdict{jobs.Failed, fmt.Sprintf("image %s has more files than fit in the %d MiB that one may take (--max-image-size)", held.asked.Name, maxBytes>>20)}
	case isBad:
		err = &Verdict{jobs.Failed, fmt.Sprintf("image %s cannot be used: %.500s", held.asked.Name, sanitize.Text(bad.Error()))}
	default:
		err = fmt.Errorf("pull image %s: %.500s", held.asked.Name, sanitize.Text(err.Error()))
	}
	c.finish(held, pulled, err)
}

// finish ends a pull. After a failure, the next job tries again.
func (c *imageCache) finish(held *heldImage, pulled Pulled, err error) {
	c.mu.Lock()
	held.pulled, held.err = pulled, err
	if err == nil {
		held.pulledAt = time.Now()
	} else if c.latest[held.asked] == held {
		delete(c.latest, held.asked)
	}
	c.mu.Unlock()
	c.leave(held)
	close(held.done)
}

// trim brings the cache within its size, and reports whether it could. It gives up the images
// that no job has just now only if the others are not enough.
func (c *imageCache) trim(ctx context.Context) (fits bool, _ error) {
	c.trimming.Lock()
	defer c.trimming.Unlock()
	for {
		left, err := c.backend.Trim(ctx, c.cacheBytes)
		if err != nil {
			return false, fmt.Errorf("evict images: %w", err)
		}
		c.mu.Lock()
		c.names = left.Names
		oldest := c.oldestIdle()
		c.mu.Unlock()
		if left.Bytes <= c.cacheBytes || oldest == nil {
			return left.Bytes <= c.cacheBytes, nil
		}
		c.retire(func(held *heldImage) bool { return held == oldest })
	}
}

func (c *imageCache) tryTrim(ctx context.Context) {
	if _, err := c.trim(ctx); err != nil && ctx.Err() == nil {
		c.log.Warn("the image cache may be over its size", "err", err)
	}
}

// oldestIdle needs mu held.
func (c *imageCache) oldestIdle() (oldest *heldImage) {
	for _, held := range c.latest {
		if held.users == 0 && (oldest == nil || held.pulledAt.Before(oldest.pulledAt)) {
			oldest = held
		}
	}
	return oldest
}

// maintain gives back the images that are no longer fresh until ctx ends.
func (c *imageCache) maintain(ctx context.Context) {
	if c.backend == nil {
		return
	}
	wait.Every(ctx, reapEvery, func(ctx context.Context) {
		c.retire((*heldImage).isStale)
		c.tryTrim(ctx)
	})
}

// close gives back every image, once the pool has closed.
func (c *imageCache) close() { c.retire(func(*heldImage) bool { return true }) }
