// Package egress is the proxy through which a sandbox, which has no network
// interface, reaches what its policy allows.
package egress

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// Config configures a node's [Gateway].
type Config struct {
	Credentials map[string]policy.Credential
	// Resolver and Dialer default to the system's. Dialer is given only addresses that
	// have been checked.
	Resolver Resolver
	Dialer   Dialer
	Logger   *slog.Logger
}

// Resolver looks up names. [*net.Resolver] is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Dialer opens connections. [*net.Dialer] is one.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Gateway is what the proxies of a node's jobs share.
type Gateway struct{}

// New returns a gateway. It reads no secret and connects to nothing.
func New(Config) (*Gateway, error) { return &Gateway{}, nil }

// Attempt is what a proxy needs to know of the attempt that it serves.
type Attempt struct {
	Rules policy.Network
	Mocks Mocks // may be nil
	// Record stores a call. The proxy acts on none until that has succeeded. It is
	// called one call at a time.
	Record func(context.Context, jobs.Call) error
}

// Mocks answer in place of real hosts.
type Mocks interface {
	// Answers reports whether mocks stand for a host, which is then never dialled.
	Answers(host string, port int) bool
	// Answer picks the reply to a request, whose body has been read. An error is the
	// fleet's fault.
	Answer(ctx context.Context, host string, port int, request *http.Request, body []byte) (Reply, error)
}

// Reply is a mock's answer to one request.
type Reply struct {
	Mock string // names the mock, for the record
	// Refusal, if set, is why the call is denied. Status goes with it.
	Refusal string
	policy.Response
}

// Proxy serves one attempt.
type Proxy struct{}

// Open returns the proxy for an attempt, which works until ctx ends or it is closed.
func (g *Gateway) Open(context.Context, Attempt) (*Proxy, error) { return nil, errors.ErrUnsupported }

// Serve answers one connection of the program's, and closes it.
func (p *Proxy) Serve(net.Conn) {}

// Trust returns the certificates, in PEM, that the program should trust.
func (p *Proxy) Trust() []byte { return nil }

// Close ends every connection, waits, and sums up. An error means that the fleet
// failed the program, as when a call could not be recorded or a secret not be read,
// so that its result is no verdict.
func (p *Proxy) Close() (jobs.Traffic, error) { return jobs.Traffic{}, nil }
