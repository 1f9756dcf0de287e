// Package e2b serves E2B's API on live sandboxes, so that its SDKs work unchanged.
//
// The API has two halves. Control calls carry the caller's own token, and make and end sandboxes.
// Calls inside a sandbox carry that sandbox's token. E2B has programs in the sandbox answer those;
// here each becomes a call of the service, so that policies, quotas and trails apply.
package e2b

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/ports"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// envdVersion tells the SDKs which features they may use.
	envdVersion = "0.6.4"
	// The ports by which the SDKs ask for commands and files, and for the code interpreter.
	envdPort, interpreterPort = 49983, 49999
)

// Frontend is safe for concurrent use.
type Frontend struct {
	service                   *service.Service
	control, inside, contexts *http.ServeMux
}

// Receiver turns part of a request's body into what the service takes.
type Receiver func(io.Reader) service.Arriving

// New returns the front end of a service.
func New(svc *service.Service) *Frontend {
	f := &Frontend{service: svc, control: http.NewServeMux(), inside: http.NewServeMux(), contexts: http.NewServeMux()}
	f.routeControl()
	f.routeProcesses()
	f.routeFilesystem()
	f.routeInterpreter()
	f.inside.Handle("/", unsupported("this call of a sandbox"))
	return f
}

// Patterns returns those of the paths that [Frontend.Control] serves.
func Patterns() []string {
	return []string{
		"/sandboxes", "/sandboxes/", "/v2/sandboxes", "/v2/sandboxes/", "/files",
		"/v2/templates", "/v2/templates/", "/v3/templates", "/v3/templates/",
		"/templates", "/templates/", "/snapshots", "/volumes", "/volumes/", "/secrets", "/secrets/",
	}
}

// Serves reports whether requests for a port of a sandbox go to [Frontend.Inside].
func Serves(port int) bool { return port == envdPort || port == interpreterPort }

// visit is one request. Connect's handlers find it in their context.
type visit struct {
	service *service.Service
	receive Receiver
	route   string // for the log
	caller  service.Caller
	box     *api.Sandbox // nil in a control call
	user    string
	links   int // that it has followed
}

type visitKey struct{}

func visitOf(ctx context.Context) *visit {
	v, _ := ctx.Value(visitKey{}).(*visit)
	return v
}

// Control returns the handler of one control call.
func (f *Frontend) Control(share *service.Share, receive Receiver) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{service: f.service, receive: receive, route: r.Pattern}
		key := cmp.Or(r.Header.Get("X-API-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		var err error
		v.caller, err = f.service.Authenticate(r.Context(), service.Credentials{Token: key, Address: r.RemoteAddr}, share)
		if r.URL.Path == "/files" { // such a URL does not say which sandbox it is for
			err = errUnsupported("a signed URL for a file")
		}
		v.serve(w, r, f.control, err)
	})
}

// Inside returns the handler of one call inside a sandbox.
func (f *Frontend) Inside(id string, share *service.Share, receive Receiver) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := r.BasicAuth()
		v := &visit{service: f.service, receive: receive, route: r.Pattern, user: cmp.Or(user, r.URL.Query().Get("username"), jobs.DefaultUser)}
		creds := service.Credentials{Token: r.Header.Get(ports.AccessHeader), Address: r.RemoteAddr}
		mux, scope := f.inside, service.UseSandbox
		if strings.HasPrefix(r.URL.Path, "/contexts") { // the SDKs send only the token for ports with these
			mux, scope, v.user = f.contexts, service.UsePorts, jobs.DefaultUser
			creds.Token = cmp.Or(creds.Token, r.Header.Get(ports.TrafficHeader))
		}
		var err error
		v.caller, v.box, err = f.service.AuthenticateSandbox(r.Context(), creds, id, scope, share)
		if err == nil && gone(v.box) {
			err = errNotRunning(v.box)
		}
		v.serve(w, r, mux, err)
	})
}

func (v *visit) serve(w http.ResponseWriter, r *http.Request, mux *http.ServeMux, refusal error) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if refusal != nil {
		v.refuse(w, r, refusal)
		return
	}
	mux.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), visitKey{}, v)))
}

// handler is a call in plain HTTP. It writes its own answer, unless it fails.
type handler func(*visit, http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := visitOf(r.Context())
	if err := h(v, w, r); err != nil {
		v.refuse(w, r, err)
	}
}

func (v *visit) explain(ctx context.Context, err error) *problem.Error {
	return problem.Explain(ctx, v.service, v.route, err)
}

func (v *visit) refuse(w http.ResponseWriter, r *http.Request, err error) {
	refusal := v.explain(r.Context(), err)
	status := refusal.Status
	switch {
	case status == http.StatusUnprocessableEntity:
		status = http.StatusBadRequest
	case status == http.StatusRequestEntityTooLarge && aboutPath(refusal):
		status = http.StatusInsufficientStorage
	case refusal.RetryAfter > 0:
		w.Header().Set("Retry-After", strconv.Itoa(int(refusal.RetryAfter.Seconds())))
	case status == http.StatusTooManyRequests:
		w.Header().Set("Should-Retry", "false")
	}
	_ = answer(w, status, map[string]any{"code": status, "message": refusal.Detail})
}

func aboutPath(refusal *problem.Error) bool {
	return len(refusal.Errors) == 1 && refusal.Errors[0].Field == "path"
}

func errUnsupported(what string) error {
	return problem.New(http.StatusNotImplemented, "Mayfly does not support %s; docs/e2b.md says what to use", what)
}

func unsupported(what string) handler {
	return func(*visit, http.ResponseWriter, *http.Request) error { return errUnsupported(what) }
}

// errNotRunning has the status by which the SDKs know that a sandbox is gone.
func errNotRunning(box *api.Sandbox) error {
	if box.State == jobs.SandboxEnded {
		return problem.New(http.StatusBadGateway, "the sandbox was killed or reached its end of life: %s", box.Reason)
	}
	return problem.New(http.StatusBadGateway, "the sandbox is %s: %s", box.State, box.Reason)
}

func gone(box *api.Sandbox) bool {
	return box.State == jobs.SandboxEnded || box.State == jobs.SandboxLost
}

// decode reads a JSON body, which may be empty. Fields that it does not know are passed over.
func (v *visit) decode(r *http.Request, into any) error {
	body, err := v.receive(r.Body).ReadAll(jobs.MaxRequestBytes)
	if err != nil || len(body) == 0 {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return jobs.Invalid("body", "%.200v", err)
	}
	return nil
}

// answer returns nil, for its handler to return: if it fails, there is nobody to tell.
func answer(w http.ResponseWriter, status int, body any) error {
	if body == nil {
		w.WriteHeader(status)
		return nil
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body, jsontext.AllowInvalidUTF8(true))
	return nil
}

// resolve returns the absolute form of a path, which starts at the user's home as E2B's do.
func (v *visit) resolve(name string) string {
	home := path.Join("/home", v.user)
	if v.user == "root" {
		home = "/root"
	}
	switch {
	case path.IsAbs(name):
		return path.Clean(name)
	case name == "~" || strings.HasPrefix(name, "~/"):
		return path.Join(home, name[1:])
	default:
		return path.Join(home, name)
	}
}

// at returns a path as E2B reaches it: whatever its permissions, and as the user's if it is new.
func (v *visit) at(name string) service.SandboxPath {
	return service.SandboxPath{Sandbox: v.box.ID, User: v.user, Path: v.resolve(name), Unchecked: true}
}
