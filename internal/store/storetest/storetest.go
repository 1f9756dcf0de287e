// Package storetest gives tests a store on a NATS server in their own process.
package storetest

import (
	"crypto/ed25519"
	"log/slog"
	"math/rand/v2"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Broker starts a server that lasts as long as the test.
func Broker(t testing.TB, options server.Options) *server.Server {
	t.Helper()
	options.DontListen, options.NoSigs, options.StoreDir = true, true, t.TempDir()
	s := must.Get(server.NewServer(&options))
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	return s
}

// Connect returns a new node's connection.
func Connect(t testing.TB, s *server.Server, name string, role audit.Role) *store.Conn {
	t.Helper()
	_, key, _ := ed25519.GenerateKey(nil)
	conn := must.Get(store.Connect(store.Config{
		Signer: audit.Signer{Node: name, Role: role, Key: key}, Logger: slog.New(slog.DiscardHandler),
		Options: []nats.Option{nats.InProcessServer(s)},
	}))
	t.Cleanup(conn.Close)
	return conn
}

// Fleet returns what open makes of a dispatcher's connection, and of two workers'.
func Fleet[T any](t *testing.T, layout store.Layout, open func(*store.Conn) T) (d, a, b T) {
	t.Helper()
	s := Broker(t, server.Options{JetStream: true, JetStreamMaxStore: 1 << 30})
	dispatcher, first, second := Connect(t, s, "d", audit.Dispatcher), Connect(t, s, "a", audit.Worker), Connect(t, s, "b", audit.Worker)
	must.Do(t, dispatcher.Provision(t.Context(), layout), first.Attach(t.Context()), second.Attach(t.Context()))
	return open(dispatcher), open(first), open(second)
}

// Noise returns content that nothing compresses, and that is the same for one seed.
func Noise(seed byte, size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}
