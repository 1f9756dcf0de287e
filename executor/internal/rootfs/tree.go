//go:build linux

package rootfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// budget is how much more a root may take. What a later layer deletes still counts.
type budget struct{ bytes, entries int64 }

const (
	maxBytes   = 32 << 30
	maxEntries = 2_000_000
	maxDepth   = 128 // folders above a file
	maxLinks   = 40  // followed in one path, as in Linux
)

var errTooLarge = fmt.Errorf("a root may hold at most %d GiB in %d files, %d folders deep", maxBytes>>30, maxEntries, maxDepth)

// tree writes a root. It resolves every path itself, in memory and as a process
// inside the root would, so the kernel is never asked to follow a link. Should
// that be wrong, os.Root still keeps each write inside.
type tree struct {
	disk  *os.Root
	top   *node
	layer int // the one being written
	left  budget
}

// node is a folder if it has children, a link if it has a target, or else a file.
type node struct {
	parent   *node
	path     string // from the top, through no link
	children map[string]*node
	target   string
	layer    int  // the last to write this, or anything below it
	hasStat  bool // see [tree.keepStat]
}

// writeRoot makes the root of a cache entry from what fill writes.
func writeRoot(entry string, limit budget, fill func(*tree) error) error {
	dir := filepath.Join(entry, rootName)
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	disk, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer disk.Close()
	t := &tree{disk: disk, top: &node{path: ".", children: map[string]*node{}}, left: limit}
	t.top.parent = t.top
	if err := fill(t); err != nil {
		return err
	}
	return t.addStandardFiles()
}

// addStandardFiles adds what every sandbox needs, in place of whatever has its name.
func (t *tree) addStandardFiles() error {
	errs := []error{t.keepOriginals()}
	for _, name := range []string{path.Base(jobs.Workspace), "tmp", "proc", "dev", "sys"} {
		errs = append(errs, t.remove(t.top.children[name]), t.mkdir(name))
	}
	errs = append(errs, t.mkdir("etc"), t.mkdir("run"))
	for name, content := range sandboxenv.EtcFiles() {
		errs = append(errs, t.text("etc/"+name, content))
	}
	return errors.Join(errs...)
}

// folder returns the folder that name leads to. What is missing on the way is
// made if create is set, and otherwise the result is nil.
func (t *tree) folder(name string, create bool) (*node, error) {
	at, links := t.top, 0
	for rest := name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := at.children[part]
		switch {
		case part == "" || part == ".":
		case part == "..":
			at = at.parent
		case next != nil && next.children != nil:
			at = next
		case next != nil && next.target != "":
			links++
			if links > maxLinks {
				return nil, fmt.Errorf("%q leads through more than %d links", name, maxLinks)
			}
			rest = next.target + "/" + rest
			if path.IsAbs(next.target) {
				at = t.top
			}
		case !create:
			return nil, nil
		case next != nil:
			return nil, fmt.Errorf("%q is not a folder", next.path)
		default:
			var err error
			if at, err = t.addFolder(at, part); err != nil {
				return nil, err
			}
		}
	}
	return at, nil
}

// add records a new node, in place of any of its name, for the caller to write.
func (t *tree) add(parent *node, base string) (*node, error) {
	if err := t.remove(parent.children[base]); err != nil {
		return nil, err
	}
	n := &node{parent: parent, path: path.Join(parent.path, base)}
	t.left.entries--
	if t.left.entries < 0 || strings.Count(n.path, "/") > maxDepth {
		return nil, errTooLarge
	}
	parent.children[base] = n
	t.touch(n)
	return n, nil
}

func (t *tree) touch(n *node) {
	for ; n != t.top; n = n.parent {
		n.layer = t.layer
	}
}

// addAt is add for a clean, relative path other than ".".
func (t *tree) addAt(name string) (*node, error) {
	parent, err := t.folder(path.Dir(name), true)
	if err != nil {
		return nil, err
	}
	return t.add(parent, path.Base(name))
}

func (t *tree) addFolder(parent *node, base string) (*node, error) {
	n, err := t.add(parent, base)
	if err != nil {
		return nil, err
	}
	n.children = map[string]*node{}
	if err := t.disk.Mkdir(n.path, 0o755); err != nil {
		return nil, err
	}
	return n, t.disk.Chmod(n.path, 0o755) // whatever the umask
}

// mkdir makes name a real folder, and keeps its contents if it is one already.
func (t *tree) mkdir(name string) error {
	parent, err := t.folder(path.Dir(name), true)
	if err != nil {
		return err
	}
	if n := parent.children[path.Base(name)]; n != nil && n.children != nil {
		t.touch(n)
		return nil
	}
	_, err = t.addFolder(parent, path.Base(name))
	return err
}

// file writes a file that all may read, and all may run if anyone could. It keeps
// the time, without which Python would distrust its compiled modules.
func (t *tree) file(name string, mode fs.FileMode, modified time.Time, content io.Reader) error {
	n, err := t.addAt(name)
	if err != nil {
		return err
	}
	file, err := t.disk.OpenFile(n.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	perm := fs.FileMode(0o644)
	if mode&0o111 != 0 {
		perm = 0o755
	}
	written, err := io.Copy(file, io.LimitReader(content, t.left.bytes+1))
	t.left.bytes -= written
	if t.left.bytes < 0 {
		err = errTooLarge
	}
	return errors.Join(err, file.Chmod(perm), file.Close(), t.disk.Chtimes(n.path, modified, modified))
}

func (t *tree) text(name, content string) error {
	return t.file(name, 0, time.Time{}, strings.NewReader(content))
}

func (t *tree) symlink(name, target string) error {
	n, err := t.addAt(name)
	if err != nil {
		return err
	}
	n.target = target
	return t.disk.Symlink(target, n.path)
}

// remove takes a node and all below it away. Nil is already gone.
func (t *tree) remove(n *node) error {
	if n == nil {
		return nil
	}
	delete(n.parent.children, path.Base(n.path))
	return t.disk.RemoveAll(n.path)
}
