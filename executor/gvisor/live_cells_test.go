//go:build linux

package gvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// notebook runs the cells of one language in a sandbox.
type notebook struct {
	*testing.T
	box      stepBox
	language string
}

func (n notebook) start(job jobs.Job) *runningStep {
	job.Cell, job.Language = true, n.language
	return n.box.start(n.T, job, nil)
}

// ends matches a pattern against a cell's ending, the types of its displays, and its value after "=".
func (n notebook) ends(cell *runningStep, pattern string) *jobs.Result {
	n.Helper()
	result, err := cell.wait()
	parts := []string{ending(result, err)}
	for _, display := range result.Displays {
		parts = append(parts, fmt.Sprint(slices.Sorted(maps.Keys(display))))
	}
	got := strings.Join(parts, "")
	if result.Value != nil {
		got += "=" + *result.Value
	}
	if !regexp.MustCompile("(?s)^" + pattern + "$").MatchString(got) {
		n.Errorf("the cell ended as %.1500q, want %q", got, pattern)
	}
	return result
}

func (n notebook) gives(code, pattern string) *jobs.Result {
	n.Helper()
	return n.ends(n.start(jobs.Job{Code: code}), pattern)
}

// running returns a cell once it has printed "up".
func (n notebook) running(code string) *runningStep {
	n.Helper()
	cell := n.start(jobs.Job{Code: code})
	cell.await(n.T, "up")
	return cell
}

func (n notebook) interrupts(code, pattern string) {
	n.Helper()
	cell := n.running(code)
	must.Do(n.T, cell.controls().Signal("SIGINT"))
	n.ends(cell, pattern)
}

func (n notebook) cancels(code string) *jobs.Result {
	n.Helper()
	cell := n.running(code)
	cell.cancel()
	result, err := cell.wait()
	if !errors.Is(err, context.Canceled) {
		n.Errorf("a cancelled cell ended as %s", ending(result, err))
	}
	return result
}

func TestCells(t *testing.T) {
	e := stepExecutor(t, "javascript")
	box := openStepBox(t, e, executor.LiveSpec{Limits: jobs.Limits{MemoryMB: 512}}, "")
	t.Run("python", func(t *testing.T) { testPythonCells(notebook{t, box, "python"}) })
	t.Run("javascript", func(t *testing.T) { testNodeCells(notebook{t, box, "javascript"}) })
	t.Run("interpreters", func(t *testing.T) { testInterpreters(notebook{t, box, "python"}) })
	t.Run("restored", func(t *testing.T) { testRestoredCells(notebook{t, box, "python"}, e) })
	t.Run("tables and figures", func(t *testing.T) {
		tier.Slow(t)
		testRichCells(notebook{t, box, "python"})
	})
	t.Run("a cell that will not stop", func(t *testing.T) {
		tier.Slow(t)
		n := notebook{t, box, "python"}
		n.cancels("import signal, time; x = 1; signal.signal(2, signal.SIG_IGN); print('up'); time.sleep(900)")
		n.gives("'x' in dir()", "ok: it ran in a new interpreter.* gone=False")
	})
	notebook{t, box, "bash"}.gives("", "failed: bash has no cells.*")
}

func TestCellsOnIPythonAndALaterNode(t *testing.T) {
	tier.Slow(t)
	bin := filepath.Dir(testenv.Python(t, "3.13", "ipython", "pandas", "matplotlib-base", "nodejs=24"))
	languages := executor.DefaultLanguages()
	maps.DeleteFunc(languages, func(_ string, lang executor.Language) bool { return !lang.HasCells() })
	for _, lang := range languages {
		lang.Run[0], lang.Env["PATH"] = filepath.Join(bin, lang.Run[0]), bin+":/usr/bin:/bin"
	}
	box := openStepBox(t, executorOf(t, languages), executor.LiveSpec{}, "")
	testNodeCells(notebook{t, box, "javascript"})
	n := notebook{t, box, "python"}
	n.gives("!echo shell\n%matplotlib inline\nwords = !echo a\nwords", `ok: shell\n(Using [^\n]*\n)?=\['a'\]`)
	n.gives("from IPython.display import Markdown; Markdown('*a*')", `ok: \[text/markdown text/plain\]=<IPython.*`)
	n.gives("%nothing", "failed 1: .*UsageError: .*not found.\n")
	testPythonCells(n)
	testRichCells(n)
}

