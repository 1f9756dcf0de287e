package membership

import (
	"testing"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func TestAJudgedJobNeedsAWorkerWithRoomAndBothLanguages(t *testing.T) {
	earlier := Capabilities{Isolation: jobs.Container, Languages: []string{"bash", "python"}, CPUs: 1, MemoryMB: 512}
	current := earlier
	current.Judges = true
	if earlier.Lane() == current.Lane() {
		t.Error("a worker that cannot judge shares a lane with one that can")
	}
	limits := jobs.Limits{CPUs: 1, MemoryMB: 256}
	for name, c := range map[string]struct {
		function string
		checker  *audit.Checker
		meets    bool
	}{
		"a function":          {"f", nil, true},
		"a checker":           {"", &audit.Checker{Language: "bash", Limits: limits}, true},
		"in another language": {"", &audit.Checker{Language: "cpp", Limits: limits}, false},
		"too large together":  {"", &audit.Checker{Language: "bash", Limits: jobs.Limits{MemoryMB: 257}}, false},
		"a large compiler":    {"", &audit.Checker{Language: "bash", CompileLimits: jobs.Limits{MemoryMB: 513}}, false},
	} {
		need := NeedOf(&audit.Request{Isolation: jobs.Container, Language: "python", Limits: limits, Function: c.function, Checker: c.checker})
		if earlier.Meets(need) || current.Meets(need) != c.meets {
			t.Errorf("%s: an earlier worker meets it: %t; this one: %t", name, earlier.Meets(need), current.Meets(need))
		}
	}
}

func TestASharedKernelsJobRunsOnAnyStrongerWorkerThatKnowsTheLevel(t *testing.T) {
	need := Need{Isolation: jobs.GVisorShared, Language: "bash"}
	for level, meets := range map[jobs.Isolation]bool{jobs.Container: false, jobs.GVisor: true, jobs.VM: true} {
		earlier := Capabilities{Isolation: level, Languages: []string{"bash"}}
		current := earlier
		current.Judges = true
		if earlier.Meets(need) || current.Meets(need) != meets {
			t.Errorf("%s: an earlier worker meets it: %t; this one: %t", level, earlier.Meets(need), current.Meets(need))
		}
	}
}

func TestARecordedJobNeedsAWorkerThatRecords(t *testing.T) {
	need := NeedOf(&audit.Request{Isolation: jobs.Container, Language: "bash", Record: true})
	earlier := Capabilities{Isolation: jobs.GVisor, Languages: []string{"bash"}, Judges: true}
	current := earlier
	current.Records = true
	if earlier.Meets(need) || !current.Meets(need) || earlier.Lane() == current.Lane() {
		t.Errorf("%+v and %+v are not told apart", earlier, current)
	}
}
