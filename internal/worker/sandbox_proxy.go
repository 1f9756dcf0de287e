package worker

import (
	"net"
	"sync"

	"github.com/mayfly-fleet/mayfly/internal/worker/egress"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// backgroundProxy is the [executor.Proxy] of the processes that steps have left running. They
// get the rules and the mocks of the latest step, with its limits afresh and none of its
// credentials. Their calls are in the sandbox's own trail.
type backgroundProxy struct {
	box      *liveSandbox
	retiring sync.WaitGroup

	mu      sync.Mutex      // guards the rest
	rules   *policy.Network // nil for no network
	mocks   egress.Mocks
	current *openProxy // nil until there is a call under those rules
	closed  bool
}

type openProxy struct {
	*egress.Proxy
	serving sync.WaitGroup
}

// follow gives new connections new rules. Those that are open keep theirs.
func (p *backgroundProxy) follow(rules *policy.Network, mocks egress.Mocks) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules, p.mocks = rules, mocks
	if old := p.current; old != nil {
		p.current = nil
		p.retiring.Go(func() {
			old.serving.Wait()
			_, _ = old.Close() // a fault has been logged, and there is no result for it to void
		})
	}
}

func (p *backgroundProxy) Serve(conn net.Conn) {
	proxy := p.enter()
	if proxy == nil {
		conn.Close()
		return
	}
	defer proxy.serving.Done()
	proxy.Serve(conn)
}

// enter returns the proxy for one more connection, or nil if there is no network.
func (p *backgroundProxy) enter() *openProxy {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rules == nil || p.closed {
		return nil
	}
	if box := p.box; p.current == nil {
		attempt := egress.Attempt{Rules: *p.rules, Mocks: p.mocks, Record: func(call jobs.Call) error {
			return box.note(box.life, audit.Event{Type: audit.Called, Call: &call})
		}}
		attempt.Rules.Credentials = nil
		proxy, err := box.host.gateway.Open(box.life, attempt)
		if err != nil {
			box.host.cfg.Logger.Warn("cannot open a proxy", "tenant", box.key.Tenant, "sandbox", box.key.ID, "error", err)
			return nil
		}
		p.current = &openProxy{Proxy: proxy}
	}
	p.current.serving.Add(1)
	return p.current
}

func (p *backgroundProxy) Trust() []byte { return p.box.host.gateway.Trust() }

// close waits for the connections, which end with the sandbox's life.
func (p *backgroundProxy) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.follow(nil, nil)
	p.retiring.Wait()
}
