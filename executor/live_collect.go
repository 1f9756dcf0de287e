package executor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// collect adds the step's plots and the files that it asked for to its result.
func (s *liveStep) collect(ctx context.Context) error {
	var got Selected
	if s.returnsPlots() {
		if err := s.get(ctx, &got, s.id.Folder(), "", []string{plotPattern}); err != nil {
			return fmt.Errorf("collect plots: %w", err)
		}
	}
	patterns := map[string][]string{}
	for _, pattern := range s.job.Collect {
		folder, rest := jobs.SplitFolder(pattern)
		if folder == s.job.StartFolder() && folder == jobs.Workspace {
			folder = ""
		}
		patterns[folder] = append(patterns[folder], rest)
	}
	for _, folder := range append([]string{""}, jobs.Folders()...) {
		if len(patterns[folder]) == 0 {
			continue
		}
		if err := s.get(ctx, &got, cmp.Or(folder, s.job.StartFolder()), folder, patterns[folder]); err != nil {
			return fmt.Errorf("collect files: %w", err)
		}
	}
	s.addCollected(got)
	return nil
}

// get adds the files under root that match, as far as the job's limits leave room, with a
// prefix to their paths.
func (s *liveStep) get(ctx context.Context, got *Selected, root, prefix string, patterns []string) error {
	room := wire.Get{
		Patterns: patterns, MaxBytes: s.job.Limits.CollectBytes,
		MaxFiles: jobs.MaxCollected - len(got.Files), MaxOmitted: jobs.MaxCollected - len(got.Omitted),
	}
	for _, file := range got.Files {
		room.MaxBytes -= int64(len(file.Content))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 2*answerTimeout, errSilent)
	defer cancel()
	x := s.live.open(ctx, livewire.VerbCollect, livewire.Collect{Step: s.id, Root: root, Want: room})
	defer x.Close()
	seen := map[string]bool{}
	for {
		m, err := x.next()
		switch {
		case isRefusal(err): // as when the step has removed its folder
			got.Omitted = append(got.Omitted, jobs.Omission{Path: path.Join(prefix, patterns[0]), Reason: printable(err.Error(), 200)})
			return nil
		case err != nil, m.Kind == livewire.KindValue:
			return err
		case m.Kind == livewire.KindOmitted:
			var o wire.Omission
			room.MaxOmitted--
			if m.Decode(livewire.KindOmitted, &o) != nil || room.MaxOmitted < 0 || !isCollectable(o.Path) || o.Size < 0 {
				return errImpossibleEntry
			}
			got.Omitted = append(got.Omitted, jobs.Omission{Path: path.Join(prefix, o.Path), Size: o.Size, Reason: printable(o.Reason, 200)})
			continue
		}
		var entry wire.Entry
		err = m.Decode(livewire.KindFile, &entry)
		room.MaxFiles--
		if err != nil || room.MaxFiles < 0 || entry.Size < 0 || entry.Size > room.MaxBytes || !isCollectable(entry.Path) || entry.Path == "." || seen[entry.Path] {
			return errImpossibleEntry
		}
		room.MaxBytes -= entry.Size
		seen[entry.Path] = true
		file := File{Path: path.Join(prefix, entry.Path), Content: make([]byte, entry.Size)}
		if _, err := io.ReadFull(x, file.Content); err != nil {
			return s.live.explain(ctx, err)
		}
		got.Files = append(got.Files, file)
	}
}

func isCollectable(name string) bool {
	return len(name) <= wire.MaxPath && fs.ValidPath(name) && !hasNUL(name)
}
