//go:build linux

// Package jail starts the programs that hold sandboxes, QEMU and gVisor, with as little of
// the node as each can do with. The work is done by mayfly-guest, which then becomes that
// program.
package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
)

const (
	// Command is the argument that makes mayfly-guest call [Main].
	Command = "jail"
	// UID is the jailed process's user and group if the worker is root. Otherwise it has the worker's.
	UID = 65531
	// PipeFD is where the jailed process finds its pipe.
	PipeFD = 3
)

// Plan is a program and all that it may see. It runs as PID 1 of namespaces of its own, with no
// network, no privilege, and a read-only root that holds only the files it is given.
type Plan struct {
	Args []string // the first is a path in the jail
	// Binds maps paths in the jail to the host's files and folders.
	Binds map[string]string
	// Groups are kept if the worker is root.
	Groups []int
}

// Start carries out the plan in a cgroup, and returns the pipe to the program.
func (p Plan) Start(guest string, joinFDs []int) (*Process, *os.File, error) {
	attr := &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
	}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: UID, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: UID, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP}
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	pipe, err := sandboxenv.Pollable(ends[0])
	if err != nil {
		unix.Close(ends[1])
		return nil, nil, err
	}
	process, err := start(guest, Command, p, attr, joinFDs, ends[1], nil, nil)
	if err != nil {
		pipe.Close()
	}
	return process, pipe, err
}

// Main takes the arguments after [Command], and returns only if it fails.
func Main(args []string) error {
	var plan Plan
	joinFDs, err := decode(args, &plan)
	if err != nil || os.Getpid() != 1 || len(plan.Args) == 0 {
		return errNotByWorker
	}
	err = takeSteps([]step{
		{"set limits", limit},
		{"make the root", plan.makeRoot},
		{"join the cgroup", joinFDs.join},
		{"give up privileges", plan.demote},
		{"follow the worker", dieWithWorker},
	})
	if err != nil {
		return fmt.Errorf("confine QEMU: %w", err)
	}
	return fmt.Errorf("execute %s: %w", plan.Args[0], unix.Exec(plan.Args[0], plan.Args, nil))
}

// makeRoot builds the root over /proc, which every host has and the jail does not.
func (p Plan) makeRoot() error {
	const root = "/proc"
	unix.Umask(0o022)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", root, "tmpfs", 0, "mode=0755"); err != nil {
		return err
	}
	for inside, outside := range p.Binds {
		if err := bind(outside, root+inside); err != nil {
			return fmt.Errorf("%s: %w", outside, err)
		}
	}
	if err := unix.MountSetattr(unix.AT_FDCWD, root, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID}); err != nil {
		return err
	}
	return errors.Join(os.Chdir(root), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"))
}

func bind(from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	err = os.MkdirAll(filepath.Dir(to), 0o755)
	if info.IsDir() {
		err = errors.Join(err, os.Mkdir(to, 0o755))
	} else {
		err = errors.Join(err, unix.Mknod(to, unix.S_IFREG, 0))
	}
	if err != nil && !errors.Is(err, fs.ErrExist) { // it may lie within another
		return err
	}
	return unix.Mount(from, to, "", unix.MS_BIND|unix.MS_REC, "")
}

func (p Plan) demote() error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the last that the kernel knows
		} else if err != nil {
			return err
		}
	}
	if os.Getuid() != UID {
		if err := errors.Join(syscall.Setgroups(p.Groups), syscall.Setresgid(UID, UID, UID), syscall.Setresuid(UID, UID, UID)); err != nil {
			return err
		}
	}
	var none [2]unix.CapUserData
	return errors.Join(unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}
