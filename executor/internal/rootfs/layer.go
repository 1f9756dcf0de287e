//go:build linux

package rootfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
)

// A layer deletes what is below it by entries with these names.
const (
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// maxPath is Linux's limit on a path, and on a link's target.
const maxPath = 4095

// apply lays an uncompressed layer over the tree.
func (t *tree) apply(layer io.Reader) error {
	t.layer++
	for entries := tar.NewReader(layer); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := t.applyEntry(header, entries); err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, err)
		}
	}
}

func (t *tree) applyEntry(h *tar.Header, content io.Reader) error {
	name, err := entryPath(h.Name)
	switch {
	case err != nil:
		return err
	case name == "." || h.Typeflag == tar.TypeXGlobalHeader:
		return nil
	case strings.HasPrefix(path.Base(name), whiteoutPrefix):
		return t.whiteout(name)
	}
	switch h.Typeflag {
	case tar.TypeDir:
		err = t.mkdir(name)
	case tar.TypeReg, tar.TypeGNUSparse:
		err = t.file(name, fs.FileMode(h.Mode), h.ModTime, content)
	case tar.TypeSymlink:
		return t.symlink(name, h.Linkname)
	case tar.TypeLink:
		return t.hardLink(name, h.Linkname)
	default: // a device or a pipe is left out, but still hides what had its name
		n, err := t.find(name)
		return errors.Join(err, t.remove(n))
	}
	if err != nil {
		return err
	}
	return t.keepStat(name, h)
}

// entryPath returns an entry's path from the top of the root.
func entryPath(name string) (string, error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	switch {
	case len(name) > maxPath:
		return "", fmt.Errorf("the path is longer than %d bytes", maxPath)
	case clean == ".." || strings.HasPrefix(clean, "../"):
		return "", errors.New("the path leaves the root")
	}
	return clean, nil
}

// find returns the node of a name, or nil. It does not follow the last part.
func (t *tree) find(name string) (*node, error) {
	parent, err := t.folder(path.Dir(name), false)
	if parent == nil {
		return nil, err
	}
	return parent.children[path.Base(name)], nil
}

func (t *tree) hardLink(name, to string) error {
	to, err := entryPath(to)
	if err != nil {
		return err
	}
	old, err := t.find(to)
	switch {
	case err != nil:
		return err
	case old == nil || old.children != nil:
		return fmt.Errorf("it is a hard link to %.200q, which is no file of the image", to)
	case old.target != "":
		return t.symlink(name, old.target)
	}
	if same, _ := t.find(name); same == old {
		t.touch(old)
		return nil
	}
	n, err := t.addAt(name)
	if err != nil {
		return err
	}
	return t.disk.Link(old.path, n.path)
}

func (t *tree) whiteout(name string) error {
	parent, err := t.folder(path.Dir(name), false)
	switch base := path.Base(name); {
	case parent == nil:
		return err
	case base == opaqueWhiteout:
		return t.hideChildren(parent)
	default:
		return t.hide(parent.children[strings.TrimPrefix(base, whiteoutPrefix)])
	}
}

// hide removes what lower layers put at and below a node. What this layer put
// there stays, whether it came before the whiteout or after.
func (t *tree) hide(n *node) error {
	if n == nil || n.layer < t.layer {
		return t.remove(n)
	}
	return t.hideChildren(n)
}

func (t *tree) hideChildren(n *node) error {
	for _, child := range n.children {
		if err := t.hide(child); err != nil {
			return err
		}
	}
	return nil
}
