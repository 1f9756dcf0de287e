//go:build linux

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	calls "gvisor.dev/gvisor/pkg/sentry/syscalls/linux"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
)

func execve(t *kernel.Task, _ uintptr, a arguments) (uintptr, *kernel.SyscallControl, error) {
	control, err := program{t}.exec(inCwd(a[0]), a[1].Pointer(), a[2].Pointer(), 0)
	return 0, control, err
}

func execveat(t *kernel.Task, _ uintptr, a arguments) (uintptr, *kernel.SyscallControl, error) {
	control, err := program{t}.exec(inFolder(a[0], a[1]), a[2].Pointer(), a[3].Pointer(), a[4].Int())
	return 0, control, err
}

// exec opens the program's file itself, so that the kernel loads the one that was reported.
func (p program) exec(arg pathArgument, argvAt, envAt hostarch.Addr, flags int32) (*kernel.SyscallControl, error) {
	if flags&^(linux.AT_EMPTY_PATH|linux.AT_SYMLINK_NOFOLLOW) != 0 {
		return nil, linuxerr.EINVAL
	}
	arg.emptyIsFolder = flags&linux.AT_EMPTY_PATH != 0
	l, err := p.lookUp(arg)
	if err != nil {
		return nil, err
	}
	defer l.release()
	argv, argvErr := p.copyStrings(argvAt)
	env, envErr := p.copyStrings(envAt)
	if err := cmp.Or(argvErr, envErr); err != nil {
		return nil, err
	}
	shown, closes := l.rest, false // what a script's interpreter is told, and whether that will be gone
	if arg.folder != linux.AT_FDCWD && !l.Path.Absolute {
		shown = strings.TrimSuffix(fmt.Sprintf("/dev/fd/%d/%s", arg.folder, l.rest), "/")
		if held, heldFlags := p.FDTable().Get(arg.folder); held != nil {
			held.DecRef(p)
			closes = heldFlags.CloseOnExec
		}
	}
	file, err := p.openProgram(l, flags&linux.AT_SYMLINK_NOFOLLOW == 0, argv)
	if err != nil {
		return nil, err
	}
	const mostInterpreters = 6 // as many as gVisor's loader follows
	p.reportInterpreters(file, slices.Concat([]string{shown}, argv[min(1, len(argv)):]), mostInterpreters)
	return p.Execve(argv, env, flags, shown, file, closes), nil
}

// openProgram reports an exec, or the attempt at one.
func (p program) openProgram(l *lookup, follow bool, argv []string) (*vfs.FileDescription, error) {
	r := executes
	r.Command, l.FollowFinalSymlink = strings.Join(argv, " "), follow
	file, err := p.files().OpenAt(p, p.Credentials(), &l.PathOperation, &vfs.OpenOptions{Flags: linux.O_RDONLY, FileExec: true})
	if err != nil {
		l.toNearest()
		return nil, p.reportNamed(r, l.name(), err)
	}
	p.report(r, p.nameOf(file.VirtualDentry()), nil)
	return file, nil
}

// reportInterpreters reports what a #! line makes the loader run, which takes no system call.
func (p program) reportInterpreters(script *vfs.FileDescription, args []string, most int) {
	head := make([]byte, 127)                                                    // the loader reads no more
	n, _ := script.PRead(p, usermem.BytesIOSequence(head), 0, vfs.ReadOptions{}) // nor does it get further after an error
	line, isScript := strings.CutPrefix(string(head[:n]), "#!")
	line, _, _ = strings.Cut(line, "\n")
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	if !isScript || len(words) == 0 || most == 0 {
		return
	}
	l, _ := p.lookUpText(linux.AT_FDCWD, words[0]) // only a descriptor can be wrong
	defer l.release()
	args = append(words, args...)
	if interpreter, err := p.openProgram(l, true, args); err == nil {
		defer interpreter.DecRef(p)
		p.reportInterpreters(interpreter, args, most-1)
	}
}

func (p program) copyStrings(at hostarch.Addr) ([]string, error) {
	if at == 0 {
		return nil, nil
	}
	return p.CopyInVector(at, calls.ExecMaxElemSize, calls.ExecMaxTotalSize)
}
