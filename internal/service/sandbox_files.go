package service

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// maxSandboxPath is Linux's own limit, less the NUL.
	maxSandboxPath = 4095
	maxListDepth   = 64
	// entryBytes is about the memory that one entry of a list takes.
	entryBytes = 512
)

// SandboxPath is a path in a live sandbox, as one of its users reaches it.
type SandboxPath struct {
	Sandbox string
	User    string // [jobs.DefaultUser] if it is empty
	Path    string // a relative one starts at [jobs.Workspace]
	// Unchecked gives the user root's rights, which any caller can have. What is made is still the user's.
	Unchecked bool
}

// Arriving is content of any size that has yet to be received. It is either read as a stream, or
// whole as a [Body] is.
type Arriving interface {
	io.Reader
	ReadAll(limit int64) ([]byte, error)
}

func (at SandboxPath) access() (sandboxes.Access, error) {
	clean, err := cleanSandboxPath("path", at.Path)
	return sandboxes.Access{User: at.User, Unchecked: at.Unchecked, Path: clean}, cmp.Or(err, jobs.ValidateName("user", cmp.Or(at.User, jobs.DefaultUser)))
}

func cleanSandboxPath(field, given string) (string, error) {
	switch {
	case given == "":
		return "", jobs.Invalid(field, "is empty")
	case len(given) > maxSandboxPath:
		return "", jobs.Invalid(field, "is %d bytes long; the most is %d", len(given), maxSandboxPath)
	case !utf8.ValidString(given) || strings.ContainsRune(given, 0):
		return "", jobs.Invalid(field, "is not UTF-8 without a NUL")
	case path.IsAbs(given):
		return path.Clean(given), nil
	default:
		return path.Join(jobs.Workspace, given), nil
	}
}

// SandboxEntries lists a folder down to a depth. At depth 0 it returns the one entry at the path.
func (s *Service) SandboxEntries(ctx context.Context, c Caller, at SandboxPath, depth int) (entries []jobs.Entry, _ error) {
	in, err := at.access()
	if err != nil {
		return nil, err
	}
	if depth < 0 || depth > maxListDepth {
		return nil, jobs.Invalid("depth", "%d is not between 0 and %d", depth, maxListDepth)
	}
	in.Depth = depth
	if err := hangUp(s.visit(ctx, c, at.Sandbox, sandboxes.ListVerb, in, &entries)); err != nil {
		return nil, err
	}
	if depth == 0 && len(entries) != 1 {
		return nil, errorf(Internal, "the worker gave %d entries for one path", len(entries))
	}
	return entries, c.share.Hold(ctx, int64(len(entries))*entryBytes)
}

// OpenSandboxFile returns a regular file, which can be read until ctx ends. Close it.
func (s *Service) OpenSandboxFile(ctx context.Context, c Caller, at SandboxPath) (_ io.ReadCloser, entry jobs.Entry, _ error) {
	in, err := at.access()
	if err != nil {
		return nil, entry, err
	}
	stream, err := s.visit(ctx, c, at.Sandbox, sandboxes.ReadVerb, in, &entry)
	if err != nil {
		return nil, entry, err
	}
	return stream, entry, nil
}

// PutSandboxFile writes a file, and makes its parents. A zero mode keeps that of the file that it
// replaces, or is 0644. The content is whole in memory only if guardrails must read it.
func (s *Service) PutSandboxFile(ctx context.Context, c Caller, at SandboxPath, mode fs.FileMode, body Arriving) (entry jobs.Entry, _ error) {
	in, err := at.access()
	if err != nil {
		return entry, err
	}
	in.Mode = mode
	content, err := s.screenUpload(ctx, c, at.Sandbox, in.Path, body)
	if err != nil {
		return entry, err
	}
	stream, err := s.visit(ctx, c, at.Sandbox, sandboxes.WriteVerb, in, nil)
	if err != nil {
		return entry, err
	}
	defer stream.Close()
	err = stream.send(content, &entry)
	return entry, err
}

