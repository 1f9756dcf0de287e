package executor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// lendSetup copies what a language's Setup has made into a sandbox on the node's own programs,
// before the first step that needs it. That root has no setups, since making them all would
// hold up a node's first sandbox for minutes.
func (s *liveStep) lendSetup(ctx context.Context) error {
	entry := s.languages[s.job.Language]
	if s.alone || s.live.spec.Image != "" || entry == nil || entry.Image != "" || entry.Setup == "" || entry.SetupOptional {
		return nil
	}
	select {
	case s.live.lending <- struct{}{}:
		defer func() { <-s.live.lending }()
	case <-ctx.Done():
		return ctx.Err()
	}
	files, marker := s.live.Files("root"), path.Join(SetupDir, "."+s.job.Language)
	if _, err := files.Stat(ctx, marker); !errors.Is(err, fs.ErrNotExist) {
		return asSetupVerdict(err)
	}
	lang, err := s.language(ctx, s.job.Language)
	if err != nil {
		return err
	}
	made, err := s.backend.(LiveBackend).SetupOf(lang.image)
	if err != nil {
		return err
	}
	if err := files.copyFS(ctx, SetupDir, made); err != nil {
		return asSetupVerdict(err)
	}
	_, err = files.Create(ctx, marker, 0, strings.NewReader(""))
	return asSetupVerdict(err)
}

// asSetupVerdict blames the job for what the sandbox refuses, such as room on its disk.
func asSetupVerdict(err error) error {
	if refused, ok := errors.AsType[*fs.PathError](err); ok && path.IsAbs(refused.Path) {
		return &Verdict{jobs.Failed, fmt.Sprintf("cannot give the sandbox its language's toolchain: %v", err)}
	}
	return err
}

// copyFS writes a tree's files and links under a folder.
func (f LiveFiles) copyFS(ctx context.Context, folder string, tree fs.FS) error {
	return fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if entry.Type() == fs.ModeSymlink {
			target, err := fs.ReadLink(tree, name)
			if err == nil {
				_, err = f.change(ctx, livewire.VerbLink, livewire.FileRequest{Path: path.Join(folder, name), Target: target})
			}
			return err
		}
		file, err := tree.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err == nil {
			_, err = f.Create(ctx, path.Join(folder, name), info.Mode().Perm(), file)
		}
		return err
	})
}
