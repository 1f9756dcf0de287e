//go:build linux

package backends

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/gvisor"
	"github.com/mayfly-fleet/mayfly/executor/microvm"
	"github.com/mayfly-fleet/mayfly/executor/native"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func (s *Sandboxes) openGVisor(ctx context.Context, o Options, languages map[string]executor.Language, owner string, logger *slog.Logger) (backend, error) {
	if o.Provides == jobs.VM {
		return nil, fmt.Errorf("the gvisor backend does not provide vm isolation; drop --provides, or use %s", o.Provides.Flags())
	}
	images, err := s.openNamedImages(languages)
	if err != nil {
		return nil, err
	}
	b, err := gvisor.New(ctx, gvisor.Config{
		Owner: owner, GuestPath: o.Guest, RuntimePath: o.GVisorPath, Logger: logger, ImageCache: o.ImageCache, Images: images,
		AcceptUnenforced: o.AcceptUnenforced, NoTemplates: o.NoTemplates,
	})
	return b, adviseOnUnenforced(err)
}

func (s *Sandboxes) openNative(ctx context.Context, o Options, languages map[string]executor.Language, owner string, logger *slog.Logger) (backend, error) {
	if o.Provides != "" && o.Provides != jobs.Container {
		return nil, fmt.Errorf("the native backend shares the node's kernel, so it does not provide %s isolation; drop --provides, or use %s",
			o.Provides, o.Provides.Flags())
	}
	images, err := s.openNamedImages(languages)
	if err != nil {
		return nil, err
	}
	b, err := native.New(ctx, native.Config{
		Owner: owner, GuestPath: o.Guest, Logger: logger, ImageCache: o.ImageCache, Images: images,
		AcceptUnenforced: o.AcceptUnenforced, NoTemplates: o.NoTemplates,
	})
	return b, adviseOnUnenforced(err)
}

// openNamedImages returns the engine's images. If its settings are broken, that matters only
// to a language that names one, and jobs get theirs from registries.
func (s *Sandboxes) openNamedImages(languages map[string]executor.Language) (executor.ImageSource, error) {
	images, err := s.openImages()
	for _, language := range languages {
		if language.Image != "" && !executor.IsImageFile(language.Image) {
			return images, err
		}
	}
	return images, nil
}

func adviseOnUnenforced(err error) error {
	if _, refused := errors.AsType[*executor.UnenforcedError](err); refused {
		return fmt.Errorf("%w; --accept-unenforced runs jobs all the same, and each result then says so", err)
	}
	return err
}

func (s *Sandboxes) openMicroVM(ctx context.Context, o Options, owner string, logger *slog.Logger) (backend, error) {
	images, err := s.openImages()
	if err != nil {
		return nil, err
	}
	return microvm.New(ctx, microvm.Config{
		Owner: owner, GuestPath: o.Guest, Logger: logger, ImageCache: o.ImageCache, Images: images,
		Kernel: o.Kernel, Emulate: o.Emulate, Provides: o.Provides,
	})
}
