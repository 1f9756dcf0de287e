package rest

import (
	"fmt"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/service"
)

// eventStream sends a job's feed as server-sent events. After an error it writes nothing.
type eventStream struct {
	call  *call
	feed  *service.Feed
	ended bool      // the reader has the result
	limit time.Time // if set, no write may end later
	err   error
}

func (s *server) getJobEvents(c *call) (*eventStream, error) {
	from, err := service.ParseBookmark(c.Header.Get("Last-Event-ID"))
	if err != nil {
		return nil, err
	}
	feed, err := s.service.OpenFeed(c.Context(), c.caller, c.id(), from)
	if err != nil {
		return nil, err
	}
	return &eventStream{call: c, feed: feed, ended: from.End}, nil
}

// ServeHTTP streams until the result. On a failure or a shutdown it just ends the
// stream, between two events, and the reader resumes.
func (e *eventStream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer e.feed.Close()
	if e.ended {
		w.WriteHeader(http.StatusNoContent) // which tells a browser not to come back
		return
	}
	startStream(w, "text/event-stream")
	e.flush()
	defer e.flush() // allows time for the end of the body, which the server writes
	if r.Method == http.MethodHead || e.err != nil {
		return
	}
	rest := e.feed.Follow(r.Context(), e.send)
	e.finish(rest)
}

// finish sends the last events from a spool, if there is room in one.
func (e *eventStream) finish(rest iter.Seq[service.Event]) {
	spool := e.call.spool
	err := spool.Fill(func(w io.Writer) error {
		for event := range rest {
			if err := writeEvent(w, event); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		e.write(spool.Size(), spool.SendTo)
		return
	}
	e.limit = service.TransferDeadline(2 * e.call.share.Size()) // a slow reader may hold a share for only so long
	for event := range rest {
		if e.send(event) != nil {
			return
		}
	}
}

func (e *eventStream) send(event service.Event) error {
	var size int64
	if event.Type == api.EventResult {
		size = e.call.share.Size()
	}
	e.write(size, func(w io.Writer) error { return writeEvent(w, event) })
	return e.err
}

func (e *eventStream) flush() { e.write(0, nothing) }

// write flushes what put writes, in the time that a reader has for size bytes.
func (e *eventStream) write(size int64, put func(io.Writer) error) {
	if e.err != nil {
		return
	}
	deadline := service.TransferDeadline(size)
	if !e.limit.IsZero() && e.limit.Before(deadline) {
		deadline = e.limit
	}
	e.err = flushBy(e.call.writer, deadline, put)
}

func writeEvent(w io.Writer, event service.Event) error {
	var data any
	switch event.Type {
	case api.EventStatus:
		data = event.Progress
	case api.EventStdout, api.EventStderr:
		data = event.Output
	case api.EventResult:
		data = event.Result
	}
	return writeNamed(w, event.Type, event.At.String(), data)
}

// writeNamed relies on JSON having no line break of its own.
func writeNamed(w io.Writer, name api.EventType, id string, data any) error {
	if name == service.KeepAlive {
		return writeText(w, ": keep-alive\n\n")
	}
	if _, err := fmt.Fprintf(w, "event: %s\nid: %s\ndata: ", name, id); err != nil {
		return err
	}
	if err := writeJSON(w, data); err != nil {
		return err
	}
	return writeText(w, "\n")
}

func writeText(w io.Writer, text string) error {
	_, err := io.WriteString(w, text)
	return err
}
