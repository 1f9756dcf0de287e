package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// closeGrace is how long a connection that does not end by itself outlives its proxy.
const closeGrace = time.Second

// Proxy serves one attempt.
type Proxy struct {
	gateway  *Gateway
	inspect  bool
	mocks    Mocks
	router   *router
	mediator *mediator
	ledger   *ledger

	ctx     context.Context // the proxy's life, which Serve's callers do not know
	stop    context.CancelFunc
	closing sync.Mutex // guards closed, which orders serving.Add before serving.Wait
	closed  bool
	serving sync.WaitGroup
}

// Open returns the proxy for an attempt, which works until ctx ends or it is closed.
func (g *Gateway) Open(ctx context.Context, attempt Attempt) (*Proxy, error) {
	if attempt.Record == nil {
		return nil, errors.New("a proxy needs somewhere to record its calls")
	}
	if err := attempt.Rules.Validate(); err != nil {
		return nil, fmt.Errorf("check the network's rules: %w", err)
	}
	mediator, err := newMediator(g.cfg.Credentials, attempt.Rules.Credentials)
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		gateway:  g,
		inspect:  attempt.Rules.Inspect,
		mocks:    attempt.Mocks,
		router:   newRouter(g.cfg, attempt.Rules.Allowlist()),
		mediator: mediator,
		ledger:   newLedger(attempt.Rules.Limits.OrDefaults(), attempt.Record),
	}
	p.ctx, p.stop = context.WithCancel(ctx)
	return p, nil
}

// Serve answers one connection of the program's, and closes it.
func (p *Proxy) Serve(conn net.Conn) {
	defer conn.Close()
	if !p.enter() {
		return
	}
	defer p.serving.Done()
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	served := make(chan struct{})
	defer close(served)
	p.serving.Go(func() {
		select {
		case <-ctx.Done():
			drainAndClose(conn, served)
		case <-served:
		}
	})
	p.serveRequests(ctx, newClient(p.ledger.meter(conn)))
}

// drainAndClose ends a connection, but lets what the program has already written be read: a
// request that it sent as its last act is recorded like any other.
func drainAndClose(conn net.Conn, served <-chan struct{}) {
	_ = conn.SetWriteDeadline(time.Now())
	if half, ok := conn.(interface{ CloseRead() error }); ok {
		_ = half.CloseRead()
	}
	select {
	case <-time.After(closeGrace):
		_ = conn.Close()
	case <-served:
	}
}

func (p *Proxy) enter() bool {
	p.closing.Lock()
	defer p.closing.Unlock()
	if !p.closed {
		p.serving.Add(1)
	}
	return !p.closed
}

// Trust returns the certificates, in PEM, that the program should trust. The caller
// must not change them.
func (p *Proxy) Trust() []byte { return p.gateway.trust }

// Trust returns the same as [Proxy.Trust] does for any of its proxies.
func (g *Gateway) Trust() []byte { return g.trust }

// Close ends every connection, waits, and sums up. An error means that the fleet
// failed the program, as when a call could not be recorded or a secret not be read,
// so that its result is no verdict.
func (p *Proxy) Close() (jobs.Traffic, error) {
	p.closing.Lock()
	p.closed = true
	p.closing.Unlock()
	p.stop()
	p.serving.Wait()
	return p.ledger.sum()
}

// serveRequests answers a client's requests until one is its last, and reports whether it
// made any.
func (p *Proxy) serveRequests(ctx context.Context, c *client) (spoke bool) {
	for c.awaitRequest() {
		spoke = true
		r := c.readRequest()
		if !p.answer(ctx, r) || !r.keepAlive() {
			break
		}
	}
	return spoke
}

// answer decides a request's fate, and reports whether the connection is fit for another.
func (p *Proxy) answer(ctx context.Context, r *request) bool {
	if r.fault == nil && r.opensTunnel() {
		p.tunnel(ctx, r)
		return false
	}
	if why := p.ledger.admit(r.entry); why != nil {
		return r.refuse(why)
	}
	if r.fault != nil {
		return p.deny(r, r.fault)
	}
	if r.host == policy.MediatorHost {
		return p.issueToken(r)
	}
	if !p.mocked(r.target) {
		if why := p.router.check(r.target); why != nil {
			return p.deny(r, why)
		}
	}
	grants, why := p.mediator.authorize(r)
	if why != nil {
		return p.deny(r, why)
	}
	if p.mocked(r.target) {
		return p.mock(ctx, r)
	}
	return p.forward(ctx, r, grants)
}

func (p *Proxy) mocked(t target) bool { return p.mocks != nil && p.mocks.Answers(t.host, t.port) }

// deny records the denial of an admitted request, and tells the client.
func (p *Proxy) deny(r *request, why *refusal) bool {
	return r.refuse(p.ledger.deny(r.entry, why))
}

// fail denies an admitted request for a fault of the fleet's, which the program is not told.
func (p *Proxy) fail(ctx context.Context, r *request, err error) bool {
	p.gateway.cfg.Logger.WarnContext(ctx, "the proxy failed a call", "host", r.host, "error", err)
	p.ledger.fail(err)
	return p.deny(r, fleetFault)
}
