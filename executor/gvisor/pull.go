//go:build linux

package gvisor

import (
	"context"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/jobs"
)

var _ executor.Puller = (*Backend)(nil)

// Pull implements [executor.Puller]. The image has no templates, which would be its own code
// outside a job.
func (b *Backend) Pull(ctx context.Context, pin executor.ImagePin, maxBytes int64) (executor.Pulled, error) {
	pulled, err := b.store.Pull(ctx, pin, maxBytes)
	if err != nil {
		return executor.Pulled{}, err
	}
	image := executor.Image{Ref: jobs.NewID(), Digest: pulled.Digest}
	b.languages.Store(image.Ref, &language{root: pulled.Root, env: sandboxenv.Env(pulled.Env)})
	return executor.Pulled{Image: image, Pin: pulled.Pin, Release: func() {
		b.languages.Delete(image.Ref)
		pulled.Release()
	}}, nil
}

// Trim implements [executor.Puller].
func (b *Backend) Trim(ctx context.Context, maxBytes int64) (executor.PulledImages, error) {
	return b.store.Trim(ctx, maxBytes)
}
