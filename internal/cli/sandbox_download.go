package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/docker/go-units"
	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// sandboxReader is the part of [client.SandboxFiles] that a download uses.
type sandboxReader interface {
	Stat(ctx context.Context, name string) (*jobs.Entry, error)
	List(ctx context.Context, name string, depth int) ([]jobs.Entry, error)
	Open(ctx context.Context, name string) (io.ReadCloser, error)
}

// download copies files out of a sandbox, whose names, links, sizes and modes are all hostile.
// It writes through an [os.Root], so that none of them can lead it out of its folder.
type download struct {
	files   sandboxReader
	options copyOptions
	msg     *messenger

	root    *os.Root
	written atomic.Int64
	entries int
	links   []jobs.Entry // by their paths in root
}

func (d *download) print(ctx context.Context, source string, out io.Writer) error {
	content, err := d.files.Open(ctx, source)
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.Copy(out, content)
	return err
}

func (d *download) run(ctx context.Context, source, destination string) error {
	entry, err := d.files.Stat(ctx, source)
	if err != nil {
		return err
	}
	there, err := os.Stat(destination)
	destination = placed(source, destination, err == nil && there.IsDir())
	folder := destination
	if entry.Type != jobs.FolderEntry {
		folder = filepath.Dir(destination)
	}
	if err := os.MkdirAll(folder, 0o750); err != nil {
		return err
	}
	if d.root, err = os.OpenRoot(folder); err != nil {
		return err
	}
	defer d.root.Close()
	switch entry.Type {
	case jobs.FolderEntry:
		err = d.tree(ctx, source)
	case jobs.LinkEntry: // it is followed, so its own mode says nothing
		err = d.file(ctx, source, filepath.Base(destination), "0644")
	default:
		err = d.file(ctx, source, filepath.Base(destination), entry.Mode)
	}
	if errors.Is(err, fs.ErrExist) && !d.options.force {
		return fmt.Errorf("in %s: %w; pass --force to replace it", folder, err)
	}
	return err
}

func (d *download) tree(ctx context.Context, source string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(1 + copyConcurrency)
	group.Go(func() error { return d.folder(ctx, group, source, ".") })
	if err := group.Wait(); err != nil {
		return err
	}
	return d.link()
}

func (d *download) folder(ctx context.Context, group *errgroup.Group, remote, local string) error {
	if strings.Count(local, "/") >= jobs.MaxWorkspaceDepth {
		return fmt.Errorf("%s is more than %d folders deep", remote, jobs.MaxWorkspaceDepth)
	}
	entries, err := d.files.List(ctx, remote, 1)
	if err != nil {
		return err
	}
	d.entries += len(entries)
	if d.entries > jobs.MaxWorkspaceEntries {
		return fmt.Errorf("the folder has over %d entries", jobs.MaxWorkspaceEntries)
	}
	if err := d.root.MkdirAll(local, 0o750); err != nil {
		return err
	}
	for _, entry := range entries {
		name := path.Base(entry.Path)
		if name == "." || !filepath.IsLocal(name) {
			return fmt.Errorf("the sandbox lists %q in %s, which is no name of a file", entry.Path, remote)
		}
		from, to := path.Join(remote, name), path.Join(local, name)
		switch entry.Type {
		case jobs.FolderEntry:
			if err := d.folder(ctx, group, from, to); err != nil {
				return err
			}
		case jobs.FileEntry:
			group.Go(func() error { return d.file(ctx, from, to, entry.Mode) })
		case jobs.LinkEntry:
			d.links = append(d.links, jobs.Entry{Path: to, Target: entry.Target})
		default:
			d.msg.sayf("left out %s, which is no file, folder or link", from)
		}
	}
	return nil
}

// file keeps a file's permissions less the umask, and never setuid. It leaves no part of a
// file, and replaces one only once the new one is whole.
func (d *download) file(ctx context.Context, remote, local, mode string) error {
	permissions, err := strconv.ParseUint(mode, 8, 32)
	if err != nil {
		return fmt.Errorf("the mode of %s: %w", remote, err)
	}
	content, err := d.files.Open(ctx, remote)
	if err != nil {
		return err
	}
	defer content.Close()
	name := local
	if d.options.force {
		name = path.Join(path.Dir(local), ".mayfly-"+jobs.NewID())
	}
	file, err := d.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(permissions).Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(file, io.TeeReader(content, d))
	if err = errors.Join(err, file.Close()); err == nil && name != local {
		err = d.root.Rename(name, local)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("copy %s: %w", remote, err), d.root.Remove(name))
	}
	return nil
}

// Write counts bytes that are about to be written, and fails once they are too many.
func (d *download) Write(p []byte) (int, error) {
	if d.written.Add(int64(len(p))) > d.options.maxBytes {
		return 0, fmt.Errorf("the copy is over %s; --max-size allows more", units.BytesSize(float64(d.options.maxBytes)))
	}
	return len(p), nil
}

// link makes the links last, so that nothing is written through one. Where one leads can depend
// on the others, so it makes them all, and then removes those that lead nowhere in the folder.
func (d *download) link() (err error) {
	var made []jobs.Entry
	for _, link := range d.links {
		if d.options.force {
			_ = d.root.Remove(link.Path) // if that matters, the next call says so
		}
		if err = d.root.Symlink(link.Target, link.Path); err != nil {
			break
		}
		made = append(made, link)
	}
	for _, link := range made {
		if _, unresolved := d.root.Stat(link.Path); unresolved != nil {
			d.msg.sayf("left out %s, a link to %s, which is not in the copy", link.Path, link.Target)
			err = errors.Join(err, d.root.Remove(link.Path))
		}
	}
	return err
}
