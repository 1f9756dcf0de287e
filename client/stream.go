package client

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/wait"
)

// maxSilence is how long a stream may bring nothing before its connection counts as
// lost: about three of the server's keep-alives.
const maxSilence = 50 * time.Second

var errSilent = errors.New("the stream fell silent")

// stream is one reading of a stream of events, over any number of connections.
type stream struct {
	*Client
	path string
	// deliver hands an event on, and reports whether it was the last that is wanted. If it
	// fails for a passing cause, it is given the same event again.
	deliver func(context.Context, frame) (done bool, err error)
	lastID  string
	done    bool
}

// follow connects until the stream is done. A connection that brought anything
// renews the client's patience.
func (s *stream) follow(ctx context.Context) error {
	for {
		began := time.Now()
		done, err := retry(ctx, s.Client, func() (bool, error) {
			err := s.connect(ctx)
			return s.done, err
		})
		if err != nil || done {
			return err
		}
		if !wait.For(ctx, pollInterval-time.Since(began)) {
			return ctx.Err()
		}
	}
}

// connect reads one connection to its end. Losing it is an error only if it had
// brought nothing, or if the client is not to retry.
func (s *stream) connect(ctx context.Context) error {
	bounded, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(maxSilence, func() { cancel(errSilent) })
	defer watchdog.Stop()
	header := http.Header{"Accept": {"text/event-stream"}}
	if s.lastID != "" {
		header.Set("Last-Event-ID", s.lastID)
	}
	response, err := s.send(ctx, bounded, request{method: http.MethodGet, path: s.path, header: header})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); kind != "text/event-stream" {
		return s.protocolError(errors.New("the answer is not a stream of events"))
	}

	body := &watchedReader{Reader: response.Body, watchdog: watchdog}
	frames, from, began := newFrameReader(body, maxAnswerBytes, s.lastID), s.lastID, time.Now()
	for !s.done {
		f, err := frames.next()
		switch alive := s.lastID != from || body.lastRead.Sub(began) > lastBackoff; {
		case errors.Is(err, errEventTooLarge):
			return s.protocolError(err)
		case err != nil && alive && s.patience > 0:
			return ctx.Err()
		case err != nil:
			return s.unreachable(ctx, err)
		}
		if s.done, err = s.deliver(ctx, f); err != nil {
			return err
		}
		s.lastID = f.id
	}
	return nil
}

// watchedReader runs a watchdog only while it waits for bytes, so that the time a
// caller spends on an event does not count as the server's silence.
type watchedReader struct {
	io.Reader
	watchdog *time.Timer
	lastRead time.Time
}

func (r *watchedReader) Read(p []byte) (int, error) {
	r.watchdog.Reset(maxSilence)
	defer r.watchdog.Stop()
	n, err := r.Reader.Read(p)
	if n > 0 {
		r.lastRead = time.Now()
	}
	return n, err
}
