//go:build linux

package main

import (
	"errors"
	"path"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/mayfly-fleet/mayfly/executor/activity"
)

// replacements are the calls that a recorded program makes in place of gVisor's own. To read
// the arguments and then pass them on would let another thread change them in between.
var replacements = map[string]replacement{
	"open": func(p program, a arguments) (uintptr, error) { return p.open(inCwd(a[0]), a[1].Uint(), a[2].ModeT()) },
	"openat": func(p program, a arguments) (uintptr, error) {
		return p.open(inFolder(a[0], a[1]), a[2].Uint(), a[3].ModeT())
	},
	"creat": func(p program, a arguments) (uintptr, error) {
		return p.open(inCwd(a[0]), linux.O_WRONLY|linux.O_CREAT|linux.O_TRUNC, a[1].ModeT())
	},

	"unlink":   simply(func(p program, a arguments) error { return p.remove(inCwd(a[0]), 0) }),
	"rmdir":    simply(func(p program, a arguments) error { return p.remove(inCwd(a[0]), linux.AT_REMOVEDIR) }),
	"unlinkat": simply(func(p program, a arguments) error { return p.remove(inFolder(a[0], a[1]), a[2].Int()) }),
	"rename":   simply(func(p program, a arguments) error { return p.rename(inCwd(a[0]), inCwd(a[1]), 0) }),
	"renameat": simply(func(p program, a arguments) error { return p.rename(inFolder(a[0], a[1]), inFolder(a[2], a[3]), 0) }),
	"renameat2": simply(func(p program, a arguments) error {
		return p.rename(inFolder(a[0], a[1]), inFolder(a[2], a[3]), a[4].Uint())
	}),
	"link": simply(func(p program, a arguments) error { return p.link(inCwd(a[0]), inCwd(a[1]), 0) }),
	"linkat": simply(func(p program, a arguments) error {
		return p.link(inFolder(a[0], a[1]), inFolder(a[2], a[3]), a[4].Int())
	}),
	"symlink":   simply(func(p program, a arguments) error { return p.symlink(inCwd(a[0]), inCwd(a[1])) }),
	"symlinkat": simply(func(p program, a arguments) error { return p.symlink(inCwd(a[0]), inFolder(a[1], a[2])) }),
	"mkdir":     simply(func(p program, a arguments) error { return p.mkdir(inCwd(a[0]), a[1].ModeT()) }),
	"mkdirat":   simply(func(p program, a arguments) error { return p.mkdir(inFolder(a[0], a[1]), a[2].ModeT()) }),
	"mknod":     simply(func(p program, a arguments) error { return p.mknod(inCwd(a[0]), a[1].ModeT(), a[2].Uint()) }),
	"mknodat":   simply(func(p program, a arguments) error { return p.mknod(inFolder(a[0], a[1]), a[2].ModeT(), a[3].Uint()) }),
	"truncate":  simply(func(p program, a arguments) error { return p.truncate(inCwd(a[0]), a[1].Int64()) }),
	"chmod":     simply(func(p program, a arguments) error { return p.chmod(inCwd(a[0]), a[1].ModeT()) }),
	"fchmodat":  simply(func(p program, a arguments) error { return p.chmod(inFolder(a[0], a[1]), a[2].ModeT()) }),
	"fchmod":    simply(func(p program, a arguments) error { return p.fchmod(a[0].Int(), a[1].ModeT()) }),
	"connect":   simply(func(p program, a arguments) error { return p.connect(a[0].Int(), a[1].Pointer(), a[2].Uint()) }),

	// These would give files other names than the ones that are reported.
	"mount":      simply(func(p program, a arguments) error { return p.refuseMount(inCwd(a[1])) }),
	"umount2":    simply(func(p program, a arguments) error { return p.refuseMount(inCwd(a[0])) }),
	"pivot_root": simply(func(p program, a arguments) error { return p.refuseMount(inCwd(a[0])) }),
}

// simply adapts a call that returns nothing but an error.
func simply(call func(program, arguments) error) replacement {
	return func(p program, a arguments) (uintptr, error) { return 0, call(p, a) }
}

const modeBits = 0o7777

func (p program) masked(mode uint) linux.FileMode {
	return linux.FileMode(mode &^ p.FSContext().Umask())
}

