package executor

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"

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
		if folder == jobs.Workspace && s.job.StartFolder() == folder { // as in a job with no cwd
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
	c := collection{got: got, prefix: prefix, room: room}
	for {
		m, err := x.next()
		if isRefusal(err) { // as when the step has removed its folder
			got.Omitted = append(got.Omitted, jobs.Omission{Path: path.Join(prefix, patterns[0]), Reason: printable(err.Error(), longestReason)})
			return nil
		}
		if err != nil || m.Kind == livewire.KindValue {
			return err
		}
		if !c.take(m) {
			return errImpossibleEntry
		}
	}
}

// longestReason bounds the bytes of an omission's.
const longestReason = 200

// collection takes what the agent finds under one root.
type collection struct {
	got    *Selected
	prefix string
	room   wire.Get // what is left of each bound
	owed   int64    // the most that may yet come of the latest file
}

// take reports whether a message is within bounds.
func (c *collection) take(m livewire.Message) bool {
	switch m.Kind {
	case livewire.KindContent:
		if c.owed == 0 || int64(len(m.Payload)) > c.owed {
			return false
		}
		latest := &c.got.Files[len(c.got.Files)-1]
		latest.Content, c.owed = append(latest.Content, m.Payload...), c.owed-int64(len(m.Payload))
	case livewire.KindOmitted:
		var o wire.Omission
		if m.Decode(m.Kind, &o) != nil || c.room.MaxOmitted <= 0 || !isCollectable(o.Path) || o.Size < 0 {
			return false
		}
		c.room.MaxOmitted--
		c.got.Omitted = append(c.got.Omitted, jobs.Omission{Path: path.Join(c.prefix, o.Path), Size: o.Size, Reason: printable(o.Reason, longestReason)})
	default:
		var entry wire.Entry
		if m.Decode(livewire.KindFile, &entry) != nil || !c.fits(entry) {
			return false
		}
		c.room.MaxFiles, c.room.MaxBytes, c.owed = c.room.MaxFiles-1, c.room.MaxBytes-entry.Size, entry.Size
		c.got.Files = append(c.got.Files, File{Path: path.Join(c.prefix, entry.Path)})
	}
	return true
}

func (c *collection) fits(entry wire.Entry) bool {
	name := path.Join(c.prefix, entry.Path)
	repeated := slices.ContainsFunc(c.got.Files, func(file File) bool { return file.Path == name })
	return c.room.MaxFiles > 0 && entry.Size >= 0 && entry.Size <= c.room.MaxBytes && isCollectable(entry.Path) && entry.Path != "." && !repeated
}

func isCollectable(name string) bool {
	return len(name) <= wire.MaxPath && fs.ValidPath(name) && !hasNUL(name)
}
