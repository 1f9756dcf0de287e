//go:build linux

package backends

import (
	"context"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/docker"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
	"github.com/mayfly-fleet/mayfly/internal/testenv/executortest"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// shellImage is about 3 MiB, and as much more as it is padded with.
func shellImage(greeting string, paddingMB int) testenv.Image {
	return testenv.Image{
		Programs: []string{"bash"}, Env: []string{"GREETING=" + greeting},
		Files: map[string]string{"/padding": strings.Repeat(jobs.NewID()[:16], paddingMB<<16), "/bin/node": "no program", "/version": greeting},
	}
}

func TestNamedImages(t *testing.T) {
	tier.Needs(t, "root and a Docker engine")
	for _, backend := range []string{GVisor, Native, Docker, MicroVM} {
		t.Run(backend, func(t *testing.T) {
			if backend == MicroVM || backend == Docker {
				tier.Slow(t)
			}
			o := Options{Backend: backend, Emulate: backend == MicroVM, ImageBytes: 12 << 20, ImageCacheBytes: 16 << 20}
			if backend == Docker {
				t.Cleanup(func() { removePulled(t) })
			} else {
				o.ImageCache = filepath.Join(t.TempDir(), "cache")
			}
			languages := executor.DefaultLanguages()
			absent := executor.Language{BuiltImage: "mayfly-unbuilt:latest", File: "a", Run: []string{"greet"}, Optional: true}
			s := open(t, o, map[string]executor.Language{
				"bash": languages["bash"], "absent": absent,
				"broken": {BuiltImage: absent.BuiltImage, File: "a", Run: []string{"/bin/node"}, Toolchain: "greet", Optional: true},
			})
			testNamedImages(t, s, testenv.NewImageRegistry(t))
		})
	}
}

// removePulled takes what a test has pulled out of the engine.
func removePulled(t *testing.T) {
	b := must.Get(docker.New(context.WithoutCancel(t.Context()), docker.Config{Owner: "test-" + jobs.NewID(), GuestPath: executortest.Guest(t)}))
	defer b.Close()
	if left := must.Get(b.Trim(context.WithoutCancel(t.Context()), 0)); left.Bytes > 0 {
		t.Errorf("the engine keeps %+v", left)
	}
}

func testNamedImages(t *testing.T, s *Sandboxes, registry *testenv.ImageRegistry) {
	greets := func(image, greeting string) {
		t.Helper()
		program{name: image, job: jobs.Job{Language: "bash", Image: image, Code: `echo "$GREETING"`}, stdout: greeting + "\n"}.check(t, s)
	}
	run := func(language, image string) (*jobs.Result, error) {
		// With noexec, gVisor too gives it an ordinary sandbox and not a live one.
		return s.Run(t.Context(), &jobs.Job{Language: language, Image: image, NoExec: true, Limits: jobs.Limits{TimeoutMS: 300_000}.Or(jobs.DefaultLimits())})
	}

	img := shellImage("hello", 6)
	img.Files["/bin/greet"] = "#!/bin/bash\necho greetings"
	first := registry.Push(t, "first:1", img)
	var running sync.WaitGroup
	for range 2 {
		running.Go(func() { greets(first, "hello") })
	}
	running.Wait()
	program{name: "a language that the node lacks", job: jobs.Job{Language: "absent", Image: first}, stdout: "greetings\n"}.check(t, s)
	if n := registry.Downloads(); n != 2 {
		t.Errorf("an image of one layer took %d downloads", n)
	}

	small := registry.Push(t, "small:1", shellImage("small", 0))
	for _, c := range []struct{ language, image, reason string }{
		{"bash", registry.Host + "/missing:1", "cannot be used"},
		{"bash", "/etc/passwd", "is not the name of an image"},
		{"bash", "mayfly-unbuilt", "never pulled"},
		{"bash", registry.Push(t, "large:1", shellImage("", 12)), "--max-image-size"},
		{"bash", registry.Push(t, "damaged:1", testenv.Image{Layer: []byte("no tar")}), "cannot be used"},
		{"absent", small, "cannot run absent"},
		{"broken", small, "cannot run broken"},
	} {
		if got, err := run(c.language, c.image); err != nil || got.Status != jobs.Failed || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s: got %s (%s), error %v; want a failure that says %q", c.image, got.Status, got.Reason, err, c.reason)
		}
	}

	second := registry.Push(t, "second:1", shellImage("again", 6))
	registry.Fail(http.StatusNotImplemented) // which, unlike a 503, no client waits to try again
	if got, err := run("bash", second); err == nil {
		t.Errorf("an outage gave %s (%s), and is the fleet's fault", got.Status, got.Reason)
	}
	registry.Fail(0)
	greets(second, "again")
	if cached := s.Stats().Images; !slices.Contains(cached, second) || slices.Contains(cached, first) {
		t.Errorf("the cache has %q, and room for only one of the two", cached)
	}
	greets(first, "hello")
}

func TestASandboxResumesInItsVeryImageAfterTheTagHasMoved(t *testing.T) {
	tier.Needs(t, "root")
	registry := testenv.NewImageRegistry(t)
	spec := executor.LiveSpec{ID: "box", Image: registry.Push(t, "task:latest", shellImage("first", 0)), Limits: jobs.DefaultSandboxLimits()}
	// Each time it starts on a node of its own, which has yet to pull the image.
	runs := func(checkpoint, code, want string) *executor.Live {
		o := Options{Backend: GVisor, ImageCache: filepath.Join(t.TempDir(), "cache")}
		s := open(t, o, map[string]executor.Language{"bash": executor.DefaultLanguages()["bash"]})
		live, err := s.OpenLive(t.Context(), spec, checkpoint)
		must.Do(t, err)
		t.Cleanup(func() { must.Do(t, live.Destroy(context.WithoutCancel(t.Context()))) })
		got, err := live.Run(t.Context(), must.Get(jobs.Resolve(&jobs.Job{Language: "bash", Code: code, Limits: spec.Limits})), executor.StepOptions{})
		if err != nil || got.Stdout != want {
			t.Fatalf("got %s (%s), stdout %q, stderr %q, error %v", got.Status, got.Reason, got.Stdout, got.Stderr, err)
		}
		return live
	}
	checkpoint := t.TempDir()
	must.Do(t, runs("", `echo "$GREETING" >note; echo "$(</version)"`, "first\n").Checkpoint(t.Context(), checkpoint, true))
	registry.Push(t, "task:latest", shellImage("second", 0))
	runs(checkpoint, `echo "$(<note) $(</version)"`, "first first\n")
}
