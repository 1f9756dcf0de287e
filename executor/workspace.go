package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// noPermissions is the mode of a file with 0000, since [Sandbox.Put] takes zero for 0644.
	noPermissions = fs.ModeTemporary
	// bytecodeDir is Python's cache, which is never saved. It tells a source's versions apart by
	// whole seconds, and two steps can come within one.
	bytecodeDir = "__pycache__"
	// maxOmitted bounds the entries that a workspace can leave out and still be saved.
	maxOmitted = 10_000
)

// Workspace is a session's files, which outlive a job. Every step starts from them, the
// compiler too.
type Workspace struct {
	Files    SessionFiles
	MaxBytes int64
	// ExtraMemoryMB is added to each sandbox's memory, since that holds the files too. A
	// sandbox's disk is raised to MinDiskMB.
	ExtraMemoryMB, MinDiskMB int64

	// Output is set by a run that gave a verdict, unless there was nothing to read: the
	// program did not run, ran on test cases, or could not write the workspace.
	Output *WorkspaceOutput
}

// SessionFiles is where the files of a [Workspace] come from and go to. Their content is
// streamed both ways.
type SessionFiles interface {
	// Has reports whether there is a file, a folder or a link at a clean path.
	Has(path string) bool
	// Read passes the wanted entries to use, some at a time, and each folder after all that is in
	// it. Their readers are valid during that call, and must be read in their order.
	Read(ctx context.Context, wanted func(path string, mode fs.FileMode) bool, use func([]File) error) error
	// Mark returns what a live sandbox remembers of the files, and of the snapshot that it has saved, if any.
	Mark(saved string) string
	// Since returns how the files differ from those of a mark, which is hostile. "" stands for no files.
	Since(ctx context.Context, mark string) (Changes, error)
	// Save takes the next entry that the program left. Its reader is valid during the call.
	Save(file File) error
}

// WorkspaceOutput reports on the entries that were passed to [SessionFiles.Save]. Those
// exclude the program's source and what a compiler built.
type WorkspaceOutput struct {
	// Lost, if set, is why the entries are incomplete and must not be kept. It is for the submitter.
	Lost string
	// Special lists what holds no data, such as pipes. Omitted lists what does, and no workspace can hold.
	Special, Omitted []jobs.Omission
	// Skipped reports whether a path is one that is never saved. What the session has there stays.
	Skipped func(path string) bool
	// Saved, if set, is to be told of a snapshot that has these entries and no later change.
	Saved func(ctx context.Context, snapshot string)
}

// fit returns a shape with room for the files.
func (w *Workspace) fit(shape Shape) Shape {
	if w != nil {
		shape.MemoryMB, shape.DiskMB = shape.MemoryMB+w.ExtraMemoryMB, max(shape.DiskMB, w.MinDiskMB)
	}
	return shape
}

// overlay is the paths of files that replace whatever is in their way. A link or a file gives
// way to a folder that they need, so nothing is ever written through a link.
type overlay struct{ files, folders map[string]bool }

func newOverlay(files []File) overlay {
	o := overlay{map[string]bool{}, map[string]bool{}}
	for _, file := range files {
		at := path.Clean(file.Path)
		o.files[at] = true
		for at = path.Dir(at); at != "." && at != "/"; at = path.Dir(at) {
			o.folders[at] = true
		}
	}
	return o
}

func (o overlay) hides(at string, mode fs.FileMode) bool {
	at = path.Clean(at)
	return within(at, o.files) || o.folders[at] && !mode.IsDir()
}

// within reports whether a clean path is one of roots, or under one.
func within(at string, roots map[string]bool) bool {
	for end := len(at); end > 0; end = strings.LastIndexByte(at[:end], '/') {
		if roots[at[:end]] {
			return true
		}
	}
	return false
}

// putFiles gives an empty sandbox the run's files, and those of the session that they do not replace.
func (r *run) putFiles(ctx context.Context, box Sandbox) error {
	if err := box.Put(ctx, r.files); err != nil || r.opts.Workspace == nil {
		return err
	}
	own := newOverlay(r.files)
	wanted := func(at string, mode fs.FileMode) bool { return !own.hides(at, mode) }
	return r.opts.Workspace.Files.Read(ctx, wanted, func(files []File) error {
		for i := range files {
			files[i].Mode = cmp.Or(files[i].Mode, noPermissions)
		}
		return box.Put(ctx, files)
	})
}

// saveWorkspace saves the workspace after the program has run.
func (r *run) saveWorkspace(ctx context.Context, out Outcome) error {
	w := r.opts.Workspace
	if w == nil || !r.job.Mounts().Writable(jobs.Workspace) {
		return nil
	}
	saved := &WorkspaceOutput{Skipped: func(at string) bool {
		return within(at, r.placed.reserved) || slices.Contains(strings.Split(at, "/"), bytecodeDir)
	}}
	// What is skipped counts in the walk and not in the quota, which the store applies exactly.
	want := Selection{
		Patterns: []string{"**"}, Tree: true, MaxBytes: w.MaxBytes + r.key.shape.DiskMB<<20,
		MaxFiles: 2 * jobs.MaxWorkspaceEntries, MaxOmitted: maxOmitted,
	}
	want.Each = func(file File) error {
		if saved.Skipped(file.Path) {
			return nil
		}
		return w.Files.Save(file)
	}
	got, err := r.getAfterExit(ctx, out, want)
	if errors.Is(err, errDiedWithProgram) {
		saved.Lost = err.Error()
	} else if verdict, ok := errors.AsType[*Verdict](err); ok {
		w.Output = &WorkspaceOutput{Lost: verdict.Reason}
		return err
	} else if err != nil {
		return fmt.Errorf("read the workspace: %w", err)
	}
	saved.classify(got.Omitted, w.MaxBytes)
	w.Output = saved
	return nil
}

// classify sorts what a walk left out by what that means for the workspace.
func (o *WorkspaceOutput) classify(omissions []jobs.Omission, quota int64) {
	if len(omissions) >= maxOmitted {
		o.Lost = fmt.Sprintf("the workspace has more than %d entries that cannot be saved, the first because %s", maxOmitted-1, omissions[0].Reason)
	}
	for _, omitted := range omissions {
		because := func(reason string) bool { return strings.HasPrefix(omitted.Reason, reason) }
		switch {
		case because(wire.TooLarge):
			o.Lost = fmt.Sprintf("the workspace is over its quota of %d bytes (the policy's workspace.max_mb)", quota)
		case because(wire.TooMany), because(wire.NotSearched):
			o.Lost = fmt.Sprintf("the workspace has more than %d files, folders and links", jobs.MaxWorkspaceEntries)
		case because(wire.Special):
			o.Special = append(o.Special, omitted)
		default:
			o.Omitted = append(o.Omitted, omitted)
		}
	}
}
