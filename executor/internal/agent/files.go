//go:build linux

package agent

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// fileCall is one call on files.
type fileCall struct {
	livewire.FileRequest
	stream        *mux.Stream
	user          *account
	users, groups table
}

func serveFiles(stream *mux.Stream, verb string, request livewire.FileRequest) error {
	user, err := lookUp(request.User)
	if err != nil {
		return err
	}
	user.unchecked = request.Unchecked
	c := fileCall{request, stream, user, readTable(passwdFile), readTable(groupFile)}
	switch name := request.Path; verb {
	case livewire.VerbStat:
		return c.change(name, func() error { return nil })
	case livewire.VerbMkdir:
		return c.change(name, func() error { return mkdir(name) })
	case livewire.VerbLink:
		return c.change(name, func() error { return link(c.Target, name) })
	case livewire.VerbRename:
		return c.change(c.To, func() error { return unix.Rename(name, c.To) })
	case livewire.VerbRemove:
		return c.remove()
	case livewire.VerbList:
		return c.list()
	case livewire.VerbRead:
		return c.read()
	case livewire.VerbWrite:
		return c.write()
	case livewire.VerbWatch:
		return watch(stream, user, name, c.Recursive)
	default:
		return fmt.Errorf("the sandbox was made by an earlier release, which cannot %s", verb)
	}
}

// change does something as the user, and answers with what is then at a path.
func (c fileCall) change(name string, do func() error) error {
	var entry jobs.Entry
	err := c.user.do(func() error {
		if err := do(); err != nil {
			return err
		}
		info, err := os.Lstat(name)
		if err == nil {
			entry = c.describe(name, info)
		}
		return err
	})
	if err != nil {
		return err
	}
	return reply(c.stream, entry)
}

func (c fileCall) describe(name string, info fs.FileInfo) jobs.Entry {
	stat := info.Sys().(*syscall.Stat_t)
	entry := jobs.Entry{
		Path: name, Type: jobs.OtherEntry, Size: info.Size(), Mode: fmt.Sprintf("%04o", stat.Mode&^unix.S_IFMT),
		Owner: c.users.name(stat.Uid), Group: c.groups.name(stat.Gid),
	}
	if modified := info.ModTime().UTC(); modified.Year() >= 0 && modified.Year() <= 9999 { // JSON has no others
		entry.Modified = modified
	}
	switch info.Mode().Type() {
	case 0:
		entry.Type = jobs.FileEntry
	case fs.ModeDir:
		entry.Type = jobs.FolderEntry
	case fs.ModeSymlink:
		entry.Type = jobs.LinkEntry
		entry.Target, _ = os.Readlink(name) // it may be gone
	}
	return entry
}

func mkdir(name string) error {
	if err := os.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	return os.Mkdir(name, 0o755)
}

// link replaces a file or a link that is in its way.
func link(target, name string) error {
	if err := os.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	os.Remove(name)
	return os.Symlink(target, name)
}

func (c fileCall) remove() error {
	err := c.user.do(func() error {
		if _, err := os.Lstat(c.Path); err != nil {
			return err
		}
		return os.RemoveAll(c.Path)
	})
	if err != nil {
		return err
	}
	return reply(c.stream, livewire.Done{})
}

func (c fileCall) list() error {
	l := listing{fileCall: c}
	if err := c.user.do(func() error { return l.add(c.Path, c.Depth) }); err != nil {
		return err
	}
	for _, entry := range l.entries {
		if err := livewire.Send(c.stream, livewire.KindFile, entry); err != nil {
			return err
		}
	}
	return reply(c.stream, livewire.Done{})
}

type listing struct {
	fileCall
	entries []jobs.Entry
	bytes   int
}

// add follows no link below the folder, and passes over what is gone or closed to the user.
func (l *listing) add(folder string, depth int) error {
	found, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, item := range found {
		info, err := item.Info()
		if err != nil {
			continue
		}
		entry := l.describe(path.Join(folder, item.Name()), info)
		l.entries, l.bytes = append(l.entries, entry), l.bytes+len(entry.Path)+len(entry.Target)
		if item.IsDir() && depth > 1 {
			_ = l.add(entry.Path, depth-1)
		}
		if len(l.entries) > livewire.MaxEntries || l.bytes > livewire.MaxListBytes {
			return unix.E2BIG
		}
	}
	return nil
}

func (c fileCall) read() error {
	var file *os.File
	var info fs.FileInfo
	err := c.user.do(func() (err error) {
		file, info, err = openRegular(c.Path, os.O_RDONLY)
		return err
	})
	if err != nil {
		return err
	}
	defer file.Close()
	if err := reply(c.stream, c.describe(c.Path, info)); err != nil {
		return err
	}
	// An error is told by not closing the stream's half, since a message would pass for content.
	if _, err := io.Copy(c.stream, file); err == nil {
		_ = c.stream.CloseWrite()
	}
	return nil
}

func (c fileCall) write() error {
	file, err := create(c.user, c.Path, c.Mode)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, c.stream); err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return reply(c.stream, c.describe(c.Path, info))
}

// create opens an empty file, with the folders that it needs. A mode of zero changes none.
func create(user *account, name string, mode fs.FileMode) (file *os.File, err error) {
	err = user.do(func() (err error) {
		if err := os.MkdirAll(path.Dir(name), 0o755); err != nil {
			return err
		}
		if file, _, err = openRegular(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC); err != nil || mode == 0 {
			return err
		}
		if err = file.Chmod(mode); err != nil {
			file.Close()
		}
		return err
	})
	return file, err
}

// openRegular refuses pipes and devices, which may never end.
func openRegular(name string, flags int) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(name, flags|unix.O_NONBLOCK|unix.O_NOCTTY, 0o644)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = &fs.PathError{Op: "open", Path: name, Err: unix.EISDIR}
	case !info.Mode().IsRegular():
		err = &fs.PathError{Op: "open", Path: name, Err: unix.EINVAL}
	default:
		return file, info, nil
	}
	file.Close()
	return nil, nil, err
}