// screenUpload returns the content of body once the sandbox's guard has let it and its path pass.
// With no body it screens only the path.
func (s *Service) screenUpload(ctx context.Context, c Caller, id, path string, body Arriving) (io.Reader, error) {
	box, err := s.loadSandbox(ctx, c, id)
	if err != nil {
		return nil, err
	}
	guard, err := c.enforcedGuard(box.Spec.Policy)
	if guard == nil {
		return body, err
	}
	var whole []byte
	if body != nil {
		whole, err = body.ReadAll(jobs.MaxRequestBytes)
	}
	if IsKind(err, TooLarge) {
		return nil, errorf(TooLarge, "body: the policy's guardrails must read a file whole, and can read %d bytes at most", jobs.MaxRequestBytes)
	} else if err != nil {
		return nil, err
	}
	return bytes.NewReader(whole), screenFile(ctx, *guard, guardedPath(path), whole)
}

// guardedPath is a path as a job's files would name it, which is what patterns are written for.
func guardedPath(absolute string) string { return strings.TrimPrefix(absolute, jobs.Workspace+"/") }

// MakeSandboxFolder makes a folder and its parents. It is a [Conflict] if the path is taken.
func (s *Service) MakeSandboxFolder(ctx context.Context, c Caller, at SandboxPath) (entry jobs.Entry, _ error) {
	in, err := at.access()
	if err != nil {
		return entry, err
	}
	if _, err := s.screenUpload(ctx, c, at.Sandbox, in.Path, nil); err != nil {
		return entry, err
	}
	err = hangUp(s.visit(ctx, c, at.Sandbox, sandboxes.MkdirVerb, in, &entry))
	return entry, err
}

// RenameSandboxFile moves a file, a link or a folder.
func (s *Service) RenameSandboxFile(ctx context.Context, c Caller, from SandboxPath, to string) (entry jobs.Entry, _ error) {
	in, fromErr := from.access()
	to, toErr := cleanSandboxPath("path", to)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return entry, err
	}
	in.To = to
	if _, err := s.screenUpload(ctx, c, from.Sandbox, to, nil); err != nil {
		return entry, err
	}
	err := hangUp(s.visit(ctx, c, from.Sandbox, sandboxes.RenameVerb, in, &entry))
	return entry, err
}

// RemoveSandboxFile removes a file, a link, or a folder with all that it holds.
func (s *Service) RemoveSandboxFile(ctx context.Context, c Caller, at SandboxPath) error {
	in, err := at.access()
	if err != nil {
		return err
	}
	return hangUp(s.visit(ctx, c, at.Sandbox, sandboxes.RemoveVerb, in, nil))
}

// WatchSandboxFolder returns a watch that has every change to a folder from now on.
func (s *Service) WatchSandboxFolder(ctx context.Context, c Caller, at SandboxPath, recursive bool) (*api.Watch, error) {
	in, err := at.access()
	if err != nil {
		return nil, err
	}
	in.Recursive = recursive
	watch := new(api.Watch)
	return watch, hangUp(s.visit(ctx, c, at.Sandbox, sandboxes.WatchVerb, in, &watch.ID))
}

// SandboxChanges takes the changes that a watch has, and waits for some if it has none.
func (s *Service) SandboxChanges(ctx context.Context, c Caller, id, watch string, wait time.Duration) (*api.FileChanges, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.stopping, func() { cancel(errStopping) })()
	changes := new(api.FileChanges)
	return changes, s.askWatch(ctx, c, id, sandboxes.ChangesVerb, sandboxes.Access{Watch: watch, Wait: wait}, changes)
}

// EndSandboxWatch ends a watch.
func (s *Service) EndSandboxWatch(ctx context.Context, c Caller, id, watch string) error {
	return s.askWatch(ctx, c, id, sandboxes.UnwatchVerb, sandboxes.Access{Watch: watch}, nil)
}

// askWatch wakes no sandbox, since no watch outlasts a pause.
func (s *Service) askWatch(ctx context.Context, c Caller, id, verb string, in sandboxes.Access, out any) error {
	box, err := s.loadSandbox(ctx, c, id)
	if err != nil {
		return err
	}
	if err := cmp.Or(usable(box), jobs.ValidateName("watch", in.Watch)); err != nil {
		return err
	}
	if box.State == jobs.SandboxRunning {
		in.Key = box.Key
		if err := hangUp(s.openStream(ctx, box.Worker, verb, "", in, out)); relay.KindOf(err) != sandboxes.NotHere {
			return err
		}
	}
	return errorf(NotFound, "there is no such watch: one ends when its sandbox is paused")
}
