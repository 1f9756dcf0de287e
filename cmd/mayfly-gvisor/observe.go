//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/runsc/sandbox"

	"github.com/mayfly-fleet/mayfly/executor/activity"
)

// This file has the kernel report what programs do, as package activity describes.

// unobservable are calls that reach files in ways that nothing here follows. gVisor has none
// of them now, and a recorded program must not get one with an upgrade.
var unobservable = strings.Fields(`openat2 open_by_handle_at open_tree move_mount fsopen fsmount
	fchmodat2 io_uring_setup pidfd_getfd fanotify_init`)

// observeIfAsked does nothing unless this process was given the pipe. The runtime passes that
// on, and the kernel writes to it.
func observeIfAsked(args []string) error {
	var stat unix.Stat_t
	if unix.Fstat(activity.FD, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFIFO {
		return nil //nolint:nilerr // there is no such descriptor
	}
	switch {
	case slices.Contains(args, "gofer"):
		return unix.Close(activity.FD)
	case !slices.Contains(args, "boot"):
		closeErr := sandbox.SetCloExeOnAllFDs() // it acts once, and would otherwise do so later
		_, keepErr := unix.FcntlInt(activity.FD, unix.F_SETFD, 0)
		return errors.Join(closeErr, keepErr)
	}
	for _, table := range kernel.SyscallTables() {
		for number, call := range table.Table {
			call.Fn = observing(call.Name, call.Fn)
			table.Table[number] = call
		}
		table.Init()
	}
	if err := unix.SetNonblock(activity.FD, false); err != nil {
		return err
	}
	_, err := unix.Write(activity.FD, activity.Report{}.Encode())
	return err
}

type (
	arguments = arch.SyscallArguments
	// A replacement takes the place of a system call.
	replacement func(program, arguments) (uintptr, error)
)

// observing returns the system call of a name for a kernel that records.
func observing(name string, usual kernel.SyscallFn) kernel.SyscallFn {
	var observed kernel.SyscallFn
	switch replace, destinations := replacements[name], senders[name]; {
	case replace != nil:
		observed = replace.call
	case slices.Contains(unobservable, name):
		observed = simply(func(program, arguments) error { return linuxerr.ENOSYS }).call
	case destinations != nil:
		observed = sending(destinations, usual)
	case name == "execve":
		observed = execve
	case name == "execveat":
		observed = execveat
	case name == "prctl":
		return labelling(usual)
	default:
		return usual
	}
	return func(t *kernel.Task, number uintptr, args arguments) (uintptr, *kernel.SyscallControl, error) {
		if (program{t}).observed() {
			return observed(t, number, args)
		}
		return usual(t, number, args)
	}
}

func (r replacement) call(t *kernel.Task, _ uintptr, args arguments) (uintptr, *kernel.SyscallControl, error) {
	result, err := r(program{t}, args)
	return result, nil, err
}

// labelling adds [activity.SetLabel] to prctl. A label is kept in a task's Origin, which the
// kernel passes on to children, saves, and only compares with a value below any label.
func labelling(usual kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arguments) (uintptr, *kernel.SyscallControl, error) {
		if args[0].Int() != activity.SetLabel || (program{t}).observed() {
			return usual(t, number, args)
		}
		label, pid := kernel.TaskOrigin(args[1].Uint()), kernel.ThreadID(args[2].Int())
		if label < kernel.TaskOrigin(activity.MinLabel) {
			return 0, nil, linuxerr.EINVAL
		}
		if pid == 0 {
			t.Origin = label
			return 0, nil, nil
		}
		process := t.PIDNamespace().ThreadGroupWithID(pid)
		if process == nil {
			return 0, nil, linuxerr.ESRCH
		}
		process.ForEachTask(func(thread *kernel.Task) bool {
			thread.Origin = label
			return true
		})
		return 0, nil, nil
	}
}

// program is the thread that is making a call.
type program struct{ *kernel.Task }

func (p program) observed() bool {
	labelled, first := p.Origin >= kernel.TaskOrigin(activity.MinLabel), p.ThreadGroup().ID() == 1
	if p.PIDNamespace() == p.Kernel().RootPIDNamespace() {
		return labelled && !first
	}
	return labelled || !first
}

// The kinds of report.
var (
	executes = activity.Report{Kind: "exec"}
	reads    = activity.Report{Kind: "read"}
	writes   = activity.Report{Kind: "write"}
	deletes  = activity.Report{Kind: "delete"}
	connects = activity.Report{Kind: "connect"}
)

func via(call string, r activity.Report) activity.Report {
	r.Via = call
	return r
}

// report tells the host of a call and how it ended. The kernel does not go on unheard.
func (p program) report(r activity.Report, target string, result error) {
	const firstInternal = 512 // gVisor's errors from here on ask for a restart
	r.Label, r.Target = activity.Label(p.Origin), target
	if errno := syscall.Errno(kernel.ExtractErrno(result, -1)); errno < firstInternal && errno != unix.EINTR && errno != unix.EINPROGRESS {
		r.Errno = errno
	}
	for {
		_, err := unix.Write(activity.FD, r.Encode())
		if err == nil {
			return
		} else if !errors.Is(err, unix.EINTR) {
			panic(fmt.Sprint("report activity: ", err))
		}
	}
}