func testPythonCells(n notebook) {
	n.gives("import asyncio, os, pickle, subprocess, sys, time\nx = 40\ndef f(): return 1 / 0", "ok: ")
	n.gives("print('a'); os.system('echo b >&2'); await asyncio.sleep(0); x + 2", "ok: a\nb\n=42")
	n.gives("x;", "ok: ")
	n.gives("pickle.loads(pickle.dumps(f)) is f, asyncio.run(asyncio.sleep(0, 'é'))", `ok: =\(True, 'é'\)`)
	failed := n.gives("x = 41\nf()", `failed 1: Traceback [^\n]*\n  File "<[^\n]*line 2, in <module>\n    f\(\).*in f\n.*\nZeroDivisionError: division by zero\n`)
	if want := (jobs.Exception{Name: "ZeroDivisionError", Message: "division by zero", Traceback: failed.Stderr}); *cmp.Or(failed.Exception, new(jobs.Exception)) != want {
		n.Errorf("the exception is %+v", failed.Exception)
	}
	n.gives("x = (", `failed 1:   File "<.*SyntaxError: [^\n]*\n`)
	n.gives("exit(3)", "failed 3: .*SystemExit: 3\n")
	n.gives("sys.exit()", "ok: ")
	n.gives("class T:\n  def _repr_html_(self): return '<b>'\n  def __repr__(self): return 't'\ndisplay(1); T()", `ok: \[text/plain\]\[text/html text/plain\]=t`)
	n.gives("'é' * 100_000", `ok: ='é+\n\[... \d+ bytes left out ...\]\né+'`)
	n.gives("if os.fork(): os.wait()\n1", "ok: =1")

	given := jobs.Job{Code: "os.environ['B'] = 'set'; input(), os.getenv('A'), sys.argv[1:], os.getcwd()", Cwd: "/tmp"}
	given.Stdin, given.Env, given.Args = "one\n"+strings.Repeat("unread", 50_000), map[string]string{"A": "a"}, []string{"arg"}
	n.ends(n.start(given), `ok: =\('one', 'a', \['arg'\], '/tmp'\)`)
	n.gives("sys.stdin.read(), os.getenv('A'), os.getenv('B'), os.getcwd()", `ok: =\('', None, 'set', '/workspace'\)`)
	asking := n.start(jobs.Job{Code: "input('up')", Interactive: true})
	asking.await(n.T, "up")
	must.Get(io.WriteString(asking.controls(), "late\n"))
	n.ends(asking, "ok: up='late'")

	n.gives("server = subprocess.Popen(['sleep', '900'])", "ok: ")
	n.interrupts("print('up')\nwhile True: pass", "failed 1: up.*KeyboardInterrupt\n")
	n.interrupts("print('up'); await asyncio.sleep(900); x = 0", "failed 1: up.*KeyboardInterrupt\n")
	// As when the signal comes just before the call, this read goes on with the handler yet to run.
	n.interrupts("import signal; signal.siginterrupt(2, False); print('up'); os.read(os.pipe()[0], 1)", "failed 1: up.*KeyboardInterrupt\n")
	n.cancels("child = subprocess.Popen('trap \"\" INT; echo; sleep 900', shell=True, stdout=subprocess.PIPE)\n" +
		"child.stdout.readline(); print('up'); time.sleep(900)")
	n.ends(n.start(jobs.Job{Code: "while True: pass", Limits: jobs.Limits{CPUMS: 100}}), "timeout: .*cpu_ms.; it was interrupted, and its variables are kept.*")
	n.gives("await asyncio.sleep(0); x, child.wait(), server.poll()", `ok: =\(41, -9, None\)`)
}

func testRichCells(n notebook) {
	table := n.gives("import pandas; pandas.DataFrame({'a': [7]})", `ok: \[text/html text/plain\]=   a\n0  7`)
	figure := n.gives("import matplotlib.pyplot as plt; plt.plot([1]); plt.show(); plt.plot([2]);", `ok: .*\[image/png\]\[image/png\]`)
	if !n.Failed() && (!strings.Contains(table.Displays[0]["text/html"], "<td>7</td>") || !strings.HasPrefix(figure.Displays[0]["image/png"], "iVBORw0KGgo")) {
		n.Errorf("the displays are %.200v and %.200v", table.Displays, figure.Displays)
	}
	n.gives("plt.plot([3]); plt.gcf()", `ok: \[image/png text/plain\]=<Figure .*`)
	n.gives("pass", "ok: ")
}

