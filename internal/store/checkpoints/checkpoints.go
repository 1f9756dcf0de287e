// Package checkpoints keeps the memory and files of live sandboxes in the store's blobs.
//
// A checkpoint is a folder of plain files. Each is cut where its content says, so that a change
// moves no other cut, and each chunk is a blob. So a tenant stores a chunk once, however many
// pauses, forks and sandboxes have it. A manifest lists the chunks, and its digest names the
// checkpoint.
package checkpoints

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
)

const (
	// MaxBytes is the size of the largest checkpoint.
	MaxBytes = 60 << 30
	// maxTransfers is how many checkpoints a node stores at a time, and again how many it
	// fetches. Each moves width chunks at a time, which bounds their memory.
	maxTransfers = 4
	width        = 4
)

// Store is one node's view of the checkpoints. It is safe for concurrent use. The error
// for a checkpoint that the tenant does not have is a [blobs.ErrNoBlob].
type Store struct {
	blobs            *blobs.Store
	cache            *cache
	saving, fetching *semaphore.Weighted
}

// New returns the checkpoints of a fleet. It removes what this user's crashed nodes had cached.
func New(content *blobs.Store) *Store {
	return &Store{
		blobs: content, cache: newCache(cacheParent()),
		saving: semaphore.NewWeighted(maxTransfers), fetching: semaphore.NewWeighted(maxTransfers),
	}
}

// Close removes the cache, with every folder that the store has handed out.
func (s *Store) Close() { s.cache.close() }

// NewDir returns an empty folder for [Store.Save]. Remove it if it does not get there.
// Only this user can reach it by its path.
func (s *Store) NewDir() (string, error) { return s.cache.newDir() }

// Save stores the files of a folder from [Store.NewDir], and takes the folder over whatever the
// outcome. It calls commit once they are durable, and they are safe from the collector until that
// returns: commit must [Store.Keep] them. If the store has no room, the error is a [blobs.ErrFull].
func (s *Store) Save(ctx context.Context, tenant, dir string, commit func(digest string) error) error {
	hold := s.blobs.NewLastingHold(tenant)
	defer hold.Release(ctx)
	blob, size, err := s.upload(ctx, hold, dir)
	if err != nil {
		return errors.Join(fmt.Errorf("store a checkpoint: %w", err), os.RemoveAll(dir))
	}
	// A fork may start on this node as soon as it is committed.
	release := s.cache.adopt(blob, dir, size)
	defer release()
	return commit(blob.Digest)
}

// Keep replaces the checkpoints that a sandbox keeps, and until when. With none it lets go.
// Each must be safe as it is called: in the commit of a [Store.Save], or kept by this sandbox
// or by another that lets go only afterwards.
//
// version must rise as the sandbox changes. A call with a lower one than the last changes
// nothing and is an error, so a node that has stood still cannot let go of a later checkpoint.
func (s *Store) Keep(ctx context.Context, tenant, sandboxID string, version uint64, until time.Time, digests ...string) error {
	return s.blobs.KeepCheckpoints(ctx, tenant, sandboxID, version, until, digests...)
}

// Fetch returns a folder with a checkpoint's files, which stays until release is called. Other
// callers share it, so it must not be changed.
func (s *Store) Fetch(ctx context.Context, tenant, digest string) (dir string, release func(), err error) {
	dir, release, err = s.cache.provide(ctx, blobs.Blob{Tenant: tenant, Digest: digest}, func(dir string) (int64, error) {
		return s.download(ctx, tenant, digest, dir)
	})
	if err != nil {
		return "", nil, fmt.Errorf("fetch checkpoint %.64s: %w", digest, err)
	}
	return dir, release, nil
}

// Open reads one file of a checkpoint, a chunk at a time and until ctx ends. If the checkpoint
// has none of that name, the error is [fs.ErrNotExist].
func (s *Store) Open(ctx context.Context, tenant, digest, name string) (io.ReadCloser, error) {
	m, err := s.manifest(ctx, tenant, digest)
	if err != nil {
		return nil, fmt.Errorf("open checkpoint %.64s: %w", digest, err)
	}
	i := slices.IndexFunc(m.Files, func(f file) bool { return f.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("open %s of checkpoint %s: %w", name, digest, fs.ErrNotExist)
	}
	return io.NopCloser(&chunkReader{chunks: m.Files[i].Chunks, read: func(c chunk) ([]byte, error) {
		return s.readChunk(ctx, blobs.Blob{Tenant: tenant, Digest: m.Blobs[c.Blob]}, c.Size)
	}}), nil
}
