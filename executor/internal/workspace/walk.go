//go:build linux

package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/glob"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// What a walk goes no further than, beside [wire.MaxPath].
const (
	maxDepth = jobs.MaxWorkspaceDepth
	maxNames = 2 * jobs.MaxWorkspaceEntries // in all the folders that it looks into
)

// Sink takes what a walk finds. An error from it ends the walk.
type Sink interface {
	// File takes an entry whose content has exactly its size.
	File(entry wire.Entry, content io.Reader) error
	Omit(omission wire.Omission) error
}

type walk struct {
	tree     bool
	patterns glob.Patterns
	sink     Sink
	inodes   map[uint64]uint32 // of the files that have several names

	// What is left of each bound.
	bytes                   int64
	files, omissions, names int
}

// Walk gives sink what root holds of a selection, sorted by name, with each folder
// before what is in it. Whatever matches and cannot be given is an omission.
func Walk(ctx context.Context, root string, want wire.Get, sink Sink) error {
	compiled, err := glob.Compile(want.Patterns)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Stat(root, &stat); err != nil {
		return &os.PathError{Op: "stat", Path: root, Err: err}
	}
	folder, done, err := openOwn(unix.AT_FDCWD, root, folderFlags, stat.Mode, 0o500)
	if err != nil {
		return err
	}
	defer done()
	if want.Folder != "" {
		fd, err := openFolder(root, want.Folder)
		if err != nil {
			return &os.PathError{Op: "open", Path: want.Folder, Err: err}
		}
		folder = os.NewFile(uintptr(fd), want.Folder)
		defer folder.Close()
	}
	w := walk{
		tree: want.Tree, patterns: compiled, sink: sink, inodes: map[uint64]uint32{},
		bytes: want.MaxBytes, files: want.MaxFiles, omissions: want.MaxOmitted, names: maxNames,
	}
	return w.folder(ctx, folder, ".")
}

func (w *walk) folder(ctx context.Context, folder *os.File, at string) error {
	names, err := someNames(folder, w.names+1)
	if err != nil {
		return err
	}
	if len(names) > w.names {
		w.names = 0
		return w.omit(at, 0, fmt.Sprintf("%s: the workspace has more than %d names", wire.NotSearched, maxNames))
	}
	w.names -= len(names)
	slices.Sort(names)
	for _, name := range names {
		if err := ctx.Err(); err != nil || w.files <= 0 && w.omissions <= 0 {
			return err
		}
		// In a live sandbox, a process may have removed it since.
		if err := w.visit(ctx, int(folder.Fd()), name, path.Join(at, name)); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}

func (w *walk) visit(ctx context.Context, dir int, name, at string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, unix.ENOENT) {
		return nil // in a live sandbox, a process can have removed it
	} else if err != nil {
		return &os.PathError{Op: "stat", Path: at, Err: err}
	}
	isFolder := stat.Mode&unix.S_IFMT == unix.S_IFDIR
	if isFolder {
		stat.Size = 0
	}
	selected, entered := (w.tree || !isFolder) && w.patterns.Match(at), isFolder && w.patterns.Reach(at)
	switch {
	case !selected && !entered:
		return nil
	case !utf8.ValidString(name):
		return w.omit(at, stat.Size, "its name is not UTF-8")
	case len(at) > wire.MaxPath:
		return w.omit(at, stat.Size, fmt.Sprintf("its path is longer than %d bytes", wire.MaxPath))
	case strings.Count(at, "/") >= maxDepth:
		return w.omit(at, stat.Size, fmt.Sprintf("it is more than %d folders deep", maxDepth))
	}
	if selected {
		if err := w.take(dir, name, at, &stat); err != nil {
			return err
		}
	}
	if !entered {
		return nil
	}
	folder, done, err := openOwn(dir, name, folderFlags|unix.O_NOFOLLOW, stat.Mode, 0o500)
	if err != nil {
		return w.omitUnreadable(at, 0, err)
	}
	defer done()
	return w.folder(ctx, folder, at)
}

func (w *walk) take(dir int, name, at string, stat *unix.Stat_t) error {
	kind := stat.Mode & unix.S_IFMT
	switch {
	case kind == unix.S_IFLNK && !w.tree:
		return w.omit(at, 0, "it is a symbolic link")
	case kind != unix.S_IFREG && kind != unix.S_IFDIR && kind != unix.S_IFLNK:
		return w.omit(at, 0, wire.Special)
	case w.files <= 0:
		return w.omit(at, stat.Size, wire.TooMany)
	case stat.Size > w.bytes:
		return w.omit(at, stat.Size, fmt.Sprintf("%s the %d bytes that were left", wire.TooLarge, w.bytes))
	}
	w.files, w.bytes = w.files-1, w.bytes-stat.Size
	entry := wire.Entry{Path: at, Mode: fs.FileMode(stat.Mode).Perm(), Size: stat.Size}
	if w.tree {
		entry.ModTime, entry.Inode = new(nanoseconds(stat.Mtim)), w.inode(stat)
	}
	switch kind {
	case unix.S_IFDIR:
		entry.Mode |= fs.ModeDir
		return w.sink.File(entry, bytes.NewReader(nil))
	case unix.S_IFLNK:
		target := make([]byte, stat.Size)
		if _, err := unix.Readlinkat(dir, name, target); err != nil {
			return &os.PathError{Op: "readlink", Path: at, Err: err}
		}
		entry.Mode = fs.ModeSymlink | fs.ModePerm
		return w.sink.File(entry, bytes.NewReader(target))
	}
	file, done, err := openOwn(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, stat.Mode, 0o400)
	if err != nil {
		return w.omitUnreadable(at, stat.Size, err)
	}
	defer done()
	return w.sink.File(entry, io.LimitReader(file, stat.Size))
}

// nanoseconds returns the nearest time that fits, which is from 1684 to 2255.
func nanoseconds(t unix.Timespec) int64 {
	const farthest = 9e9
	t.Sec = min(max(t.Sec, -farthest), farthest)
	return t.Nano()
}

// inode numbers the files that have several names, from one and in the order of the walk.
func (w *walk) inode(stat *unix.Stat_t) uint32 {
	if stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Nlink < 2 {
		return 0
	}
	if w.inodes[stat.Ino] == 0 {
		w.inodes[stat.Ino] = uint32(len(w.inodes) + 1)
	}
	return w.inodes[stat.Ino]
}

// omitUnreadable passes over what another user owns or a process has removed, as can be in a
// live sandbox. It returns any other error.
func (w *walk) omitUnreadable(at string, size int64, err error) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) {
		return w.omit(at, size, "it cannot be read")
	}
	return err
}

func (w *walk) omit(at string, size int64, reason string) error {
	w.omissions--
	if w.omissions < 0 {
		return nil
	}
	if w.omissions == 0 {
		reason += "; further omissions are not listed"
	}
	at = strings.ToValidUTF8(at, "?")
	at = strings.ToValidUTF8(at[:min(len(at), wire.MaxPath)], "")
	return w.sink.Omit(wire.Omission{Path: path.Clean(at), Size: size, Reason: reason})
}
