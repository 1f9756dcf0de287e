package cli

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// rowsOf returns "line status stdout" for each row.
func rowsOf(t *testing.T, output string) (rows []string) {
	t.Helper()
	for line := range strings.Lines(output) {
		var r struct {
			Line int `json:"line"`
			jobs.Result
		}
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		rows = append(rows, strings.TrimSpace(fmt.Sprint(r.Line, " ", r.Status, " ", r.Stdout)))
	}
	return rows
}

func lines(codes ...string) string {
	return `{"code":"` + strings.Join(codes, "\"}\n{\"code\":\"") + "\"}\n"
}

func TestBatchKeepsOrderAndGoesOnAfterBadLines(t *testing.T) {
	lastArrived := make(chan struct{})
	flag := server(t, func(job *jobs.Job, h http.Header) any {
		switch job.Code {
		case "slow":
			<-lastArrived
		case "refused":
			return api.Problem{Status: 422, Detail: "language: unknown"}
		case "last":
			close(lastArrived)
		}
		return echo(job, h)
	})
	got := mayfly(t.Context(), lines("slow")+"{oops\n\n"+`{"code":"x","cdoe":1}`+"\n"+lines("refused", "last"), "batch", "-", flag, "--parallel=2")
	want := []string{"1 ok slow", "2 invalid", "4 invalid", "5 invalid", "6 ok last"}
	if diff := cmp.Diff(want, rowsOf(t, got.stdout)); diff != "" || got.code != 1 {
		t.Errorf("exit code %d: %s", got.code, diff)
	}
	for _, says := range []string{"line 2: invalid JSON", "line 4: cdoe: unknown field", "line 5: language: unknown", "3 invalid, 2 ok"} {
		if !strings.Contains(got.stderr, says) {
			t.Errorf("want %q in %q", says, got.stderr)
		}
	}
}

func TestBatchFillsInWhatALineLeavesOut(t *testing.T) {
	flag := server(t, func(j *jobs.Job, _ http.Header) any {
		session, _, _ := strings.Cut(j.Session, "-")
		return &jobs.Result{Status: jobs.Failed, Stdout: fmt.Sprintln(session, j.Priority, j.Isolation, j.Limits.TimeoutMS, j.Env)}
	})
	got := mayfly(t.Context(), `{"code":"x"}
		{"code":"x","session":"mine","priority":"interactive","isolation":"container","limits":{"timeout_ms":1},"env":{"A":"2","B":"3"}}
		{"code":"x","isolation":"vm"}`, "batch", "-", flag, "--timeout=2s", "--isolation=gvisor", "--env=A=1")
	want := []string{
		"1 failed batch batch gvisor 2000 map[A:1]",
		"2 failed mine interactive gvisor 1 map[A:2 B:3]",
		"3 failed batch batch vm 2000 map[A:1]",
	}
	if diff := cmp.Diff(want, rowsOf(t, got.stdout)); diff != "" || got.code != 0 {
		t.Errorf("exit code %d: %s", got.code, diff)
	}
}

func TestBatchWaitsOutARateAndStopsAtWhatLasts(t *testing.T) {
	for status, lasting := range map[string]any{
		"over_quota":          api.Problem{Status: 429, Detail: "spent"},
		"over_quota too late": &jobs.Result{Status: jobs.OverQuota, Stdout: "too late"},
		"unfinished":          api.Problem{Status: 401, Detail: "who?"},
	} {
		var asked atomic.Int64
		flag := server(t, func(job *jobs.Job, h http.Header) any {
			switch asked.Add(1) {
			case 1:
				h.Set("Retry-After", "0")
				return api.Problem{Status: 429, Detail: "too fast"}
			case 2:
				return echo(job, h)
			default:
				return lasting
			}
		})
		got := mayfly(t.Context(), lines("a", "b", "c", "d"), "batch", "-", flag, "--parallel=1")
		if !slices.Equal(rowsOf(t, got.stdout), []string{"1 ok a", "2 " + status}) || got.code != 1 || asked.Load() != 3 ||
			!strings.Contains(got.stderr, "nothing was submitted from line 3 on") {
			t.Errorf("%s: after %d requests: %+v", status, asked.Load(), got)
		}
	}
}

func TestBatchDestroysNothingByMistake(t *testing.T) {
	flag := server(t, echo)
	in, out := write(t, "jobs", lines("a")), write(t, "results", "precious")
	if err := os.Link(in, in+".link"); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{
		{in, flag, "--out", in, "--restart"},
		{in, flag, "--out", in + ".link", "--restart"},
		{in, flag, "--out", out},
		{in + ".missing", flag, "--out", out, "--restart"},
		{write(t, "zip", "PK\x03\x04"), flag, "--out", out, "--restart"},
		{in, "--server=nowhere", "--out", out, "--restart"},
	} {
		got := mayfly(t.Context(), "", append([]string{"batch"}, args...)...)
		jobsNow, _ := os.ReadFile(in)
		resultsNow, _ := os.ReadFile(out)
		if got.code != 1 || string(jobsNow) != lines("a") || string(resultsNow) != "precious" {
			t.Fatalf("%q: %+v left %q and %q", args, got, jobsNow, resultsNow)
		}
	}
	got := mayfly(t.Context(), "", "batch", in, flag, "--out", out, "--restart")
	if results, _ := os.ReadFile(out); got.code != 0 || !slices.Equal(rowsOf(t, string(results)), []string{"1 ok a"}) {
		t.Errorf("%+v left %q", got, results)
	}
}
