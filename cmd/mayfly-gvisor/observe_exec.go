//go:build linux

package main

import (
	"cmp"
	"fmt"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/seccheck"
	pb "gvisor.dev/gvisor/pkg/sentry/seccheck/points/points_go_proto"
	calls "gvisor.dev/gvisor/pkg/sentry/syscalls/linux"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// execSink hears of each program once it is loaded, by whichever call, and before it runs.
type execSink struct{ seccheck.SinkDefaults }

func (execSink) Name() string { return "mayfly" }

func (execSink) Execve(ctx context.Context, _ seccheck.FieldSet, info *pb.ExecveInfo) error {
	p := program{kernel.TaskFromContext(ctx)}
	if !p.observed() {
		return nil
	}
	root := p.FSContext().RootDirectory()
	defer root.DecRef(p)
	p.reportExec(strings.TrimSuffix(p.nameOf(root), "/")+strings.TrimSuffix(info.BinaryPath, deletedSuffix), info.Argv, nil)
	return nil
}

func (p program) reportExec(name string, argv []string, err error) {
	r := executes
	r.Command = strings.Join(argv, " ")
	p.report(r, name, err)
}

// execve reports a call that is about to fail, of which [execSink] never hears.
func execve(t *kernel.Task, number uintptr, a arguments) (uintptr, *kernel.SyscallControl, error) {
	p := program{t}
	name, err := p.apply(inCwd(a[0]), (*lookup).toFile, func(op *vfs.PathOperation) error { return p.files().AccessAt(p, p.Credentials(), vfs.MayExec, op) })
	if name != "" && err != nil {
		p.reportExec(name, nil, err)
	}
	return calls.Execve(t, number, a)
}

// execveat reports the file behind a descriptor, which [execSink] knows only as /dev/fd/N.
func execveat(t *kernel.Task, _ uintptr, a arguments) (uintptr, *kernel.SyscallControl, error) {
	p, folder, flags := program{t}, a[0].Int(), a[4].Int()
	if flags&^(linux.AT_EMPTY_PATH|linux.AT_SYMLINK_NOFOLLOW) != 0 {
		return 0, nil, linuxerr.EINVAL
	}
	arg := inFolder(a[0], a[1])
	arg.emptyIsFolder = flags&linux.AT_EMPTY_PATH != 0
	l, err := p.lookUp(arg)
	if err != nil {
		return 0, nil, err
	}
	defer l.release()
	argv, argvErr := p.strings(a[2].Pointer())
	env, envErr := p.strings(a[3].Pointer())
	if err := cmp.Or(argvErr, envErr); err != nil {
		return 0, nil, err
	}
	if folder == linux.AT_FDCWD || l.Path.Absolute {
		return 0, p.Execve(argv, env, flags, l.rest, nil, false), nil
	}
	l.FollowFinalSymlink = flags&linux.AT_SYMLINK_NOFOLLOW == 0
	file, err := p.files().OpenAt(p, p.Credentials(), &l.PathOperation, &vfs.OpenOptions{Flags: linux.O_RDONLY, FileExec: true})
	if err != nil {
		p.reportExec(l.name(), nil, err)
		return 0, nil, err
	}
	p.reportExec(p.nameOf(file.VirtualDentry()), argv, nil)
	held, heldFlags := p.FDTable().Get(folder)
	if held != nil {
		held.DecRef(p)
	}
	shown := strings.TrimSuffix(fmt.Sprintf("/dev/fd/%d/%s", folder, l.rest), "/")
	return 0, p.Execve(argv, env, flags, shown, file, heldFlags.CloseOnExec), nil
}

func (p program) strings(at hostarch.Addr) ([]string, error) {
	if at == 0 {
		return nil, nil
	}
	return p.CopyInVector(at, calls.ExecMaxElemSize, calls.ExecMaxTotalSize)
}
