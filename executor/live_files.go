package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// maxLivePath is Linux's bound on a path.
const maxLivePath = 4095

// ErrUnknownUser is wrapped by the error of a file operation whose user the sandbox lacks.
var ErrUnknownUser = errors.New("the sandbox has no such user")

// LiveFiles is a live sandbox's files, with the rights of one user. Relative paths start at
// the workspace. What the sandbox's kernel refuses is a [*fs.PathError] around a [syscall.Errno].
// A call's context also bounds the stream that it returns.
type LiveFiles struct {
	live      *Live
	user      string
	unchecked bool
}

// Files takes a user as a job does.
func (l *Live) Files(user string) LiveFiles { return LiveFiles{live: l, user: user} }

// Unchecked returns the same files, of which no permission holds the user back. What is made is
// still the user's.
func (f LiveFiles) Unchecked() LiveFiles {
	f.unchecked = true
	return f
}

// Stat describes a file, a folder, or a link itself.
func (f LiveFiles) Stat(ctx context.Context, name string) (jobs.Entry, error) {
	return f.change(ctx, livewire.VerbStat, livewire.FileRequest{Path: name})
}

// Mkdir makes a folder that is not there yet, with its parents.
func (f LiveFiles) Mkdir(ctx context.Context, name string) (jobs.Entry, error) {
	return f.change(ctx, livewire.VerbMkdir, livewire.FileRequest{Path: name})
}

// Rename moves a file or a folder.
func (f LiveFiles) Rename(ctx context.Context, from, to string) (jobs.Entry, error) {
	return f.change(ctx, livewire.VerbRename, livewire.FileRequest{Path: from, To: absolute(to)})
}

// Remove removes a file, or a folder with all that is in it.
func (f LiveFiles) Remove(ctx context.Context, name string) error {
	c, err := f.open(ctx, livewire.VerbRemove, livewire.FileRequest{Path: name})
	if err != nil {
		return err
	}
	defer c.Close()
	return c.refusal(c.answer(new(livewire.Done)))
}

// List returns what is in a folder, down to a depth from one, sorted by name with each folder
// before what it holds. It follows no link below that. Too long a list is [syscall.E2BIG].
func (f LiveFiles) List(ctx context.Context, name string, depth int) ([]jobs.Entry, error) {
	c, err := f.open(ctx, livewire.VerbList, livewire.FileRequest{Path: name, Depth: depth})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	c.setPatience(answerTimeout)
	entries := []jobs.Entry{}
	for size := 0; len(entries) <= livewire.MaxEntries && size <= 3*livewire.MaxListBytes; { // JSON has three bytes for one that is not UTF-8
		m, err := c.next()
		if err != nil {
			return nil, c.refusal(err)
		} else if m.Kind == livewire.KindValue {
			return entries, nil
		}
		var entry jobs.Entry
		if err := m.Decode(livewire.KindFile, &entry); err != nil {
			return nil, err
		}
		if !isEntry(entry) || !isBelow(entry.Path, c.path) {
			return nil, errImpossibleEntry
		}
		entries, size = append(entries, entry), size+len(entry.Path)+len(entry.Target)
	}
	return nil, c.refusal(&livewire.Failure{Errno: syscall.E2BIG})
}

// Open reads a regular file. The entry's size is what it had when it was opened.
func (f LiveFiles) Open(ctx context.Context, name string) (io.ReadCloser, jobs.Entry, error) {
	c, err := f.open(ctx, livewire.VerbRead, livewire.FileRequest{Path: name})
	if err != nil {
		return nil, jobs.Entry{}, err
	}
	entry, err := c.entry(c.path)
	if err != nil {
		c.Close()
		return nil, entry, err
	}
	return c, entry, nil
}

// Create writes a regular file, and makes its parents. A mode of zero keeps that of a file which
// is there, and is 0644 for a new one. After an error, the file may hold part of the content.
func (f LiveFiles) Create(ctx context.Context, name string, mode fs.FileMode, content io.Reader) (jobs.Entry, error) {
	c, err := f.open(ctx, livewire.VerbWrite, livewire.FileRequest{Path: name, Mode: mode})
	if err != nil {
		return jobs.Entry{}, err
	}
	defer c.Close()
	to := &patientWriter{exchange: c.exchange}
	if _, err := io.Copy(to, content); err != nil && !to.failed { // the answer says why a write failed
		return jobs.Entry{}, err
	}
	if !to.failed {
		_ = c.CloseWrite() // it never fails
	}
	return c.entry(c.path)
}

