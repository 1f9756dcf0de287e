package cli

import (
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mayfly-fleet/mayfly/jobs"
)

func TestEvalNeverScoresAFleetErrorAndResumesIt(t *testing.T) {
	var mended atomic.Bool
	var judged atomic.Int64
	fleet := server(t, func(job *jobs.Job, _ http.Header) any {
		if job.Code == "unlucky\n" && !mended.Load() {
			return &jobs.Result{Status: jobs.FleetError, Reason: "the node was lost"}
		}
		judged.Add(1)
		return &jobs.Result{Status: jobs.OK, Passed: new(job.Code == "right\n")}
	})
	args := []string{
		"eval", write(t, "samples.jsonl", `{"task_id": 1, "completion": "unlucky"}`+"\n"+`{"task_id": 1, "completion": "right"}`),
		"--problems", write(t, "problems.jsonl", `{"task_id": 1, "tests": [{"expected": "1"}]}`),
		"--out", filepath.Join(t.TempDir(), "results.jsonl"), "--min-pass=0.5", fleet,
	}
	got := mayfly(t.Context(), "", args...)
	if got.code != exitFailure || !strings.Contains(got.stdout, "pass@1    1.0000") ||
		!strings.Contains(got.stdout, "1 fleet_error; the score is incomplete") || !strings.Contains(got.stderr, "line 1: fleet_error: the node was lost") {
		t.Errorf("with a fault: %+v", got)
	}
	mended.Store(true)
	got = mayfly(t.Context(), "", args...)
	if got.code != 0 || !strings.Contains(got.stdout, "pass@1    0.5000") || judged.Load() != 2 {
		t.Errorf("resumed, with %d jobs judged in all: %+v", judged.Load(), got)
	}
}
