package service

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"strings"
	"unicode/utf8"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store/snapshot"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// File is a regular file of a workspace.
type File struct {
	Path string
	Size int64
	// Open returns a new reader of the content, which takes up to [FileReaderBytes] of
	// memory. Whoever reads holds a share for that.
	Open func() *io.SectionReader
}

// FileReaderBytes is the most memory that a reader of a [File] takes.
const FileReaderBytes = snapshot.ReaderBytes

// Upload is a file to be written to a workspace.
type Upload struct {
	Path string
	Mode fs.FileMode // zero keeps that of the file that it replaces, or is 0644
	// Policy is that of the session's latest job if it is empty.
	Policy string
	// Replaces, if set, is the SHA-256 in hex that the file must have now.
	Replaces string
	Body     Body
}

// Body is content that has yet to be received. One of its methods is called, once. Each
// fails with [BodyTooLarge] past limit bytes, and holds the caller's share for what it keeps
// in memory.
type Body interface {
	ReadAll(limit int64) ([]byte, error)
	Stream(limit int64) (content io.Reader, size int64, err error)
}

// workspaceFile is [Service.openWorkspace], and also returns path cleaned.
func (s *Service) workspaceFile(ctx context.Context, c Caller, session, at, path string) (*workspace, string, error) {
	path, err := jobs.CleanPath("path", path)
	switch {
	case err != nil:
		return nil, "", err
	case !utf8.ValidString(path):
		return nil, "", jobs.Invalid("path", "is not UTF-8")
	case strings.Count(path, "/") >= jobs.MaxWorkspaceDepth:
		return nil, "", jobs.Invalid("path", "is more than %d folders deep", jobs.MaxWorkspaceDepth)
	}
	w, err := s.openWorkspace(ctx, c, session, at)
	return w, path, err
}

// transferContext bounds an exchange with the queue that moves size bytes.
func transferContext(ctx context.Context, size int64) (context.Context, context.CancelFunc) {
	return context.WithDeadline(ctx, TransferDeadline(size))
}

// File finds a file in a snapshot, or in the latest if at is empty. It can be read until ctx ends.
func (s *Service) File(ctx context.Context, c Caller, session, at, path string) (*File, error) {
	w, path, err := s.workspaceFile(ctx, c, session, at, path)
	if err != nil {
		return nil, err
	}
	entry, found := w.Find(path)
	switch {
	case !found:
		return nil, errorf(NotFound, "path: the workspace has no file %q", path)
	case entry.Mode.IsDir():
		return nil, errorf(Conflict, "path: %q is a folder", path)
	case !entry.Mode.IsRegular():
		return nil, errorf(Conflict, "path: %q is a link to %.200q, and links are never followed", path, entry.Target)
	}
	reading, cancel := transferContext(ctx, entry.Size)
	context.AfterFunc(ctx, cancel)
	files := w.Session // the list of entries is not kept for as long as the client takes
	open := func() *io.SectionReader {
		return io.NewSectionReader(contentReader{files.Open(reading, entry)}, 0, entry.Size)
	}
	return &File{Path: path, Size: entry.Size, Open: open}, nil
}

// contentReader gives its errors in words for the caller.
type contentReader struct{ content io.ReaderAt }

func (r contentReader) ReadAt(p []byte, at int64) (int, error) {
	n, err := r.content.ReadAt(p, at)
	return n, workspaceError(err)
}

// PutFile writes a file to a session's workspace. The answer has no entries.
func (s *Service) PutFile(ctx context.Context, c Caller, session string, upload Upload) (*api.Workspace, error) {
	w, path, err := s.workspaceFile(ctx, c, session, "", upload.Path)
	if err != nil {
		return nil, err
	}
	if upload.Policy != "" { // an upload may come before any job
		if err := c.CheckPolicy(upload.Policy); err != nil {
			return nil, err
		}
		s.applyPolicy(c, w, upload.Policy)
	}
	if err := w.mayGrow(); err != nil {
		return nil, err
	}
	file := snapshot.File{Path: path, Mode: upload.Mode}
	file.Reader, file.Size, err = w.receiveFile(ctx, path, upload.Body)
	if err != nil {
		return nil, err
	}
	release, err := s.reserveBlob(c, file.Size)
	if err != nil {
		return nil, err
	}
	defer release()
	ctx, cancel := transferContext(ctx, file.Size)
	defer cancel()
	state, err := w.Replace(ctx, file, upload.Replaces, w.limits)
	if err != nil {
		return nil, workspaceError(err)
	}
	s.logChange(ctx, c, session, "uploaded a file", "path", path, "snapshot", state.ID)
	return outline(state), nil
}

// receiveFile returns an upload. It is whole in memory only if guardrails must read it.
func (w *workspace) receiveFile(ctx context.Context, path string, body Body) (content io.Reader, size int64, _ error) {
	if w.rules.Guard.Empty() {
		return body.Stream(w.limits.MaxBytes)
	}
	whole, err := body.ReadAll(w.limits.MaxBytes)
	if err != nil {
		return nil, 0, err
	}
	return bytes.NewReader(whole), int64(len(whole)), screenFile(ctx, w.rules.Guard, path, whole)
}

// screenFile refuses an upload that would be blocked or held as one of a job's files.
func screenFile(ctx context.Context, guard policy.Guard, path string, content []byte) error {
	ruling, err := screenWithTimeout(ctx, guard, &jobs.Job{Files: []jobs.File{{Path: path, ContentBase64: content}}})
	switch {
	case err != nil:
		return err
	case ruling.Blocks():
		return errorf(Forbidden, "%s", ruling.Reason)
	case ruling.Holds():
		return errorf(Forbidden, "%s; an upload cannot wait for that, so send it in a job's files", ruling.Reason)
	default:
		return nil
	}
}

// DeleteFile removes a file, a link or a folder. The answer has no entries.
func (s *Service) DeleteFile(ctx context.Context, c Caller, session, path string) (*api.Workspace, error) {
	w, path, err := s.workspaceFile(ctx, c, session, "", path)
	if err != nil {
		return nil, err
	}
	ctx, cancel := queueContext(ctx)
	defer cancel()
	state, err := w.Remove(ctx, path, w.limits)
	if err != nil {
		return nil, workspaceError(err)
	}
	s.logChange(ctx, c, session, "deleted a file", "path", path, "snapshot", state.ID)
	return outline(state), nil
}
