//go:build linux

package guest

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/rawfork"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
)

// execTimeout is how long a further process may take to execute its program.
const execTimeout = 5 * time.Second

// spawn starts a command on the three descriptors, after the calls that prepare adds, and
// returns its pid. It does not use [syscall.ForkExec], which can neither set all three user
// ids without privilege nor give the child a limit of its own.
func (g *guest) spawn(run wire.Run, stdio [3]int, prepare func(*rawfork.Child)) (pid int, smallStack bool, err error) {
	for range StackTries {
		if pid, smallStack, err = g.spawnOnce(run, stdio, prepare); !errors.Is(err, ErrNoRoom) {
			break
		}
	}
	return pid, smallStack, err
}

func (g *guest) spawnOnce(run wire.Run, stdio [3]int, prepare func(*rawfork.Child)) (pid int, smallStack bool, err error) {
	var child rawfork.Child
	defer child.Release()
	child.Do(unix.SYS_SETSID)
	child.Streams(stdio)
	// An engine started in the background passes these on as ignored.
	child.Handle(unix.SIGHUP, rawfork.Default)
	child.Handle(unix.SIGINT, rawfork.Default)
	prepare(&child)
	if err := child.Stack(run.StackBytes); err != nil {
		return 0, false, err
	}
	// Beside a running program the guest may not trace, and that program's supervisor reaps.
	alone, wantsStack := g.process == nil, g.tracing && run.StackBytes > GVisorStack
	var extender *stackExtender
	if wantsStack && alone {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if extender, err = newStackExtender(&child); err != nil {
			return 0, false, err
		}
		defer extender.close()
	}
	if err := child.Exec(run.Args, g.Env, run.Env); err != nil {
		return 0, false, err
	}

	var report [2]int // closed by a successful exec
	if err := unix.Pipe2(report[:], unix.O_CLOEXEC); err != nil {
		return 0, false, err
	}
	defer unix.Close(report[0])
	restore := g.kernel.expose()
	pid, err = child.Start(0, report[1])
	restore()
	unix.Close(report[1])
	if err != nil {
		return 0, false, err
	}
	if !alone { // the running program could stop the child, and the guest with it
		started := pid
		defer time.AfterFunc(execTimeout, func() { _ = unix.Kill(started, unix.SIGKILL) }).Stop()
	}
	traced := false
	if extender != nil {
		traced, err = extender.attach(g, pid)
	}
	if err == nil {
		err = awaitExec(report[0])
	}
	if err == nil && traced {
		err = ExtendStack(pid, run.StackBytes, g.asTracer)
	}
	if err != nil {
		if g.container != nil {
			_ = unix.Kill(pid, unix.SIGKILL) // it has ended, unless it is traced
			if traced {
				// A template is root, which the guest may kill only as its tracer.
				_ = unix.PtraceCont(pid, int(unix.SIGKILL)) // it fails if that has ended
			}
			_, _ = reap(pid)
		} else if alone {
			reapAll(reapAny)
		}
		return 0, false, fmt.Errorf("execute %s: %w", run.Args[0], err)
	}
	return pid, wantsStack && !traced, nil
}

// prepareProgram adds the calls that turn a copy of the guest into a program's process.
func (g *guest) prepareProgram(child *rawfork.Child) {
	if g.container != nil {
		g.container.enter(child)
	}
	uid := uintptr(g.ProgramUID)
	child.Do(unix.SYS_SETRESUID, uid, uid, uid)
	if limit := g.kernel.processLimit(); limit != nil {
		child.Limit(unix.RLIMIT_NPROC, *limit)
	}
	switch {
	case g.container != nil: // its guest has no filter to pass on
		child.Filter(g.Filter)
	case g.tracing:
		child.Filter(g.TraceeFilter)
	}
	if g.NoExecFilter != nil {
		child.Filter(g.NoExecFilter)
	}
}

// awaitExec returns the error that a child reports, or nil once it runs its program.
func awaitExec(report int) error {
	var failure [1]byte
	n, err := readFD(report, failure[:])
	if n > 0 {
		return unix.Errno(failure[0])
	}
	return err
}

func readFD(fd int, into []byte) (int, error) {
	for {
		if n, err := unix.Read(fd, into); !errors.Is(err, unix.EINTR) {
			return max(n, 0), err
		}
	}
}
