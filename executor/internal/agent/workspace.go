//go:build linux

package agent

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/executor/internal/workspace"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func (a *agent) noteMark(stream *mux.Stream, mark *string) error {
	a.mu.Lock()
	if mark != nil {
		a.mark = *mark
	}
	held := a.mark
	a.mu.Unlock()
	return reply(stream, held)
}

// restore works as root, so that no permission that a step has set can keep all later ones from running.
func restore(stream *mux.Stream, request livewire.Restore) error {
	user, err := lookUp(request.User)
	if err != nil {
		return err
	}
	if os.Mkdir(jobs.Workspace, 0o755) == nil {
		_ = user.own(jobs.Workspace) // the disk may be full, which the first file then says
	}
	root, err := os.OpenRoot(jobs.Workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	if request.Empty {
		entries, _ := os.ReadDir(jobs.Workspace) // it has just been opened
		for _, entry := range entries {
			request.Removed = append(request.Removed, entry.Name())
		}
	}
	for _, name := range request.Removed {
		if isRealFolder(root, path.Dir(name)) {
			err = errors.Join(err, root.RemoveAll(name))
		}
	}
	if err != nil {
		return err
	}
	written, err := writeEntries(root, stream)
	for _, name := range written {
		_ = root.Lchown(name, int(user.Uid), int(user.Gid)) // a process may have removed it
	}
	if err != nil {
		return err
	}
	return reply(stream, livewire.Done{})
}

// writeEntries returns the paths that it has written.
func writeEntries(root *os.Root, from io.Reader) (written []string, _ error) {
	w, buffer, cleared := workspace.Writer{Root: jobs.Workspace}, make([]byte, chunkSize), "."
	for {
		m, err := livewire.Read(from, livewire.MaxAnswer)
		if err != nil || m.Kind == livewire.KindValue {
			return written, errors.Join(err, w.Finish())
		}
		var entry wire.Entry
		if err := m.Decode(livewire.KindFile, &entry); err != nil {
			return written, errors.Join(err, w.Finish())
		}
		folder := path.Dir(entry.Path)
		if entry.Mode.IsDir() {
			folder = entry.Path
		}
		if folder != cleared {
			clearWay(root, folder)
			cleared = folder
		}
		if !entry.Mode.IsDir() {
			_ = root.RemoveAll(entry.Path) // the writer reports what is still there
		}
		if path.Ext(entry.Path) == ".py" { // Python tells versions of one size apart only by whole seconds
			_ = root.RemoveAll(path.Join(folder, "__pycache__"))
		}
		w.Begin(entry)
		for left := entry.Size; left > 0 && err == nil; left -= chunkSize {
			var n int
			n, err = io.ReadFull(from, buffer[:min(left, chunkSize)])
			w.Add(buffer[:n])
		}
		written = append(written, entry.Path)
	}
}

// firstNonFolder returns the first path on the way to a folder at which there is none, or "".
func firstNonFolder(root *os.Root, folder string) (at string) {
	for name := range strings.SplitSeq(folder, "/") {
		at = path.Join(at, name)
		if info, err := root.Lstat(at); err != nil || !info.IsDir() {
			return at
		}
	}
	return ""
}

func isRealFolder(root *os.Root, folder string) bool { return firstNonFolder(root, folder) == "" }

// clearWay removes a file or a link that stands where a folder must be.
func clearWay(root *os.Root, folder string) {
	if at := firstNonFolder(root, folder); at != "" {
		_ = root.Remove(at) // there may be nothing
	}
}

func save(stream *mux.Stream, request livewire.Save) error {
	if err := workspace.Walk(context.Background(), jobs.Workspace, request.Want, treeSink{sink{stream}}); err != nil {
		return err
	}
	return reply(stream, livewire.Done{})
}

// treeSink is a [sink] that holds no large file in memory.
type treeSink struct{ sink }

// File fills a file up with zeros if a background process shortens it meanwhile. The next save mends that.
func (s treeSink) File(entry wire.Entry, content io.Reader) error {
	if err := livewire.Send(s.stream, livewire.KindFile, entry); err != nil {
		return err
	}
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	for left := entry.Size; left > 0; left -= chunkSize {
		part := chunk[:min(left, chunkSize)]
		n, _ := io.ReadFull(content, part)
		clear(part[n:])
		if _, err := s.stream.Write(part); err != nil {
			return err
		}
	}
	return nil
}
