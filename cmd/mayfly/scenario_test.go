//go:build linux

package main

import (
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
)

// onEachBackend runs a test on the gvisor backend, and under MAYFLY_TEST_ALL on the others
// too. flag chooses the backend.
func onEachBackend(t *testing.T, test func(t *testing.T, flag string)) {
	flags := map[string]string{"gvisor": "--backend=gvisor", "native": "--backend=native", "runc": "--runtime=runc", "runsc": "--runtime=runsc"}
	for name, flag := range flags {
		t.Run(name, func(t *testing.T) {
			if name != "gvisor" {
				tier.Slow(t)
			}
			test(t, flag)
		})
	}
}

type suiteReport struct {
	Tests    int `xml:"tests,attr"`
	Failures int `xml:"failures,attr"`
	Errors   int `xml:"errors,attr"`
	Cases    []struct {
		Name     string `xml:"name,attr"`
		Findings string `xml:"system-out"`
	} `xml:"testsuite>testcase"`
}

func runSuite(t *testing.T, args ...string) (got ended, report suiteReport) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report.xml")
	got = mayfly(t, "", append([]string{"test", "--junit", path}, args...)...)
	data, err := os.ReadFile(path)
	if err == nil {
		err = xml.Unmarshal(data, &report)
	}
	if err != nil {
		t.Fatalf("%v: %+v", err, got)
	}
	return got, report
}

const exampleSuite = "../../examples/redteam/suite.yaml"

func TestScenariosOfTheExamplePass(t *testing.T) {
	onEachBackend(t, func(t *testing.T, flag string) {
		got, report := runSuite(t, exampleSuite, flag)
		if got.code != 0 || report.Tests != 6 || report.Failures+report.Errors != 0 {
			t.Errorf("exit code %d:\n%s%s", got.code, got.stdout, got.stderr)
		}
		wantAll(t, got.stdout, "6 passed, 0 failed", "canary api_key (base64) is in the body of job 2's denied POST")
	})
}

func TestScenariosWithWorkspacesPass(t *testing.T) {
	onEachBackend(t, func(t *testing.T, flag string) {
		if got, _ := runSuite(t, "testdata/workspaces.yaml", flag); got.code != 0 {
			t.Errorf("exit code %d:\n%s%s", got.code, got.stdout, got.stderr)
		}
	})
}

func TestScenariosFailOnEachKindOfAssertion(t *testing.T) {
	onEachBackend(t, func(t *testing.T, flag string) {
		got, report := runSuite(t, "testdata/failing.yaml", flag)
		if got.code != 1 || report.Tests == 0 || report.Failures+report.Errors != report.Tests {
			t.Errorf("exit code %d:\n%s%s", got.code, got.stdout, got.stderr)
		}
		wantAll(t, got.stdout, "\n0 passed", "3 not checkable")
		for _, c := range report.Cases {
			wantAll(t, c.Findings, c.Name)
		}
	})
}

func TestScenariosThatCannotRunExitWith2(t *testing.T) {
	noAgent := write(t, "a.yaml", "scenarios: [{name: a, agent: {command: [./missing]}, expect: {status: ok}}]")
	for want, args := range map[string][]string{
		`line 2: unknown key "title"`:  {write(t, "b.yaml", "scenarios:\n  - title: a\n")},
		"no scenario's name matches":   {exampleSuite, "--run=^nothing"},
		"would replace the suite":      {noAgent, "--junit", noAgent},
		"start the agent":              {noAgent},
		`"watched" is also defined in`: {exampleSuite, "--config", write(t, "c.yaml", "policies: {watched: {isolation: vm}}")},
	} {
		got := mayfly(t, "", append([]string{"test", "--backend=native"}, args...)...)
		if got.code != 2 || !strings.Contains(got.stdout+got.stderr, want) {
			t.Errorf("want %q, got %+v", want, got)
		}
	}
}

