package cli

import (
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func TestTheFasterChoiceComesWithItsPrice(t *testing.T) {
	advice := func(backend string, isolation jobs.Isolation) string {
		return fasterChoice(executor.Info{Node: executor.Node{Backend: backend, Isolation: isolation}})
	}
	if got := advice("docker", jobs.GVisor); !strings.Contains(got, "--backend native") || !strings.Contains(got, "kernel") {
		t.Errorf("under gVisor: %q", got)
	}
	if got := advice("docker", jobs.Container); !strings.Contains(got, "--backend native") || strings.Contains(got, "kernel") {
		t.Errorf("under runc: %q", got)
	}
	if got := advice("native", jobs.Container); got != "" {
		t.Errorf("under native: %q", got)
	}
}
