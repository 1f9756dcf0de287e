//go:build linux

package jail

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
)

// KernelCommand is the argument that makes mayfly-guest call [KernelMain].
const KernelCommand = "kernel"

// What gVisor's runtime finds in its own /tmp, which ends with it.
const (
	BundleDir = "/tmp"
	// BundleRoot is the sandbox's root file system.
	BundleRoot = BundleDir + "/root"
	// RuntimeFile is the runtime itself.
	RuntimeFile = BundleDir + "/mayfly-gvisor"
	// GuestFD is the guest's own program, for the kernel to run.
	GuestFD = PipeFD
)

// Kernel is the plan for gVisor's runtime. That is root only in a user namespace, where
// it confines the kernel and its file server by itself. The pipe is its standard input and output.
type Kernel struct {
	Runtime string   // its file on the host
	Args    []string // after its name
	Root    string
	Binds   []string          // paths of the host to show at the same place in Root
	Covers  map[string]string // paths in Root, and the host's to show in their place
	Files   map[string][]byte // of the bundle, by name
	// Groups are kept if the worker is root.
	Groups []int
	// Descriptors are inherited by the runtime, under numbers of 16 or more.
	Descriptors map[int]*os.File `json:"-"`
}

// Start carries out the plan in a cgroup, and returns the pipe to the kernel's guest.
func (k Kernel) Start(guest string, joinFDs []int) (*Process, io.ReadWriteCloser, error) {
	in, theirIn, err := sandboxenv.Stream(unix.Stdin)
	if err != nil {
		return nil, nil, err
	}
	out, theirOut, err := os.Pipe()
	if err != nil {
		return nil, nil, errors.Join(err, in.Close(), unix.Close(theirIn))
	}
	defer theirOut.Close()
	pipe := duplex{out, in}
	process, err := start(guest, KernelCommand, k, k.namespaces(), joinFDs, theirIn, theirOut, k.Descriptors)
	if err != nil {
		pipe.Close()
	}
	return process, pipe, err
}

// duplex is two pipes. gVisor can miss that a socket of the host's has room again.
type duplex struct {
	io.ReadCloser
	io.WriteCloser
}

func (d duplex) Close() error { return errors.Join(d.ReadCloser.Close(), d.WriteCloser.Close()) }

func (k Kernel) namespaces() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS}
	uid, gid := os.Geteuid(), os.Getegid()
	if uid == 0 {
		// Until the guest has opened its files it stays the host's root, which the namespace does not know.
		uid, gid, attr.GidMappingsEnableSetgroups = UID, UID, true
		for capability := range uintptr(unix.CAP_CHECKPOINT_RESTORE + 1) {
			attr.AmbientCaps = append(attr.AmbientCaps, capability)
		}
	}
	attr.UidMappings = []syscall.SysProcIDMap{{HostID: uid, Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{HostID: gid, Size: 1}}
	for _, group := range k.Groups {
		attr.GidMappings = append(attr.GidMappings, syscall.SysProcIDMap{ContainerID: group, HostID: group, Size: 1})
	}
	return attr
}

// KernelMain takes the arguments after [KernelCommand], and returns only if it fails.
func KernelMain(args []string) error {
	var k kernelJail
	joinFDs, err := decode(args, &k.Kernel)
	if err != nil {
		return errNotByWorker
	}
	err = takeSteps([]step{
		{"set limits", limit},
		{"join the cgroup", joinFDs.join},
		{"open the root", k.openTrees},
		{"let the runtime open its console by name", func() error { return unix.Fchmod(unix.Stderr, 0o622) }},
		{"leave the host's root user", k.demote},
		{"make the bundle", k.makeBundle},
		{"follow the worker", dieWithWorker},
		{"pass the pipe on", k.passDescriptors},
	})
	if err != nil {
		return fmt.Errorf("confine gVisor: %w", err)
	}
	return fmt.Errorf("execute %s: %w", k.Runtime, unix.Exec(RuntimeFile, append([]string{path.Base(RuntimeFile)}, k.Args...), nil))
}

type kernelJail struct {
	Kernel
	guest int
	trees []tree // parents first
}

// tree is a copy of some of the host's mounts, and where it goes.
type tree struct {
	fd     int
	target string
}

// openTrees comes first, because only the worker's user may be able to reach them.
func (k *kernelJail) openTrees() (err error) {
	if k.guest, err = unix.Open("/proc/self/exe", unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	err = errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), k.openTree(k.Runtime, RuntimeFile), k.openTree(k.Root, BundleRoot))
	for _, name := range k.Binds {
		// A package may have been removed since the worker started.
		if bindErr := k.openTree(name, BundleRoot+name); !errors.Is(bindErr, unix.ENOENT) {
			err = errors.Join(err, bindErr)
		}
	}
	for name, source := range k.Covers {
		err = errors.Join(err, k.openTree(source, BundleRoot+name))
	}
	return err
}

func (k *kernelJail) openTree(source, target string) error {
	fd, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	k.trees = append(k.trees, tree{fd, target})
	return nil
}

// demote does nothing for a plain user, who is the namespace's root already.
func (k *kernelJail) demote() error {
	if os.Getuid() == 0 {
		return nil
	}
	return errors.Join(syscall.Setgroups(k.Groups), syscall.Setresgid(0, 0, 0), syscall.Setresuid(0, 0, 0),
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))
}

func (k *kernelJail) makeBundle() error {
	if err := unix.Mount("tmpfs", BundleDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755"); err != nil {
		return err
	}
	unix.Umask(0o022)
	errs := []error{os.Chdir(BundleDir), os.Mkdir(BundleRoot, 0o755), os.WriteFile(RuntimeFile, nil, 0o644)}
	for name, content := range k.Files {
		errs = append(errs, os.WriteFile(name, content, 0o644))
	}
	for _, t := range k.trees {
		errs = append(errs, unix.MoveMount(t.fd, "", unix.AT_FDCWD, t.target, unix.MOVE_MOUNT_F_EMPTY_PATH))
	}
	sealed := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}
	return errors.Join(append(errs, unix.MountSetattr(unix.AT_FDCWD, BundleRoot, unix.AT_RECURSIVE, sealed))...)
}

func (k *kernelJail) passDescriptors() error {
	return errors.Join(unix.Dup3(PipeFD, unix.Stdin, 0), unix.Dup3(k.guest, GuestFD, 0))
}
