package rest

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.opentelemetry.io/otel/propagation"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/frontend/sandboxfusion"
	"github.com/mayfly-fleet/mayfly/internal/frontend/spool"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// call is one request being answered. It is the [service.Body] of an upload.
type call struct {
	*http.Request
	writer http.ResponseWriter
	creds  service.Credentials // zero on a public route
	caller service.Caller      // likewise
	share  *service.Share      // of the bytes in flight
	spool  *spool.Spool
	status int // of a successful answer
}

// serve wraps a route's handler in what every request goes through.
func (s *server) serve(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{Request: r, writer: w, share: s.bodies.NewShare(), status: http.StatusOK}
		c.spool = s.spools.NewSpool(c.share)
		defer c.close()
		body, err := s.answer(c, route)
		if err != nil {
			refused := problem.Explain(r.Context(), s.service, r.Pattern, err)
			if route.trainer {
				refused = sandboxfusion.Retryable(refused)
			}
			c.refuse(refused)
		} else if handler, ok := body.(http.Handler); ok {
			handler.ServeHTTP(statusWriter{w, &c.status}, r)
		} else {
			c.write("application/json", body)
		}
		s.answered.WithLabelValues(r.Pattern, strconv.Itoa(c.status)).Inc()
	}
}

func (s *server) answer(c *call, route route) (body any, err error) {
	if c.ContentLength != 0 {
		c.readBy(service.TransferDeadline(0))
	}
	if !s.requests.TryAcquire(1) {
		return nil, service.Busy("requests")
	}
	defer s.requests.Release(1)
	if !s.service.NeedsTokens() && !route.sandboxToken {
		if err := checkOrigin(c.Request); err != nil {
			return nil, err
		}
	}
	if !route.public {
		c.caller, err = s.authenticate(c, route)
		if err != nil {
			return nil, err
		}
	}
	if err := route.checkQuery(c.Request); err != nil {
		return nil, err
	}
	return route.handle(c)
}

func (c *call) close() {
	c.share.Drop()
	c.spool.Reset()
}

func (c *call) refuse(r *problem.Error) {
	c.share.Drop()
	// Most clients read no answer until they have sent everything, and would see only
	// a broken connection. The read deadline bounds this.
	if c.Header.Get("Expect") == "" {
		_, _ = io.CopyN(io.Discard, c.Body, 8*jobs.MaxRequestBytes)
	}
	if r.RetryAfter > 0 {
		c.writer.Header().Set("Retry-After", strconv.Itoa(int(r.RetryAfter.Seconds())))
	}
	c.status = r.Status
	if c.status == http.StatusUnauthorized {
		c.writer.Header().Set("WWW-Authenticate", "Bearer")
	}
	c.write("application/problem+json", r.Problem)
}

// write fails only if the client has gone or is too slow, and then there is
// nobody to tell.
func (c *call) write(contentType string, body any) {
	header := c.writer.Header()
	header.Set("Content-Type", contentType)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	spooled := c.spool.Fill(func(w io.Writer) error { return writeJSON(w, body) }) == nil
	_ = http.NewResponseController(c.writer).SetWriteDeadline(service.TransferDeadline(max(c.share.Size(), c.spool.Size())))
	c.writer.WriteHeader(c.status)
	if spooled {
		_ = c.spool.SendTo(c.writer)
	} else {
		_ = writeJSON(c.writer, body)
	}
}

func writeJSON(w io.Writer, body any) error {
	if err := json.MarshalWrite(w, body, jsontext.AllowInvalidUTF8(true)); err != nil {
		return err
	}
	return writeText(w, "\n")
}

// id returns the job or the session that the path names.
func (c *call) id() string { return c.PathValue("id") }

func (c *call) query(name string) string { return c.URL.Query().Get(name) }

// traced returns the call's context, within the client's trace if it has one.
func (c *call) traced() context.Context {
	return propagation.TraceContext{}.Extract(c.Context(), propagation.HeaderCarrier(c.Header))
}

// wait returns how long the caller will wait for a final result.
func (c *call) wait() (time.Duration, error) {
	text := c.query("wait")
	if text == "" {
		return 0, nil
	}
	wait, err := time.ParseDuration(text)
	if err != nil || wait < 0 {
		return 0, jobs.Invalid("wait", "must be a duration with its unit, such as 30s")
	}
	return min(wait, api.MaxWaitSeconds*time.Second), nil
}

// page returns the page of a list that the query asks for.
func (c *call) page() (service.Page, error) {
	limit, err := strconv.ParseUint(cmp.Or(c.query("limit"), "0"), 10, 63)
	if err != nil {
		return service.Page{}, jobs.Invalid("limit", "must be a whole number")
	}
	return service.Page{Cursor: c.query("cursor"), Limit: limit}, nil
}
