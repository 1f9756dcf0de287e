// Package console serves the operators' web pages.
//
// It calls the service in the name of its user's token, so tenants and roles cannot differ
// from the API's, and it keeps no state. What users wrote reaches a page only as text
// through html/template, and what programs made leaves only as a download or as the source
// of an image.
package console

import (
	"embed"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/frontend/spool"
	"github.com/mayfly-fleet/mayfly/internal/service"
)

// Root is the path under which the console must be served.
const Root = "/console/"

const (
	// maxFormBytes holds a token, or a reason of which every byte is escaped.
	maxFormBytes = 16 << 10
	// maxReading bounds the pages that hold a whole job or result in memory.
	maxReading   = 2
	readSlotWait = 15 * time.Second
)

// inertPolicy is the content security policy of all that is not one of our pages.
const inertPolicy = "sandbox; default-src 'none'; frame-ancestors 'none'"

//go:embed pages static
var assets embed.FS

// Config configures the console.
type Config struct {
	Service *service.Service
	Bodies  *service.Pool // counts the jobs, results and files that pages read
	Spools  *spool.Room
	Logger  *slog.Logger
}

type console struct {
	Config
	reading *semaphore.Weighted
}

// New returns the handler of every path under [Root].
func New(cfg Config) http.Handler {
	c := &console{Config: cfg, reading: semaphore.NewWeighted(maxReading)}
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(*visit) error{
		"GET /console/{$}":                           (*visit).fleet,
		"GET /console/jobs":                          (*visit).jobs,
		"GET /console/jobs/{id}":                     (*visit).job,
		"GET /console/jobs/{id}/events":              (*visit).events,
		"GET /console/jobs/{id}/files/{path...}":     withPath((*visit).file),
		"GET /console/jobs/{id}/displays/{n}":        (*visit).display,
		"GET /console/jobs/{id}/json/{part}":         (*visit).document,
		"POST /console/jobs/{id}/{verb}":             (*visit).act,
		"GET /console/jobs/{id}/decided":             (*visit).decided,
		"GET /console/held":                          (*visit).held,
		"GET /console/sessions":                      (*visit).sessions,
		"GET /console/sessions/{id}":                 (*visit).session,
		"GET /console/sessions/{id}/export":          (*visit).export,
		"GET /console/sessions/{id}/files/{path...}": withPath((*visit).workspaceFile),
		"GET /console/sessions/{id}/archive":         (*visit).workspaceArchive,
		"GET /console/sandboxes":                     (*visit).sandboxes,
		"GET /console/sandboxes/{id}":                (*visit).sandbox,
		"POST /console/sandboxes/{id}/{verb}":        (*visit).actOnSandbox,
		Root:                                         func(*visit) error { return errNoPage },
	} {
		mux.Handle(pattern, c.serve(signedIn(handle)))
	}
	mux.Handle("GET /console/sign-in", c.serve((*visit).signInForm))
	mux.Handle("POST /console/sign-in", c.serve((*visit).signIn))
	mux.Handle("POST /console/sign-out", c.serve((*visit).signOut))
	mux.HandleFunc("GET /console/static/{name}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, assets, "static/"+r.PathValue("name"))
	})

	forgery := http.NewCrossOriginProtection()
	forgery.SetDenyHandler(c.serve(func(*visit) error {
		return problem.New(http.StatusForbidden, "the form was sent from another site; use the console's own")
	}))
	return hardened(http.MaxBytesHandler(forgery.Handler(mux), maxFormBytes))
}

// hardened sets the headers that every answer has. Only a page widens its policy.
func hardened(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", inertPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("X-Frame-Options", "DENY")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "same-origin") // no-referrer would blank the Origin of our forms
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