// open reports the file that was opened, before any thread can use its descriptor.
func (p program) open(arg pathArgument, flags uint32, mode uint) (uintptr, error) {
	l, err := p.lookUp(arg)
	if err != nil {
		return 0, err
	}
	defer l.release()
	l.FollowFinalSymlink = flags&linux.O_NOFOLLOW == 0
	file, err := p.files().OpenAt(p, p.Credentials(), &l.PathOperation, &vfs.OpenOptions{Flags: flags | linux.O_LARGEFILE, Mode: p.masked(mode & modeBits)})
	if err != nil {
		l.toNearest()
		p.reportOpen(l.name(), flags, err)
		return 0, err
	}
	defer file.DecRef(p)
	name := p.nameOf(file.VirtualDentry())
	if !path.IsAbs(name) { // a pipe, say, which has no name but the way to it
		name = l.name()
	}
	p.reportOpen(name, flags, nil)
	fd, err := p.NewFDFrom(0, file, kernel.FDFlags{CloseOnExec: flags&linux.O_CLOEXEC != 0})
	return uintptr(fd), err
}

func (p program) reportOpen(name string, flags uint32, err error) {
	if flags&linux.O_PATH != 0 { // it gives no access, and a use of it is reported by the file's own name
		return
	}
	if flags&(linux.O_DIRECTORY|linux.O_TMPFILE) == linux.O_DIRECTORY {
		name = asFolder(name)
	}
	const exclusive = linux.O_CREAT | linux.O_EXCL
	access, isNew := flags&linux.O_ACCMODE, flags&exclusive == exclusive
	if access != linux.O_WRONLY && !isNew { // O_TRUNC is no excuse, since it leaves pipes and /proc as they are
		p.report(reads, name, err)
	}
	if access != linux.O_RDONLY || flags&(linux.O_CREAT|linux.O_TRUNC) != 0 {
		p.report(writes, name, err)
	}
}

// apply advances to a file or to its folder, and calls do there. It returns the file's name,
// or none if the argument is no path.
func (p program) apply(arg pathArgument, advance func(*lookup) error, do func(*vfs.PathOperation) error) (name string, err error) {
	l, err := p.lookUp(arg)
	if err != nil {
		return "", err
	}
	defer l.release()
	if err := advance(l); err != nil {
		l.toNearest()
		return l.name(), err
	}
	name = l.name()
	return name, do(&l.PathOperation)
}

// reportNamed returns err, which it reports unless the call never had a name.
func (p program) reportNamed(r activity.Report, name string, err error) error {
	if name != "" {
		p.report(r, name, err)
	}
	return err
}

func (p program) remove(arg pathArgument, flags int32) error {
	if flags&^linux.AT_REMOVEDIR != 0 {
		return linuxerr.EINVAL
	}
	name, err := p.apply(arg, (*lookup).toFolder, func(op *vfs.PathOperation) error {
		if flags == 0 {
			return p.files().UnlinkAt(p, p.Credentials(), op)
		}
		return p.files().RmdirAt(p, p.Credentials(), op)
	})
	if name != "" && flags != 0 {
		name = asFolder(name)
	}
	return p.reportNamed(deletes, name, err)
}

// rename counts as a read of the old name, since the content can then be read under the new.
func (p program) rename(from, to pathArgument, flags uint32) error {
	var newName string
	oldName, err := p.apply(from, (*lookup).toFolder, func(old *vfs.PathOperation) (err error) {
		newName, err = p.apply(to, (*lookup).toFolder, func(op *vfs.PathOperation) error {
			return p.files().RenameAt(p, p.Credentials(), old, op, &vfs.RenameOptions{Flags: flags})
		})
		return err
	})
	if err == nil {
		p.report(via("rename", reads), oldName, nil)
	}
	if err == nil && flags&linux.RENAME_EXCHANGE != 0 {
		p.report(via("rename", reads), newName, nil)
		p.report(via("rename", writes), oldName, nil)
	}
	return p.reportNamed(via("rename", writes), newName, p.reportNamed(via("rename", deletes), oldName, err))
}

