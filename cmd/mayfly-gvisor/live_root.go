//go:build linux

package main

import (
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/fsutil"
	"gvisor.dev/gvisor/pkg/lisafs"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/unet"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/fsgofer/filter"

	"github.com/mayfly-fleet/mayfly/executor/gvisor/control"
)

// This file serves the read-only layer of a live kernel's root. gVisor's own file server would
// show the host's owners, and would let the sandbox's root read what only the worker's user
// may. This one shows the image's owners, and serves only what every user of the host may read.

// rootHandlers are all the requests that it takes.
var rootHandlers = []lisafs.RPCHandler{
	lisafs.Mount:      lisafs.MountHandler,
	lisafs.Channel:    lisafs.ChannelHandler,
	lisafs.FStat:      lisafs.FStatHandler,
	lisafs.Walk:       lisafs.WalkHandler,
	lisafs.WalkStat:   lisafs.WalkStatHandler,
	lisafs.OpenAt:     lisafs.OpenAtHandler,
	lisafs.Close:      lisafs.CloseHandler,
	lisafs.FSync:      lisafs.FSyncHandler,
	lisafs.PRead:      lisafs.PReadHandler,
	lisafs.ReadLinkAt: lisafs.ReadLinkAtHandler,
	lisafs.Getdents64: lisafs.Getdents64Handler,
}

// serveRoot confines this process to a folder, and serves it in the background.
func serveRoot(dir string, socket *unet.Socket) error {
	if err := errors.Join(unix.Chroot(dir), unix.Chdir("/")); err != nil {
		return err
	}
	if err := filter.Install(filter.Options{CgoEnabled: config.CgoEnabled}); err != nil {
		return err
	}
	server := new(lisafs.Server)
	server.Init(rootServer{}, lisafs.ServerOpts{})
	server.SetHandlers(collectingWhileBusy(rootHandlers))
	conn, err := server.CreateConnection(socket, "/", true)
	if err == nil {
		server.StartConnection(conn)
	}
	return err
}

// collectingWhileBusy turns Go's collector off between bursts of requests, since it would
// otherwise run every two minutes.
func collectingWhileBusy(handlers []lisafs.RPCHandler) []lisafs.RPCHandler {
	var mu sync.Mutex
	off := false
	quiet := time.AfterFunc(quietTime, func() {
		mu.Lock()
		defer mu.Unlock()
		off = true
		debug.SetGCPercent(-1)
		debug.FreeOSMemory()
	})
	wrapped := make([]lisafs.RPCHandler, len(handlers))
	for id, handler := range handlers {
		if handler == nil {
			continue
		}
		wrapped[id] = func(c *lisafs.Connection, comm lisafs.Communicator, size uint32) (uint32, error) {
			mu.Lock()
			if off {
				off = false
				debug.SetGCPercent(100)
			}
			quiet.Reset(quietTime)
			mu.Unlock()
			return handler(c, comm, size)
		}
	}
	return wrapped
}

// rootServer is a [lisafs.ServerImpl].
type rootServer struct{}

func (rootServer) MaxMessageSize() uint32 { return lisafs.MaxMessageSize() }

func (rootServer) SupportedMessages() (all []lisafs.MID) {
	for id, handler := range rootHandlers {
		if handler != nil {
			all = append(all, lisafs.MID(id))
		}
	}
	return all
}

func (rootServer) Mount(c *lisafs.Connection, node *lisafs.Node) (*lisafs.ControlFD, linux.Statx, int, error) {
	f, err := openRootFile(unix.AT_FDCWD, "/")
	if err != nil {
		return nil, linux.Statx{}, -1, err
	}
	node.IncRef()
	f.control.Init(c, node, linux.FileMode(f.stat.Mode), f)
	return &f.control, f.stat, -1, nil
}

// rootFile is a regular file, a folder or a link.
type rootFile struct {
	lisafs.ControlFDImpl // nil: no request leads to the other methods

	control lisafs.ControlFD
	fd      int
	public  bool // else only its attributes are served
	stat    linux.Statx
}

func openRootFile(dir int, name string) (*rootFile, error) {
	var host unix.Stat_t
	if err := unix.Fstatat(dir, name, &host, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, err
	}
	f := &rootFile{stat: statOf(&host)}
	switch host.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		f.public = host.Mode&0o004 != 0
	case unix.S_IFDIR:
		f.public = host.Mode&0o005 == 0o005
	case unix.S_IFLNK:
	default:
		return nil, unix.ENOENT
	}
	flags := unix.O_PATH
	if f.public {
		flags = unix.O_RDONLY | unix.O_NONBLOCK
	}
	var err error
	if f.fd, err = unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		return nil, err
	}
	f.applyImageStat()
	return f, nil
}

// statOf gives a file to root, and leaves out the host's setuid bits.
func statOf(host *unix.Stat_t) linux.Statx {
	modified := linux.NsecToStatxTimestamp(host.Mtim.Nano())
	return linux.Statx{
		Mask: linux.STATX_BASIC_STATS, Mode: uint16(host.Mode &^ (unix.S_ISUID | unix.S_ISGID)),
		DevMajor: unix.Major(host.Dev), DevMinor: unix.Minor(host.Dev), Ino: host.Ino, Nlink: uint32(host.Nlink),
		Size: uint64(host.Size), Blksize: uint32(host.Blksize), Blocks: uint64(host.Blocks),
		Atime: modified, Mtime: modified, Ctime: modified,
	}
}

