package checkpoints

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/s2"
	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
)

// download writes a checkpoint's files into an empty folder, and returns their size.
func (s *Store) download(ctx context.Context, tenant, digest, dir string) (size int64, _ error) {
	if err := s.fetching.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer s.fetching.Release(1)
	m, err := s.manifest(ctx, tenant, digest)
	if err != nil {
		return 0, err
	}
	for _, f := range m.Files {
		if err := s.downloadFile(ctx, tenant, m, f, dir); err != nil {
			return 0, err
		}
	}
	return m.size(), nil
}

func (s *Store) downloadFile(ctx context.Context, tenant string, m *manifest, f file, dir string) error {
	out, err := os.OpenFile(filepath.Join(dir, f.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	var offset int64
	var distinct []chunk
	offsets := map[chunk][]int64{}
	for _, c := range f.Chunks {
		if offsets[c] == nil {
			distinct = append(distinct, c)
		}
		offsets[c] = append(offsets[c], offset)
		offset += int64(c.Size)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(width)
	for _, c := range distinct {
		group.Go(func() error {
			plain, err := s.readChunk(ctx, blobs.Blob{Tenant: tenant, Digest: m.Blobs[c.Blob]}, c.Size)
			for i := 0; i < len(offsets[c]) && err == nil; i++ {
				_, err = out.WriteAt(plain, offsets[c][i])
			}
			return err
		})
	}
	return cmp.Or(group.Wait(), out.Close())
}

func (s *Store) readChunk(ctx context.Context, blob blobs.Blob, size int) ([]byte, error) {
	content, err := s.blobs.Get(ctx, blob)
	if err != nil {
		return nil, err
	}
	block, err := store.CutFormat(content, store.LiveFormat)
	if err != nil {
		return nil, fmt.Errorf("blob %s: %w", blob.Digest, err)
	}
	if claimed, err := s2.DecodedLen(block); err != nil || claimed != size {
		return nil, fmt.Errorf("blob %s: %w: it is not of the size that its manifest says", blob.Digest, store.ErrCorrupt)
	}
	plain, err := s2.Decode(nil, block)
	if err != nil {
		return nil, fmt.Errorf("blob %s: %w: %w", blob.Digest, store.ErrCorrupt, err)
	}
	return plain, nil
}

// chunkReader reads a file, and holds one of its chunks at a time.
type chunkReader struct {
	read   func(chunk) ([]byte, error)
	chunks []chunk
	rest   []byte
}

func (r *chunkReader) Read(into []byte) (n int, err error) {
	if len(r.rest) == 0 {
		if len(r.chunks) == 0 {
			return 0, io.EOF
		}
		r.rest, err = r.read(r.chunks[0])
		if err != nil {
			return 0, err
		}
		r.chunks = r.chunks[1:]
	}
	n = copy(into, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
