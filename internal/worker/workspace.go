package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/snapshot"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// errWorkspace is wrapped by a failure to read or to store a session's files.
var errWorkspace = errors.New("the session's workspace")

// inWorkspace calls run with the files of the job's session, if it asks for them, and
// prepares a snapshot of what the program left. Storing the result commits that snapshot.
// run gets the job without the fixtures that the workspace has been given before.
func (d *delivery) inWorkspace(
	ctx context.Context, job *joblog.Job, resolved jobs.Resolved, run func(jobs.Resolved, *executor.Workspace) (*jobs.Result, error),
) (*jobs.Result, error) {
	if job.Request.Workspace == nil {
		return run(resolved, nil)
	}
	checkout, err := d.cfg.Store.Snapshots.Checkout(ctx, job)
	if errors.Is(err, blobs.ErrFull) {
		return &jobs.Result{Status: jobs.OverQuota, Reason: noRoom(err)}, nil
	} else if err != nil {
		return new(jobs.Result), fmt.Errorf("open %w: %w", errWorkspace, err)
	}
	defer checkout.Close()
	if approved, err := job.MayStartFrom(ctx, checkout.Base.ID); err != nil {
		return new(jobs.Result), fmt.Errorf("read the job's approval: %w", err)
	} else if !approved {
		return &jobs.Result{Status: jobs.Blocked, Reason: "the session's files changed after it was approved; submit it again"}, nil
	}
	resolved = resolved.FilterFixtures(checkout.NewFixtures)
	program := resolved.Job()
	var room workspaceRoom // a live sandbox has its own
	if job.Request.Step == nil {
		var reason string
		if room, reason = roomFor(checkout.Base, program.Limits, job.Request.Largest().MemoryMB, d.capabilities.MemoryMB); reason != "" {
			return &jobs.Result{Status: jobs.Blocked, Reason: reason}, nil
		}
	}
	if extraMB := room.sandboxMB + room.workerMB; extraMB > 0 {
		if err := d.share.resize(ctx, d.need(job.Request, extraMB)); err != nil {
			return new(jobs.Result), err
		}
	}
	workspace := &executor.Workspace{
		Files: sessionFiles{checkout}, MaxBytes: job.Request.Workspace.MaxBytes,
		ExtraMemoryMB: room.sandboxMB, MinDiskMB: room.diskMB,
	}
	result, err := run(resolved, workspace)
	if err != nil {
		return result, err
	}
	result.Workspace = &jobs.Saved{Base: checkout.Base.ID, Reason: whyNotSave(program, workspace.Output)}
	if result.Workspace.Reason != "" {
		return result, nil
	}
	err = save(ctx, checkout, workspace.Output, result)
	if saved := workspace.Output.Saved; err == nil && saved != nil && result.Workspace.Saved && !checkout.Merged {
		saved(ctx, result.Workspace.Snapshot)
	}
	return result, err
}

// whyNotSave says why a job has nothing to save, if it has not.
func whyNotSave(program *jobs.Job, left *executor.WorkspaceOutput) string {
	switch {
	case program.Tested():
		return "a job with tests only reads the workspace"
	case !program.Mounts().Writable(jobs.Workspace):
		return jobs.Workspace + " is not writable"
	case left == nil:
		return "the program did not run"
	default:
		return ""
	}
}

// save says in the result what became of the files. Its error is the fleet's fault.
func save(ctx context.Context, checkout *snapshot.Checkout, left *executor.WorkspaceOutput, result *jobs.Result) error {
	saved := result.Workspace
	saved.Reason = left.Lost
	if saved.Reason != "" {
		fail(result, "the workspace was not saved: "+saved.Reason)
		return nil
	}
	next, undone, err := checkout.Prepare(ctx, left.Skipped)
	_, overQuota := errors.AsType[snapshot.QuotaError](err)
	switch {
	case overQuota, errors.Is(err, snapshot.ErrDeleted):
		saved.Reason = err.Error()
	case errors.Is(err, blobs.ErrFull), errors.Is(err, blobs.ErrTooLarge):
		saved.Reason = noRoom(err)
	case err != nil:
		return fmt.Errorf("save %w: %w", errWorkspace, err)
	}
	if saved.Reason != "" {
		fail(result, "the workspace was not saved: "+saved.Reason)
		return nil
	}
	saved.Saved, saved.Snapshot, saved.Bytes, saved.Entries = true, next.ID, next.Bytes(), len(next.Entries)
	for _, omitted := range left.Omitted {
		saved.Omit(omitted.Path, omitted.Reason)
	}
	for _, path := range undone {
		saved.Omit(path, "an upload or a deletion replaced it while the job ran")
	}
	for _, special := range left.Special {
		saved.Omit(special.Path, special.Reason)
	}
	if len(left.Omitted) > 0 { // the reason enters the audit trail, so it quotes no name
		fail(result, fmt.Sprintf("the workspace was saved without %d of its entries, the first because %s", len(left.Omitted), left.Omitted[0].Reason))
	}
	return nil
}

// fail keeps a result from looking like a success to a caller that reads only its status, or
// only its exit code.
func fail(result *jobs.Result, reason string) {
	switch {
	case result.Status == jobs.OK:
		result.Status, result.ExitCode = jobs.Failed, nil
		result.Reason = "the program exited with 0, but " + reason
	case result.Reason == "":
		result.Reason = reason
	default:
		result.Reason += "; " + reason
	}
}

func noRoom(err error) string {
	if errors.Is(err, blobs.ErrShareFull) {
		return blobs.ErrShareFull.Error()
	}
	return blobs.ErrFull.Error()
}

// sessionFiles is a checkout as [executor.SessionFiles].
type sessionFiles struct{ checkout *snapshot.Checkout }

func (s sessionFiles) Has(path string) bool {
	_, has := s.checkout.Base.Find(path)
	return has
}

func (s sessionFiles) Read(ctx context.Context, wanted func(string, fs.FileMode) bool, use func([]executor.File) error) error {
	var files []executor.File
	return s.checkout.Stream(ctx, s.checkout.Base.Entries, wanted, func(stored []snapshot.File) error {
		files = files[:0]
		for _, file := range stored {
			file.Reader = storedContent{file.Reader}
			files = append(files, executor.File(file))
		}
		return use(files)
	})
}

func (s sessionFiles) Mark(saved string) string { return s.checkout.Mark(saved) }

func (s sessionFiles) Since(ctx context.Context, mark string) (executor.Changes, error) {
	earlier, dropped, err := s.checkout.Marked(ctx, mark)
	if err != nil {
		return executor.Changes{}, fmt.Errorf("read %w: %w", errWorkspace, err)
	}
	removed, written := s.checkout.Base.Since(earlier)
	return executor.Changes{Dropped: dropped, Removed: removed, Written: written}, nil
}

func (s sessionFiles) Save(file executor.File) error {
	if err := s.checkout.Save(snapshot.File(file)); err != nil {
		return fmt.Errorf("save %w: %w", errWorkspace, err)
	}
	return nil
}

// storedContent marks the store's errors, which reach the worker by way of the sandbox.
type storedContent struct{ content io.Reader }

func (s storedContent) Read(into []byte) (int, error) {
	n, err := s.content.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("read %w: %w", errWorkspace, err)
	}
	return n, err
}
