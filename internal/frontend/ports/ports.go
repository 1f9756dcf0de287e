// Package ports passes HTTP requests on to servers inside live sandboxes.
//
// What such a server answers is hostile, and a browser must never take it for the console's. So a
// request names its port either by a host of its own, or by headers, which no link or form can send.
package ports

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/service"
)

// The headers are E2B's, so that its SDKs' users need no others.
const (
	sandboxHeader = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
	// TrafficHeader carries a token of [service.UsePorts].
	TrafficHeader = "E2b-Traffic-Access-Token"
	// AccessHeader carries a token of [service.UseSandbox].
	AccessHeader = "X-Access-Token"
)

// maxHeaderBytes bounds the header of a server's answer.
const maxHeaderBytes = 64 << 10

// portHost matches the ids that Mayfly generates, and so no name that a dispatcher is likely to have.
var portHost = regexp.MustCompile(`^([0-9]{1,5})-([a-z0-9]{26})\.`)

// sharedCookie matches one that is for more than its own host.
var sharedCookie = regexp.MustCompile(`(?i);\s*domain\b`)

// Target is a port of a sandbox.
type Target struct {
	Sandbox string
	Port    int // zero if the request's is no number
	ownHost bool
}

// TargetOf returns the port that a request is for, if it is for one.
func TargetOf(r *http.Request) (Target, bool) {
	if match := portHost.FindStringSubmatch(r.Host); match != nil {
		port, _ := strconv.Atoi(match[1])
		return Target{Sandbox: match[2], Port: port, ownHost: true}, true
	}
	id := r.Header.Get(sandboxHeader)
	if id == "" {
		return Target{}, false
	}
	port, _ := strconv.Atoi(r.Header.Get(portHeader))
	return Target{Sandbox: id, Port: port}, true
}

// Domain returns what follows PORT-ID in a port's host, for a client that reached the dispatcher
// by r. An address has no names under it, and then the domain is one that never resolves. It must
// not be empty, or E2B's SDKs would send their calls to E2B.
func Domain(r *http.Request) string {
	host := url.URL{Host: r.Host}
	switch addr, err := netip.ParseAddr(host.Hostname()); {
	case err != nil && r.Host != "":
		return r.Host
	case addr.IsLoopback():
		return strings.TrimSuffix("localhost:"+host.Port(), ":")
	default:
		return "sandbox.invalid"
	}
}

// Open connects to a port. The handler that it returns must be called, and serves only r.
func Open(r *http.Request, svc *service.Service, target Target, share *service.Share) (http.Handler, error) {
	if !target.ownHost && r.Header.Get("Sec-Fetch-Site") != "" {
		return nil, problem.New(http.StatusForbidden, "a browser reaches a sandbox's port only by its own host, PORT-ID.%s", Domain(r))
	}
	creds := service.Credentials{Token: cmp.Or(r.Header.Get(TrafficHeader), r.Header.Get(AccessHeader)), Address: r.RemoteAddr}
	if creds.Token == "" {
		return nil, problem.New(http.StatusUnauthorized, "a sandbox's port needs its token: send it as %s", TrafficHeader)
	}
	caller, box, err := svc.AuthenticateSandbox(r.Context(), creds, target.Sandbox, service.UsePorts, share)
	if err != nil {
		return nil, err
	}
	stream, err := svc.DialSandbox(r.Context(), caller, box.ID, target.Port)
	if service.IsKind(err, service.Conflict) {
		return nil, problem.New(http.StatusBadGateway, "%s", svc.Explain(r.Context(), r.Pattern, err).Message)
	} else if err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer stream.Close()
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 can, and HTTP/2 always is
		target.proxy(stream).ServeHTTP(w, r)
	}), nil
}

func (t Target) proxy(stream io.ReadWriteCloser) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn{stream}, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
		},
		Rewrite:        t.rewrite,
		ModifyResponse: t.disarm,
		FlushInterval:  -1,
		ErrorLog:       slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug), // a sandbox's server is no fault of the fleet's
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			http.Error(w, "the server in the sandbox gave no answer in HTTP", http.StatusBadGateway)
		},
	}
}

// rewrite keeps Mayfly's secrets from the sandbox.
func (t Target) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host = "http", net.JoinHostPort("localhost", strconv.Itoa(t.Port))
	for _, name := range []string{sandboxHeader, portHeader, TrafficHeader, AccessHeader, "X-Api-Key"} {
		r.Out.Header.Del(name)
	}
	if !t.ownHost { // these are meant for the dispatcher
		r.Out.Host = ""
		r.Out.Header.Del("Cookie")
		r.Out.Header.Del("Authorization")
	}
}

// disarm keeps an answer from being cached for, or taken as, a page of the dispatcher's.
func (t Target) disarm(answer *http.Response) error {
	answer.Header.Set("Cache-Control", "no-store") // a cache knows nothing of the token
	// Even a port's own host may be under the console's, which these would reach.
	answer.Header.Del("Clear-Site-Data")
	answer.Header["Set-Cookie"] = slices.DeleteFunc(answer.Header["Set-Cookie"], sharedCookie.MatchString)
	if !t.ownHost {
		answer.Header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
		answer.Header.Set("X-Content-Type-Options", "nosniff")
		answer.Header.Del("Set-Cookie")
	}
	return nil
}

// conn is a stream as [http.Transport] takes it, which sets no deadline.
type conn struct{ io.ReadWriteCloser }

func (conn) LocalAddr() net.Addr              { return new(net.TCPAddr) }
func (conn) RemoteAddr() net.Addr             { return new(net.TCPAddr) }
func (conn) SetDeadline(time.Time) error      { return nil }
func (conn) SetReadDeadline(time.Time) error  { return nil }
func (conn) SetWriteDeadline(time.Time) error { return nil }
