package checkpoints

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/restic/chunker"
	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Chunks are about 2 MiB. Smaller ones would share more, but each costs several synced writes.
// To change where they are cut is safe, and only shares nothing with earlier checkpoints.
const (
	minChunk   = 1 << 20
	maxChunk   = 4 << 20
	chunkBits  = 20
	polynomial = chunker.Pol(0x3DA3358B4DC173) // any irreducible one of degree 53 will do
)

// buffers have room for a chunk, compressed or not.
var buffers = sync.Pool{New: func() any { return new(make([]byte, 1+s2.MaxEncodedLen(maxChunk))) }}

// upload stores the files of a folder, and returns their manifest and their size.
func (s *Store) upload(ctx context.Context, hold *blobs.Hold, dir string) (_ blobs.Blob, size int64, _ error) {
	names, err := plainFiles(dir)
	if err != nil {
		return blobs.Blob{}, 0, err
	}
	if err := s.saving.Acquire(ctx, 1); err != nil {
		return blobs.Blob{}, 0, err
	}
	defer s.saving.Release(1)

	u := uploader{hold: hold, claimed: map[string]bool{}}
	u.group, u.ctx = errgroup.WithContext(ctx)
	u.group.SetLimit(width)
	files := make([][]*storedChunk, len(names))
	for i := 0; i < len(names) && err == nil; i++ {
		files[i], err = u.addFile(filepath.Join(dir, names[i]))
	}
	if err := cmp.Or(u.group.Wait(), err); err != nil {
		return blobs.Blob{}, 0, err
	}

	m := newManifest(names, files)
	data, err := store.EncodeAs(store.LiveFormat, m)
	if err != nil {
		return blobs.Blob{}, 0, err
	}
	blob, err := hold.Put(ctx, data)
	if err != nil {
		return blobs.Blob{}, 0, err
	}
	return blob, m.size(), hold.Confirm(ctx)
}

// plainFiles returns the names in a folder, if a manifest can describe them.
func plainFiles(dir string) (names []string, _ error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var size int64
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%q is not a plain file", entry.Name())
		}
		names, size = append(names, entry.Name()), size+info.Size()
	}
	switch {
	case len(names) == 0 || len(names) > maxFiles:
		return nil, fmt.Errorf("it has %d files, and may have 1 to %d", len(names), maxFiles)
	case size > MaxBytes:
		return nil, fmt.Errorf("%w: %d bytes, and the most is %d", blobs.ErrTooLarge, size, MaxBytes)
	default:
		return names, nil
	}
}

// uploader cuts files on the caller's goroutine, and compresses and stores their chunks on its group's.
type uploader struct {
	ctx   context.Context
	group *errgroup.Group
	hold  *blobs.Hold

	mu      sync.Mutex
	claimed map[string]bool // the blobs that one of the group stores
}

type storedChunk struct {
	digest string // set by the time that the group is done
	size   int
}

func (u *uploader) addFile(path string) (chunks []*storedChunk, _ error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	cutter := chunker.New(f, polynomial, chunker.WithBoundaries(minChunk, maxChunk), chunker.WithAverageBits(chunkBits))
	for u.ctx.Err() == nil {
		buffer := buffers.Get().(*[]byte)
		next, err := cutter.Next(*buffer)
		if errors.Is(err, io.EOF) {
			buffers.Put(buffer)
			return chunks, nil
		} else if err != nil {
			return nil, err
		}
		stored := &storedChunk{size: len(next.Data)}
		chunks = append(chunks, stored)
		u.group.Go(func() (err error) {
			defer buffers.Put(buffer)
			stored.digest, err = u.addChunk(next.Data)
			return err
		})
	}
	return nil, u.ctx.Err()
}

func (u *uploader) addChunk(plain []byte) (digest string, err error) {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	content := *buffer
	content[0] = store.LiveFormat
	content = content[:1+len(s2.Encode(content[1:], plain))]
	digest = audit.Digest(content)

	u.mu.Lock()
	claimed := u.claimed[digest]
	u.claimed[digest] = true
	u.mu.Unlock()
	if !claimed {
		_, err = u.hold.Put(u.ctx, content)
	}
	return digest, err
}

// newManifest gives equal folders equal manifests.
func newManifest(names []string, files [][]*storedChunk) *manifest {
	m, indexes := new(manifest), map[string]int{}
	for i, name := range names {
		f := file{Name: name}
		for _, c := range files[i] {
			if _, listed := indexes[c.digest]; !listed {
				indexes[c.digest] = len(m.Blobs)
				m.Blobs = append(m.Blobs, c.digest)
			}
			f.Chunks = append(f.Chunks, chunk{Blob: indexes[c.digest], Size: c.size})
		}
		m.Files = append(m.Files, f)
	}
	return m
}
