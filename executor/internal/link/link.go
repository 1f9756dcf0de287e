// Package link is the worker's end of the pipe to a guest. It trusts nothing
// that the guest says: it bounds every frame and figure, and keeps every
// deadline on its own clock.
package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// These errors say that a step got no answer. Only the backend can find out
// whose fault that is.
var (
	ErrLost   = errors.New("the sandbox ended unexpectedly")
	ErrSilent = errors.New("the sandbox stopped answering")
)

const (
	// exitGrace is how long past a program's timeout its Exit frame may take.
	exitGrace = 5 * time.Second
	// killGrace is how long a cancelled run waits for its final usage.
	killGrace = time.Second
)

// HostClock reads a sandbox's CPU time as the host counts it, for a guest that cannot.
type HostClock interface {
	// Now returns zero if the time cannot be had at once.
	Now() time.Duration
	// Watch reports the time again and again until ctx ends.
	Watch(ctx context.Context, report func(total time.Duration))
}

// Conn is a pipe to a guest. Its steps are those of [executor.Sandbox], and one
// that fails closes it.
type Conn struct {
	// Host, if set, is consulted during each run.
	Host HostClock
	// Fork, unless it is zero, numbers the template from which Start forks its program,
	// and from which Clear forks one ahead of that.
	Fork int

	pipe  io.Closer
	out   *wire.Writer
	setup wire.Setup

	unenforced []string            // what the guest's kernel gives no program
	main       atomic.Pointer[run] // nil between runs
	lastExec   atomic.Uint32

	trust      []byte // what the guest has been sent
	lastStream uint32 // the id of the latest connection

	frames  chan wire.Frame
	done    chan struct{} // closed when the reader has returned
	readErr error         // set before done is closed

	closeOnce sync.Once
	closed    chan struct{}
	cause     error // why this end closed the pipe; set before closed is closed
}

// Open sets up the guest at the other end of pipe and waits until it is ready.
// Closing pipe must interrupt its reads and writes. Open takes it over, and
// closes it on failure.
func Open(ctx context.Context, pipe io.ReadWriteCloser, setup wire.Setup) (*Conn, wire.Ready, error) {
	setup.Version = wire.Version
	c := &Conn{
		pipe:   pipe,
		out:    wire.NewWriter(pipe),
		setup:  setup,
		frames: make(chan wire.Frame),
		done:   make(chan struct{}),
		closed: make(chan struct{}),
	}
	go c.read(wire.NewReader(pipe, wire.MaxChunk))
	defer context.AfterFunc(ctx, func() { c.abort(ctx.Err()) })()

	var ready wire.Ready
	c.out.Queue(wire.KindSetup, wire.Encode(setup))
	frame, err := c.answer(wire.KindReady)
	if err == nil {
		err = frame.Decode(&ready)
	}
	if err != nil {
		c.Close()
		return nil, ready, err
	}
	if ready.MapsNoExec {
		c.unenforced = []string{"noexec"}
	}
	return c, ready, nil
}

// Done is closed once the pipe has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Close closes the pipe, which tells the guest to exit.
func (c *Conn) Close() {
	c.abort(ErrLost)
	<-c.done
}

func (c *Conn) read(in *wire.Reader) {
	defer close(c.done)
	for {
		frame, err := in.Next()
		if err != nil {
			c.readErr = err
			c.pipe.Close() // a write may be waiting for a guest that is gone
			return
		}
		frame.Payload = slices.Clone(frame.Payload)
		select {
		case c.frames <- frame:
		case <-c.closed:
			return
		}
	}
}

// abort closes the pipe, and makes the current step fail with cause.
func (c *Conn) abort(cause error) {
	c.closeOnce.Do(func() {
		c.cause = cause
		close(c.closed)
		c.pipe.Close()
	})
}

// next sends what is queued and returns the guest's next frame. A step's Fault frame
// becomes an error.
func (c *Conn) next() (wire.Frame, error) {
	_ = c.out.Flush() // a broken pipe ends the reader too, after what it still holds
	select {
	case frame := <-c.frames:
		if frame.Kind == wire.KindFault && frame.Process == 0 {
			return frame, faultError(frame)
		}
		return frame, nil
	case <-c.done:
	}
	select {
	case <-c.closed:
		return wire.Frame{}, c.cause
	default:
	}
	if errors.Is(c.readErr, wire.ErrMalformed) {
		return wire.Frame{}, c.readErr
	}
	return wire.Frame{}, fmt.Errorf("%w: %v", ErrLost, c.readErr)
}

func (c *Conn) answer(want wire.Kind) (wire.Frame, error) {
	frame, err := c.next()
	if err == nil && frame.Kind != want {
		err = frame.Unexpected()
	}
	return frame, err
}

func faultError(frame wire.Frame) error {
	var fault wire.Fault
	if err := frame.Decode(&fault); err != nil {
		return err
	}
	message := fmt.Sprintf("%.1200s", strings.Map(dropControl, fault.Message))
	if fault.ByJob {
		return &executor.Verdict{Status: jobs.Failed, Reason: message}
	}
	if fault.NoProgram {
		return &executor.ExecError{Err: errors.New(message)}
	}
	return errors.New(message)
}

func dropControl(r rune) rune {
	if unicode.IsControl(r) {
		return -1
	}
	return r
}
