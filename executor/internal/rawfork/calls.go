//go:build linux

package rawfork

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file has the calls that children commonly make.

// Streams adds the calls that make three descriptors the standard ones.
func (c *Child) Streams(stdio [3]int) {
	for to, from := range stdio {
		c.Do(unix.SYS_DUP3, uintptr(from), uintptr(to))
	}
}

// Limit adds a change to a resource limit.
func (c *Child) Limit(resource int, limit unix.Rlimit) {
	c.Do(unix.SYS_PRLIMIT64, 0, uintptr(resource), Pointer(c, &limit))
}

// Stack adds a change to the stack's limit, unless size is zero. Only the soft limit
// changes, because programs commonly raise it, and the memory limit holds them anyway.
func (c *Child) Stack(size int64) error {
	if size == 0 {
		return nil
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_STACK, &limit); err != nil {
		return fmt.Errorf("read the stack's limit: %w", err)
	}
	limit.Cur = uint64(size)
	if limit.Cur > limit.Max {
		return fmt.Errorf("the node's hard limit on stacks (ulimit -Hs) is under the job's %d MiB", size>>20)
	}
	c.Limit(unix.RLIMIT_STACK, limit)
	return nil
}

// Action is what a signal does.
type Action uint64

// The actions that need no code.
const (
	Default Action = iota
	Ignore
)

const sigsetSize = 8

// Handle adds a change to a signal's action.
func (c *Child) Handle(signal syscall.Signal, action Action) {
	c.Do(unix.SYS_RT_SIGACTION, uintptr(signal), Pointer(c, &[4]uint64{uint64(action)}), 0, sigsetSize)
}

// BlockSignals adds the call that blocks every signal that can be.
func (c *Child) BlockSignals() {
	c.Do(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, Pointer(c, new(^uint64(0))), 0, sigsetSize)
}

// Mount adds a mount.
func (c *Child) Mount(source, target, kind string, flags uintptr, options string) {
	c.Do(unix.SYS_MOUNT, c.Text(source), c.Text(target), c.Text(kind), flags, c.Text(options))
}

// ClearCapabilities adds the call that empties every set but the bounding one.
func (c *Child) ClearCapabilities() {
	c.Do(unix.SYS_CAPSET, Pointer(c, capabilityHeader()), Pointer(c, new([2]unix.CapUserData)))
}

func capabilityHeader() *unix.CapUserHeader {
	return &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
}

// KeepCapabilities leaves every thread of this process only the given ones, for its
// children to work with. All must be below 32.
func KeepCapabilities(capabilities []uintptr, inheritable bool) error {
	var data [2]unix.CapUserData
	for _, capability := range capabilities {
		data[0].Permitted |= 1 << capability
	}
	data[0].Effective = data[0].Permitted
	if inheritable {
		data[0].Inheritable = data[0].Permitted
	}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(capabilityHeader())), uintptr(unsafe.Pointer(&data)), 0); errno != 0 {
		return fmt.Errorf("set capabilities: %w", errno)
	}
	return nil
}

// Exec adds the call that runs a command, with no signal blocked. The command is
// looked up in the PATH of base, and its environment is base with over laid on it.
func (c *Child) Exec(args []string, base, over map[string]string) error {
	if len(args) == 0 {
		return errors.New("the command is empty")
	}
	program, err := lookPath(args[0], base["PATH"])
	if err != nil {
		return err
	}
	env := map[string]string{}
	maps.Copy(env, base)
	maps.Copy(env, over)
	var environ []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		environ = append(environ, name+"="+env[name])
	}
	argv, argvErr := syscall.SlicePtrFromStrings(args)
	envp, envpErr := syscall.SlicePtrFromStrings(environ)
	if errors.Join(argvErr, envpErr) != nil {
		return errors.New("the command or its environment holds a NUL byte")
	}
	c.Do(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, Pointer(c, new(uint64)), 0, sigsetSize)
	c.Do(unix.SYS_EXECVE, c.Text(program), Pointer(c, &argv[0]), Pointer(c, &envp[0]))
	return nil
}

func lookPath(name, searchPath string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for dir := range strings.SplitSeq(searchPath, ":") {
		var stat unix.Stat_t
		file := path.Join(dir, name)
		if path.IsAbs(file) && unix.Stat(file, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Mode&0o111 != 0 {
			return file, nil
		}
	}
	return "", fmt.Errorf("the image has no %s in its PATH (%s): %w", name, searchPath, unix.ENOENT)
}

// Filter adds the installing of a seccomp filter. No-new-privileges must be set.
func (c *Child) Filter(filter []byte) {
	c.Do(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, Pointer(c, filterProgram(filter)))
}

func filterProgram(filter []byte) *unix.SockFprog {
	return &unix.SockFprog{
		Len:    uint16(len(filter) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(unsafe.SliceData(filter))),
	}
}

// InstallFilter puts the calling thread, or with flags every thread, under a
// seccomp filter that its children inherit. No-new-privileges must be set.
func InstallFilter(filter []byte, flags uintptr) error {
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(filterProgram(filter))))
	if errno != 0 {
		return fmt.Errorf("install the seccomp filter: %w", errno)
	}
	if thread != 0 {
		return fmt.Errorf("install the seccomp filter: thread %d did not take it", thread)
	}
	return nil
}
