// Package rest serves the HTTP API, and mounts the other front ends beside it. A handler
// converts its request, and calls the [service.Service].
package rest

import (
	"log/slog"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/semaphore"

	"github.com/mayfly-fleet/mayfly/internal/frontend/console"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/frontend/spool"
	"github.com/mayfly-fleet/mayfly/internal/service"
)

// Config configures the API.
type Config struct {
	Service *service.Service
	Spools  *spool.Room
	Metrics *prometheus.Registry
	Logger  *slog.Logger

	MaxRequests int   // under way
	MaxInFlight int64 // bytes of large jobs and results being read or written
}

type server struct {
	service  *service.Service
	requests *semaphore.Weighted
	// Messages of MCP are kept until their tools return, and those take shares of their own.
	// So messages have a separate pool, and never wait for what they hold themselves.
	bodies, messages *service.Pool
	spools           *spool.Room
	metrics          http.Handler
	answered         *prometheus.CounterVec
}

// New returns the handler of every path that a dispatcher serves.
func New(cfg Config) http.Handler {
	s := &server{
		service:  cfg.Service,
		requests: semaphore.NewWeighted(int64(cfg.MaxRequests)),
		bodies:   service.NewPool(cfg.MaxInFlight),
		messages: service.NewPool(cfg.MaxInFlight / 2),
		spools:   cfg.Spools,
		metrics:  promhttp.HandlerFor(cfg.Metrics, promhttp.HandlerOpts{}),
		answered: promauto.With(cfg.Metrics).NewCounterVec(
			prometheus.CounterOpts{Name: "mayfly_http_requests_total", Help: "Requests that this dispatcher answered."}, []string{"route", "code"}),
	}
	mux := s.router()
	s.mountConsole(mux, cfg.Logger)
	return s.mountSandboxes(mux)
}

func (s *server) mountConsole(mux *http.ServeMux, logger *slog.Logger) {
	pages := console.New(console.Config{Service: s.service, Bodies: s.bodies, Spools: s.spools, Logger: logger})
	paced := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { pages.ServeHTTP(pacedWriter{w}, r) })
	mux.Handle(console.Root, s.serve(route{public: true, handle: func(*call) (any, error) { return paced, nil }}))
}

// noRoute sends a browser that asks for the root to the console.
func noRoute(c *call) (any, error) {
	if c.Method == http.MethodGet && c.URL.Path == "/" && strings.Contains(c.Header.Get("Accept"), "text/html") {
		return http.RedirectHandler(console.Root, http.StatusFound), nil
	}
	return nil, problem.New(http.StatusNotFound, "there is no such route; /openapi.json lists them")
}
