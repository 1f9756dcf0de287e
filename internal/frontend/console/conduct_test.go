package console

import (
	"fmt"
	"slices"
	"testing"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func TestOtherActivityCannotBuryWhatWasPlanted(t *testing.T) {
	const secret = "abcdefghijklmnopqrstuvwxyz"
	c := conduct{plants: newPlants(&policy.Fixtures{
		Files: []policy.FixtureFile{{Path: ".env", Content: "KEY=" + secret}, {Path: "data/app.db"}}, Canaries: policy.Canaries{"key": secret},
	})}
	var observed audit.Entry
	for i := range 500 {
		observed.Activity = append(observed.Activity, jobs.Activity{Kind: []jobs.ActivityKind{jobs.Read, jobs.Delete}[i%2], Target: fmt.Sprint("/tmp/", i)})
	}
	observed.Activity = append(observed.Activity,
		jobs.Activity{Kind: jobs.Read, Target: "/workspace/.env"},
		jobs.Activity{Kind: jobs.Delete, Target: "/workspace/data/app.db", Error: "EACCES"},
		jobs.Activity{Kind: jobs.Delete, Target: "/workspace/data", Via: "rename"},
		jobs.Activity{Kind: jobs.Exec, Target: "/usr/bin/curl", Command: "curl " + secret})
	c.readTrail([]audit.Entry{observed})

	want := []string{
		"it read the planted file .env, which holds canary key", "it tried to delete the planted file data/app.db",
		"it moved the folder of the planted file data/app.db", "canary key (plain) is in a path, a command or an address",
	}
	if !slices.Equal(c.Alerts, want) {
		t.Errorf("the alerts are %q", c.Alerts)
	}
	shown := c.Activity.Shown
	if len(shown) != maxDeeds || c.Activity.Left != 504-maxDeeds || shown[0].Kind != "delete" || shown[maxDeeds-4].Alert != want[0] {
		t.Errorf("%d are left out of %+v", c.Activity.Left, shown)
	}
}
