//go:build linux

package gvisor

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/conformance"
	"github.com/mayfly-fleet/mayfly/executor/docker"
	"github.com/mayfly-fleet/mayfly/executor/internal/jail"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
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

// programs returns the folder of the guest and the runtime. That is the test's own on a machine
// that has no Go.
func programs(t testing.TB) string {
	tier.Needs(t, "real sandboxes")
	own := filepath.Dir(must.Get(os.Executable()))
	if _, err := os.Stat(filepath.Join(own, runtimeName)); err == nil {
		return own
	}
	return testenv.Binaries(t)
}

// open returns a backend that must have no kernel left when the test ends.
func open(t testing.TB, cfg Config) *Backend {
	t.Helper()
	cfg.Owner, cfg.ImageCache = "test-"+jobs.NewID(), imageCache
	cfg.GuestPath, cfg.RuntimePath = filepath.Join(programs(t), "mayfly-guest"), filepath.Join(programs(t), runtimeName)
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	b, err := New(t.Context(), cfg)
	must.Do(t, err)
	t.Cleanup(func() {
		for id := range b.live.Range {
			t.Errorf("kernel %s was left", id)
		}
		must.Do(t, b.Close())
	})
	return b
}

// kernelOf returns the host's pid of a kernel proper.
func (b *Backend) kernelOf(t testing.TB, id string) int {
	t.Helper()
	var runtime *jail.Process
	switch found, _ := b.live.Load(id); k := found.(type) {
	case *sandbox:
		runtime = k.kernel.runtime
	case *liveKernel:
		runtime = k.runtime
	}
	for _, pid := range jail.Children(runtime.Pid) {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); bytes.HasPrefix(name, []byte("runsc-sandbox")) {
			return pid
		}
	}
	t.Fatalf("the runtime of %s has no kernel", id)
	return 0
}

func conform(t *testing.T, cfg Config, suite conformance.Config) {
	b := open(t, cfg)
	send := func(signal unix.Signal) func(*testing.T, string) {
		return func(t *testing.T, id string) { must.Do(t, unix.Kill(b.kernelOf(t, id), signal)) }
	}
	suite.Backend, suite.Sabotage = b, map[string]func(*testing.T, string){"kill": send(unix.SIGKILL), "pause": send(unix.SIGSTOP)}
	conformance.Run(t, suite)
}

func TestConformance(t *testing.T) {
	t.Run("shared", func(t *testing.T) { conform(t, Config{}, conformance.Config{Isolation: jobs.GVisorShared}) })
	// The first container of a shared kernel is no different.
	own := conformance.Config{Isolation: jobs.GVisor, Subset: []string{"identity", "single use", "pids", "jobs of several steps"}}
	t.Run("own", func(t *testing.T) { conform(t, Config{}, own) })
	t.Run("off the engine's images", func(t *testing.T) {
		tier.Slow(t)
		engine := must.Get(docker.NewImages(""))
		defer engine.Close()
		languages := executor.DefaultLanguages()
		maps.DeleteFunc(languages, func(_ string, lang executor.Language) bool { return lang.Extra })
		for name, lang := range languages {
			lang.Image = lang.BuiltImage
			languages[name] = lang
		}
		conform(t, Config{Images: engine}, conformance.Config{Isolation: jobs.GVisorShared, Languages: languages})
	})
}
