//go:build linux

package native

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/conformance"
	"github.com/mayfly-fleet/mayfly/executor/docker"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv/executortest"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// imageCache is shared by the tests, so that a root or a font list is made once.
var imageCache string

func TestMain(m *testing.M) {
	imageCache = must.Get(os.MkdirTemp("", "mayfly-test-"))
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		os.RemoveAll(imageCache)
		os.Exit(code)
	}))
}

// guest returns the one beside the test's binary, as on a machine that has no Go,
// or else builds one.
func guest(t testing.TB) string {
	tier.Needs(t, "real sandboxes")
	self, err := os.Executable()
	must.Do(t, err)
	beside := filepath.Join(filepath.Dir(self), "mayfly-guest")
	if _, err := os.Stat(beside); err == nil {
		return beside
	}
	return executortest.Guest(t)
}

func open(t testing.TB, cfg Config) *Backend {
	t.Helper()
	cfg.Owner, cfg.GuestPath, cfg.ImageCache = "test-"+jobs.NewID(), guest(t), imageCache
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	b, err := New(t.Context(), cfg)
	must.Do(t, err)
	t.Cleanup(func() {
		b.live.Range(func(id, _ any) bool {
			t.Errorf("sandbox %s was left", id)
			return true
		})
		must.Do(t, b.Close())
	})
	return b
}

func conform(t *testing.T, cfg Config, languages map[string]executor.Language) {
	b := open(t, cfg)
	var omit []string
	if cfg.NoTemplates {
		omit = []string{"crowding", "case files"}
	}
	conformance.Run(t, conformance.Config{Backend: b, Omit: omit, Variant: cfg.NoTemplates || languages != nil, Languages: languages, Isolation: jobs.Container, Sabotage: map[string]func(*testing.T, string){
		"kill": func(t *testing.T, id string) {
			s, _ := b.live.Load(id)
			must.Do(t, unix.PidfdSendSignal(s.(*sandbox).held[pidfdAt], unix.SIGKILL, nil, 0))
		},
	}})
}

func TestConformance(t *testing.T) {
	t.Run("templates on", func(t *testing.T) { conform(t, Config{}, nil) })
	t.Run("templates off", func(t *testing.T) { conform(t, Config{NoTemplates: true}, nil) })
	t.Run("off the engine's images", func(t *testing.T) {
		tier.Slow(t)
		engine, err := docker.NewImages("")
		must.Do(t, err)
		defer engine.Close()
		languages := executor.DefaultLanguages()
		for name, lang := range languages {
			lang.Image = lang.BuiltImage
			if languages[name] = lang; lang.OnDemand && name != "javascript" { // the suite runs none of these
				delete(languages, name)
			}
		}
		conform(t, Config{Images: engine}, languages)
	})
	t.Run("rootless", func(t *testing.T) {
		tier.Slow(t)
		conformance.AsNobody(t, "^TestConformance$/templates_on", "TestConformance/templates_on/limits/pids", guest(t))
	})
}
