// Package backends turns a node's flags into a running executor. It is the one
// place that links every backend.
package backends

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/docker"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Sandboxes is an executor whose pool is being kept.
type Sandboxes struct {
	*executor.Executor
	// Why is the reason that auto passed over the gvisor backend, if it did.
	Why string

	parts       []io.Closer // in the order of opening
	stop        context.CancelFunc
	maintaining sync.WaitGroup
}

type backend interface {
	executor.Backend
	Close() error
}

// Open checks the backend and every language's image, and starts to fill the
// pool. owner names the node, whose leftovers alone are reaped. ctx bounds only
// the start.
func Open(ctx context.Context, o Options, configured map[string]executor.Language, owner string, logger *slog.Logger) (*Sandboxes, error) {
	if o.Provides != "" && !o.Provides.Valid() {
		return nil, fmt.Errorf("--provides %q is not %s", o.Provides, jobs.IsolationChoices)
	}
	if o.Provides == jobs.GVisorShared {
		return nil, errors.New("--provides gvisor-shared: a node that can share a gVisor kernel can give a job its own, so use --provides gvisor")
	}
	configured, err := withImageFiles(configured, o.ImageFiles)
	if err != nil {
		return nil, fmt.Errorf("--image-files: %w", err)
	}
	if configured, err = withPython(configured, o.Python); err != nil {
		return nil, fmt.Errorf("--python-env: %w", err)
	}
	languages, err := o.languages(configured)
	if err != nil {
		return nil, err
	}
	open := func(o Options) (*Sandboxes, error) { return openBackend(ctx, o, languages, owner, logger) }
	if o.Backend == Auto || o.Backend == "" {
		return o.openAuto(ctx, languages, open)
	}
	return open(o)
}

// openBackend is [Open] for a backend that has been chosen.
func openBackend(ctx context.Context, o Options, languages map[string]executor.Language, owner string, logger *slog.Logger) (*Sandboxes, error) {
	s := new(Sandboxes)
	if err := s.start(ctx, o, languages, owner, logger); err != nil {
		return nil, errors.Join(err, s.closeParts())
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.maintaining.Go(func() { s.Maintain(ctx) })
	if has, floor := s.Info().Isolation, o.Floor(); !has.Satisfies(floor) {
		err := fmt.Errorf("a job or its policy needs %s isolation, and the %s backend provides %s here; use %s", floor, o.Backend, has, floor.Flags())
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close destroys every sandbox.
func (s *Sandboxes) Close() error {
	s.stop()
	s.maintaining.Wait()
	return s.closeParts()
}

func (s *Sandboxes) closeParts() (err error) {
	for _, part := range slices.Backward(s.parts) {
		err = errors.Join(err, part.Close())
	}
	return err
}

func (s *Sandboxes) start(ctx context.Context, o Options, languages map[string]executor.Language, owner string, logger *slog.Logger) (err error) {
	if err := o.checkFlags(); err != nil {
		return err
	}
	var b backend
	switch o.Backend {
	case GVisor:
		b, err = s.openGVisor(ctx, o, languages, owner, logger)
	case Docker:
		b, err = openDocker(ctx, o, languages, owner, logger)
	case Native:
		b, err = s.openNative(ctx, o, languages, owner, logger)
	case MicroVM:
		b, err = s.openMicroVM(ctx, o, owner, logger)
	default:
		err = fmt.Errorf("--backend %q is not gvisor, docker, native, microvm or auto", o.Backend)
	}
	if err != nil {
		return err
	}
	s.parts = append(s.parts, b)
	s.Executor, err = executor.New(ctx, executor.Config{
		Backend: b, Languages: languages, Warm: o.Warm, PoolMemoryMB: o.PoolMemory >> 20, GuestPath: o.Guest, Logger: logger,
		ImageBytes: o.ImageBytes, ImageCacheBytes: o.ImageCacheBytes,
	})
	return err
}

func openDocker(ctx context.Context, o Options, languages map[string]executor.Language, owner string, logger *slog.Logger) (backend, error) {
	for _, name := range slices.Sorted(maps.Keys(languages)) {
		if image := languages[name].Image; executor.IsImageFile(image) {
			return nil, fmt.Errorf("language %s: image %s is a file; use --backend gvisor, native or microvm, or `docker load` it and give its name", name, image)
		}
	}
	return docker.New(ctx, docker.Config{
		Runtime: o.Runtime, Provides: o.Provides, AppArmor: o.AppArmor, Owner: owner, GuestPath: o.Guest, Logger: logger,
	})
}

// openImages returns the engine's images, which are closed with the sandboxes.
func (s *Sandboxes) openImages() (executor.ImageSource, error) {
	images, err := docker.NewImages("")
	if err != nil {
		return nil, err
	}
	s.parts = append(s.parts, images)
	return images, nil
}
