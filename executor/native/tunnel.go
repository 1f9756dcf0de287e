//go:build linux

package native

import (
	"cmp"
	"fmt"
	"net"
	"os"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/handover"
	"github.com/mayfly-fleet/mayfly/executor/internal/tunnel"
)

// openTunnel writes the trust file and serves the sandbox's listener, if it has them.
// Call finish once the program has ended.
func (s *sandbox) openTunnel(proxy executor.Proxy) (finish func() error, err error) {
	trust, err := handover.Trust(s.shape.Proxied, proxy)
	if err != nil || proxy == nil {
		return func() error { return nil }, err
	}
	err = asProgram(func() error {
		_, err := s.trust.WriteAt(trust, 0)
		return cmp.Or(err, s.trust.Truncate(int64(len(trust))))
	})
	if err != nil {
		return nil, fmt.Errorf("write the certificates to trust: %w", err)
	}

	calls := handover.Calls{Proxy: proxy}
	var lost error
	stopAccepting := s.listener.Accept(func(fd int, release func()) {
		file := os.NewFile(uintptr(fd), "connection")
		defer file.Close()
		conn, err := net.FileConn(file)
		if err != nil {
			lost = err
			release()
			return
		}
		calls.Go(conn.(*net.TCPConn), release)
	})
	return func() error {
		defer calls.Wait()
		if err := stopAccepting(); err != nil || lost != nil {
			return fmt.Errorf("pass a connection to the proxy: %w", cmp.Or(err, lost))
		}
		return nil
	}, nil
}

// keepTunnel takes over the descriptors that only a proxied sandbox sends.
func (s *sandbox) keepTunnel() (err error) {
	s.trust = os.NewFile(uintptr(s.held[trustAt]), tunnel.TrustFile)
	s.listener, err = tunnel.NewSocket(s.held[listenerAt])
	s.held = s.held[:trustAt]
	return err
}
