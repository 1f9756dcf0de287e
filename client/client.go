// Package client talks to a Mayfly server.
//
// What a program did, a timeout or a crash included, is the Status of its
// [jobs.Result]. An error means that the job was refused or that its result is
// not known: an [*Error] if the server said so, an [*UnreachableError] if it
// said nothing, and a [*jobs.FieldError] if the job could not be sent.
//
// A call is safe to repeat unless it says otherwise, and the client repeats it after a
// lost connection and when the server says Retry-After; see [WithPatience]. The W3C
// trace context of ctx is passed on.
package client

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// DefaultPatience is long enough for a dispatcher to restart and for a
// per-minute quota to refill.
const DefaultPatience = 90 * time.Second

const (
	dialTimeout = 5 * time.Second
	// idleConnections covers as many concurrent calls: each wait holds one.
	idleConnections = 1024
)

// Client is safe for concurrent use. Share one, so that connections are reused.
type Client struct {
	server        string // with no trailing slash
	authorization string
	http          *http.Client
	tls           *tls.Config
	patience      time.Duration
	notify        func(cause error, delay time.Duration)
	waiting       func(*jobs.Result) // nil if nobody asked
	wholeFiles    bool
	batching      bool // Run goes through batcher, as Map does
	batcher       batcher

	// reached is set once the server has been there. Until then a failure to
	// connect is taken for a wrong address, not for a restart.
	reached atomic.Bool
}

// Option configures a [Client].
type Option func(*Client)

// WithToken sends token as a bearer token. An empty token sends none.
func WithToken(token string) Option {
	return func(c *Client) {
		if token := strings.TrimSpace(token); token != "" {
			c.authorization = "Bearer " + token
		}
	}
}

// WithTLS connects under config, for example to trust a private certificate
// authority. It needs an https URL, and excludes [WithHTTPClient].
func WithTLS(config *tls.Config) Option {
	return func(c *Client) { c.tls = config.Clone() }
}

// WithHTTPClient sends requests through h. Its Timeout, if any, should exceed 30
// seconds, the length of one wait for a result.
func WithHTTPClient(h *http.Client) Option {
	return func(c *Client) { c.http = h }
}

// WithPatience bounds how long a request is retried after its first failure.
// Zero turns retries off. It does not bound the wait for a job; ctx does.
func WithPatience(d time.Duration) Option {
	return func(c *Client) { c.patience = d }
}

// WithRetryNotice calls notify before each pause between tries. Concurrent
// calls of the client call it concurrently.
func WithRetryNotice(notify func(cause error, delay time.Duration)) Option {
	return func(c *Client) { c.notify = notify }
}

// WithWaitNotice calls notify whenever a call that waits or streams finds a job
// held, or queued for a reason, such as that no worker is live. Run first looks after two
// seconds. Concurrent calls of the client call it concurrently.
func WithWaitNotice(notify func(queued *jobs.Result)) Option {
	return func(c *Client) { c.waiting = notify }
}

// New returns a client of the server at a URL such as http://127.0.0.1:7070.
// It opens no connection.
func New(server string, options ...Option) (*Client, error) {
	u, err := url.Parse(server)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, errors.New("the server's URL must start with http:// or https:// and name a host, as in http://127.0.0.1:7070")
	}
	if u.User != nil || strings.ContainsAny(server, "?#") {
		return nil, errors.New("the server's URL may not hold a password, a query or a fragment; give a token apart from it")
	}
	c := &Client{
		server:   strings.TrimRight(u.String(), "/"),
		patience: DefaultPatience,
		notify:   func(error, time.Duration) {},
	}
	c.batcher.client = c
	for _, option := range options {
		option(c)
	}
	if i := strings.IndexFunc(c.authorization, func(r rune) bool { return r < ' ' || r > '~' }); i >= 0 {
		return nil, fmt.Errorf("byte %d of the token is not printable ASCII", i-len("Bearer ")+1)
	}

	switch {
	case c.tls != nil && u.Scheme != "https":
		return nil, errors.New("TLS is configured, so the server's URL must start with https://")
	case c.tls != nil && c.http != nil:
		return nil, errors.New("WithTLS has no effect on the client of WithHTTPClient; give one of them")
	}

	h := http.Client{Transport: newTransport(c.tls)}
	if c.http != nil {
		h = *c.http
	}
	// Following a redirect would turn a submission into a GET.
	h.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	c.http = &h
	return c, nil
}

// Server returns the URL of the server.
func (c *Client) Server() string { return c.server }

// Close closes idle connections. The client can still be used.
func (c *Client) Close() { c.http.CloseIdleConnections() }

func newTransport(config *tls.Config) *http.Transport {
	return &http.Transport{
		TLSClientConfig:       config,
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: dialTimeout}).DialContext,
		ForceAttemptHTTP2:     true,
		TLSHandshakeTimeout:   2 * dialTimeout,
		MaxIdleConnsPerHost:   idleConnections,
		IdleConnTimeout:       90 * time.Second,
		ExpectContinueTimeout: time.Second,
	}
}
