package rest

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

var (
	ofSession = parameter{"session", "Only this session's."}
	withLabel = parameter{"label", "Only those with this label, as name=value. May be repeated."}
)

// filterAnd returns the parameters that [call.filter] reads, and others.
func filterAnd(others ...parameter) []parameter {
	return append(others, ofSession, withLabel,
		parameter{"status", "Only those with this status, or with finished those that have any final one."},
		parameter{"sandbox", "Only this live sandbox's steps."},
		parameter{"denied", "With true, only those that had a call denied, or were blocked or over a quota."},
		parameter{"since", "Only those that finished, or are unfinished and were submitted, at or after this RFC 3339 time."},
		parameter{"until", "The same, before this time."})
}

func (c *call) filter() (service.JobFilter, error) {
	query := c.URL.Query()
	filter := service.JobFilter{
		Session: query.Get("session"), Sandbox: query.Get("sandbox"), Status: jobs.Status(query.Get("status")),
		Labels: query["label"], Denied: query.Has("denied"),
	}
	if filter.Denied && query.Get("denied") != "true" {
		return filter, jobs.Invalid("denied", "must be true, or be left out")
	}
	var sinceErr, untilErr error
	filter.Since, sinceErr = c.time("since")
	filter.Until, untilErr = c.time("until")
	return filter, cmp.Or(sinceErr, untilErr)
}

// time returns the time that a parameter names, or zero.
func (c *call) time(name string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, c.query(name))
	if err != nil && c.query(name) != "" {
		return t, jobs.Invalid(name, "must be an RFC 3339 time, such as 2026-01-05T10:00:00Z, with a plus sign written as %%2B")
	}
	return t, nil
}

func (s *server) waitForJobs(c *call) (*api.Waited, error) {
	wait, err := c.wait()
	if err != nil {
		return nil, err
	}
	var asked api.Wait
	if _, err := c.decodeJSON(&asked); err != nil {
		return nil, err
	}
	return s.service.AwaitMany(c.Context(), c.caller, asked, wait)
}

func (s *server) cancelJobs(c *call) (*api.Cancelled, error) {
	query := c.URL.Query()
	if sessions := query["session"]; len(sessions) > 1 || len(sessions) == 1 && sessions[0] == "" { // to pass over it would cancel others
		return nil, jobs.Invalid("session", "must name one session, or be left out")
	}
	return s.service.CancelMany(c.Context(), c.caller, query.Get("session"), query["label"])
}

func (s *server) getUsage(c *call) (*api.UsageReport, error) {
	filter, err := c.filter()
	if err != nil {
		return nil, err
	}
	return s.service.Usage(c.Context(), c.caller, filter, c.query("by"))
}

// changeStream sends the events of many jobs as server-sent events.
type changeStream struct {
	call   *call
	stream *service.Stream
}

func (s *server) getEvents(c *call) (*changeStream, error) {
	var from service.Mark
	var err error
	switch id, start := c.Header.Get("Last-Event-ID"), c.query("from"); {
	case start != "" && start != "now":
		err = jobs.Invalid("from", "must be now, or be left out")
	case id != "":
		from, err = parseMark(id)
	case start == "now":
		from, err = s.service.Now(c.Context())
	}
	if err != nil {
		return nil, err
	}
	stream, err := s.service.OpenStream(c.Context(), c.caller, c.query("session"), c.URL.Query()["label"], from)
	if err != nil {
		return nil, err
	}
	return &changeStream{c, stream}, nil
}

func markID(m service.Mark) string { return fmt.Sprintf("%d-%x", m.Seq, m.By.UnixNano()) }

func parseMark(id string) (m service.Mark, err error) {
	var nanoseconds int64
	_, err = fmt.Sscanf(id, "%d-%x", &m.Seq, &nanoseconds)
	m.By = time.Unix(0, nanoseconds)
	if err != nil || markID(m) != id || m.Seq > math.MaxInt64 {
		return m, jobs.Invalid("Last-Event-ID", "is not the id of an event")
	}
	return m, nil
}

// ServeHTTP ends the stream between two events on a failure or a shutdown, and the reader resumes.
func (e *changeStream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer e.stream.Close()
	startStream(w, "text/event-stream")
	flush := func() error { return flushBy(w, service.TransferDeadline(0), nothing) }
	if flush() != nil || r.Method == http.MethodHead {
		return
	}
	e.stream.Follow(r.Context(), e.send)
	_ = flush() // allows time for the end of the body, which the server writes
}

// send goes through the spool if that has room, so that a slow reader holds no share.
func (e *changeStream) send(change service.Change) error {
	c := e.call
	defer c.close()
	var data any = struct{}{}
	switch change.Type {
	case api.EventJob:
		data = change.Job
	case api.EventResult:
		data = change.Result
	}
	put := func(w io.Writer) error { return writeNamed(w, change.Type, markID(change.At), data) }
	if c.spool.Fill(put) == nil {
		put = c.spool.SendTo
	}
	return flushBy(c.writer, service.TransferDeadline(max(c.share.Size(), c.spool.Size())), put)
}
