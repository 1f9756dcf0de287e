package backends

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/executor"
)

func TestAutoChooses(t *testing.T) {
	built, unbuilt := executor.Language{BuiltImage: "mayfly-bash:latest"}, executor.Language{BuiltImage: "mayfly-unbuilt:latest"}
	for name, c := range map[string]struct {
		asked                 Options
		other                 executor.Language
		noEngine              bool
		backend, runtime, why string
	}{
		"gVisor first":          {other: built, backend: Docker, runtime: "runsc"},
		"a runtime":             {asked: Options{Runtime: "runc"}, other: unbuilt, backend: Docker, runtime: "runc"},
		"a profile":             {asked: Options{AppArmor: "p"}, other: unbuilt, backend: Docker, runtime: "runsc"},
		"an image":              {other: executor.Language{Image: "mayfly-unbuilt:latest"}, backend: Docker, runtime: "runsc"},
		"an image to be built":  {other: unbuilt, backend: Native, why: "no image mayfly-unbuilt:latest"},
		"no engine":             {other: built, noEngine: true, backend: Native, why: "no Docker engine answers"},
		"docker, whatever else": {asked: Options{Backend: Docker}, other: unbuilt, noEngine: true, backend: Docker},
	} {
		t.Run(name, func(t *testing.T) {
			if c.noEngine {
				t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(t.TempDir(), "none"))
			}
			o := c.asked
			why, err := o.settle(t.Context(), map[string]executor.Language{"bash": built, "other": c.other})
			if err != nil || o.Backend != c.backend || o.Runtime != c.runtime || !strings.Contains(why, c.why) || (why == "") != (c.why == "") {
				t.Errorf("got %s with %q, because %q; error %v", o.Backend, o.Runtime, why, err)
			}
		})
	}
}
