package testenv

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"sync"
	"testing"
)

// A Proxy is a node's way to a server, for a test to break. It is safe for
// concurrent use.
type Proxy struct {
	Addr string // where it listens

	network string
	targets []string

	mu     sync.Mutex // guards the rest
	link   context.Context
	cut    context.CancelFunc // ends link, and with it every connection
	marker []byte
	caught chan<- []byte
}

// NewProxy forwards each connection to any of targets that answers, until the
// test ends. network is "tcp" or "unix".
func NewProxy(t testing.TB, network string, targets ...string) *Proxy {
	t.Helper()
	addr := "127.0.0.1:0"
	if network == "unix" {
		addr = filepath.Join(t.TempDir(), "s")
	}
	listener, err := net.Listen(network, addr)
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{Addr: listener.Addr().String(), network: network, targets: targets}
	p.Mend()
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		p.Cut()
		serving.Wait()
	})
	return p
}

// Cut closes every connection, and each new one until [Proxy.Mend].
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
}

// Mend lets connections through again.
func (p *Proxy) Mend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.link == nil || p.link.Err() != nil {
		p.link, p.cut = context.WithCancel(context.Background())
	}
}

// Intercept waits for a client to send marker. The server gets what came before
// it, and nothing more on that connection. The channel gets the start of the line
// that held it. A marker that is split between two reads is missed.
func (p *Proxy) Intercept(marker string) <-chan []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	caught := make(chan []byte, 1)
	p.marker, p.caught = []byte(marker), caught
	return caught
}

func (p *Proxy) serve(client net.Conn) {
	p.mu.Lock()
	ctx, hangUp := context.WithCancel(p.link)
	p.mu.Unlock()
	defer hangUp()
	defer client.Close()
	server := p.dial(ctx)
	if server == nil {
		return
	}
	var copying sync.WaitGroup
	copying.Go(func() { defer hangUp(); _, _ = io.Copy(client, server) })
	copying.Go(func() { defer hangUp(); p.forward(server, client) })
	<-ctx.Done()
	client.Close()
	server.Close()
	copying.Wait()
}

func (p *Proxy) dial(ctx context.Context) net.Conn {
	for _, i := range rand.Perm(len(p.targets)) {
		if server, err := new(net.Dialer).DialContext(ctx, p.network, p.targets[i]); err == nil {
			return server
		}
	}
	return nil
}

func (p *Proxy) forward(server io.Writer, client io.Reader) {
	buffer := make([]byte, 64<<10)
	for {
		n, readErr := client.Read(buffer)
		passed := p.screen(buffer[:n])
		if _, err := server.Write(passed); err != nil || readErr != nil {
			return
		}
		if len(passed) < n {
			server = io.Discard
		}
	}
}

// screen returns data up to the marker, if it holds the one that is awaited.
func (p *Proxy) screen(data []byte) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.marker == nil {
		return data
	}
	before, _, found := bytes.Cut(data, p.marker)
	if found {
		p.marker = nil
		p.caught <- bytes.Clone(before[bytes.LastIndexByte(before, '\n')+1:])
	}
	return before
}
