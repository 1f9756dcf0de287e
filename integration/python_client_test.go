package integration

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
)

const pythonToken = "a-token-for-the-python-client"

const pythonConfig = `
tenants:
  python:
    tokens: [{name: ci, token: ` + pythonToken + `}, {name: lead, token: ` + pythonToken + `-approver, role: approver}]
    policies: [default, one-job, guarded]
    fixtures: true
policies:
  default: {}
  one-job: {quota: {jobs: 1}}
  guarded: {block: [DROP DATABASE], approve: [risky]}
`

func TestPythonClient(t *testing.T) {
	t.Parallel()
	py := installPythonClient(t)
	live := *py // only gVisor has live sandboxes
	py.serve(t, "native", pythonConfig, pythonToken)
	live.serve(t, "gvisor", pythonConfig, pythonToken)

	t.Run("package", func(t *testing.T) {
		where := py.run(t, "-c", "import importlib.resources as r; print((r.files('mayfly') / 'py.typed').resolve(strict=True))")
		if !strings.HasPrefix(where, must.Get(filepath.EvalSymlinks(py.dir))) {
			t.Errorf("the package is not the wheel's: %s", where)
		}
	})
	t.Run("tests", func(t *testing.T) {
		tests := must.Get(filepath.Abs("../clients/python/tests"))
		for _, file := range must.Get(filepath.Glob(tests + "/test_*.py")) {
			t.Run(filepath.Base(file), func(t *testing.T) {
				py := py
				if filepath.Base(file) == "test_sandbox.py" {
					py = &live
				}
				py.run(t, "-m", "unittest", "discover", "--start-directory="+tests, "--pattern="+filepath.Base(file))
			})
		}
	})
	t.Run("documents", func(t *testing.T) {
		live.runsExamplesOf(t, "clients/python/README.md")
	})
	t.Run("agent-loop", py.agentLoop)
	t.Run("pipeline", py.pipeline)
}

// TestInspect gives the client's wheel to a Python that has Inspect, which must find the
// provider by its entry point.
func TestInspect(t *testing.T) {
	t.Parallel()
	interpreter := os.Getenv("MAYFLY_TEST_INSPECT")
	if interpreter == "" {
		t.Skip("needs Inspect, which the tests do not install; set MAYFLY_TEST_INSPECT to a Python that has inspect_ai and pytest")
	}
	py, image := installPythonClient(t), testenv.NewImageRegistry(t).Push(t, "task:1", testenv.Image{From: "mayfly-bash:latest"})
	py.serve(t, "gvisor", fmt.Sprintf("policies: {default: {images: [%q]}}", image), "")
	packages := py.run(t, "-c", "import sysconfig; print(sysconfig.get_path('purelib'), end='')")
	py.interpreter, py.env = interpreter, append(py.env, "PYTHONPATH="+packages, "INSPECT_DISPLAY=none", "TASK_IMAGE="+image)

	t.Run("checks", func(t *testing.T) {
		tests := must.Get(filepath.Abs("../clients/python/tests"))
		t.Log(py.run(t, "-m", "unittest", "discover", "--start-directory="+tests, "--pattern=inspect_checks.py"))
	})
	t.Run("documents", func(t *testing.T) { py.runsExamplesOf(t, "docs/inspect.md") })
}

// python is a fresh virtual environment that has the client's wheel, and the host's httpx.
type python struct {
	dir         string
	env         []string
	interpreter string // in place of the environment's own
}

func installPythonClient(t *testing.T) *python {
	t.Helper()
	tier.Needs(t, "a virtual environment and real sandboxes")
	py, source, wheels := &python{dir: t.TempDir()}, t.TempDir(), t.TempDir()
	if err := os.CopyFS(source, os.DirFS("../clients/python")); err != nil { // a build litters its folder
		t.Fatal(err)
	}
	py.exec(t, "/usr/bin/python3", "-m", "venv", "--system-site-packages", "--without-pip", py.dir)
	py.run(t, "-m", "pip", "--isolated", "wheel", "--no-index", "--no-deps", "--no-build-isolation", "--wheel-dir="+wheels, source)
	py.run(t, "-m", "pip", "--isolated", "install", "--no-index", "--ignore-installed", "--no-deps", "--find-links="+wheels, "mayfly")
	return py
}

// serve starts the server that the environment's programs use from now on.
func (py *python) serve(t *testing.T, backend, config, token string) {
	t.Helper()
	server := spawn(t, "mayfly", nil, "serve", "--backend="+backend, "--listen=127.0.0.1:0", "--slots=4",
		"--data="+t.TempDir(), "--config="+write(t, "mayfly.yaml", config))
	py.env = []string{"MAYFLY_SERVER=" + server.logged("serving")["url"].(string), "MAYFLY_TOKEN=" + token}
}

func (py *python) run(t *testing.T, args ...string) (stdout string) {
	t.Helper()
	return py.exec(t, cmp.Or(py.interpreter, filepath.Join(py.dir, "bin", "python")), args...)
}

// exec runs a program that sees none of the caller's variables.
func (py *python) exec(t *testing.T, name string, args ...string) (stdout string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append([]string{"PATH=/usr/bin:/bin", "HOME=" + py.dir, "PYTHONDONTWRITEBYTECODE=1"}, py.env...)
	cmd.Dir, cmd.Stderr = py.dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", args, err, out, &stderr)
	}
	return string(out)
}

func (py *python) runsExamplesOf(t *testing.T, page string) {
	examples := slices.DeleteFunc(parsePage(page, repositoryFile(page)).blocks, func(b block) bool { return b.language != "python" })
	if len(examples) == 0 {
		t.Errorf("%s has no program", page)
	}
	for _, example := range examples {
		if example.output == nil {
			t.Errorf("%s:%d: the program's output is not shown", page, example.line)
		} else if got := py.run(t, "-c", example.text); strings.TrimLeft(got, "\n") != *example.output { // Inspect starts with an empty line
			t.Errorf("%s:%d: the program is shown to print %q, but prints %q", page, example.line, *example.output, got)
		}
	}
}
