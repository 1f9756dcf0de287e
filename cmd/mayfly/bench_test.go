package main

import (
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/bench"
)

func TestBenchMeasuresBothSides(t *testing.T) {
	got := mayfly(t, "", "bench", "--runtime=runc", "--samples=2", "--jobs=3", "--parallel=2", "--backlog=200", "--json")
	if got.code != 0 {
		t.Fatalf("%+v", got)
	}
	report := decodeLines[bench.Report](t, got.stdout)[0]
	wantRuns := []int{2, 3, 60, 20, 10, 210, 210}
	if len(report.Comparisons) != len(wantRuns) || !strings.Contains(report.Setup["sandbox"], "runc") {
		t.Fatalf("got %+v", report)
	}
	for i, c := range report.Comparisons {
		if c.Mayfly.Runs != wantRuns[i] || c.Mayfly.Value <= 0 || c.BaselineName != "" && c.Ratio != c.Mayfly.Value/c.Baseline.Value {
			t.Errorf("got %+v", c)
		}
	}
}

func TestBenchRefusesAShimAsItsBaseline(t *testing.T) {
	got := mayfly(t, "", "bench", "--suite=control", "--python=/etc/passwd")
	if got.code == 0 || !strings.Contains(got.stderr, "not a shim") {
		t.Errorf("%+v", got)
	}
}