// patientWriter gives the agent a bounded time for each write.
type patientWriter struct {
	*exchange
	failed bool
}

func (w *patientWriter) Write(data []byte) (int, error) {
	w.setPatience(answerTimeout)
	n, err := w.exchange.Write(data)
	w.failed = err != nil
	return n, err
}

// FileWatch follows the changes in a folder.
type FileWatch struct{ call fileCall }

// Watch returns once changes are being followed. A file that is moved is renamed at its old
// path, and created at its new one.
func (f LiveFiles) Watch(ctx context.Context, name string, recursive bool) (*FileWatch, error) {
	c, err := f.open(ctx, livewire.VerbWatch, livewire.FileRequest{Path: name, Recursive: recursive})
	if err != nil {
		return nil, err
	}
	if err := c.answer(new(livewire.Done)); err != nil {
		c.Close()
		return nil, c.refusal(err)
	}
	return &FileWatch{c}, nil
}

var fileOps = []jobs.FileOp{jobs.FileCreated, jobs.FileWritten, jobs.FileRemoved, jobs.FileRenamed, jobs.FileChmod}

// Next waits for a change, whose path is absolute.
func (w *FileWatch) Next() (change jobs.FileChange, err error) {
	m, err := w.call.next()
	if err == nil {
		err = m.Decode(livewire.KindValue, &change)
	}
	if err == nil && (!slices.Contains(fileOps, change.Op) || !isBelow(change.Path, w.call.path)) {
		return jobs.FileChange{}, errImpossibleEntry
	}
	return change, w.call.refusal(err)
}

// Close ends the watch, and interrupts Next.
func (w *FileWatch) Close() error { return w.call.Close() }

// fileCall is an exchange about one path.
type fileCall struct {
	*exchange
	verb, path, user string
}

func (f LiveFiles) open(ctx context.Context, verb string, request livewire.FileRequest) (c fileCall, err error) {
	request.User, request.Unchecked, request.Path = f.user, f.unchecked, absolute(request.Path)
	c = fileCall{verb: verb, path: request.Path, user: f.user}
	if max(len(request.Path), len(request.To)) > maxLivePath {
		return c, c.refusal(&livewire.Failure{Errno: syscall.ENAMETOOLONG})
	}
	c.exchange, err = f.live.openCounted(ctx, verb, request)
	return c, err
}

func (f LiveFiles) change(ctx context.Context, verb string, request livewire.FileRequest) (jobs.Entry, error) {
	c, err := f.open(ctx, verb, request)
	if err != nil {
		return jobs.Entry{}, err
	}
	defer c.Close()
	return c.entry(cmp.Or(request.To, c.path))
}

// entry reads an answer that describes what is at a path.
func (c fileCall) entry(name string) (entry jobs.Entry, err error) {
	if err := c.answer(&entry); err != nil {
		return jobs.Entry{}, c.refusal(err)
	}
	entry.Path = name
	if !isEntry(entry) {
		return jobs.Entry{}, errImpossibleEntry
	}
	return entry, nil
}

// refusal gives the agent's failures the types that callers know.
func (c fileCall) refusal(err error) error {
	switch failure, ok := errors.AsType[*livewire.Failure](err); {
	case ok && failure.UnknownUser:
		return fmt.Errorf("%w: %q", ErrUnknownUser, cmp.Or(c.user, jobs.DefaultUser))
	case ok && failure.Errno != 0:
		return &fs.PathError{Op: c.verb, Path: c.path, Err: failure.Errno}
	default:
		return err
	}
}

func absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(jobs.Workspace, name)
}

var (
	errImpossibleEntry = fmt.Errorf("%w: an impossible file", livewire.ErrMalformed)

	entryTypes = []jobs.EntryType{jobs.FileEntry, jobs.FolderEntry, jobs.LinkEntry, jobs.OtherEntry}
	octalMode  = regexp.MustCompile(`^[0-7]{4}$`)
)

func isEntry(e jobs.Entry) bool {
	const longestName = 256
	_, timeErr := e.Modified.MarshalJSON()
	return timeErr == nil && slices.Contains(entryTypes, e.Type) && e.Size >= 0 && octalMode.MatchString(e.Mode) && max(len(e.Owner), len(e.Group)) <= longestName
}

// isBelow reports whether a path is clean and lies in a folder, so that a caller who copies
// what is listed stays inside its own.
func isBelow(name, folder string) bool {
	rest, ok := strings.CutPrefix(name, strings.TrimSuffix(folder, "/")+"/")
	return ok && rest != "." && fs.ValidPath(rest) && !hasNUL(rest)
}
