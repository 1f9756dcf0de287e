package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// A step with a workspace finds in /workspace what has changed in its session's files since the
// sandbox last had them, and saves all of that folder. The sandbox keeps a mark of what it had.

// stepSource matches the names that steps' own sources have in the working folder.
var stepSource = regexp.MustCompile(`(^|/)(` + regexp.QuoteMeta(hiddenPrefix) + `\d+-|` + modulePrefix + `\d+_)[^/]*$`)

// Changes are how a session's files differ from those that a sandbox was given.
type Changes struct {
	// Dropped says that those have been deleted, or have expired.
	Dropped bool
	Removed []string
	Written map[string]bool
}

// noteMark has the sandbox remember which files /workspace has, but for what programs have changed.
func (l *Live) noteMark(ctx context.Context, mark string) error {
	return l.call(ctx, livewire.VerbMark, mark, new(string))
}

// restoreWorkspace brings /workspace up to the session's files.
func (s *liveStep) restoreWorkspace(ctx context.Context) error {
	w := s.opts.Workspace
	if w == nil {
		return nil
	}
	if !s.lang.movable() {
		return &Verdict{jobs.Failed, s.job.Language + " keeps its source among the session's files, so in a live sandbox it cannot have workspace"}
	}
	var held string
	if err := s.live.call(ctx, livewire.VerbMark, nil, &held); err != nil {
		return err
	}
	changes, err := w.Files.Since(ctx, held)
	if err != nil || !changes.Dropped && len(changes.Removed)+len(changes.Written) == 0 {
		return err
	}
	s.emptied = changes.Dropped
	x := s.live.open(ctx, livewire.VerbRestore, livewire.Restore{User: s.job.User, Empty: changes.Dropped, Removed: changes.Removed})
	defer x.Close()
	to := &patientStream{exchange: x}
	err = w.Files.Read(ctx, func(at string, _ fs.FileMode) bool { return changes.Written[at] }, func(files []File) error {
		for _, file := range files {
			content, size := file.Open()
			entry := wire.Entry{Path: file.Path, Mode: cmp.Or(file.Mode, noPermissions), Size: size, ModTime: new(file.ModTime.UnixNano()), Inode: file.Inode}
			if err := livewire.Send(to, livewire.KindFile, entry); err != nil {
				return err
			}
			if _, err := io.CopyN(to, content, size); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil && !to.failed {
		return err
	}
	_ = livewire.Send(to, livewire.KindValue, livewire.Done{}) // the answer says what went wrong
	if err := x.answer(new(livewire.Done)); isRefusal(err) {
		return &Verdict{jobs.Failed, "the sandbox cannot take the session's files: " + err.Error()}
	} else if err != nil {
		return err
	}
	return s.live.noteMark(ctx, w.Files.Mark(""))
}

// patientStream gives the agent its time afresh for each read and write of a long transfer.
type patientStream struct {
	exchange *exchange
	failed   bool // a write has
}

func (p *patientStream) Write(data []byte) (int, error) {
	p.exchange.setPatience(answerTimeout)
	n, err := p.exchange.Write(data)
	p.failed = p.failed || err != nil
	return n, err
}

func (p *patientStream) Read(into []byte) (int, error) {
	p.exchange.setPatience(answerTimeout)
	return p.exchange.Read(into)
}

// saveTree is [run.saveWorkspace] for a step.
func (s *liveStep) saveTree(ctx context.Context) error {
	w := s.opts.Workspace
	if w == nil {
		return nil
	}
	if s.emptied {
		s.addReason("the session's files had been deleted or had expired, so " + jobs.Workspace + " was emptied first")
	}
	saved := &WorkspaceOutput{Skipped: func(at string) bool {
		return stepSource.MatchString(at) || slices.Contains(strings.Split(at, "/"), bytecodeDir)
	}}
	// Should that fail, the next step is given its own files again.
	saved.Saved = func(ctx context.Context, snapshot string) { _ = s.live.noteMark(ctx, w.Files.Mark(snapshot)) }
	// What is skipped counts in the walk and not in the quota, which the store applies exactly.
	room := wire.Get{
		Patterns: []string{"**"}, Tree: true, MaxBytes: w.MaxBytes + s.job.Limits.DiskMB<<20,
		MaxFiles: 2 * jobs.MaxWorkspaceEntries, MaxOmitted: maxOmitted,
	}
	// An agent that has been replaced could send a byte a minute.
	const slowest = 1 << 20 // bytes a second
	ctx, cancel := context.WithTimeoutCause(ctx, 10*answerTimeout+time.Duration(room.MaxBytes/slowest)*time.Second, errSilent)
	defer cancel()
	omitted, err := s.walkTree(ctx, room, func(file File) error {
		if saved.Skipped(file.Path) {
			return nil
		}
		return w.Files.Save(file)
	})
	if isRefusal(err) {
		saved.Lost = err.Error()
	} else if err != nil {
		return fmt.Errorf("read the workspace: %w", err)
	}
	saved.classify(omitted, w.MaxBytes)
	w.Output = saved
	return nil
}

// walkTree passes each entry of /workspace to take, and returns those that were left out.
func (s *liveStep) walkTree(ctx context.Context, room wire.Get, take func(File) error) (omitted []jobs.Omission, _ error) {
	x := s.live.open(ctx, livewire.VerbSave, livewire.Save{Want: room})
	defer x.Close()
	for last := (wire.Entry{}); ; {
		m, err := x.prompt()
		if err != nil || m.Kind == livewire.KindValue {
			return omitted, err
		}
		if m.Kind == livewire.KindOmitted {
			var o wire.Omission
			if m.Decode(livewire.KindOmitted, &o) != nil || len(omitted) == room.MaxOmitted || !isCollectable(o.Path) || o.Size < 0 {
				return nil, errImpossibleEntry
			}
			omitted = append(omitted, jobs.Omission{Path: o.Path, Size: o.Size, Reason: printable(o.Reason, 200)})
			continue
		}
		var entry wire.Entry
		if m.Decode(livewire.KindFile, &entry) != nil || !room.Admit(entry, last) || entry.ModTime == nil {
			return nil, errImpossibleEntry
		}
		last = entry
		content := &io.LimitedReader{R: &patientStream{exchange: x}, N: entry.Size}
		err = take(File{Path: entry.Path, Mode: entry.Mode, Reader: content, Size: entry.Size, ModTime: time.Unix(0, *entry.ModTime), Inode: entry.Inode})
		if _, restErr := io.Copy(io.Discard, content); err != nil || restErr != nil {
			return nil, s.live.explain(ctx, errors.Join(err, restErr))
		}
	}
}
