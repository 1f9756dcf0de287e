//go:build linux

package main

import (
	"archive/tar"
	"bufio"
	"cmp"
	"io"
	"path"
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/overlay"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
)

// An OCI layer deletes what is below it by entries with these names.
const (
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// archiver writes the upper layer of a frozen kernel's root as an OCI layer. gVisor's own
// holds each file whole in memory, whatever its holes.
type archiver struct {
	ctx          context.Context
	vfs          *vfs.VirtualFilesystem
	creds        *auth.Credentials
	upper, lower vfs.VirtualDentry

	entries []*tar.Header
	linked  map[uint64]string // the first name of each file that has several
}

// writeArchive leaves out sockets, devices, and paths longer than Linux takes. Holes can make
// files larger than their disk, so it leaves the largest empty until the rest fit twice that.
func writeArchive(k *kernel.Kernel, out io.Writer, diskBytes int64) error {
	ctx := k.SupervisorContext()
	root := vfs.RootFromContext(ctx)
	defer root.DecRef(ctx)
	layers := unexported[overlay.FilesystemOptions](root.Mount().Filesystem().Impl(), "opts")
	a := &archiver{
		ctx: ctx, vfs: k.VFS(), creds: auth.CredentialsFromContext(ctx),
		upper: layers.UpperRoot, lower: layers.LowerRoots[0], linked: map[uint64]string{},
	}
	if err := a.addChildren("."); err != nil {
		return err
	}
	a.fit(2 * diskBytes)
	buffered := bufio.NewWriterSize(out, 256<<10)
	archive, buffer := tar.NewWriter(buffered), make([]byte, 256<<10)
	for _, entry := range a.entries {
		if err := archive.WriteHeader(entry); err != nil {
			return err
		}
		if err := a.copyContent(archive, entry, buffer); err != nil {
			return err
		}
	}
	return cmp.Or(archive.Close(), buffered.Flush())
}

func within(layer vfs.VirtualDentry, name string) *vfs.PathOperation {
	return &vfs.PathOperation{Root: layer, Start: layer, Path: fspath.Parse(name)}
}

func (a *archiver) open(name string) (*vfs.FileDescription, error) {
	return a.vfs.OpenAt(a.ctx, a.creds, within(a.upper, name), &vfs.OpenOptions{Flags: linux.O_RDONLY})
}

func (a *archiver) addChildren(dir string) error {
	folder, err := a.open(dir)
	if err != nil {
		return err
	}
	var names []string
	err = folder.IterDirents(a.ctx, vfs.IterDirentsCallbackFunc(func(entry vfs.Dirent) error {
		if entry.Name != "." && entry.Name != ".." && len(dir)+1+len(entry.Name) < linux.PATH_MAX {
			names = append(names, path.Join(dir, entry.Name))
		}
		return nil
	}))
	folder.DecRef(a.ctx)
	slices.Sort(names)
	for _, name := range names {
		err = cmp.Or(err, a.add(name))
	}
	return err
}

func (a *archiver) add(name string) error {
	stat, err := a.vfs.StatAt(a.ctx, a.creds, within(a.upper, name), &vfs.StatOptions{Mask: linux.STATX_BASIC_STATS})
	if err != nil {
		return err
	}
	entry := &tar.Header{Name: name, Mode: int64(stat.Mode &^ linux.S_IFMT), Uid: int(stat.UID), Gid: int(stat.GID), ModTime: stat.Mtime.ToTime()}
	switch kind := stat.Mode & linux.S_IFMT; {
	case kind == linux.S_IFDIR:
		entry.Typeflag, entry.Name = tar.TypeDir, name+"/"
		a.entries = append(a.entries, entry)
		if a.hidesLower(name) {
			a.entries = append(a.entries, &tar.Header{Name: path.Join(name, opaqueWhiteout)})
		}
		return a.addChildren(name)
	case kind == linux.S_IFREG && a.linked[stat.Ino] != "":
		entry.Typeflag, entry.Linkname = tar.TypeLink, a.linked[stat.Ino]
	case kind == linux.S_IFREG:
		entry.Size = int64(stat.Size)
		if stat.Nlink > 1 {
			a.linked[stat.Ino] = name
		}
	case kind == linux.S_IFLNK:
		entry.Typeflag = tar.TypeSymlink
		entry.Linkname, err = a.vfs.ReadlinkAt(a.ctx, a.creds, within(a.upper, name))
	case kind == linux.S_IFIFO:
		entry.Typeflag = tar.TypeFifo
	case kind == linux.S_IFCHR && stat.RdevMajor == 0 && stat.RdevMinor == 0 && a.inLower(name):
		entry = &tar.Header{Name: path.Join(path.Dir(name), whiteoutPrefix+path.Base(name))}
	default:
		return nil
	}
	a.entries = append(a.entries, entry)
	return err
}

// hidesLower reports whether a folder has replaced one of the image.
func (a *archiver) hidesLower(name string) bool {
	opaque, err := a.vfs.GetXattrAt(a.ctx, a.creds, within(a.upper, name), &vfs.GetXattrOptions{Name: "trusted.overlay.opaque", Size: 1})
	return err == nil && opaque == "y" && a.inLower(name)
}

func (a *archiver) inLower(name string) bool {
	_, err := a.vfs.StatAt(a.ctx, a.creds, within(a.lower, name), new(vfs.StatOptions))
	return err == nil
}

// fit empties the largest files until the rest have at most so many bytes.
func (a *archiver) fit(room int64) {
	bySize := slices.SortedStableFunc(slices.Values(a.entries), func(x, y *tar.Header) int { return cmp.Compare(x.Size, y.Size) })
	for _, entry := range bySize {
		if entry.Size > room {
			entry.Size, entry.PAXRecords = 0, map[string]string{"comment": "left empty: sparse files would make the archive too large"}
		}
		room -= entry.Size
	}
}

func (a *archiver) copyContent(to io.Writer, entry *tar.Header, buffer []byte) error {
	if entry.Size == 0 {
		return nil
	}
	file, err := a.open(entry.Name)
	if err != nil {
		return err
	}
	defer file.DecRef(a.ctx)
	for left := entry.Size; left > 0; {
		n, err := file.Read(a.ctx, usermem.BytesIOSequence(buffer), vfs.ReadOptions{})
		if n == 0 {
			return cmp.Or(err, io.ErrUnexpectedEOF)
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
		left -= n
	}
	return nil
}
