package bench

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	w.Close()
	return packed.String()
}

func TestReadHumanEval(t *testing.T) {
	const problem = `{"prompt": "P", "canonical_solution": "S", "test": "T", "entry_point": "f"}` + "\n"
	for _, content := range []string{problem + "\n" + problem, gzipped(problem + problem)} {
		if got, err := readHumanEval(fileWith(t, content)); err != nil || len(got) != 2 || got[1].python() != "PS\nT\ncheck(f)" {
			t.Errorf("got %q, %v", got, err)
		}
	}
	for name, content := range map[string]string{
		"empty": "", "cut short": problem + problem[:20], "no solution": `{"prompt": "P"}`, "gzip cut short": gzipped(problem)[:30],
		"too large": gzipped(strings.Repeat(strings.Replace(problem, "P", strings.Repeat("P", maxProblemBytes/2), 1), 2)),
	} {
		if got, err := readHumanEval(fileWith(t, content)); err == nil {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestEveryQuotaIsLaidOverTheConfiguration(t *testing.T) {
	for timeout, path := range []string{"", fileWith(t, "languages: {bash: null}\npolicies: {default: {limits: {timeout_ms: 1}, quota: {jobs: 1}}}")} {
		data, err := withEveryQuota(path)
		if err != nil {
			t.Fatal(err)
		}
		rules, err := config.Parse(data)
		if err != nil {
			t.Fatal(err)
		}
		policy := rules.Policies["default"]
		_, hasBash := rules.Languages["bash"]
		if q := policy.Quota; min(q.Jobs, q.JobsPerMinute, q.CPUMS, q.Concurrent) < 1000 || policy.Limits.TimeoutMS != int64(timeout) || hasBash != (path == "") {
			t.Errorf("got\n%s", data)
		}
		if !policy.Guard.Empty() || policy.Network.Egress != nil {
			t.Errorf("the policy has gained rules:\n%s", data)
		}
	}
}

// Each server is a stand-in for a go-judge, which answers the program that asks for hooks and the other.
func TestOnlyTheSameInterpreterWithoutHooksIsCompared(t *testing.T) {
	py := &python{binary: "/usr/bin/python3", digest: "abc"}
	answering := func(digest, hooks string) opener {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answer := digest
			if request, _ := io.ReadAll(r.Body); bytes.Contains(request, []byte("hooks")) {
				answer = hooks
			}
			_, _ = io.WriteString(w, answer)
		}))
		t.Cleanup(server.Close)
		return openGoJudge(server.URL, py)
	}
	printed := func(text string) string { return `[{"status": "Accepted", "files": {"stdout": "` + text + `"}}]` }
	same, none := printed(`abc\n`), printed("")
	if err := py.checkBaseline(t.Context(), answering(same, none)); err != nil {
		t.Error(err)
	}
	for name, theirs := range map[string]opener{
		"another binary": answering(printed(`def\n`), none),
		"a hook":         answering(same, printed("slow.pth")),
		"a failed run":   answering(strings.Replace(same, "Accepted", "Signalled", 1), none),
		"no result":      answering(`[]`, none),
		"not JSON":       answering(`<html>`, none),
		"not a URL":      openGoJudge("127.0.0.1:5050", py),
	} {
		if err := py.checkBaseline(t.Context(), theirs); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func TestABaselineHasPackagesAndNoHooks(t *testing.T) {
	tier.Needs(t, "the host's Python")
	const host = "/usr/bin/python3"
	binary, err := interpreter(host)
	if err != nil {
		t.Fatal(err)
	}
	version, err := outputOf(t.Context(), openPlain(host, "-c"), `import sys; print("%d.%d" % sys.version_info[:2], end="")`)
	if err != nil {
		t.Fatal(err)
	}
	packages := "lib/python" + version + "/site-packages/"
	hooked, err := (&python{binary: binary}).install(map[string]string{
		packages + "hook.pth": "import sys; sys.hooked = True\n", packages + "installed.py": "",
	})
	if err != nil {
		t.Fatal(err)
	}
	defer hooked.close()
	py, err := findPython(t.Context(), hooked.command[0])
	if err != nil || !slices.Contains(py.Hooks, filepath.Join(hooked.dir, packages, "hook.pth")) {
		t.Fatalf("got %v, %v", py, err)
	}
	asInstalled := openPlain(hooked.command...)
	for want, open := range map[string]opener{"True\n": asInstalled, "False\n": py.open} {
		if got, err := outputOf(t.Context(), open, `import installed, sys; print(hasattr(sys, "hooked"))`); err != nil || got != want {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
	if err := py.checkBaseline(t.Context(), asInstalled); err == nil || !strings.Contains(err.Error(), "hook.pth") {
		t.Errorf("the check of an interpreter with hooks gave %v", err)
	}
}

func TestAResultMustNameTheLevelOfItsRow(t *testing.T) {
	shared := caller{level: jobs.GVisorShared}
	for _, level := range []jobs.Isolation{jobs.Container, jobs.GVisorShared, jobs.GVisor} {
		err := shared.check("", &jobs.Result{Status: jobs.OK, Sandbox: jobs.Sandbox{Isolation: level}})
		if (err == nil) != (level == jobs.GVisorShared) {
			t.Errorf("%s: got %v", level, err)
		}
	}
}
