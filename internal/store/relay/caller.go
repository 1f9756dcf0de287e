package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/nats-io/nats.go"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/wait"
)

// Call runs a worker's handler at most once, and decodes its output into out, unless that is nil.
// It waits for as long as the handler takes. When ctx ends, so does the handler's context.
func (r *Relay) Call(ctx context.Context, node, verb string, in, out any) error {
	stream, err := r.Open(ctx, node, verb, in)
	if err != nil {
		return err
	}
	defer stream.Close()
	if out == nil {
		out = new(any)
	}
	return Receive(stream, out)
}

// Stream is a dispatcher's end of a stream. One goroutine may read it while another writes.
type Stream struct {
	relay    *Relay
	node, id string
	ctx      context.Context
	cancel   context.CancelCauseFunc
	pinging  sync.WaitGroup

	received uint64
	unread   []byte
	readErr  error
	sent     uint64
}

// Open starts a worker's handler at most once. The stream lasts until it is closed, ctx ends, or
// the worker is gone. The caller must close it.
func (r *Relay) Open(ctx context.Context, node, verb string, in any) (*Stream, error) {
	input, err := store.Encode(in)
	if err != nil {
		return nil, err
	}
	if len(input) > MaxInput {
		return nil, fmt.Errorf("a request of %d bytes is over the limit of %d", len(input), MaxInput)
	}
	s := &Stream{relay: r, node: node, id: rand.Text()}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	s.pinging.Go(s.ping)
	got, err := s.ask(request{Op: opStart, Verb: verb, Data: input})
	if err == nil && got.Error != nil {
		err = got.Error
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Read returns what the handler wrote, and after that its error, or [io.EOF] if it had none.
func (s *Stream) Read(p []byte) (int, error) {
	for len(s.unread) == 0 && s.readErr == nil {
		got, err := s.ask(request{Op: opRead, Offset: s.received})
		s.received += uint64(len(got.Data))
		s.unread, s.readErr = got.Data, err
		if got.Done {
			s.readErr = got.errOr(io.EOF)
		}
	}
	if len(s.unread) == 0 {
		return 0, s.readErr
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// Write waits until the worker has taken p. If the handler returns first, Write gives its error,
// or [io.ErrClosedPipe] if it had none.
func (s *Stream) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) {
		piece := p[written:min(len(p), written+windowSize)]
		got, err := s.ask(request{Op: opWrite, Offset: s.sent, Data: piece})
		if err != nil {
			return written, err
		}
		taken := min(got.Received-s.sent, uint64(len(piece)))
		s.sent += taken
		written += int(taken)
		if got.Done && written < len(p) {
			return written, got.errOr(io.ErrClosedPipe)
		}
	}
	return written, nil
}

// CloseWrite gives the handler [io.EOF]. Nothing else does, so it can tell a whole input from a part.
func (s *Stream) CloseWrite() error {
	_, err := s.ask(request{Op: opEOF})
	return err
}

// Close ends the handler's context, and any Read or Write that is under way.
func (s *Stream) Close() error {
	s.cancel(net.ErrClosed)
	s.pinging.Wait()
	return nil
}

// ping keeps the handler going while the stream is idle, and then ends it.
func (s *Stream) ping() {
	ticker := time.NewTicker(s.relay.patience / 5)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_, _ = s.ask(request{Op: opPing}) // a failure ends s.ctx
		case <-s.ctx.Done():
			if data, err := store.Encode(request{Op: opClose, Exchange: s.id}); err == nil {
				_ = s.relay.conn.NATS.Publish(subjectOf(s.node), data) // if it is lost, the worker runs out of patience
			}
			return
		}
	}
}

// ask sends a request until it is answered. An error ends the stream.
func (s *Stream) ask(req request) (answer, error) {
	ctx, cancel := context.WithTimeout(s.ctx, s.relay.patience)
	defer cancel()
	req.Exchange = s.id
	var got answer
	pauses := &backoff.ExponentialBackOff{InitialInterval: 10 * time.Millisecond, Multiplier: 2, MaxInterval: 500 * time.Millisecond}
	_, err := wait.Retry(ctx, pauses, func(err error) bool { return !errors.Is(err, nats.ErrConnectionClosed) }, func() error {
		err := s.try(ctx, req, &got)
		if err != nil && req.Op == opStart && !undelivered(err) {
			req = request{Op: opPing, Exchange: s.id} // finds out whether it arrived
		}
		return err
	})
	switch {
	case err != nil:
		s.cancel(fmt.Errorf("worker %s: %w: %v", s.node, ErrUnreachable, err))
	case got.Unknown:
		s.cancel(fmt.Errorf("worker %s: %w", s.node, ErrBroken))
	default:
		return got, nil
	}
	return answer{}, context.Cause(s.ctx)
}

func (s *Stream) try(ctx context.Context, req request, got *answer) error {
	data, err := store.Encode(req)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, pollWait+store.TryTimeout)
	defer cancel()
	reply, err := s.relay.conn.NATS.RequestWithContext(ctx, subjectOf(s.node), data)
	if err != nil {
		return err
	}
	return store.Decode(reply.Data, got)
}

// undelivered reports whether a request certainly reached no worker.
func undelivered(err error) bool {
	return errors.Is(err, nats.ErrNoResponders) || errors.Is(err, nats.ErrReconnectBufExceeded)
}

func (a answer) errOr(otherwise error) error {
	if a.Error != nil {
		return a.Error
	}
	return otherwise
}
