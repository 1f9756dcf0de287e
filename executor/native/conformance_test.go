//go:build linux

package native

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/conformance"
	"github.com/mayfly-fleet/mayfly/executor/executortest"
	"github.com/mayfly-fleet/mayfly/executor/native/rootfs"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// guest returns the one beside the test's binary, as on a machine that has no Go,
// or else builds one.
func guest(t testing.TB) string {
	self, err := os.Executable()
	must(t, err)
	beside := filepath.Join(filepath.Dir(self), "mayfly-guest")
	if _, err := os.Stat(beside); err == nil {
		return beside
	}
	return executortest.Guest(t)
}

func open(t testing.TB, cfg Config) *Backend {
	t.Helper()
	cfg.Owner, cfg.GuestPath = "test-"+jobs.NewID(), guest(t)
	cfg.Roots = rootfs.New(rootfs.Config{CacheDir: t.TempDir()})
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	b, err := New(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() {
		b.live.Range(func(id, _ any) bool {
			t.Errorf("sandbox %s was left", id)
			return true
		})
		must(t, b.Close())
		must(t, cfg.Roots.Close())
	})
	return b
}

func conform(t *testing.T, cfg Config) {
	b := open(t, cfg)
	conformance.Run(t, conformance.Config{Backend: b, Isolation: jobs.Container, Sabotage: map[string]func(*testing.T, string){
		"kill": func(t *testing.T, id string) {
			s, _ := b.live.Load(id)
			must(t, unix.PidfdSendSignal(s.(*sandbox).held[pidfdAt], unix.SIGKILL, nil, 0))
		},
	}})
}

func TestConformance(t *testing.T) {
	t.Run("templates on", func(t *testing.T) { conform(t, Config{}) })
	t.Run("templates off", func(t *testing.T) { conform(t, Config{NoTemplates: true}) })
}
