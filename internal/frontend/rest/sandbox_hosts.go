package rest

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/frontend/e2b"
	"github.com/mayfly-fleet/mayfly/internal/frontend/ports"
	"github.com/mayfly-fleet/mayfly/internal/service"
)

// maxSilence is how long a body of any size may pause. E2B's SDKs keep theirs alive every 50 s.
const maxSilence = 2 * time.Minute

// mountSandboxes adds E2B's API to mux, and returns a handler that keeps the requests for a
// sandbox's ports away from mux, whatever their paths.
func (s *server) mountSandboxes(mux *http.ServeMux) http.Handler {
	compatible := e2b.New(s.service)
	control := s.serve(route{public: true, handle: func(c *call) (any, error) {
		return c.paced(compatible.Control(c.share, c.receive)), nil
	}})
	for _, pattern := range e2b.Patterns() {
		mux.Handle(pattern, control)
	}
	inside := s.serve(route{public: true, sandboxToken: true, handle: func(c *call) (any, error) {
		target, _ := ports.TargetOf(c.Request)
		if e2b.Serves(target.Port) {
			return c.paced(compatible.Inside(target.Sandbox, c.share, c.receive)), nil
		}
		proxy, err := ports.Open(c.Request, s.service, target, c.share)
		return c.paced(proxy), err
	}})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, ok := ports.TargetOf(r); !ok {
			mux.ServeHTTP(w, r)
			return
		}
		r.Pattern = "a sandbox's port" // for logs and metrics
		inside(w, r)
	})
}

// paced lets a handler read and write for as long as its client keeps up.
func (c *call) paced(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.WithContext(c.traced())
		r.Body = io.NopCloser(c.pacedBody())
		handler.ServeHTTP(pacedWriter{w}, r)
		_ = writeBy(w, service.TransferDeadline(0), nothing) // allows time for the end of the body, which the server writes
	})
}

// pacedBody returns the request's body, with a deadline for each read in place of one for all.
func (c *call) pacedBody() io.Reader { return pacedReader{c, c.Body} }

type pacedReader struct {
	call *call
	body io.Reader
}

func (r pacedReader) Read(into []byte) (int, error) {
	r.call.readBy(time.Now().Add(maxSilence))
	n, err := arrivingBody{r.body}.Read(into)
	if errors.Is(err, io.EOF) {
		r.call.readBy(time.Time{}) // or it would end a long answer
	}
	return n, err
}

// receive returns content, which comes from the request's body, as the service takes it.
func (c *call) receive(content io.Reader) service.Arriving { return upload{content, c} }

type upload struct {
	io.Reader
	call *call
}

func (u upload) ReadAll(most int64) ([]byte, error) {
	part := *u.call
	part.Request = u.call.WithContext(u.call.Context())
	part.Body, part.ContentLength = io.NopCloser(u.Reader), -1
	return part.ReadAll(most)
}
