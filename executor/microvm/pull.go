//go:build linux

package microvm

import (
	"context"
	"fmt"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/jobs"
)

var _ executor.Puller = (*Backend)(nil)

// Pull implements [executor.Puller].
func (b *Backend) Pull(ctx context.Context, pin executor.ImagePin, maxBytes int64) (executor.Pulled, error) {
	pulled, err := b.store.Pull(ctx, pin, maxBytes)
	if err != nil {
		return executor.Pulled{}, err
	}
	disk, err := diskOf(ctx, pulled.Store, pulled.Root)
	if err != nil {
		pulled.Release()
		return executor.Pulled{}, fmt.Errorf("make a disk of it: %w", err)
	}
	image := executor.Image{Ref: jobs.NewID(), Digest: pulled.Digest}
	b.images.Store(image.Ref, &preparedImage{disk: disk, env: sandboxenv.Env(pulled.Env)})
	return executor.Pulled{Image: image, Pin: pulled.Pin, Release: func() {
		b.images.Delete(image.Ref)
		pulled.Release()
	}}, nil
}

// Trim implements [executor.Puller].
func (b *Backend) Trim(ctx context.Context, maxBytes int64) (executor.PulledImages, error) {
	return b.store.Trim(ctx, maxBytes)
}
