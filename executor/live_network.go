package executor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
	"github.com/mayfly-fleet/mayfly/executor/internal/tunnel"
)

const (
	// maxProxied bounds the connections to the proxy that one sandbox has served at once. Its
	// agent keeps below that by making others wait.
	maxProxied = 2*tunnel.MaxOpen + tunnel.Backlog
	// firstUseTimeout bounds a step's wait for a proxy that does nothing with a connection.
	firstUseTimeout = 2 * time.Second
)

// Dial connects to a port on the sandbox's loopback. The connection has CloseWrite, and ends
// with ctx. If nothing listens, the error matches [syscall.ECONNREFUSED].
func (l *Live) Dial(ctx context.Context, port int) (io.ReadWriteCloser, error) {
	// Whoever may reach a sandbox's server may not thereby use its credentials.
	if port < 1 || port > 65535 || port == tunnel.Port {
		return nil, fmt.Errorf("port %d is the proxy's, or is no port: %w", port, syscall.ECONNREFUSED)
	}
	x, err := l.openCounted(ctx, livewire.VerbDial, port)
	if err != nil {
		return nil, err
	}
	if err := x.answer(new(livewire.Done)); err != nil {
		x.Close()
		if failure, ok := errors.AsType[*livewire.Failure](err); ok && failure.Errno != 0 {
			err = failure.Errno
		}
		return nil, fmt.Errorf("connect to port %d: %w", port, err)
	}
	return x, nil
}

// proxies gives each connection to the proxy of the step whose address it was made to.
type proxies struct {
	background Proxy // for every other address; may be nil

	trusting sync.Mutex
	trusted  []byte // what the agent has been sent, or nil

	mu     sync.Mutex
	routes map[string]*route // by the four bytes of the address
	open   int
}

type route struct {
	proxy  Proxy
	unused map[chan struct{}]bool // each is closed when the proxy first uses a connection
}

// trust has the agent relay connections, and programs trust a proxy's certificates.
func (l *Live) trust(ctx context.Context, proxy Proxy) error {
	if proxy == nil {
		return nil
	}
	p, certificates := &l.proxies, proxy.Trust()
	if len(certificates) > tunnel.MaxTrust {
		return fmt.Errorf("the certificates to trust take %d bytes, and a sandbox holds %d", len(certificates), tunnel.MaxTrust)
	}
	p.trusting.Lock()
	defer p.trusting.Unlock()
	if p.trusted != nil && bytes.Equal(p.trusted, certificates) {
		return nil
	}
	if err := l.call(ctx, livewire.VerbTrust, certificates, new(livewire.Done)); err != nil {
		return fmt.Errorf("set up the proxy: %w", err)
	}
	p.trusted = append([]byte{}, certificates...)
	return nil
}

// add sends a step's connections to its proxy until remove is called. That returns once
// the proxy has begun on each.
func (p *proxies) add(step livewire.Step, proxy Proxy) (remove func()) {
	address, r := step.Address(), &route{proxy: proxy, unused: map[chan struct{}]bool{}}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.routes[string(address[:])] = r
	return func() {
		p.mu.Lock()
		delete(p.routes, string(address[:]))
		unused := r.unused
		r.unused = nil
		p.mu.Unlock()
		timeout := time.After(firstUseTimeout)
		for used := range unused {
			select {
			case <-used:
			case <-timeout:
				return
			}
		}
	}
}

func (p *proxies) accept(stream *mux.Stream, address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.routes[address]
	if r == nil {
		r = &route{proxy: p.background, unused: map[chan struct{}]bool{}}
	}
	if r.proxy == nil || p.open >= maxProxied {
		stream.Close()
		return
	}
	used := make(chan struct{})
	r.unused[used] = true
	p.open++
	conn := proxyConn{stream, sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(r.unused, used)
		close(used)
	})}
	go func() {
		r.proxy.Serve(conn)
		conn.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.open--
	}()
}

// proxyConn is a [net.Conn] that says when it is used.
type proxyConn struct {
	*mux.Stream
	use func()
}

func (c proxyConn) Read(into []byte) (int, error) {
	c.use()
	return c.Stream.Read(into)
}

func (c proxyConn) Write(data []byte) (int, error) {
	c.use()
	return c.Stream.Write(data)
}

func (c proxyConn) Close() error {
	c.use()
	return c.Stream.Close()
}

func (proxyConn) LocalAddr() net.Addr  { return new(net.TCPAddr) }
func (proxyConn) RemoteAddr() net.Addr { return new(net.TCPAddr) }

// proxyEnv points a step's HTTP clients at its own address, for all but the sandbox's own servers.
func (l *Live) proxyEnv(step livewire.Step) map[string]string {
	env := proxyEnv()
	for name, value := range env {
		env[name] = strings.Replace(value, ProxyAddress, netip.AddrPortFrom(netip.AddrFrom4(step.Address()), tunnel.Port).String(), 1)
	}
	env["NO_PROXY"] = "localhost,127.0.0.1,::1,0.0.0.0," + l.hostname()
	env["no_proxy"], env["APT_CONFIG"] = env["NO_PROXY"], livewire.AptConfig
	return env
}
