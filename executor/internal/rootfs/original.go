//go:build linux

package rootfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/gvisor/control"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// A root is one user's, readable by all, with standard files in place of some of the image's.
// This file keeps what a live sandbox needs to see the image as it was built.

// replaced are the standard files whose originals are kept beside a root.
var replaced = []string{jobs.Workspace, "/tmp", "/etc/passwd", "/etc/group"}

func originalOf(rootDir, name string) string { return rootDir + "-" + path.Base(name) }

// Originals maps paths in the root to the host's files and folders that have the image's own.
func (r Root) Originals() map[string]string {
	kept := map[string]string{}
	for _, name := range replaced {
		if _, err := os.Lstat(originalOf(r.Dir, name)); err == nil {
			kept[name] = originalOf(r.Dir, name)
		}
	}
	return kept
}

// keepOriginals moves those out of the root that lie behind no link, and are of the same type as
// what replaces them.
func (t *tree) keepOriginals() error {
	for _, name := range replaced {
		n, err := t.find(name[1:])
		if err != nil || n == nil || n.path != name[1:] || n.target != "" || (n.children != nil) != (path.Dir(name) == "/") {
			continue
		}
		delete(n.parent.children, path.Base(n.path))
		if err := os.Rename(filepath.Join(t.disk.Name(), n.path), originalOf(t.disk.Name(), name)); err != nil {
			return err
		}
	}
	return nil
}

// keepStat notes the owner and permissions of a file or folder, unless they are root's and
// the usual ones. A file system without extended attributes loses them.
func (t *tree) keepStat(name string, h *tar.Header) error {
	n, err := t.find(name)
	if n == nil { // with no error, the entry has replaced a link on its own path
		return err
	}
	permissions := h.Mode & 0o7777
	usual := h.Uid == 0 && h.Gid == 0 && (permissions == 0o755 || permissions == 0o644 && n.children == nil)
	if usual && !n.hasStat {
		return nil
	}
	n.hasStat = true
	file, err := t.disk.Open(n.path)
	if err != nil {
		return err
	}
	defer file.Close()
	value := fmt.Appendf(nil, control.StatFormat, uint32(h.Uid), uint32(h.Gid), permissions)
	if err := unix.Fsetxattr(int(file.Fd()), control.StatAttribute, value, 0); !errors.Is(err, unix.ENOTSUP) {
		return os.NewSyscallError("fsetxattr", err)
	}
	return nil
}
