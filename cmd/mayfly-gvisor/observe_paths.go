//go:build linux

package main

import (
	"path"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// This file finds the file that a call is about, and its true name.

// pathArgument is a path in a program's memory, and the folder that it starts from.
type pathArgument struct {
	folder  int32
	address hostarch.Addr
	// emptyIsFolder lets an empty path stand for the descriptor itself.
	emptyIsFolder bool
}

func inCwd(address arch.SyscallArgument) pathArgument {
	return pathArgument{folder: linux.AT_FDCWD, address: address.Pointer()}
}

func inFolder(folder, address arch.SyscallArgument) pathArgument {
	return pathArgument{folder: folder.Int(), address: address.Pointer()}
}

// lookup is a path that the program can no longer change. It holds references to its root
// and its start until it is released.
type lookup struct {
	vfs.PathOperation
	p      program
	rest   string            // what Path was parsed from
	opener *auth.Credentials // of the descriptor that it starts from, if any
}

func (p program) lookUp(arg pathArgument) (*lookup, error) {
	text, err := p.CopyInString(arg.address, linux.PATH_MAX)
	if err != nil {
		return nil, err
	}
	if text == "" && !arg.emptyIsFolder {
		return nil, linuxerr.ENOENT
	}
	return p.lookUpText(arg.folder, text)
}

func (p program) lookUpText(folder int32, text string) (*lookup, error) {
	l := &lookup{p: p, rest: text}
	l.Path = fspath.Parse(text)
	switch {
	case l.Path.Absolute:
		l.Start = p.FSContext().RootDirectory()
	case folder == linux.AT_FDCWD:
		l.Start = p.FSContext().WorkingDirectory()
	default:
		file := p.GetFile(folder)
		if file == nil {
			return nil, linuxerr.EBADF
		}
		defer file.DecRef(p)
		l.Start, l.opener = file.VirtualDentry(), file.Credentials()
		l.Start.IncRef()
	}
	l.Root = p.FSContext().RootDirectory()
	return l, nil
}

func (l *lookup) release() {
	l.Root.DecRef(l.p)
	l.Start.DecRef(l.p)
}

// advance resolves the first bytes of the path, and starts from what they lead to. No change
// of a link can then come between the name that is reported and the file that is used.
func (l *lookup) advance(length int, follow bool) error {
	if length == 0 {
		return nil
	}
	walk := vfs.PathOperation{Root: l.Root, Start: l.Start, Path: fspath.Parse(l.rest[:length]), FollowFinalSymlink: follow}
	found, err := l.p.files().GetDentryAt(l.p, l.p.Credentials(), &walk, &vfs.GetDentryOptions{})
	if err != nil {
		return err
	}
	l.Start.DecRef(l.p)
	l.Start = found
	l.skip(length)
	return nil
}

// toFile advances to the end of the path, through any link.
func (l *lookup) toFile() error { return l.advance(len(l.rest), true) }

// toFolder advances to the folder that holds the last name.
func (l *lookup) toFolder() error {
	return l.advance(strings.LastIndexByte(strings.TrimRight(l.rest, "/"), '/')+1, true)
}

// toNearest advances as far as a path that has failed can be followed, also through links that
// lead nowhere, so that the attempt is named for where it was going.
func (l *lookup) toNearest() {
	for links := 0; l.rest != "" && links < linux.MaxSymlinkTraversals; {
		length := strings.IndexByte(l.rest, '/') + 1
		if length == 0 {
			length = len(l.rest)
		}
		if l.advance(length, true) == nil {
			l.skip(len(l.rest) - len(strings.TrimLeft(l.rest, "/")))
			continue
		}
		next := vfs.PathOperation{Root: l.Root, Start: l.Start, Path: fspath.Parse(strings.TrimSuffix(l.rest[:length], "/"))}
		content, err := l.p.files().ReadlinkAt(l.p, l.p.Credentials(), &next)
		if err != nil {
			return
		}
		links++
		l.rest = strings.TrimSuffix(content+"/"+l.rest[length:], "/")
		l.skip(0)
		if l.Path.Absolute {
			l.Start.DecRef(l.p)
			l.Start = l.Root
			l.Start.IncRef()
		}
	}
}

// skip drops the first bytes of the path.
func (l *lookup) skip(length int) {
	l.rest = l.rest[length:]
	l.Path = fspath.Parse(l.rest)
}

// name is true as far as the lookup has advanced, and as the program wrote it from there on.
func (l *lookup) name() string {
	if l.rest == "" {
		return l.p.nameOf(l.Start)
	}
	return path.Join(l.p.nameOf(l.Start), l.rest)
}

// nameOf returns a file's path from the sandbox's root, whatever root the program has chosen.
func (p program) nameOf(file vfs.VirtualDentry) string {
	name, err := p.files().PathnameWithDeleted(p, vfs.VirtualDentry{}, file)
	switch {
	case err != nil:
		return "(unnamed)"
	case file.Dentry().IsDead():
		return strings.TrimSuffix(name, " (deleted)")
	default:
		return name
	}
}

func (p program) files() *vfs.VirtualFilesystem { return p.Kernel().VFS() }

func asFolder(name string) string { return strings.TrimSuffix(name, "/") + "/" }
