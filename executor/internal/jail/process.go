//go:build linux

package jail

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/deadline"
)

// This file is the worker's side.

// exitTimeout is how long a process gets to end once its pipe has.
const exitTimeout = 3 * time.Second

// Process is a jailed program. It dies with the worker.
type Process struct {
	*os.Process
	exited  chan struct{}
	console tail // safe to read once exited is closed
}

// start has the guest carry out a plan in the cgroup that joinFDs lead to. It takes over pipe,
// which the program finds at [PipeFD]. Its standard output is the console, unless that is given.
func start(guest, command string, plan any, attr *syscall.SysProcAttr, joinFDs []int, pipe int, stdout *os.File, more map[int]*os.File) (*Process, error) {
	defer unix.Close(pipe)
	text, err := json.Marshal(plan)
	if err != nil {
		return nil, err
	}
	p := &Process{exited: make(chan struct{})}
	cmd := exec.Command(guest, command, string(text), strconv.Itoa(len(joinFDs)))
	cmd.Env, cmd.SysProcAttr, cmd.Stdout, cmd.Stderr = []string{"GOMAXPROCS=1"}, attr, &p.console, &p.console
	if stdout != nil {
		cmd.Stdout = stdout
	}
	if err := p.run(cmd, append([]int{pipe}, joinFDs...), more); err != nil {
		return nil, err
	}
	return p, nil
}

// run starts the command with copies of some descriptors: fds from [PipeFD] on, and more by their numbers.
func (p *Process) run(cmd *exec.Cmd, fds []int, more map[int]*os.File) error {
	for _, fd := range fds {
		own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return os.NewSyscallError("fcntl", err)
		}
		file := os.NewFile(uintptr(own), "inherited")
		defer file.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	for fd, file := range more {
		for len(cmd.ExtraFiles) <= fd-PipeFD {
			cmd.ExtraFiles = append(cmd.ExtraFiles, nil)
		}
		cmd.ExtraFiles[fd-PipeFD] = file
	}
	started := make(chan error)
	go func() {
		defer close(p.exited)
		runtime.LockOSThread() // the end of the thread that starts it would kill it
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		p.Process = cmd.Process
		started <- err
		if err == nil {
			_ = cmd.Wait() // the console says more
		}
	}()
	return <-started
}

// Done is closed once the process and all that share its console have ended.
func (p *Process) Done() <-chan struct{} { return p.exited }

// Stop kills the process, and waits until it and all that share its console have ended.
func (p *Process) Stop(ctx context.Context) error {
	_ = p.Kill() // it may have ended
	select {
	case <-p.exited:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for process %d to end: %w", p.Pid, ctx.Err())
	}
}

// KillChildren kills the process's own, also those that it has yet to start, and gives it a
// moment to end by itself.
func (p *Process) KillChildren() {
	const again = 20 * time.Millisecond
	// Once it has ended, its pid may be another's.
	for start := time.Now(); p.Signal(unix.Signal(0)) == nil && time.Since(start) < exitTimeout; {
		for _, child := range Children(p.Pid) {
			_ = unix.Kill(child, unix.SIGKILL) // it may have ended
		}
		select {
		case <-p.exited:
		case <-time.After(again):
		}
	}
}

func (p *Process) awaitExit() (exited bool) {
	select {
	case <-p.exited:
		return true
	case <-time.After(exitTimeout):
		return false
	}
}

// Diagnostics returns the end of what a process that is ending has printed.
func (p *Process) Diagnostics() []byte {
	if !p.awaitExit() {
		return nil
	}
	return bytes.TrimSpace(p.console)
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const kept = 2048
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-kept):]
	return len(p), nil
}

// Children returns those of all a process's threads.
func Children(pid int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid)) // the pattern is sound
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have ended
		for word := range strings.FieldsSeq(string(text)) {
			if child, err := strconv.Atoi(word); err == nil {
				pids = append(pids, child)
			}
		}
	}
	return pids
}

// IsRunning reports whether a process has neither ended nor been stopped.
func IsRunning(pid int) bool {
	return strings.ContainsRune("RSD", rune(deadline.ReadStat(fmt.Sprint("/proc/", pid)).State))
}

// IsStopped reports whether a signal has stopped a process.
func IsStopped(pid int) bool { return deadline.ReadStat(fmt.Sprint("/proc/", pid)).State == 'T' }

// CPUTime returns a process's own CPU time, or zero once it has ended.
func CPUTime(pid int) time.Duration {
	var used unix.Timespec
	clock := int32(^pid<<3 | 2) // as clock_getcpuclockid makes it
	_ = unix.ClockGettime(clock, &used)
	return time.Duration(used.Nano())
}

// DeviceGroups checks that a jailed process will be able to open a device, and returns the
// groups that root must leave it for that.
func DeviceGroups(device string) ([]int, error) {
	var stat unix.Stat_t
	switch err := unix.Stat(device, &stat); {
	case err != nil:
		return nil, err
	case os.Geteuid() != 0:
		return nil, unix.Access(device, unix.R_OK|unix.W_OK)
	case stat.Mode&0o006 == 0o006:
		return nil, nil
	case stat.Mode&0o060 == 0o060 && stat.Gid != 0:
		return []int{int(stat.Gid)}, nil
	default:
		return nil, errors.New("only root may use it, and no sandbox runs as root")
	}
}
