//go:build linux

package agent

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/activity"
	"github.com/mayfly-fleet/mayfly/executor/internal/guest"
	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
)

// process is a child of the agent, and the leader of a session.
type process struct {
	pid   int
	ended chan struct{} // closed once exit is set
	exit  livewire.Exit // without its CPU time
}

// Signal sends a signal to the process's group, unless it has ended.
func (p *process) Signal(signal unix.Signal) {
	select {
	case <-p.ended:
	default:
		_ = unix.Kill(-p.pid, signal) // it may have just ended
	}
}

// Kill implements [program].
func (p *process) Kill() { p.Signal(unix.SIGKILL) }

// Wait implements [program].
func (p *process) Wait() livewire.Exit {
	<-p.ended
	return p.exit
}

// spawn starts a program as a user and in a group, with the given descriptors from 0 on.
func (a *agent) spawn(run livewire.Run, user *account, g group, files []uintptr) (*process, error) {
	program, err := lookPath(run.Args[0], run.SearchPath)
	if err != nil {
		return nil, err
	}
	// Extending a stack takes time, and does nothing for what a shell runs.
	extend := run.StackBytes > guest.GVisorStack && run.Args[0] != "bash" && run.Args[0] != "sh"
	attr := &syscall.ProcAttr{Dir: run.Dir, Env: environ(user, run.Env), Files: files, Sys: &syscall.SysProcAttr{
		Credential: &user.Credential, Setsid: true, Setctty: run.Terminal != nil, Ptrace: extend,
	}}
	a.spawning.Lock()
	defer a.spawning.Unlock()
	// ForkExec cannot give the child a limit of its own, and the agent's means nothing to Go.
	if err := unix.Setrlimit(unix.RLIMIT_STACK, &unix.Rlimit{Cur: uint64(run.StackBytes), Max: unix.RLIM_INFINITY}); err != nil {
		return nil, os.NewSyscallError("limit the stack", err)
	}
	p := &process{ended: make(chan struct{})}
	err = a.groups.within(g, func() (err error) {
		label(thisThread, run.Step)
		for range guest.StackTries {
			if p.pid, err = forkExec(program, run, attr); !errors.Is(err, guest.ErrNoRoom) {
				break
			}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s cannot start %s in %s: %w", user.name, run.Args[0], run.Dir, err)
	}
	a.children[p.pid] = p
	return p, nil
}

// thisThread stands for a pid in [label].
const thisThread = 0

// label has the kernel count what a process and its later children do as a step's activity.
func label(pid int, step livewire.Step) {
	_ = unix.Prctl(activity.SetLabel, uintptr(step.Label()), uintptr(pid), 0, 0) // it fails if the kernel records nothing
}

func forkExec(program string, run livewire.Run, attr *syscall.ProcAttr) (int, error) {
	pid, err := syscall.ForkExec(program, run.Args, attr)
	if err != nil || !attr.Sys.Ptrace {
		return pid, err
	}
	err = guest.ExtendStack(pid, run.StackBytes, func(look func() error) error { return look() })
	if err != nil {
		_ = unix.Kill(pid, unix.SIGKILL) // it is reaped as an orphan is
	}
	return pid, err
}

func environ(user *account, over map[string]string) (environ []string) {
	env := map[string]string{"HOME": user.home, "USER": user.name, "LOGNAME": user.name, "SHELL": user.shell}
	maps.Copy(env, over)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		environ = append(environ, name+"="+env[name])
	}
	return environ
}

// lookPath finds a program. Where there is no bash, as in small images, sh stands in for it.
func lookPath(name, searchPath string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for dir := range strings.SplitSeq(searchPath, ":") {
		if file := path.Join(dir, name); path.IsAbs(file) && isProgram(file) {
			return file, nil
		}
	}
	if name == "bash" && isProgram("/bin/sh") {
		return "/bin/sh", nil
	}
	return "", fmt.Errorf("the sandbox has no %s in its PATH; install it, or use an image that has it", name)
}

func isProgram(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// reap waits for the agent's children, and for the orphans that PID 1 inherits.
func (a *agent) reap(exits <-chan os.Signal) {
	for range exits {
		orphans := a.reapEnded()
		if orphans {
			a.sweep()
		}
	}
}

func (a *agent) reapEnded() (orphans bool) {
	a.spawning.Lock()
	defer a.spawning.Unlock()
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, &usage) // it fails once there is no child
		if pid <= 0 {
			return orphans
		}
		p := a.children[pid]
		if p == nil || status.Stopped() { // a child can make its parent trace it
			orphans = true
			continue
		}
		delete(a.children, pid)
		p.exit.Code, p.exit.Signal = sandboxenv.Ending(status)
		_, p.exit.PeakMemory = sandboxenv.Used(&usage)
		close(p.ended)
	}
}
