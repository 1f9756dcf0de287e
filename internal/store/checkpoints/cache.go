package checkpoints

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
)

const (
	// cacheBytes bounds the checkpoints that a node keeps on its disk. Those in use stay regardless.
	cacheBytes = 4 << 30
	// cacheIdle bounds how long a sandbox's memory lies on a node after its last use.
	cacheIdle = time.Hour
)

var errClosed = errors.New("the node is stopping")

// cache keeps the folders of the checkpoints that a node used last.
type cache struct {
	parent string
	most   int64
	idle   time.Duration

	mu      sync.Mutex // guards the rest, and each entry but for its turn
	folder  *folder    // nil until it is needed
	closed  bool
	entries map[blobs.Blob]*entry
	size    int64
}

type entry struct {
	turn   chan struct{} // held by the user who may fill it
	dir    string        // empty until it is filled
	size   int64
	users  int
	used   time.Time   // when its last user left
	expiry *time.Timer // nil until then
}

func newCache(parent string) *cache {
	removeAbandoned(parent)
	return &cache{parent: parent, most: cacheBytes, idle: cacheIdle, entries: map[blobs.Blob]*entry{}}
}

func (c *cache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if e.expiry != nil {
			e.expiry.Stop()
		}
	}
	if c.folder != nil {
		c.folder.remove()
	}
	c.closed, c.folder = true, nil
}

func (c *cache) newDir() (dir string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return "", errClosed
	}
	if c.folder == nil {
		c.folder, err = newFolder(c.parent)
		if err != nil {
			return "", err
		}
	}
	return os.MkdirTemp(c.folder.path, "")
}

// provide returns a checkpoint's folder. Its callers take turns, so that fill runs for the
// first, and for the next only if that one failed or gave up.
func (c *cache) provide(ctx context.Context, key blobs.Blob, fill func(dir string) (size int64, _ error)) (_ string, release func(), err error) {
	e, leave := c.use(key)
	defer func() {
		if err != nil {
			leave()
		}
	}()
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return "", nil, ctx.Err()
	}
	if dir := c.dirOf(e); dir != "" {
		return dir, leave, nil
	}
	dir, err := c.newDir()
	if err != nil {
		return "", nil, err
	}
	size, err := fill(dir)
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(dir))
	}
	c.fill(e, dir, size)
	return c.dirOf(e), leave, nil
}

// adopt takes over a folder that holds a checkpoint.
func (c *cache) adopt(key blobs.Blob, dir string, size int64) (release func()) {
	e, leave := c.use(key)
	c.fill(e, dir, size)
	return leave
}

// use returns an entry, which is not evicted before leave is called.
func (c *cache) use(key blobs.Blob) (_ *entry, leave func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[key]
	if e == nil {
		e = &entry{turn: make(chan struct{}, 1)}
		c.entries[key] = e
	}
	e.users++
	return e, sync.OnceFunc(func() {
		c.leave(key, e)
		c.evict()
	})
}

func (c *cache) leave(key blobs.Blob, e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users--
	e.used = time.Now()
	switch {
	case e.users > 0:
	case e.dir == "" || c.closed:
		delete(c.entries, key)
	case e.expiry == nil:
		e.expiry = time.AfterFunc(c.idle, c.evict)
	default:
		e.expiry.Reset(c.idle)
	}
}

func (c *cache) dirOf(e *entry) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return e.dir
}

// fill gives an entry its folder, or removes the folder if the entry has one.
func (c *cache) fill(e *entry, dir string, size int64) {
	c.mu.Lock()
	spare := e.dir != ""
	if !spare {
		e.dir, e.size = dir, size
		c.size += size
	}
	c.mu.Unlock()
	if spare {
		_ = os.RemoveAll(dir) // at worst it goes with the cache
	}
	c.evict()
}

// evict removes the entries that have been idle for too long, and then the oldest until the rest fit.
func (c *cache) evict() {
	for dir := c.takeVictim(); dir != ""; dir = c.takeVictim() {
		_ = os.RemoveAll(dir) // at worst it goes with the cache
	}
}

func (c *cache) takeVictim() (dir string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var key blobs.Blob
	var oldest *entry
	for k, e := range c.entries {
		if e.users == 0 && (oldest == nil || e.used.Before(oldest.used)) {
			key, oldest = k, e
		}
	}
	if oldest == nil || c.size <= c.most && time.Since(oldest.used) < c.idle {
		return ""
	}
	oldest.expiry.Stop()
	delete(c.entries, key)
	c.size -= oldest.size
	return oldest.dir
}
