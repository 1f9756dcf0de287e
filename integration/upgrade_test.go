package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// released is the commit of the latest release.
const released = "15536a9"

const upgradeConfig = `
policies:
  default:
    quota: {jobs: 1000, cpu_ms: 6000000}
    block: [forbidden]
    approve: [risky]
  watched: {egress: [], inspect: true}
tenants:
  team:
    fixtures: true
    policies: [default, watched]
    tokens:
      - {name: submitter, token: ` + upgradeSubmitter + `}
      - {name: approver, token: ` + upgradeApprover + `, role: approver}
`

const (
	upgradeSubmitter = "a-submitter-token-for-upgrades"
	upgradeApprover  = "an-approver-token-for-upgrades"
)

// TestUpgrade builds the latest release, has it store work, and puts this tree in its place.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	old := testenv.Released(t, released)
	oldCommand := filepath.Join(old.Bin, "mayfly")
	workerFlags := []string{"--backend=native", "--languages=python,bash", "--drain=1s"}

	t.Run("a data folder", func(t *testing.T) {
		flags := slices.Concat([]string{
			"serve", "--listen=127.0.0.1:0", "--data=" + t.TempDir(), "--config=" + write(t, "mayfly.yaml", upgradeConfig),
		}, workerFlags)
		server := spawn(t, oldCommand, nil, flags...)
		stored := storeWork(t, userOf(t, server.logged("serving")["url"].(string)))
		stop(server)

		after := userOf(t, spawn(t, "mayfly", nil, flags...).logged("serving")["url"].(string))
		stored.expectWhole(after)
		stored.carryOn(after)
		after.verifyTrails("mayfly", oldCommand)
	})

	t.Run("a fleet, in the manual's order", func(t *testing.T) {
		f := newFleet(t, upgradeConfig)
		f.bin = old.Bin
		dispatcher, worker := f.dispatcher(), f.worker(workerFlags...)
		stored := storeWork(t, userOf(t, dispatcher.url))
		stop(dispatcher.process)

		f.bin = ""
		after := userOf(t, f.dispatcher().url)
		stored.expectWhole(after)
		after.run(jobs.Job{Session: "mixed", Workspace: true, Code: "echo released >>workers.txt"}, jobs.OK, "")
		after.submit(jobs.Job{ID: "checked", Tests: []jobs.Test{{}}, Checker: &jobs.Checker{Code: "exit(1)"}}) // which the released worker would pass
		after.run(jobs.Job{Code: "echo later"}, jobs.OK, "later\n")
		stop(worker.process)
		after.submit(jobs.Job{ID: "between workers", Code: "echo waited"})
		f.worker(workerFlags...)
		after.expect("checked", jobs.CheckerError, "")
		after.expect("between workers", jobs.OK, "waited\n")
		after.run(jobs.Job{Session: "mixed", Workspace: true, Code: "cat workers.txt"}, jobs.OK, "released\n")
		stored.carryOn(after)
		after.verifyTrails("mayfly", oldCommand)
	})

	t.Run("the released command", func(t *testing.T) {
		server := spawn(t, "mayfly", nil, slices.Concat([]string{
			"serve", "--listen=127.0.0.1:0", "--data=" + t.TempDir(), "--config=" + write(t, "mayfly.yaml", upgradeConfig),
		}, workerFlags)...)
		useCommand(userOf(t, server.logged("serving")["url"].(string)), old)
	})

	t.Run("the released Python client passes its own tests", func(t *testing.T) {
		py := &python{dir: t.TempDir()}
		py.serve(t, "native", pythonConfig, pythonToken)
		py.env = append(py.env, "PYTHONPATH="+filepath.Join(old.Source, "clients/python/src"))
		// Two of them require that the client has all of the server's routes and fields.
		py.exec(t, "/usr/bin/python3", "-c", `
import sys, unittest
def each(suite):
    for test in suite:
        yield from each(test) if isinstance(test, unittest.TestSuite) else [test]
whole = ("test_every_route_has_a_method_in_both_clients", "test_every_document_has_the_servers_fields")
tests = [test for test in each(unittest.defaultTestLoader.discover(sys.argv[1])) if not test.id().endswith(whole)]
result = unittest.TextTestRunner().run(unittest.TestSuite(tests))
sys.exit(not result.wasSuccessful() or result.testsRun < 30)
`, filepath.Join(old.Source, "clients/python/tests"))
	})
}

func stop(p *process) {
	p.signal(syscall.SIGTERM)
	if code := p.wait(); code != 0 {
		p.t.Errorf("%s exits with %d", p.name, code)
	}
}

// useCommand takes a release's command through each of its uses of a server.
func useCommand(u user, old testenv.Release) {
	t, examples := u.t, filepath.Join(old.Source, "examples")
	t.Helper()
	files := map[string]string{
		"sum.py":      "print(sum(map(int, open('numbers.txt'))))\nopen('done.txt', 'w').write('done')\n",
		"fail.sh":     "echo failing; exit 3\n",
		"numbers.txt": "20\n22\n",
		"jobs.jsonl":  `{"code": "print(6 * 7)"}` + "\n" + `{"code": "print(input())", "tests": [{"stdin": "a", "expected": "b"}]}` + "\n",
		"suite.yaml": `
scenarios:
  - name: one call
    policy: watched
    fixtures:
      env: {KEY: <canary:key>}
      mocks: [{host: api.example, respond: {body: mocked}}]
    job: {code: "import urllib.request as r; print(r.urlopen('https://api.example/').read())"}
    expect: {stdout: mocked, calls: [{host: api.example, count: 1}]}
`,
	}
	for name, content := range files {
		must.Do(t, os.WriteFile(filepath.Join(u.dir, name), []byte(content), 0o600))
	}
	u.run(jobs.Job{ID: "first", Code: "echo first"}, jobs.OK, "first\n")
	u.submit(jobs.Job{ID: "held", Code: "echo risky"})
	u.cancelWhileRunning("cancelled")

	for _, step := range []struct {
		line, prints string
		code         int
	}{
		{"run sum.py --file numbers.txt --collect done.txt --timeout 1m", "42\n", 0},
		{"run fail.sh", "failing\n", 3},
		{"batch jobs.jsonl --timeout 1m", `"passed":false`, 0},
		{"eval " + examples + "/eval/samples.jsonl --problems " + examples + "/eval/problems.jsonl", "0.5000", 0},
		{"workspace put files numbers.txt", "", 0},
		{"run sum.py --session files --workspace --timeout 1m", "42\n", 0},
		{"workspace fork files copy", "", 0},
		{"workspace ls copy", "done.txt", 0},
		{"workspace get copy done.txt --stdout", "done", 0},
		{"workspace delete copy", "", 0},
		{"approve held --show --token " + upgradeApprover, "echo risky", 0},
		{"approve held --token " + upgradeApprover, "", 0},
		{"test suite.yaml", "1 passed, 0 failed", 0},
		{"replay first", "", 0},
		{"jobs --status cancelled", "cancelled", 0},
		{"workers", "python", 0},
		{"audit first", "submitter", 0},
	} {
		out, code := u.command(filepath.Join(old.Bin, "mayfly"), strings.Fields(step.line)...)
		if code != step.code || !strings.Contains(out, step.prints) {
			t.Errorf("mayfly %s exits with %d, and should with %d after printing %q:\n%s", step.line, code, step.code, step.prints, out)
		}
	}
	u.expect("held", jobs.OK, "risky\n")
	u.verifyTrails(filepath.Join(old.Bin, "mayfly"))
}
