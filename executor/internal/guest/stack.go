//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/rawfork"
)

// GVisorStack is all that gVisor maps for a main thread's stack, though it leaves room
// below for the whole limit.
const GVisorStack = 128 << 20

// stackExtender maps the rest of a program's stack under gVisor. Only the process can
// do that, so the guest traces it, has it make the call before its first instruction,
// and lets it go. All methods must be called on the thread that forks the program.
type stackExtender struct {
	ours, theirs int // a socket
}

// newStackExtender makes a child, which by then has the program's user, wait to be traced.
func newStackExtender(child *rawfork.Child) (*stackExtender, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	child.Do(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1) // as it will be after exec; no program is running
	child.Write(ends[1], "\x00")
	child.Await(ends[1])
	return &stackExtender{ours: ends[0], theirs: ends[1]}, nil
}

// attach lets the child go on, and reports whether it is traced.
func (e *stackExtender) attach(g *guest, pid int) (traced bool, err error) {
	unix.Close(e.theirs)
	e.theirs = -1
	var word [1]byte
	if n, err := readFD(e.ours, word[:]); n == 0 {
		return false, err // the child says why it has ended
	}
	traced = g.asTracer(func() error { return unix.PtraceAttach(pid) }) == nil
	if traced {
		err = awaitStop(pid, unix.SIGSTOP)
	}
	if traced && err == nil {
		err = unix.PtraceCont(pid, 0)
	}
	if err == nil {
		_, err = unix.Write(e.ours, word[:])
	}
	return traced, err
}

func (e *stackExtender) close() {
	unix.Close(e.ours)
	unix.Close(e.theirs)
}

// ErrNoRoom says that something lies in the way of a stack. Another start has another
// random layout.
var ErrNoRoom = errors.New("there is no room below its stack")

// StackTries is how many layouts a program gets. The larger its stack, the more have no room.
const StackTries = 16

// ExtendStack takes a traced child that has executed its program, and lets it go once
// its stack has the size. It reads the child's mappings through asTracer.
func ExtendStack(pid int, size int64, asTracer func(look func() error) error) error {
	if err := awaitStop(pid, unix.SIGTRAP); err != nil {
		return err
	}
	var mappings []byte
	err := asTracer(func() (err error) {
		mappings, err = os.ReadFile("/proc/" + strconv.Itoa(pid) + "/maps")
		return err
	})
	if err != nil {
		return err
	}
	below, low, high, err := stackIn(string(mappings))
	if err != nil {
		return err
	}
	if start := high - uint64(size); start < low {
		const guard = 1 << 20 // MAP_GROWSDOWN keeps later mappings as far away
		if start < below+guard {
			return ErrNoRoom
		}
		const flags, noFile = unix.MAP_FIXED | unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_GROWSDOWN, ^uint64(0)
		mapped, err := callIn(pid, unix.SYS_MMAP, [6]uint64{start, low - start, unix.PROT_READ | unix.PROT_WRITE, flags, noFile})
		if err != nil {
			return err
		}
		if mapped != start {
			return fmt.Errorf("extend its stack: %w", unix.Errno(-mapped))
		}
	}
	return unix.PtraceDetach(pid)
}

// stackIn returns the end of the mapping below a process's stack, and the stack's addresses.
func stackIn(mappings string) (below, low, high uint64, err error) {
	for line := range strings.Lines(mappings) {
		below = high
		if _, err := fmt.Sscanf(line, "%x-%x", &low, &high); err != nil || strings.HasSuffix(line, " [stack]\n") {
			return below, low, high, err
		}
	}
	return 0, 0, 0, errors.New("it has no stack")
}

// callIn has a stopped tracee make a system call, and leaves it as it was.
func callIn(pid int, call uint64, args [6]uint64) (result uint64, err error) {
	var saved unix.PtraceRegs
	if err := unix.PtraceGetRegs(pid, &saved); err != nil {
		return 0, err
	}
	at, regs := uintptr(saved.PC()), saved
	code := make([]byte, len(callAndTrap))
	if _, err := unix.PtracePeekText(pid, at, code); err != nil {
		return 0, err
	}
	if _, err := unix.PtracePokeText(pid, at, []byte(callAndTrap)); err != nil {
		return 0, err
	}
	answer := prepareCall(&regs, call, args)
	if err := errors.Join(unix.PtraceSetRegs(pid, &regs), unix.PtraceCont(pid, 0)); err != nil {
		return 0, err
	}
	if err := awaitStop(pid, unix.SIGTRAP); err != nil {
		return 0, err
	}
	_, err = unix.PtracePokeText(pid, at, code)
	err = errors.Join(err, unix.PtraceGetRegs(pid, &regs), unix.PtraceSetRegs(pid, &saved))
	return *answer, err
}

func awaitStop(pid int, signal unix.Signal) error {
	var status unix.WaitStatus
	_, err := unix.Wait4(pid, &status, unix.WALL, nil)
	switch {
	case errors.Is(err, unix.EINTR):
		return awaitStop(pid, signal)
	case err == nil && (!status.Stopped() || status.StopSignal() != signal):
		return fmt.Errorf("the program's status is %#x where it should have stopped", uint32(status))
	default:
		return err
	}
}

// asTracer calls look with the program's user as this thread's real one, which a tracer
// needs. No program may be running. Go starts no thread from one that is locked.
func (g *guest) asTracer(look func() error) error {
	if g.container != nil { // this guest has the capability instead
		return look()
	}
	if err := setThreadUsers(g.ProgramUID, g.ProgramUID, g.GuestUID); err != nil {
		return err
	}
	lookErr := look()
	if err := setThreadUsers(g.GuestUID, g.ProgramUID, g.GuestUID); err != nil {
		panic(err) // a program could reach such a thread
	}
	return lookErr
}

func setThreadUsers(actual, effective, saved int) error {
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, uintptr(actual), uintptr(effective), uintptr(saved)); errno != 0 {
		return fmt.Errorf("change user: %w", errno)
	}
	return nil
}
