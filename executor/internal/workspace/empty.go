//go:build linux

package workspace

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Empty removes all that is in a folder. If the folder is the caller's, it also
// takes away its attributes and gives it the permissions of a new workspace.
func Empty(root string) error {
	var stat unix.Stat_t
	if err := unix.Stat(root, &stat); err != nil {
		return &os.PathError{Op: "stat", Path: root, Err: err}
	}
	if int(stat.Uid) == os.Geteuid() {
		if err := renew(root); err != nil {
			return fmt.Errorf("renew %s: %w", root, err)
		}
	}
	top, err := unix.Open(root, folderFlags, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: root, Err: err}
	}
	defer unix.Close(top)
	e := emptier{top: top}
	if err := e.drain(top, ".", 0); err != nil {
		return fmt.Errorf("empty %s: %w", root, err)
	}
	return nil
}

// renew removes access control lists too, which are attributes.
func renew(root string) error {
	if err := unix.Chmod(root, 0o755); err != nil {
		return err
	}
	size, err := unix.Listxattr(root, nil)
	if errors.Is(err, unix.ENOTSUP) || err == nil && size == 0 {
		return nil
	}
	list := make([]byte, max(size, 0))
	if size, err = unix.Listxattr(root, list); err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(list[:size]), "\x00") {
		if strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.posix_acl_") {
			if err := unix.Removexattr(root, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// emptier takes bounded memory and descriptors for a tree of any shape, by moving
// what lies too deep up to the top.
type emptier struct {
	top   int
	moved int
}

// drain reads a folder anew for each batch, since it changes meanwhile.
func (e *emptier) drain(dir int, name string, depth int) error {
	const batch = 256
	fd, err := unix.Openat(dir, name, folderFlags|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	for {
		names, err := someNames(folder, batch)
		if err != nil || len(names) == 0 {
			return err
		}
		for _, name := range names {
			if err := e.remove(fd, name, depth); err != nil {
				return err
			}
		}
		if _, err := folder.Seek(0, 0); err != nil {
			return err
		}
	}
}

func (e *emptier) remove(dir int, name string, depth int) error {
	const deepest = 16
	if err := unix.Unlinkat(dir, name, 0); !errors.Is(err, unix.EISDIR) {
		return err
	}
	if err := unix.Fchmodat(dir, name, 0o700, 0); err != nil {
		return err
	}
	if depth >= deepest {
		return e.hoist(dir, name)
	}
	if err := e.drain(dir, name, depth+1); err != nil {
		return err
	}
	return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
}

func (e *emptier) hoist(dir int, name string) error {
	for {
		e.moved++
		if err := unix.Renameat2(dir, name, e.top, strconv.Itoa(e.moved), unix.RENAME_NOREPLACE); !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
}