func (f *rootFile) applyImageStat() {
	var value [32]byte
	n, err := unix.Fgetxattr(f.fd, control.StatAttribute, value[:])
	if err != nil {
		return
	}
	var uid, gid uint32
	var permissions uint16
	if _, err := fmt.Sscanf(string(value[:n]), control.StatFormat, &uid, &gid, &permissions); err == nil {
		f.stat.UID, f.stat.GID, f.stat.Mode = uid, gid, f.stat.Mode&unix.S_IFMT|permissions&^unix.S_IFMT
	}
}

// openGuest returns the guest's program, which is in no folder of the root.
func openGuest() (*rootFile, error) {
	var host unix.Stat_t
	if err := unix.Fstat(control.ProgramFD, &host); err != nil {
		return nil, err
	}
	host.Mode = unix.S_IFREG | 0o755
	fd, err := unix.Dup(control.ProgramFD)
	return &rootFile{fd: fd, public: true, stat: statOf(&host)}, err
}

func (f *rootFile) FD() *lisafs.ControlFD      { return &f.control }
func (f *rootFile) Close()                     { unix.Close(f.fd) }
func (f *rootFile) Stat() (linux.Statx, error) { return f.stat, nil }

func (f *rootFile) Walk(name string) (*lisafs.ControlFD, linux.Statx, error) {
	child, err := f.child(name)
	if err != nil {
		return nil, linux.Statx{}, err
	}
	parent := f.control.Node()
	var node *lisafs.Node
	parent.WithChildrenMu(func() {
		if node = parent.LookupChildLocked(name); node != nil {
			node.IncRef()
			return
		}
		node = new(lisafs.Node)
		node.InitLocked(name, parent)
	})
	child.control.Init(f.control.Conn(), node, linux.FileMode(child.stat.Mode), child)
	return &child.control, child.stat, nil
}

func (f *rootFile) child(name string) (*rootFile, error) {
	if !f.public {
		return nil, unix.EACCES
	}
	dir := f.control.Node().FilePath()
	if dir == "/" && dir+name == control.GuestPath {
		return openGuest()
	}
	child, err := openRootFile(f.fd, name)
	if err == nil && name == "tmp" && (dir == "/" || dir == "/var") {
		child.stat.Mode |= unix.S_ISVTX | 0o777
	}
	return child, err
}

func (f *rootFile) Readlink(buffer func(uint32) []byte) (uint16, error) {
	n, err := unix.Readlinkat(f.fd, "", buffer(unix.PathMax))
	return uint16(n), err
}

// Open gives the kernel a descriptor of its own for a regular file, which it reads and maps.
func (f *rootFile) Open(flags uint32) (*lisafs.OpenFD, int, error) {
	if !f.public {
		return nil, -1, unix.EACCES
	}
	given := -1
	if f.control.IsRegular() {
		var err error
		if given, err = unix.Dup(f.fd); err != nil {
			return nil, -1, err
		}
	}
	opened := &openedRootFile{file: f}
	opened.open.Init(&f.control, flags, opened)
	return &opened.open, given, nil
}

// openedRootFile shares its file's descriptor. The kernel lists a folder from its start, and
// once at a time.
type openedRootFile struct {
	lisafs.OpenFDImpl // nil: no request leads to the other methods

	open lisafs.OpenFD
	file *rootFile
}

func (o *openedRootFile) FD() *lisafs.OpenFD         { return &o.open }
func (o *openedRootFile) Close()                     {}
func (o *openedRootFile) Sync() error                { return nil }
func (o *openedRootFile) Stat() (linux.Statx, error) { return o.file.stat, nil }

func (o *openedRootFile) Read(buffer []byte, offset uint64) (uint64, error) {
	n, err := unix.Pread(o.file.fd, buffer, int64(offset))
	return uint64(max(n, 0)), err
}

func (o *openedRootFile) Getdent64(count uint32, fromStart bool, record func(lisafs.Dirent64)) error {
	dir := o.file.fd
	if fromStart {
		if _, err := unix.Seek(dir, 0, 0); err != nil {
			return err
		}
	}
	buffer := make([]byte, min(count, 32<<10))
	for recorded := false; !recorded; { // an empty answer would end the listing
		n, err := unix.Getdents(dir, buffer)
		if n <= 0 {
			return err
		}
		fsutil.ParseDirents(buffer[:n], func(_ uint64, offset int64, _ uint8, name string, _ uint16) {
			host, err := fsutil.StatAt(dir, name) // an entry does not show what is mounted on it
			kind := linux.FileMode(host.Mode).FileType()
			if err != nil || kind != linux.ModeRegular && kind != linux.ModeDirectory && kind != linux.ModeSymlink {
				return
			}
			recorded = true
			record(lisafs.Dirent64{
				Name: lisafs.SizedString(name), Off: primitive.Uint64(offset), Type: primitive.Uint8(kind.DirentType()),
				DevMajor: primitive.Uint32(unix.Major(host.Dev)), DevMinor: primitive.Uint32(unix.Minor(host.Dev)), Ino: primitive.Uint64(host.Ino),
			})
		})
	}
	return nil
}
