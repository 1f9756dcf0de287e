package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/cli/bench"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
)

func TestBenchMeasuresBothSides(t *testing.T) {
	tier.Slow(t)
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

// goJudgeStandIn is not go-judge. It takes the same request, and runs the benchmark's
// programs with no sandbox.
func goJudgeStandIn(t *testing.T) string {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /run", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Cmd [1]struct {
				Args   [2]string
				Env    []string
				CopyIn map[string]struct{ Content, Symlink string }
			}
		}
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			t.Error(err)
		}
		asked := request.Cmd[0]
		dir, err := os.MkdirTemp("", "go-judge-") //nolint:usetesting // its user has no way into the test's own
		defer os.RemoveAll(dir)
		err = errors.Join(err, os.Chmod(dir, 0o755), os.Mkdir(filepath.Join(dir, "bin"), 0o755))
		for name, file := range asked.CopyIn {
			if path := filepath.Join(dir, name); file.Symlink != "" {
				err = errors.Join(err, os.Symlink(file.Symlink, path))
			} else {
				err = errors.Join(err, os.WriteFile(path, []byte(file.Content), 0o644))
			}
		}
		if err != nil {
			t.Error(err)
		}
		cmd := exec.Command(asked.Args[0], asked.Args[1])
		cmd.Dir, cmd.Env = dir, asked.Env
		if os.Geteuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		}
		stdout, err := cmd.Output()
		if err != nil {
			t.Error(err)
		}
		_ = json.NewEncoder(w).Encode([]any{map[string]any{"status": "Accepted", "files": map[string]string{"stdout": string(stdout)}}})
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func benchNative(t *testing.T, args ...string) ended {
	t.Helper()
	return mayfly(t, "", append([]string{"bench", "--suite=sandbox", "--backend=native", "--samples=2", "--jobs=8", "--rounds=2", "--parallel=2"}, args...)...)
}

// benchProblems returns a file of three problems in HumanEval's layout.
func benchProblems(t *testing.T) string {
	const problem = `{"task_id": "%d", "prompt": "def f():\n", "canonical_solution": " return %[1]d", "test": "def check(f): assert f() == %[1]d", "entry_point": "f"}` + "\n"
	return write(t, "problems.jsonl", fmt.Sprintf(problem, 0)+fmt.Sprintf(problem, 1)+fmt.Sprintf(problem, 2))
}

// benchRow is a scenario's target, and the runs of each side.
type benchRow struct {
	target         float64
	runs, baseline int
}

func wantRows(t *testing.T, got ended, want []benchRow) bench.Report {
	t.Helper()
	if got.code != 0 {
		t.Fatalf("%+v", got)
	}
	report := decodeLines[bench.Report](t, got.stdout)[0]
	if len(report.Comparisons) != len(want) {
		t.Fatalf("got %+v", report)
	}
	for i, c := range report.Comparisons {
		if w := want[i]; (benchRow{c.Target, c.Mayfly.Runs, c.Baseline.Runs}) != w || w.baseline > 0 && c.Ratio <= 0 {
			t.Errorf("got %+v, want %+v", c, w)
		}
	}
	return report
}

func TestBenchMeasuresEveryNativeTarget(t *testing.T) {
	tier.Slow(t)
	data := t.TempDir()
	got := benchNative(t, "--json", "--data="+data, "--humaneval="+benchProblems(t), "--go-judge="+goJudgeStandIn(t))
	report := wantRows(t, got, []benchRow{{10, 64, 0}, {0.6, 2, 2}, {1.5, 8, 4}, {0, 8, 4}, {8, 4, 2}, {1, 12, 6}, {2, 8, 2}, {0.5, 8, 8}})
	wantAll(t, fmt.Sprint(report.Setup), "native backend", "synced before each answer", data, "4 quotas", "start-up hooks")
	if left, err := os.ReadDir(data); err != nil || len(left) > 0 {
		t.Errorf("left %v in --data, %v", left, err)
	}
}