func testNodeCells(n notebook) {
	n.gives("const x = 1; function f() { throw new RangeError('no') }", "ok: ")
	n.gives("const x = await Promise.resolve(41); require('child_process').execSync('echo a', {stdio: 'inherit'}); [x + 1, 2n]", `ok: a\n=\[ 42, 2n \]`)
	n.gives("import fs, { readFileSync as read } from 'fs'\nimport * as os from 'os'\n'import(x)' + (await import('path')).sep + os.EOL.length", `ok: ='import\(x\)/1'`)
	n.gives("new Promise((done) => setTimeout(done, 1, null))", "ok: =null")
	failed := n.gives("\nf()", `failed 1: RangeError: no\n    at f \(cell-1:1:35\)\n    at cell-5:2:1\n`)
	if e := cmp.Or(failed.Exception, new(jobs.Exception)); e.Name != "RangeError" || e.Message != "no" {
		n.Errorf("the exception is %+v", e)
	}
	n.gives("1;\nlet ()x", "failed 1: SyntaxError: [^\n]*\n    at cell-6:2:7\n")
	n.gives("await null; throw 'text'", "failed 1: Uncaught 'text'\n")
	n.gives("display(1); ({[Symbol.for('Jupyter.display')]: () => ({'text/html': '<b>'})})", `ok: \[text/plain\]\[text/html text/plain\]=.*`)

	given := jobs.Job{Code: "[read(0, 'utf8'), process.env.A, process.argv[2], process.cwd()].join()", Cwd: "/tmp"}
	given.Stdin, given.Env, given.Args = "in", map[string]string{"A": "a"}, []string{"arg"}
	n.ends(n.start(given), "ok: ='in,a,arg,/tmp'")
	n.ends(n.start(jobs.Job{Code: "process.stdin.on('data', (data) => console.log(`${data}`)); process.env.A", Stdin: "again"}), "ok: again\n")

	for _, code := range []string{"for (;;);", "await null; for (;;);", "await new Promise(() => {})", "await new Promise(() => setTimeout(() => { for (;;); }))"} {
		n.interrupts("console.log('up'); "+code, "failed 1: up\nInterrupted\n")
	}
	n.cancels("require('child_process').execSync('echo up; sleep 900', {stdio: 'inherit'})")
	n.gives("await new Promise((done) => setTimeout(done, 1)); x", "ok: =41")
}

func testInterpreters(n notebook) {
	n.gives("mine = 1", "ok: ")
	n.ends(n.start(jobs.Job{Code: "import os; 'mine' in dir(), os.getuid()", User: "root"}), `ok: =\(False, 0\)`)
	other := func(code, pattern string) { n.ends(n.start(jobs.Job{Code: code, Context: "other"}), pattern) }
	other("import os; its = 1; 'mine' in dir()", "ok: =False")
	other("os._exit(4)", "failed 4: its interpreter has ended, so its variables are gone")
	other("'its' in dir()", "ok: it ran in a new interpreter.* gone=False")

	first := n.start(jobs.Job{Code: "input('up'); mine += 1", Interactive: true})
	first.await(n.T, "up")
	n.ends(n.start(jobs.Job{Code: "mine = 0", Limits: jobs.Limits{TimeoutMS: 50}}), "timeout: .*; it never ran, since an earlier cell still did")
	second := n.start(jobs.Job{Code: "mine"})
	second.controls()
	must.Get(io.WriteString(first.controls(), "\n"))
	n.ends(second, "ok: =2")
	n.ends(first, "ok: up")

	flood := n.ends(n.start(jobs.Job{Code: "display('x' * 5000); display(1); mine", Limits: jobs.Limits{CollectBytes: 1000}}), `ok: \[text/plain\]=2`)
	if len(flood.FilesOmitted) != 1 || flood.FilesOmitted[0].Path != "display 1" {
		n.Errorf("it left out %+v", flood.FilesOmitted)
	}
	if many := n.gives("for i in range(500): display(i)", "ok: .*"); len(many.Displays) != jobs.MaxDisplays {
		n.Errorf("it has %d displays", len(many.Displays))
	}
}

func testRestoredCells(n notebook, e *executor.Executor) {
	node := notebook{n.T, n.box, "javascript"}
	node.gives("const kept = Math.random() < 1", "ok: ")
	n.gives("import random, secrets, time", "ok: ")
	endless := n.running("print('up'); time.sleep(900)")
	dir := n.TempDir()
	must.Do(n.T, n.box.Checkpoint(n.Context(), dir, false))
	endless.cancel()
	n.ends(endless, "error: context canceled")

	copied := notebook{n.T, openStepBox(n.T, e, executor.LiveSpec{Limits: jobs.Limits{MemoryMB: 512}}, dir), "python"}
	copied.ends(copied.start(jobs.Job{Limits: jobs.Limits{TimeoutMS: 50}}), "timeout: .*it never ran.*")
	copiedNode := notebook{n.T, copied.box, "javascript"}
	same := func(a, b notebook, code string) bool {
		values := [2]*string{a.gives(code, "ok: =.*").Value, b.gives(code, "ok: =.*").Value}
		return !n.Failed() && *values[0] == *values[1]
	}
	if !same(n, copied, "random.random()") || same(n, copied, "secrets.token_hex()") || !same(node, copiedNode, "kept && Math.random()") {
		n.Error("the copy's generators are not as the manual says")
	}
}
