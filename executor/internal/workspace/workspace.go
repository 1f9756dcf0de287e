//go:build linux

// Package workspace writes, reads and empties a sandbox's folders, for the guest
// and the native backend alike. It takes a tree to be hostile, and follows no link
// in it. The caller must own the tree, and no program may be running in it,
// except that a walk passes over what it cannot read.
package workspace

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const folderFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC

// openOwn opens what a program may have made unreadable, by giving its owner the
// permissions in need. The function done closes it and takes them back.
func openOwn(dir int, name string, flags int, mode, need uint32) (file *os.File, done func(), err error) {
	locked := mode&need != need
	mode &^= unix.S_IFMT
	if locked {
		if err := unix.Fchmodat(dir, name, mode|need, 0); err != nil {
			return nil, nil, &os.PathError{Op: "chmod", Path: name, Err: err}
		}
	}
	fd, err := unix.Openat(dir, name, flags, 0)
	if err != nil {
		return nil, nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	file = os.NewFile(uintptr(fd), name)
	return file, func() {
		if locked {
			_ = unix.Fchmod(fd, mode) // it has just worked the other way
		}
		file.Close()
	}, nil
}

// someNames returns up to n of a folder's names, and none at its end.
func someNames(folder *os.File, n int) ([]string, error) {
	names, err := folder.Readdirnames(n)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return names, err
}
