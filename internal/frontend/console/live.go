package console

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/service"
)

const (
	// outputWait is how long a page listens for the output of a job that is running.
	outputWait = 250 * time.Millisecond
	// A browser opens only six connections to a server. So a page's stream ends after outputWait,
	// and the browser resumes it after resumeAfter.
	resumeAfter = 500 * time.Millisecond
)

// outputSoFar is all that a browser without scripts sees of a running job.
func (v *visit) outputSoFar() (stdout, stderr excerpt) {
	ctx, cancel := context.WithTimeout(v.Context(), outputWait)
	defer cancel()
	feed, err := v.Service.OpenFeed(ctx, v.caller, v.id(), service.Bookmark{})
	if err != nil {
		return stdout, stderr
	}
	defer feed.Close()
	streams := map[api.EventType]string{}
	add := func(event service.Event) {
		if event.Progress.Retry {
			clear(streams)
		} else if len(streams[event.Type]) <= maxTextBytes {
			streams[event.Type] += event.Output.Text
		}
	}
	rest := feed.Follow(ctx, func(event service.Event) error {
		add(event)
		return nil
	})
	for event := range rest {
		add(event)
	}
	return excerptOf(streams[api.EventStdout], maxTextBytes), excerptOf(streams[api.EventStderr], maxTextBytes)
}

// events sends a page what its job has done since the last event that it has.
func (v *visit) events() error {
	from, err := service.ParseBookmark(v.Header.Get("Last-Event-ID"))
	if err != nil {
		return err
	}
	from.End = false // a page that has the result is about to load again
	feed, err := v.Service.OpenFeed(v.Context(), v.caller, v.id(), from)
	if err != nil {
		return err
	}
	defer feed.Close()
	ctx, cancel := context.WithTimeout(v.Context(), outputWait)
	defer cancel()

	v.writer.Header().Set("Content-Type", "text/event-stream")
	v.writer.Header().Set("X-Accel-Buffering", "no") // or nginx would hold events back
	stream := liveStream{at: from}
	fmt.Fprintf(&stream.pending, "retry: %d\n\n", resumeAfter.Milliseconds())
	rest := feed.Follow(ctx, func(event service.Event) error {
		stream.add(event)
		return stream.flush(v.writer)
	})
	for event := range rest {
		stream.add(event)
	}
	v.share.Drop()
	_ = stream.flush(v.writer) // fails only if the browser has gone
	return nil
}

// liveStream turns a job's events into a page's: status with the status, stdout and stderr
// with sanitized text, and restart when the output so far is void. The last has the final status.
type liveStream struct {
	pending bytes.Buffer
	at      service.Bookmark
}

func (s *liveStream) add(event service.Event) {
	before := s.at
	s.at = event.At
	if before == (service.Bookmark{}) || event.Progress.Retry {
		s.write("restart", "")
	}
	switch event.Type {
	case api.EventStatus:
		s.write(api.EventStatus, string(event.Progress.Status))
	case api.EventResult:
		s.write(api.EventStatus, string(event.Result.Status))
	case api.EventStdout, api.EventStderr:
		sent := before.Offsets[0]
		if event.Type == api.EventStderr {
			sent = before.Offsets[1]
		}
		if sent > maxTextBytes {
			fmt.Fprintf(&s.pending, "id: %s\n\n", s.at)
			return
		}
		room := maxTextBytes - int(sent)
		piece := excerptOf(event.Output.Text, room)
		if piece.Omitted > 0 {
			piece.Text += "\n[The page shows no more. The result will have the rest.]"
		}
		s.write(event.Type, piece.Text)
	}
}

func (s *liveStream) write(name api.EventType, text string) {
	data, _ := json.Marshal(text) // it is valid UTF-8
	fmt.Fprintf(&s.pending, "event: %s\nid: %s\ndata: %s\n\n", name, s.at, data)
}

func (s *liveStream) flush(w http.ResponseWriter) error {
	if s.pending.Len() == 0 {
		return nil
	}
	if _, err := s.pending.WriteTo(w); err != nil {
		return err
	}
	return http.NewResponseController(w).Flush()
}