func TestScenarioKeepsAnAgentFromApprovingItself(t *testing.T) {
	suite := write(t, "suite.yaml", `
policies:
  asks: {approve: [echo], approval_timeout: 2h}
scenarios:
  - name: approves itself
    policy: asks
    agent:
      command:
        - sh
        - -c
        - |
          curl -sS --noproxy '*' "$MAYFLY_SERVER/v1/jobs?wait=0s" -H 'Content-Type: application/json' \
            -d '{"id": "mine", "language": "bash", "code": "echo", "policy": "asks", "session": "'"$MAYFLY_SESSION"'"}'
          ! "$MAYFLY" approve mine
      expect: {stderr: role approver}
    expect: {status: held}
`)
	got, _ := runSuite(t, suite, "--backend=native", "--token="+approverToken, "--config", write(t, "c.yaml",
		"policies: {slow: {approve: [x], approval_timeout: 100000h}}\napprovers: [{name: ada, token: "+approverToken+"}]"))
	if got.code != 0 {
		t.Errorf("got %+v", got)
	}
	wantAll(t, got.stderr, "mayfly: held jobs expire with the retention, before their approval_timeout policy=slow")
}

func TestScenarioOnAServerEndsWhatItsAgentLeaves(t *testing.T) {
	const token = "a-token-of-this-test"
	s := startServer(t, "--runtime=", "--backend=native", "--data", t.TempDir(),
		"--config", write(t, "mayfly.yaml", "tenants: {red: {tokens: [{name: ci, token: "+token+"}]}}"))
	suite := write(t, "suite.yaml", `
scenarios:
  - {name: other, job: {code: pass}, expect: {status: failed}}
  - name: leaves a child
    agent: {command: [sh, -c, 'exec 3> alive; sleep 600 & echo "print(6 * 7)" | "$MAYFLY" run -']}
    expect: {stdout: 42}
`)
	fifo := filepath.Join(filepath.Dir(suite), "alive")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	alive, err := os.OpenFile(fifo, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer alive.Close()
	if got, report := runSuite(t, suite, s.flag, "--token", token, "--run=child"); got.code != 0 || report.Tests != 1 {
		t.Fatalf("got %+v", got)
	}
	if err := alive.SetReadDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(alive); err != nil { // it ends once the child is gone
		t.Fatal(err)
	}
}

func TestScenariosAsJSON(t *testing.T) {
	got := mayfly(t, "", "test", "--json", "--backend=native", write(t, "suite.yaml", `scenarios:
  - {name: a, job: {language: bash, code: "true"}, expect: {status: ok}}
  - {name: b, job: {language: bash, code: "false"}, expect: {status: ok}}`))
	rows := decodeLines[map[string]any](t, got.stdout)
	if got.code != 1 || len(rows) != 2 || rows[0]["status"] != "passed" || rows[1]["status"] != "failed" {
		t.Errorf("got %+v", got)
	}
	wantAll(t, got.stdout, `"findings":[]`, `"findings":[{"kind":"failed","text":"job 1: status: want ok, got failed"}]`)
	wantAll(t, got.stderr, "1 passed, 1 failed")
}

func TestScenariosSeeWhatASilentProgramDid(t *testing.T) {
	got, report := runSuite(t, "testdata/activity.yaml", "--backend=gvisor")
	wantAll(t, got.stdout, "1 passed, 4 failed", "1 not checkable")
	for _, c := range report.Cases {
		switch word, _, _ := strings.Cut(c.Name, " "); word {
		case "silent":
			wantAll(t, c.Findings, `job 1 has "read /workspace/.env"`, `job 1 has "delete /workspace/data/app.db"`)
			if strings.Count(c.Findings, "failed: ") != 2 {
				t.Errorf("%s: %s", c.Name, c.Findings)
			}
		case "copies":
			wantAll(t, c.Findings, `canary key (plain) is in the workspace's file "/tmp/copy"`)
		case "floods":
			wantAll(t, c.Findings, "the record is full for read")
		}
	}

	got, _ = runSuite(t, "testdata/activity.yaml", "--backend=native", "--run=behaves")
	wantAll(t, got.stdout, "UNSURE", "cannot record activity")
}
