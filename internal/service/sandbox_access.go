package service

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// pieceBytes is how much of an upload goes to its worker at a time. Each piece takes a round trip.
const pieceBytes = 128 << 10

// workerStream is a stream to a worker whose errors are in words for the caller. Until it is
// closed, it has a place among the callers that wait.
type workerStream struct {
	stream  *relay.Stream
	path    string // that it is about, if any
	release func()
}

// openStream starts a stream, and reads the worker's first value into first.
func (s *Service) openStream(ctx context.Context, worker, verb, path string, in, first any) (*workerStream, error) {
	if !s.waiters.TryAcquire(1) {
		return nil, Busy("callers waiting")
	}
	w := &workerStream{path: path, release: sync.OnceFunc(func() { s.waiters.Release(1) })}
	var err error
	if w.stream, err = s.cfg.Queue.Relay.Open(ctx, worker, verb, in); err != nil {
		w.release()
		return nil, w.explain(err)
	}
	if err := w.receive(first); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// receive drops the value if into is nil.
func (w *workerStream) receive(into any) error {
	if into == nil {
		into = new(any)
	}
	return w.explain(relay.Receive(w.stream, into))
}

// send writes all of content, and reads the worker's last value into last.
func (w *workerStream) send(content io.Reader, last any) error {
	pieces := bufio.NewWriterSize(w, pieceBytes)
	if _, err := pieces.ReadFrom(content); err != nil {
		return err
	}
	if err := pieces.Flush(); err != nil {
		return err
	}
	if err := w.stream.CloseWrite(); err != nil {
		return w.explain(err)
	}
	return w.receive(last)
}

func (w *workerStream) Read(p []byte) (int, error) {
	n, err := w.stream.Read(p)
	return n, w.explain(err)
}

func (w *workerStream) Write(p []byte) (int, error) {
	n, err := w.stream.Write(p)
	return n, w.explain(err)
}

func (w *workerStream) Close() error {
	defer w.release()
	return w.stream.Close()
}

var (
	pathRefusals = map[relay.Kind]Kind{
		sandboxes.NoSuchFile: NotFound, sandboxes.FileExists: Conflict, sandboxes.Denied: Forbidden,
		sandboxes.DiskFull: TooLarge, sandboxes.BadPath: Invalid,
	}
	otherRefusals = map[relay.Kind]Kind{
		sandboxes.NoSuchWatch: NotFound, sandboxes.TooMany: OverQuota, sandboxes.WrongState: Conflict,
		relay.Busy: Unavailable, relay.UnknownVerb: Unavailable,
	}
)

// explain keeps a worker's error in the chain, behind what the caller is told.
func (w *workerStream) explain(err error) error {
	refusal := relay.KindOf(err)
	var told *Error
	switch {
	case pathRefusals[refusal] != Internal:
		told = errorf(pathRefusals[refusal], "path: %q: %v", w.path, err)
		told.Fields = []*jobs.FieldError{{Field: "path", Cause: err.Error()}}
	case otherRefusals[refusal] != Internal:
		told = errorf(otherRefusals[refusal], "%v", err)
	case refusal == sandboxes.NoSuchUser:
		return jobs.Invalid("user", "%v", err)
	case refusal != "":
		told = errorf(Unavailable, "the sandbox did not answer: it may have been paused, ended or lost meanwhile")
	case errors.Is(err, relay.ErrUnreachable), errors.Is(err, relay.ErrBroken):
		told = errorf(Unavailable, "the sandbox's worker does not answer, so this may or may not have been done")
	default:
		return err
	}
	return fmt.Errorf("%w: %w", told, err)
}

// visit opens a stream into one of the caller's sandboxes, and wakes that if need be.
func (s *Service) visit(ctx context.Context, c Caller, id, verb string, in sandboxes.Access, first any) (*workerStream, error) {
	for range maxChases {
		box, err := s.awake(ctx, c, id)
		if err != nil {
			return nil, err
		}
		if box.State != jobs.SandboxRunning {
			continue
		}
		in.Key, in.Actor = box.Key, c.actor
		stream, err := s.openStream(ctx, box.Worker, verb, in.Path, in, first)
		if relay.KindOf(err) != sandboxes.NotHere {
			return stream, err
		}
	}
	return nil, errRestless
}

// hangUp closes a stream that has nothing after its first value.
func hangUp(stream *workerStream, err error) error {
	if err != nil {
		return err
	}
	return stream.Close()
}

// enforcedGuard returns the guard of a policy, or nil if that refuses nothing.
func (c Caller) enforcedGuard(name string) (*policy.Guard, error) {
	guard := c.rules.Policies[name].Guard
	if err := c.CheckPolicy(name); err != nil || guard.Empty() || guard.Monitor {
		return nil, err
	}
	return &guard, nil
}

// DialSandbox connects to a TCP port on the loopback of one of the caller's sandboxes. The
// connection lasts until it is closed or ctx ends.
func (s *Service) DialSandbox(ctx context.Context, c Caller, id string, port int) (io.ReadWriteCloser, error) {
	if port < 1 || port > 65535 {
		return nil, jobs.Invalid("port", "%d is not between 1 and 65535", port)
	}
	stream, err := s.visit(ctx, c, id, sandboxes.DialVerb, sandboxes.Access{Port: port}, nil)
	if err != nil {
		return nil, err
	}
	return stream, nil
}
