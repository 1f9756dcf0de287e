package checkpoints

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
)

// maxFiles bounds those of one checkpoint.
const maxFiles = 256

// manifest says how a checkpoint's files are made of blobs.
type manifest struct {
	blobs.Manifest
	Files []file `cbor:"2,keyasint"`
}

type file struct {
	Name   string  `cbor:"1,keyasint"`
	Chunks []chunk `cbor:"2,keyasint"`
}

// chunk is a part of a file. Its blob is a format version and an S2 block.
type chunk struct {
	Blob int `cbor:"1,keyasint"` // an index of the manifest's blobs
	Size int `cbor:"2,keyasint"` // before compression
}

// manifest trusts nothing in one, which any worker may have written.
func (s *Store) manifest(ctx context.Context, tenant, digest string) (*manifest, error) {
	data, err := s.blobs.Get(ctx, blobs.Blob{Tenant: tenant, Digest: digest})
	if err != nil {
		return nil, err
	}
	m := new(manifest)
	if err := store.DecodeUpTo(store.LiveFormat, data, m); err != nil {
		return nil, err
	}
	if err := m.check(); err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrCorrupt, err)
	}
	return m, nil
}

func (m *manifest) check() error {
	if len(m.Files) == 0 || len(m.Files) > maxFiles {
		return fmt.Errorf("it has %d files, and may have 1 to %d", len(m.Files), maxFiles)
	}
	for _, f := range m.Files {
		if !fs.ValidPath(f.Name) || f.Name == "." || strings.Contains(f.Name, "/") {
			return fmt.Errorf("%.64q is not a file's name", f.Name)
		}
		for _, c := range f.Chunks {
			if c.Blob < 0 || c.Blob >= len(m.Blobs) || c.Size < 1 || c.Size > maxChunk {
				return fmt.Errorf("%.64q has an impossible chunk", f.Name)
			}
		}
	}
	if m.size() > MaxBytes {
		return errors.New("it is impossibly large")
	}
	return nil
}

func (m *manifest) size() (total int64) {
	for _, f := range m.Files {
		for _, c := range f.Chunks {
			total += int64(c.Size)
		}
	}
	return total
}
