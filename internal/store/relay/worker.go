package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/mayfly-fleet/mayfly/internal/store"
)

// Mux has a worker's handlers, by verb. Add them all before [Relay.Serve].
type Mux struct {
	handlers map[string]handler
	// Streams last long, and must not keep calls out.
	calls, streams *semaphore.Weighted
}

type handler struct {
	room *semaphore.Weighted
	run  func(ctx context.Context, input []byte, caller io.ReadWriteCloser) error
}

// NewMux returns a Mux with no handlers.
func NewMux() *Mux {
	return &Mux{handlers: map[string]handler{}, calls: semaphore.NewWeighted(maxExchanges), streams: semaphore.NewWeighted(maxExchanges)}
}

// Handle answers [Relay.Call] for a verb. The context ends when the caller goes away.
func Handle[In, Out any](mux *Mux, verb string, handle func(context.Context, In) (Out, error)) {
	mux.handlers[verb] = newHandler(mux.calls, func(ctx context.Context, in In, caller io.ReadWriteCloser) error {
		out, err := handle(ctx, in)
		if err != nil {
			return err
		}
		return Send(caller, out)
	})
}

// HandleStream answers [Relay.Open] for a verb. The context ends when the caller goes away or is
// closed, and reads and writes then fail. One goroutine may read while another writes.
func HandleStream[In any](mux *Mux, verb string, handle func(ctx context.Context, in In, caller io.ReadWriteCloser) error) {
	mux.handlers[verb] = newHandler(mux.streams, handle)
}

func newHandler[In any](room *semaphore.Weighted, handle func(context.Context, In, io.ReadWriteCloser) error) handler {
	return handler{room, func(ctx context.Context, input []byte, caller io.ReadWriteCloser) error {
		var in In
		if err := store.Decode(input, &in); err != nil {
			return err
		}
		return handle(ctx, in, caller)
	}}
}

// Serve answers dispatchers until stop is called, which ends the handlers' contexts and waits for
// them. The end of ctx does not stop it, so that a worker can answer while it drains.
func (r *Relay) Serve(ctx context.Context, mux *Mux) (stop func(), err error) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	s := &server{mux: mux, patience: r.patience, exchanges: map[string]*exchange{}}
	subject := subjectOf(r.conn.Signer.Node)
	sub, err := r.conn.NATS.Subscribe(subject, func(msg *nats.Msg) {
		var req request
		// A worker can have NATS deliver a stored message here, which keeps its own subject.
		if msg.Subject == subject && store.Decode(msg.Data, &req) == nil {
			s.receive(ctx, req, msg)
		}
	})
	if err != nil {
		cancel(nil)
		return nil, fmt.Errorf("listen for dispatchers: %w", err)
	}
	return func() {
		s.mu.Lock()
		cancel(ErrBroken)
		s.mu.Unlock()
		s.running.Wait()
		_ = sub.Unsubscribe() // fails only if the connection is closed
	}, nil
}

type server struct {
	mux      *Mux
	patience time.Duration
	running  sync.WaitGroup

	mu        sync.Mutex
	exchanges map[string]*exchange
}

// receive does not block, so that requests take effect in the order of their arrival.
func (s *server) receive(ctx context.Context, req request, msg *nats.Msg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.exchanges[req.Exchange]
	switch {
	case ctx.Err() != nil, e == nil && req.Op != opStart:
		respond(msg, answer{Unknown: true})
	case e == nil:
		respond(msg, answer{Error: s.start(ctx, req)})
	case req.Op == opClose:
		e.cancel(ErrBroken)
	default:
		e.silence.Reset(s.patience)
		s.running.Go(func() { respond(msg, e.answer(req)) })
	}
}

func respond(msg *nats.Msg, a answer) {
	if data, err := store.Encode(a); err == nil {
		_ = msg.Respond(data) // the caller asks again
	}
}

func (s *server) start(ctx context.Context, req request) *Error {
	h, ok := s.mux.handlers[req.Verb]
	if !ok {
		return &Error{UnknownVerb, fmt.Sprintf("the worker does not know the request %q: upgrade it", req.Verb)}
	}
	if !h.room.TryAcquire(1) {
		return &Error{Busy, fmt.Sprintf("the worker has %d such requests under way: try again later", maxExchanges)}
	}
	e := &exchange{}
	e.ctx, e.cancel = context.WithCancelCause(ctx)
	e.silence = time.AfterFunc(s.patience, func() { e.cancel(ErrBroken) })
	s.exchanges[req.Exchange] = e
	s.running.Go(func() {
		defer h.room.Release(1)
		e.run(h, req.Data)
		<-e.ctx.Done() // the caller has yet to read the rest
		s.mu.Lock()
		defer s.mu.Unlock()
		e.silence.Stop()
		delete(s.exchanges, req.Exchange)
	})
	return nil
}

// exchange is a worker's end of a call or a stream.
type exchange struct {
	ctx           context.Context
	cancel        context.CancelCauseFunc
	silence       *time.Timer
	input, output window
	outcome       atomic.Pointer[answer] // set once the handler has returned
}

func (e *exchange) run(h handler, input []byte) {
	ctx, cancel := context.WithCancel(e.ctx)
	err := h.run(ctx, input, &pipe{exchange: e, ctx: ctx, cancel: cancel})
	cancel()
	outcome := &answer{Done: true}
	if err != nil && !errors.As(err, &outcome.Error) {
		outcome.Error = &Error{Failed, err.Error()}
	}
	e.outcome.Store(outcome)
	e.input.close()
	e.output.close()
}

func (e *exchange) answer(req request) answer {
	ctx, cancel := context.WithTimeout(e.ctx, pollWait)
	defer cancel()
	var a answer
	switch req.Op {
	case opRead:
		data, last := e.output.peek(ctx, req.Offset)
		if last {
			a = *e.outcome.Load()
		}
		a.Data = data
	case opWrite:
		received := e.input.put(ctx, req.Offset, req.Data)
		if outcome := e.outcome.Load(); outcome != nil {
			a = *outcome
		}
		a.Received = received
	case opEOF:
		e.input.close()
	}
	if e.ctx.Err() != nil { // what the handler made of that is not its result
		return answer{Unknown: true}
	}
	return a
}

// pipe is what a handler reads and writes.
type pipe struct {
	*exchange
	ctx           context.Context
	cancel        context.CancelFunc
	read, written uint64
}

func (p *pipe) Close() error {
	p.cancel()
	return nil
}

func (p *pipe) Read(b []byte) (int, error) {
	data, _ := p.input.peek(p.ctx, p.read)
	switch {
	case p.ctx.Err() != nil:
		return 0, context.Cause(p.ctx)
	case len(data) == 0:
		return 0, io.EOF
	}
	n := copy(b, data)
	p.read += uint64(n)
	return n, nil
}

func (p *pipe) Write(b []byte) (int, error) {
	from := p.written
	for p.written < from+uint64(len(b)) {
		if p.ctx.Err() != nil {
			return int(p.written - from), context.Cause(p.ctx)
		}
		p.written = p.output.put(p.ctx, from, b)
	}
	return len(b), nil
}
