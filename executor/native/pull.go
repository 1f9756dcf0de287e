//go:build linux

package native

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
	served := &root{guest: b.guest, setup: b.setup}
	served.setup.Root, served.setup.Env = pulled.Dir, sandboxenv.Env(pulled.Env)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.languages[image.Ref] = &language{root: served}
	return executor.Pulled{Image: image, Pin: pulled.Pin, Release: func() {
		b.mu.Lock()
		delete(b.languages, image.Ref)
		b.mu.Unlock()
		served.close()
		pulled.Release()
	}}, nil
}

// Trim implements [executor.Puller].
func (b *Backend) Trim(ctx context.Context, maxBytes int64) (executor.PulledImages, error) {
	return b.store.Trim(ctx, maxBytes)
}
