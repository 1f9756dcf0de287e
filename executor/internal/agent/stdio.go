//go:build linux

package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	chunkSize = 32 << 10
	// maxPipeBytes is the most that a program can make a pipe hold.
	maxPipeBytes = 1 << 20
	// endOfInput is Ctrl-D.
	endOfInput = "\x04"
)

// chunks are borrowed for one read, so that a quiet stream holds no buffer.
var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// stdio is a program's standard streams: three pipes, or a terminal.
type stdio struct {
	theirs  []uintptr
	input   *os.File
	outputs []*output
	master  *os.File // of the terminal, or nil
}

// openStdio gives the program's ends to its user, who can then open /dev/stdout and the like.
func openStdio(run livewire.Run, user *account) (*stdio, error) {
	s := new(stdio)
	var err error
	if run.Terminal != nil {
		err = s.openTerminal(*run.Terminal)
	} else {
		err = s.openPipes()
	}
	if err != nil {
		s.closeTheirs()
		s.closeOurs()
		return nil, fmt.Errorf("open the program's streams: %w", err)
	}
	for _, fd := range s.theirs {
		_ = unix.Fchown(int(fd), int(user.Uid), int(user.Gid)) // the descriptor works anyway
	}
	return s, nil
}

func (s *stdio) openPipes() error {
	for number, kind := range []livewire.Kind{0, livewire.KindStdout, livewire.KindStderr} {
		ours, theirs, err := sandboxenv.Stream(number)
		if err != nil {
			return err
		}
		s.theirs = append(s.theirs, uintptr(theirs))
		if number == unix.Stdin {
			s.input = ours
		} else {
			s.outputs = append(s.outputs, &output{file: ours, kind: kind})
		}
	}
	return nil
}

func (s *stdio) openTerminal(size jobs.Terminal) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return err
	}
	if s.master, err = sandboxenv.Pollable(master); err != nil {
		return err
	}
	s.input, s.outputs = s.master, []*output{{file: s.master, kind: livewire.KindStdout}}
	resize(s.master, size)
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)); err != nil {
		return err
	}
	replica, err := unix.Open("/dev/pts/"+strconv.FormatUint(uint64(number), 10), flags, 0)
	if err == nil {
		s.theirs = slices.Repeat([]uintptr{uintptr(replica)}, 3)
	}
	return err
}

func resize(master *os.File, size jobs.Terminal) {
	sandboxenv.WithFD(master, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.Rows), Col: uint16(size.Cols)}) // any size is taken
	})
}

// notifyResize does what gVisor's terminals do not. Nor do they tell outsiders which group
// is in the foreground, so it signals the whole session.
func notifyResize(g group, leader int) {
	for _, pid := range g.processes() {
		if session, _ := unix.Getsid(pid); session == leader {
			_ = unix.Kill(pid, unix.SIGWINCH) // it may have ended
		}
	}
}

func (s *stdio) closeTheirs() {
	for _, fd := range slices.Compact(s.theirs) {
		unix.Close(int(fd))
	}
}

func (s *stdio) closeOurs() {
	s.input.Close()
	for _, o := range s.outputs {
		o.file.Close()
	}
}

// relay connects the streams to the worker's, in the background.
func (s *stdio) relay(stream io.ReadWriter, run livewire.Run) {
	for _, o := range s.outputs {
		o.to, o.room = stream, run.OutputBytes+1
		go o.pump()
	}
	go s.feed(stream, run.Interactive)
}

func (s *stdio) feed(from io.Reader, interactive bool) {
	_, err := io.CopyBuffer(ignoreErrors{s.input}, from, make([]byte, 8<<10))
	switch {
	case err != nil && interactive: // the step was left behind by a restore, and goes on waiting
	case s.master == nil:
		s.input.Close()
	case err == nil:
		_, _ = s.master.WriteString(endOfInput) // the terminal may be gone
	}
}

// ignoreErrors drops the input that a program will not take.
type ignoreErrors struct{ to io.Writer }

func (w ignoreErrors) Write(data []byte) (int, error) {
	_, _ = w.to.Write(data)
	return len(data), nil
}

// finish sends what the program has written, and drops all that comes later.
func (s *stdio) finish() {
	if s.master == nil {
		s.input.Close()
	}
	for _, o := range s.outputs {
		sandboxenv.WithFD(o.file, func(fd int) {
			for left := maxPipeBytes; left > 0; {
				n, err := o.forward(fd)
				if err != nil {
					return
				}
				left -= n
			}
		})
		o.mu.Lock()
		o.room = 0
		o.mu.Unlock()
	}
}

// output is one stream of a program's. It is read for as long as any process writes to it,
// so that those in the background neither wait nor get SIGPIPE.
type output struct {
	file *os.File
	kind livewire.Kind
	to   io.Writer

	mu   sync.Mutex // held from a read until its bytes are sent
	room int64
}

func (o *output) pump() {
	raw, err := o.file.SyscallConn()
	for ended := false; err == nil && !ended; {
		err = raw.Read(func(fd uintptr) bool {
			_, readErr := o.forward(int(fd))
			ended = readErr != nil
			return !errors.Is(readErr, unix.EAGAIN)
		})
	}
	o.file.Close()
}

// forward passes on one chunk, without waiting for one.
func (o *output) forward(fd int) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	n, err := unix.Read(fd, chunk[:])
	if err != nil {
		return 0, err
	} else if n == 0 {
		return 0, io.EOF
	}
	if kept := min(int64(n), o.room); kept > 0 {
		o.room -= kept
		_ = livewire.Write(o.to, o.kind, chunk[:kept]) // the worker may have left
	}
	return n, nil
}