// link counts as a read and a write of the old name, since the new one allows both.
func (p program) link(from, to pathArgument, flags int32) error {
	if flags&^(linux.AT_EMPTY_PATH|linux.AT_SYMLINK_FOLLOW) != 0 {
		return linuxerr.EINVAL
	}
	from.emptyIsFolder = flags&linux.AT_EMPTY_PATH != 0
	toOld := func(l *lookup) error {
		if from.emptyIsFolder && l.opener != nil && l.opener != p.Credentials() && !p.HasCapabilityIn(linux.CAP_DAC_READ_SEARCH, l.opener.UserNamespace) {
			return linuxerr.ENOENT // only its opener may link a descriptor
		}
		return l.advance(len(l.rest), flags&linux.AT_SYMLINK_FOLLOW != 0)
	}
	var newName string
	oldName, err := p.apply(from, toOld, func(old *vfs.PathOperation) (err error) {
		newName, err = p.apply(to, (*lookup).toFolder, func(op *vfs.PathOperation) error { return p.files().LinkAt(p, p.Credentials(), old, op) })
		return err
	})
	if err == nil {
		p.report(via("link", writes), oldName, nil)
	}
	return p.reportNamed(via("link", writes), newName, p.reportNamed(via("link", reads), oldName, err))
}

func (p program) symlink(content, arg pathArgument) error {
	text, err := p.CopyInString(content.address, linux.PATH_MAX)
	if err != nil {
		return err
	} else if text == "" {
		return linuxerr.ENOENT
	}
	name, err := p.apply(arg, (*lookup).toFolder, func(op *vfs.PathOperation) error { return p.files().SymlinkAt(p, p.Credentials(), op, text) })
	return p.reportNamed(writes, name, err)
}

func (p program) mkdir(arg pathArgument, mode uint) error {
	name, err := p.apply(arg, (*lookup).toFolder, func(op *vfs.PathOperation) error {
		return p.files().MkdirAt(p, p.Credentials(), op, &vfs.MkdirOptions{Mode: p.masked(mode & (0o777 | linux.S_ISVTX))})
	})
	if name != "" && !linuxerr.Equals(linuxerr.EEXIST, err) { // which is how programs ask whether it is there
		p.report(writes, asFolder(name), err)
	}
	return err
}

func (p program) mknod(arg pathArgument, mode uint, device uint32) error {
	major, minor := linux.DecodeDeviceID(device)
	options := &vfs.MknodOptions{Mode: p.masked(mode), DevMajor: uint32(major), DevMinor: minor}
	if options.Mode.FileType() == 0 {
		options.Mode |= linux.ModeRegular
	}
	name, err := p.apply(arg, (*lookup).toFolder, func(op *vfs.PathOperation) error { return p.files().MknodAt(p, p.Credentials(), op, options) })
	return p.reportNamed(writes, name, err)
}

func (p program) truncate(arg pathArgument, length int64) error {
	if length < 0 {
		return linuxerr.EINVAL
	}
	err := p.setStat(writes, arg, vfs.SetStatOptions{Stat: linux.Statx{Mask: linux.STATX_SIZE, Size: uint64(length)}, NeedWritePerm: true, ClearPrivs: true})
	if errors.Is(err, linuxerr.ErrExceedsFileSizeLimit) {
		_ = p.SendSignal(kernel.SignalInfoNoInfo(linux.SIGXFSZ, p.Task, p.Task)) // it fails only if the program is ending
		return linuxerr.EFBIG
	}
	return err
}

func newMode(mode uint) vfs.SetStatOptions {
	return vfs.SetStatOptions{Stat: linux.Statx{Mask: linux.STATX_MODE, Mode: uint16(mode & modeBits)}}
}

func (p program) chmod(arg pathArgument, mode uint) error {
	return p.setStat(via("chmod", writes), arg, newMode(mode))
}

func (p program) fchmod(fd int32, mode uint) error {
	file := p.GetFile(fd)
	if file == nil {
		return linuxerr.EBADF
	}
	defer file.DecRef(p)
	return p.reportNamed(via("chmod", writes), p.nameOf(file.VirtualDentry()), file.SetStat(p, newMode(mode)))
}

func (p program) setStat(r activity.Report, arg pathArgument, options vfs.SetStatOptions) error {
	name, err := p.apply(arg, (*lookup).toFile, func(op *vfs.PathOperation) error { return p.files().SetStatAt(p, p.Credentials(), op, &options) })
	return p.reportNamed(r, name, err)
}

func (p program) refuseMount(arg pathArgument) error {
	name, _ := p.apply(arg, (*lookup).toFile, func(*vfs.PathOperation) error { return nil }) // it is refused wherever it is
	return p.reportNamed(via("mount", writes), name, linuxerr.EPERM)
}