func TestBenchMeasuresBothLevelsOfGVisor(t *testing.T) {
	tier.Slow(t)
	got := mayfly(t, "", "bench", "--suite=sandbox", "--backend=gvisor", "--run=idle|Python, (latency|sustained)|each|system calls",
		"--samples=2", "--jobs=8", "--rounds=1", "--parallel=2", "--json")
	wantRows(t, got, []benchRow{{0, 16, 0}, {0.1, 16, 0}, {1.5, 2, 2}, {0.75, 8, 4}, {0, 1, 2}, {1.8, 1, 1}, {0, 1, 1}})
}

func TestBenchJudgesOutsideAndInside(t *testing.T) {
	tier.Slow(t)
	got := mayfly(t, "", "bench", "--suite=eval", "--run=HumanEval", "--humaneval="+benchProblems(t), "--slots=1", "--json")
	wantRows(t, got, []benchRow{{1, 0, 0}, {0.75, 15, 15}})
}

func TestBenchOfIsolationRunsItsOwnModule(t *testing.T) {
	got := mayfly(t, "", "bench", "--suite=isolation", "--backend=native", "--run=wasm throughput", "--jobs=3", "--parallel=1", "--json")
	if got.code != 0 {
		t.Fatalf("%+v", got)
	}
	if c := decodeLines[bench.Report](t, got.stdout)[0].Comparisons; len(c) != 1 || c[0].Mayfly.Runs != 3 || c[0].Mayfly.Value <= 0 {
		t.Errorf("got %+v", c)
	}
}

func TestBenchSaysWhatItDidNotMeasure(t *testing.T) {
	tier.Slow(t)
	got := benchNative(t, "--run=HumanEval", "--no-sync")
	wantAll(t, got.stdout, "log: not synced", "at least 1: not measured", "--humaneval FILE")
	if got.code != 0 || strings.Contains(got.stdout, "numpy") {
		t.Errorf("%+v", got)
	}
}

func TestBenchOnlyTakesAFigureThatSharesItsRun(t *testing.T) {
	tier.Slow(t)
	got := mayfly(t, "", "bench", "--suite=control", "--backlog=100", "--run=worker's", "--json")
	if got.code != 0 {
		t.Fatalf("%+v", got)
	}
	if rows := decodeLines[bench.Report](t, got.stdout)[0].Comparisons; len(rows) != 1 || rows[0].Mayfly.Value <= 0 {
		t.Errorf("got %+v", rows)
	}
}

func TestBenchRefuses(t *testing.T) {
	for args, want := range map[string]string{
		"--python=/usr/bin/echo":  "is not a Python interpreter",
		"--humaneval=/etc/passwd": "--humaneval /etc/passwd: line 1",
		"--run=nothing":           "numpy, sustained",
		"--rounds=-1":             "--rounds must be",
		"--no-sync --data=.":      "leave out --data",
	} {
		if got := benchNative(t, strings.Fields(args)...); got.code == 0 || !strings.Contains(got.stderr, want) {
			t.Errorf("%s: %+v", args, got)
		}
	}
}

func TestBenchRefusesAShimAsItsBaseline(t *testing.T) {
	got := mayfly(t, "", "bench", "--suite=control", "--python=/etc/passwd")
	if got.code == 0 || !strings.Contains(got.stderr, "not a shim") {
		t.Errorf("%+v", got)
	}
}

func TestBenchMeasuresLiveSandboxes(t *testing.T) {
	tier.Slow(t)
	got := mayfly(t, "", "bench", "--suite=live", "--samples=1", "--rounds=1", "--jobs=2", "--languages=python,bash", "--json")
	if got.code != 0 {
		t.Fatalf("%+v", got)
	}
	var runs []int
	for _, c := range decodeLines[bench.Report](t, got.stdout)[0].Comparisons {
		runs = append(runs, c.Mayfly.Runs)
		if c.NotMeasured != "" || c.BaselineName != "" && c.Ratio <= 0 {
			t.Errorf("got %+v", c)
		}
	}
	if want := []int{1, 1, 1, 1, 2, 2}; !slices.Equal(runs, want) {
		t.Errorf("got %v runs, want %v", runs, want)
	}
}
