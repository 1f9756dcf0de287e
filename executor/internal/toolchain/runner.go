//go:build linux

package toolchain

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/guestfile"
	"github.com/mayfly-fleet/mayfly/executor/internal/rootfs"
)

// runner is a language's [executor.Language.Runner] on this machine.
type runner struct {
	file   string
	digest string // of the host's root with it; like the host's own, it reads no file
}

func (s *Store) findRunner(ctx context.Context, name string) (runner, error) {
	file := cmp.Or(guestfile.Find(name), filepath.Join(filepath.Dir(s.GuestPath), name))
	info, err := os.Stat(file)
	if err != nil {
		return runner{}, fmt.Errorf("%w: %s is neither beside this program nor on PATH; %s",
			executor.ErrNotInstalled, name, guestfile.Advice(name, runtime.GOARCH))
	}
	host, err := s.hostRoot(ctx, rootfs.Needs{})
	sum := sha256.Sum256(fmt.Appendln(nil, host.Digest, name, info.Size(), info.ModTime().UnixNano()))
	return runner{file, fmt.Sprintf("host@sha256:%x", sum)}, err
}

// withRunner returns the host's root with a copy of the runner in [executor.SetupDir].
func (s *Store) withRunner(ctx context.Context, name string) (rootfs.Root, error) {
	found, err := s.findRunner(ctx, name)
	if err != nil {
		return rootfs.Root{}, err
	}
	root, err := s.roots.OpenHostWith(ctx, rootfs.Setup{Recipe: name, Toolchain: found.file, Make: func() ([]executor.File, error) {
		program, err := os.ReadFile(found.file)
		return []executor.File{{Path: name, Mode: 0o755, Content: program}}, err
	}})
	root.Digest = found.digest
	return root, err
}
