//go:build linux

package backends

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/docker"
	"github.com/mayfly-fleet/mayfly/executor/native"
	"github.com/mayfly-fleet/mayfly/executor/native/rootfs"
)

func (s *Sandboxes) openNative(ctx context.Context, o Options, languages map[string]executor.Language, owner string, logger *slog.Logger) (backend, error) {
	if flag := o.dockerFlag(); flag != "" {
		return nil, fmt.Errorf("%s is a setting of the docker backend, and the native one cannot obey it; drop it, or use --backend docker", flag)
	}
	cache, named := rootfs.Config{CacheDir: o.ImageCache}, false
	for _, name := range slices.Sorted(maps.Keys(languages)) {
		language := languages[name]
		if err := checkInstalled(language); err != nil {
			return nil, fmt.Errorf("language %s: %w", name, err)
		}
		named = named || language.Image != "" && !isArchive(language.Image)
	}
	if named {
		images, err := docker.NewImages()
		if err != nil {
			return nil, err
		}
		s.parts, cache.Engine = append(s.parts, images), images
	}
	roots := rootfs.New(cache)
	s.parts = append(s.parts, roots)
	b, err := native.New(ctx, native.Config{
		Owner: owner, GuestPath: o.Guest, Roots: roots, AcceptUnenforced: o.AcceptUnenforced, NoTemplates: o.NoTemplates, Logger: logger,
	})
	if _, refused := errors.AsType[*native.UnenforcedError](err); refused {
		return nil, fmt.Errorf("%w; --accept-unenforced runs jobs all the same, and each result then says so", err)
	}
	return b, err
}

// checkInstalled explains the likeliest reason for a language not to work on the
// host's root. A program that it cannot look up is left to the executor's trial.
func checkInstalled(l executor.Language) error {
	if l.Image != "" || len(l.Run) == 0 || strings.Contains(l.Run[0], "/") || l.Env["PATH"] != "" || rootfs.HostHas(l.Run[0]) {
		return nil
	}
	return fmt.Errorf("this machine has no %s under /usr, which is all that a sandbox sees of it; install %[1]s with the system's "+
		"package manager, give the language an image, or leave it out with --languages", l.Run[0])
}

// isArchive reports whether an image is a file, which only this backend reads.
func isArchive(image string) bool { return rootfs.IsArchive(image) }
