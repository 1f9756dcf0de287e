package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/singleflight"
)

// liveDefault is the image of the live sandboxes that name none. The first of them prepares it.
type liveDefault struct {
	preparing singleflight.Group
	ready     atomic.Pointer[Image]
}

// OpenLive starts a live sandbox, or restores one from a folder that [Live.Checkpoint] has
// filled. The context bounds that alone, and the caller must destroy the sandbox. The error is
// a [*Verdict] if the spec is at fault, and wraps [ErrIncompatible] if this node is.
func (e *Executor) OpenLive(ctx context.Context, spec LiveSpec, checkpointDir string) (*Live, error) {
	backend, ok := e.backend.(LiveBackend)
	if !ok {
		return nil, fmt.Errorf("the %s backend has no live sandboxes; use gvisor: %w", e.node.Backend, errors.ErrUnsupported)
	}
	image, err := e.imageFor(ctx, backend, spec.Image, checkpointDir)
	if err != nil {
		return nil, err
	}
	return e.openLiveOn(ctx, spec, image, checkpointDir)
}

// openLiveOn is OpenLive for an image that is prepared, on a [LiveBackend].
func (e *Executor) openLiveOn(ctx context.Context, spec LiveSpec, image sandboxImage, checkpointDir string) (_ *Live, err error) {
	var k Kernel
	shape, warm := ShapeOf(spec.Limits), false
	shape.Recorded = spec.Observer != nil
	if checkpointDir != "" {
		k, err = e.backend.(LiveBackend).RestoreKernel(ctx, image.Image, shape, checkpointDir)
	} else {
		k, warm, err = e.pool.takeKernel(ctx, poolKey{image: image.Image, shape: shape, live: true})
	}
	if err != nil {
		image.release()
		return nil, err
	}
	k = image.heldBy(k)
	if shape.Recorded {
		k.Activity().Start(spec.Observer)
	}
	live, err := e.attach(ctx, k, spec, image.Image, warm)
	if err != nil {
		destroy(context.WithoutCancel(ctx), k, e.log)
	}
	return live, err
}

// liveImage goes on preparing if ctx ends, as for a language.
func (e *Executor) liveImage(ctx context.Context, backend LiveBackend) (Image, error) {
	if image := e.liveDefault.ready.Load(); image != nil {
		return *image, nil
	}
	done := e.liveDefault.preparing.DoChan("", func() (any, error) {
		return nil, e.pool.runTask(func(life context.Context) error {
			image, err := e.prepareLive(life, backend)
			if err == nil {
				e.liveDefault.ready.Store(&image)
			}
			return err
		})
	})
	select {
	case outcome := <-done:
		if outcome.Err != nil {
			return Image{}, fmt.Errorf("prepare the root of live sandboxes: %w", outcome.Err)
		}
		return *e.liveDefault.ready.Load(), nil
	case <-ctx.Done():
		return Image{}, ctx.Err()
	}
}

// prepareLive returns the node's own programs. If every language has an image instead, it
// returns Python's, or else the first.
func (e *Executor) prepareLive(ctx context.Context, backend LiveBackend) (Image, error) {
	names := slices.Sorted(maps.Keys(e.languages))
	var onHost []Language
	for _, name := range names {
		if lang := e.languages[name].Language; lang.Image == "" {
			onHost = append(onHost, lang)
		}
	}
	if len(onHost) > 0 {
		return backend.PrepareHost(ctx, onHost)
	}
	lang, err := e.language(ctx, names[max(0, slices.Index(names, "python"))])
	return lang.image, err
}

// Checkpoint saves the sandbox's memory and files in an empty folder, as plain files of which
// one is [CheckpointFiles]. With stop it stays frozen as it was saved, and otherwise it runs on,
// as it does after an error.
func (l *Live) Checkpoint(ctx context.Context, dir string, stop bool) error {
	l.setStill(true)
	err := l.kernel.Checkpoint(ctx, dir)
	if err != nil || !stop {
		return errors.Join(err, l.Thaw())
	}
	return nil
}

// Freeze stops every process of the sandbox until Thaw. Its clocks go on.
func (l *Live) Freeze() error {
	l.setStill(true)
	return l.kernel.Freeze()
}

// Thaw lets a frozen sandbox run, and does nothing to one that runs.
func (l *Live) Thaw() error {
	err := l.kernel.Thaw()
	l.setStill(err != nil)
	return err
}

// SyncActivity returns once the observers have been shown all that has happened so far.
func (l *Live) SyncActivity() {
	if feed := l.kernel.Activity(); feed != nil {
		feed.Sync()
	}
}

// Usage returns the host's figures. It is cheap, and keeps the CPU time after Destroy.
func (l *Live) Usage() LiveUsage { return l.kernel.Usage() }

// Destroy ends the sandbox and waits until it is gone. It may be called again.
func (l *Live) Destroy(ctx context.Context) error {
	defer l.detach()
	return l.kernel.Destroy(ctx)
}
