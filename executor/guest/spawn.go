//go:build linux

package guest

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/wire"
)

// call is a system call for the child to make between fork and exec.
type call struct{ trap, a1, a2, a3, a4 uintptr }

// spawn starts a program on the three descriptors and returns its pid. It does
// not use [syscall.ForkExec], which can neither set all three user ids without
// privilege nor give the child a limit of its own.
func (g *guest) spawn(run wire.Run, stdio [3]int) (int, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	exec, err := g.execCall(run, &pins)
	if err != nil {
		return 0, err
	}
	uid := uintptr(g.ProgramUID)
	defaultAction := pin(&pins, new([4]uint64)) // a zero struct sigaction
	const sigsetSize = 8
	calls := []call{
		{trap: unix.SYS_SETSID},
		{unix.SYS_DUP3, uintptr(stdio[0]), 0, 0, 0},
		{unix.SYS_DUP3, uintptr(stdio[1]), 1, 0, 0},
		{unix.SYS_DUP3, uintptr(stdio[2]), 2, 0, 0},
		// An engine started in the background passes these on as ignored.
		{unix.SYS_RT_SIGACTION, uintptr(unix.SIGHUP), defaultAction, 0, sigsetSize},
		{unix.SYS_RT_SIGACTION, uintptr(unix.SIGINT), defaultAction, 0, sigsetSize},
		{unix.SYS_SETRESUID, uid, uid, uid, 0},
	}
	if limit := g.kernel.processLimit(); limit != nil {
		calls = append(calls, call{unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, pin(&pins, limit), 0})
	}
	calls = append(calls, exec)

	var report [2]int // closed by a successful exec
	if err := unix.Pipe2(report[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	defer unix.Close(report[0])
	restore := g.kernel.expose()
	pid, errno := fork(calls, uintptr(report[1]))
	restore()
	unix.Close(report[1])
	if errno != 0 {
		return 0, fmt.Errorf("fork: %w", errno)
	}
	var failure [1]byte
	n, err := unix.Read(report[0], failure[:])
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Read(report[0], failure[:])
	}
	if n > 0 {
		err = unix.Errno(failure[0])
	}
	if err != nil {
		reapAll()
		return 0, fmt.Errorf("execute %s: %w", run.Args[0], err)
	}
	return pid, nil
}

// fork starts a child that makes the calls in order. If one fails, the child
// writes the error's number to report and exits. The child has no Go runtime,
// so this function must not allocate or grow its stack.
//
//go:nosplit
//go:norace
func fork(calls []call, report uintptr) (int, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		return int(pid), errno
	}
	for i := 0; i < len(calls) && errno == 0; i++ {
		c := &calls[i]
		_, _, errno = syscall.RawSyscall6(c.trap, c.a1, c.a2, c.a3, c.a4, 0, 0)
	}
	number := byte(errno)
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, report, uintptr(unsafe.Pointer(&number)), 1, 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 1, 0, 0, 0, 0, 0)
	}
}

func (g *guest) execCall(run wire.Run, pins *runtime.Pinner) (call, error) {
	if len(run.Args) == 0 {
		return call{}, errors.New("the command is empty")
	}
	program, err := lookPath(run.Args[0], g.Env["PATH"])
	if err != nil {
		return call{}, err
	}
	env := map[string]string{}
	maps.Copy(env, g.Env)
	maps.Copy(env, run.Env)
	var environ []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		environ = append(environ, name+"="+env[name])
	}
	file, fileErr := syscall.BytePtrFromString(program)
	argv, argvErr := syscall.SlicePtrFromStrings(run.Args)
	envp, envpErr := syscall.SlicePtrFromStrings(environ)
	if errors.Join(fileErr, argvErr, envpErr) != nil {
		return call{}, errors.New("the command or its environment holds a NUL byte")
	}
	return call{unix.SYS_EXECVE, pin(pins, file), pin(pins, &argv[0]), pin(pins, &envp[0]), 0}, nil
}

// pin returns an address that stays valid until pins is unpinned.
func pin[T any](pins *runtime.Pinner, p *T) uintptr {
	pins.Pin(p)
	return uintptr(unsafe.Pointer(p))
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
	return "", fmt.Errorf("the image has no %s in its PATH (%s)", name, searchPath)
}
