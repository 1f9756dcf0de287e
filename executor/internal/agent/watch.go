//go:build linux

package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// maxWatched bounds the folders of one watch.
const maxWatched = 8192

var errTooManyFolders = fmt.Errorf("a watch takes at most %d folders: %w", maxWatched, unix.E2BIG)

// fileOps has what each of inotify's events means. A file that is moved is renamed at its
// old path, and created at its new one.
var fileOps = map[uint32]jobs.FileOp{
	unix.IN_CREATE: jobs.FileCreated, unix.IN_MOVED_TO: jobs.FileCreated, unix.IN_MODIFY: jobs.FileWritten,
	unix.IN_DELETE: jobs.FileRemoved, unix.IN_MOVED_FROM: jobs.FileRenamed, unix.IN_ATTRIB: jobs.FileChmod,
}

type watcher struct {
	inotify   *os.File
	user      *account
	recursive bool
	folders   map[int]string // by inotify's numbers
	changes   []jobs.FileChange
}

// watch sends the changes in a folder until the worker closes the stream.
func watch(stream *mux.Stream, user *account, folder string, recursive bool) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return err
	}
	w := &watcher{user: user, recursive: recursive, folders: map[int]string{}}
	if w.inotify, err = sandboxenv.Pollable(fd); err != nil {
		return err
	}
	go func() {
		stream.AwaitClose()
		w.inotify.Close()
	}()
	if err := user.do(func() error { return w.add(folder) }); err != nil {
		return err
	}
	events := make([]byte, 8<<10)
	for err = reply(stream, livewire.Done{}); err == nil; {
		w.changes = nil
		var n int
		if n, err = w.inotify.Read(events); err == nil {
			err = w.take(events[:n])
		}
		for _, change := range w.changes {
			err = errors.Join(err, reply(stream, change))
		}
	}
	return err
}

// add watches a folder. In a recursive watch, what that already holds counts as created,
// since it may have come between the folder's making and now.
func (w *watcher) add(folder string) (err error) {
	if len(w.folders) >= maxWatched {
		return errTooManyFolders
	}
	mask := uint32(unix.IN_ONLYDIR)
	for event := range fileOps {
		mask |= event
	}
	var number int
	sandboxenv.WithFD(w.inotify, func(fd int) { number, err = unix.InotifyAddWatch(fd, folder, mask) })
	if err != nil {
		return err
	}
	w.folders[number] = folder
	if !w.recursive {
		return nil
	}
	items, _ := os.ReadDir(folder) // it may be gone
	for _, item := range items {
		name := path.Join(folder, item.Name())
		w.changes = append(w.changes, jobs.FileChange{Path: name, Op: jobs.FileCreated})
		if item.IsDir() && errors.Is(w.add(name), errTooManyFolders) {
			return errTooManyFolders
		}
	}
	return nil
}

// take turns events into changes.
func (w *watcher) take(events []byte) error {
	for len(events) > 0 {
		var event unix.InotifyEvent
		header, err := binary.Decode(events, binary.NativeEndian, &event)
		if err != nil {
			return err
		}
		name := strings.TrimRight(string(events[header:][:event.Len]), "\x00")
		events = events[header+int(event.Len):]
		if err := w.note(int(event.Wd), event.Mask, name); err != nil {
			return err
		}
	}
	return nil
}

func (w *watcher) note(number int, mask uint32, name string) error {
	if mask&unix.IN_Q_OVERFLOW != 0 {
		return errors.New("files changed faster than the changes were read")
	}
	if mask&unix.IN_IGNORED != 0 {
		delete(w.folders, number)
	}
	folder, known := w.folders[number]
	op := fileOps[mask&^unix.IN_ISDIR]
	if !known || op == "" || name == "" || isTemporary(name) {
		return nil
	}
	name = path.Join(folder, name)
	w.changes = append(w.changes, jobs.FileChange{Path: name, Op: op})
	switch {
	case !w.recursive || mask&unix.IN_ISDIR == 0:
	case op == jobs.FileRenamed:
		w.forget(name)
	case op == jobs.FileCreated && errors.Is(w.user.do(func() error { return w.add(name) }), errTooManyFolders):
		return errTooManyFolders
	}
	return nil
}

// forget stops watching a folder that has moved away, and those under it.
func (w *watcher) forget(moved string) {
	for number, folder := range w.folders {
		if strings.HasPrefix(folder+"/", moved+"/") {
			delete(w.folders, number)
			sandboxenv.WithFD(w.inotify, func(fd int) { _, _ = unix.InotifyRmWatch(fd, uint32(number)) }) // it may be gone
		}
	}
}

// isTemporary reports whether a name is one that a step's source has while it runs.
func isTemporary(name string) bool {
	return strings.HasPrefix(name, ".mayfly-") || strings.HasPrefix(name, "_mayfly_")
}
