//go:build linux

package agent

import (
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// groups is gVisor's own cgroup hierarchy for counting CPU time. A process cannot leave its
// cgroup by setsid or by losing its parent, so that is what ties it to its step.
type groups struct {
	root group

	mu   sync.Mutex
	made int
	free []group // gVisor never forgets a cgroup, so empty ones are used again
}

// group is a cgroup.
type group struct {
	hierarchy int // a descriptor
	name      string
}

// openGroups leaves nothing mounted, since runtimes misread a hierarchy that has no limits.
func openGroups(mountPoint string) (*groups, error) {
	if err := unix.Mount("cgroup", mountPoint, "cgroup", 0, "cpuacct"); err != nil {
		return nil, err
	}
	fd, err := unix.Open(mountPoint, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return &groups{root: group{fd, "."}}, errors.Join(err, unix.Unmount(mountPoint, unix.MNT_DETACH))
}

// take returns an empty group.
func (gs *groups) take() (group, error) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if last := len(gs.free) - 1; last >= 0 {
		g := gs.free[last]
		gs.free = gs.free[:last]
		return g, nil
	}
	gs.made++
	g := group{gs.root.hierarchy, "step-" + strconv.Itoa(gs.made)}
	return g, os.NewSyscallError("make a cgroup", unix.Mkdirat(g.hierarchy, g.name, 0o755))
}

func (gs *groups) give(g group) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	gs.free = append(gs.free, g)
}

// within calls start on a thread that is in a group, where its children are then born.
func (gs *groups) within(g group, start func() error) error {
	const thisThread = "0"
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := g.write("tasks", thisThread); err != nil {
		return err
	}
	return errors.Join(start(), gs.root.write("tasks", thisThread))
}

func (g group) write(file, text string) error {
	fd, err := unix.Openat(g.hierarchy, g.name+"/"+file, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(text))
		unix.Close(fd)
	}
	return os.NewSyscallError("join a cgroup", err)
}

// numbers returns those in one of the group's files, or none if it cannot be read.
func (g group) numbers(file string) (numbers []int) {
	fd, err := unix.Openat(g.hierarchy, g.name+"/"+file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	opened := os.NewFile(uintptr(fd), file)
	defer opened.Close()
	text, _ := io.ReadAll(opened)
	for word := range strings.FieldsSeq(string(text)) {
		if n, err := strconv.Atoi(word); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// processes leaves out the agent, which is there while it starts one.
func (g group) processes() []int {
	return slices.DeleteFunc(g.numbers("cgroup.procs"), func(pid int) bool { return pid <= 1 })
}

// cpu returns the time of all that has ever run in the group.
func (g group) cpu() time.Duration {
	if usage := g.numbers("cpuacct.usage"); len(usage) > 0 {
		return time.Duration(usage[0])
	}
	return 0
}

// kill returns once the group is empty. It stops every process before it kills any, or
// those that fork would refill the room that the dead leave.
func (g group) kill() {
	stopped := map[int]bool{}
	for before := -1; len(stopped) > before; {
		before = len(stopped)
		for _, pid := range g.processes() {
			if !stopped[pid] {
				stopped[pid] = true
				_ = unix.Kill(pid, unix.SIGSTOP) // it may have ended
			}
		}
	}
	for pids := g.processes(); len(pids) > 0; pids = g.processes() {
		for _, pid := range pids {
			_ = unix.Kill(pid, unix.SIGKILL) // it may have ended
		}
		time.Sleep(time.Millisecond)
	}
}
