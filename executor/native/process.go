//go:build linux

package native

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/forkserver"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
)

// process is a program that has been forked into its sandbox, and blocks until
// [process.begin].
type process struct {
	control socket
	stdio   [3]*os.File
	piped   bool      // its standard input is a pipe, not a file
	origin  *template // nil unless it was forked
	begun   bool
	program string // for errors
	pidfd   *os.File
	drained atomic.Int64 // bytes of its output
}

// spawn is [process.start] for a template or one of its children.
func spawn(ctx context.Context, from *template, request func(p *process, fds []int) error) (*process, error) {
	return (&process{piped: from.kind.Interactive}).start(ctx, request)
}

// start makes a process's socket and streams, has request send their other ends to
// whoever will fork it, and waits until it is ready.
func (p *process) start(ctx context.Context, request func(p *process, fds []int) error) (*process, error) {
	theirs, err := p.open()
	if err == nil {
		err = request(p, theirs)
	}
	forkserver.Close(theirs...)
	if err == nil {
		p.pidfd, err = p.control.awaitProcess(ctx)
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *process) open() (theirs []int, err error) {
	var fd int
	if p.control, fd, err = newSocket(); err != nil {
		return nil, err
	}
	theirs = append(theirs, fd)
	if err := p.control.identifySenders(); err != nil {
		return theirs, err
	}
	if !p.piped {
		if p.stdio[unix.Stdin], fd, err = sandboxenv.InputFile(); err != nil {
			return theirs, err
		}
		theirs = append(theirs, fd)
	}
	for stream := range p.stdio {
		if p.stdio[stream] != nil {
			continue
		}
		if p.stdio[stream], fd, err = sandboxenv.Stream(stream); err != nil {
			return theirs, err
		}
		theirs = append(theirs, fd)
		// The pipe is the worker's, and a program may open it again as /dev/stdout.
		if err := unix.Fchmod(fd, 0o666); err != nil {
			return theirs, os.NewSyscallError("fchmod", err)
		}
	}
	return theirs, nil
}

// signal reaches this process or none, since a pidfd is never reused as a pid is.
func (p *process) signal(name string) (err error) {
	sandboxenv.WithFD(p.pidfd, func(fd int) { err = unix.PidfdSendSignal(fd, unix.SignalNum(name), nil, 0) })
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return os.NewSyscallError("pidfd_send_signal", err)
}

func (p *process) awaitExit(ctx context.Context, until time.Time) (*forkserver.Exit, error) {
	message, err := p.control.receive(ctx, until)
	switch {
	case errors.Is(err, io.EOF):
		return nil, errors.New("the program's parent has ended")
	case err != nil:
		return nil, err
	case message.Data[0] != forkserver.Exited:
		return nil, asExecError(fmt.Errorf("execute %s: %w", p.program, forkserver.AsError(message.Data)))
	}
	exit := new(forkserver.Exit)
	_, err = binary.Decode(message.Data, binary.NativeEndian, exit)
	return exit, err
}

func (p *process) close() {
	p.control.Close()
	p.pidfd.Close()
	for _, stream := range p.stdio {
		stream.Close()
	}
}

// discard ends a forked interpreter that was never told to run, and waits until it
// has been reaped and so no longer counts as one of the job's processes.
func (p *process) discard(ctx context.Context) {
	defer p.close()
	_ = p.control.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) }) // then the wait fails too
	_, _ = p.control.receive(ctx, time.Now().Add(helperTimeout))
}

// request asks the fork server to run a command on a process's descriptors, in a
// sandbox if that one's are given too.
func (c *forkServerConn) request(launch forkserver.Launch, fds []int, sandbox ...int) error {
	// A command can be longer than a socket's largest message.
	fd, err := unix.MemfdCreate("launch", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "launch")
	defer file.Close()
	if err := json.NewEncoder(file).Encode(launch); err != nil {
		return err
	}
	return c.launch.send([]byte{0}, slices.Concat(fds, []int{fd}, sandbox)...)
}

func (s *sandbox) joinFDs() []int { return slices.Concat(s.held[pidfdAt:], s.group.JoinFDs()) }

// launch has the fork server fork a process that will execute a command.
func (s *sandbox) launch(ctx context.Context, cmd executor.Command, piped bool) (*process, error) {
	p, err := (&process{piped: piped, program: cmd.Args[0]}).start(ctx, func(_ *process, fds []int) error {
		launch := forkserver.Launch{Args: cmd.Args, Env: cmd.Env, StackBytes: cmd.StackBytes, Processes: s.processes, NoExec: s.shape.Mounts.NoExec}
		return s.server.request(launch, fds, s.joinFDs()...)
	})
	if err != nil {
		return nil, asExecError(fmt.Errorf("launch %s: %w", cmd.Args[0], err))
	}
	return p, nil
}

func asExecError(err error) error {
	if sandboxenv.CannotExecute(err) {
		return &executor.ExecError{Err: err}
	}
	return err
}

// fork has a template fork an interpreter. It returns nil if that cannot
// be done, since a new interpreter will do as well.
func (s *sandbox) fork(ctx context.Context, from *template) *process {
	p, err := spawn(ctx, from, func(_ *process, fds []int) error {
		request := slices.Concat(fds, fds[:1], s.joinFDs())
		return s.templates.send(ctx, s.server, from, strconv.AppendUint(nil, s.processes, 10), request)
	})
	if err != nil {
		s.backend.cfg.Logger.DebugContext(ctx, "cannot fork an interpreter", "module", from.kind.Module, "error", err)
		return nil
	}
	p.origin, p.program = from, "a forked interpreter"
	return p
}

// readable reports whether a read would return at once, if only with an error.
func readable(file *os.File) bool { return polls(file, unix.POLLIN) }

// polls reports whether one of the events, a hang-up or an error has happened.
func polls(file *os.File, events int16) bool {
	ready := true
	sandboxenv.WithFD(file, func(fd int) {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
		ready = n > 0
	})
	return ready
}
