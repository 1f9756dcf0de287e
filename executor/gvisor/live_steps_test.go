//go:build linux

package gvisor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// stepExecutor returns one with some of the built-in languages, and no pool.
func stepExecutor(t testing.TB, names ...string) *executor.Executor {
	t.Helper()
	known, languages := executor.DefaultLanguages(), map[string]executor.Language{}
	known["greeting"] = executor.Language{
		File: "name", Run: []string{"sh", "-c", executor.SetupDir + "/greet"}, // which cannot be told where its source is
		Setup: `mkdir bin; printf '#!/bin/sh\necho hello $(cat name); rm name' >bin/greet; chmod +x bin/greet; ln -s bin/greet greet`,
	}
	for _, name := range append(names, "bash", "python") {
		languages[name] = known[name]
	}
	return executorOf(t, languages)
}

func executorOf(t testing.TB, languages map[string]executor.Language) *executor.Executor {
	t.Helper()
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	e, err := executor.New(t.Context(), executor.Config{Backend: open(t, Config{}), Languages: languages, Warm: -1, Logger: log})
	must.Do(t, err)
	var maintaining sync.WaitGroup
	maintaining.Go(func() { e.Maintain(t.Context()) })
	t.Cleanup(maintaining.Wait)
	return e
}

// stepBox is a live sandbox under test.
type stepBox struct{ *executor.Live }

func openStepBox(t testing.TB, e *executor.Executor, spec executor.LiveSpec, checkpoint string) stepBox {
	t.Helper()
	spec.ID, spec.Limits = cmp.Or(spec.ID, jobs.NewID()), spec.Limits.Or(jobs.DefaultSandboxLimits())
	live, err := e.OpenLive(t.Context(), spec, checkpoint)
	must.Do(t, err)
	t.Cleanup(func() { must.Do(t, live.Destroy(context.Background())) })
	return stepBox{live}
}

// runningStep is a step that a test can watch and control.
type runningStep struct {
	controls func() executor.Controls
	cancel   func()
	wait     func() (*jobs.Result, error)

	mu      sync.Mutex
	changed sync.Cond
	stdout  []byte
	ended   bool
}

// start takes bash for a job that names no language.
func (b stepBox) start(t testing.TB, job jobs.Job, proxy executor.Proxy) *runningStep {
	job.Language, job.CompileLimits = cmp.Or(job.Language, "bash"), jobs.Limits{TimeoutMS: 120_000}
	job.Limits = job.Limits.Or(jobs.DefaultSandboxLimits())
	ctx, cancel := context.WithCancel(t.Context())
	started := make(chan executor.Controls, 1)
	s := &runningStep{cancel: cancel, controls: sync.OnceValue(func() executor.Controls { return <-started })}
	s.changed.L = &s.mu
	s.wait = sync.OnceValues(func() (*jobs.Result, error) {
		defer close(started)
		defer s.update(func() { s.ended = true })
		return b.Run(ctx, must.Get(jobs.Resolve(&job)), executor.StepOptions{
			Proxy:   proxy,
			OnStart: func(c executor.Controls) { started <- c },
			Tap: func(stream executor.Stream, kept []byte) {
				if stream == executor.Stdout {
					s.update(func() { s.stdout = kept })
				}
			},
		})
	})
	go s.wait() //nolint:errcheck // the test asks again
	return s
}

func (s *runningStep) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// await returns once the step has printed a text.
func (s *runningStep) await(t testing.TB, text string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for !bytes.Contains(s.stdout, []byte(text)) {
		if s.ended {
			t.Fatalf("the step ended with %q, and without %q", s.stdout, text)
		}
		s.changed.Wait()
	}
}

// ending sums up a result: its status, how it exited, its reason and its output.
func ending(result *jobs.Result, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	text := string(result.Status)
	if result.Signal != nil {
		text += " " + *result.Signal
	} else if result.ExitCode != nil && *result.ExitCode != 0 {
		text += fmt.Sprint(" ", *result.ExitCode)
	}
	return text + ": " + result.Reason + result.Stdout + result.Stderr
}

func (s *runningStep) expect(t testing.TB, want string) *jobs.Result {
	t.Helper()
	result, err := s.wait()
	if got := ending(result, err); got != want {
		t.Errorf("the step ended as %.2000q, want %q", got, want)
	}
	return result
}

func (b stepBox) expect(t testing.TB, job jobs.Job, want string) *jobs.Result {
	t.Helper()
	return b.start(t, job, nil).expect(t, want)
}

// sleepers prints the argument of each sleep that runs.
const sleepers = `for p in /proc/[0-9]*; do mapfile -d '' a <$p/cmdline; [[ $a != sleep ]] || echo ${a[1]}; done 2>/dev/null`

// sleepInBackground returns once a sleep runs in a session of its own, with no parent but PID 1.
func sleepInBackground(seconds int) string {
	return fmt.Sprintf("(setsid sleep %d &); until [[ $(%s) == *%[1]d* ]]; do :; done\n", seconds, sleepers)
}

func TestLiveSteps(t *testing.T) {
	e := stepExecutor(t, "javascript", "c", "greeting")
	spec := executor.LiveSpec{ID: "box-1", Env: map[string]string{"A": "box", "B": "box"}, Limits: jobs.Limits{MemoryMB: 256, Pids: 64}}
	box := openStepBox(t, e, spec, "")
	for name, test := range map[string]func(*testing.T, stepBox){
		"endings": testStepEndings, "languages": testStepLanguages, "collect": testStepCollect, "limits": testStepLimits,
		"controls": testStepControls, "terminal": testStepTerminal, "at once": testStepsAtOnce,
		"files": testLiveFiles, "watch": testLiveWatch, "ports": testLivePorts,
	} {
		t.Run(name, func(t *testing.T) { test(t, box) })
	}
}

func testStepEndings(t *testing.T, box stepBox) {
	for _, c := range []struct {
		job  jobs.Job
		want string
	}{
		{jobs.Job{Code: `echo $(id -un) $HOME $PWD $HOSTNAME; touch ~/a /tmp/a`}, "ok: user /home/user /workspace box-1\n"},
		{jobs.Job{Code: `echo $(id -u) $PWD`, User: "root", Cwd: "/etc"}, "ok: 0 /etc\n"},
		{jobs.Job{Code: `id -u; id -G`, User: "4321:77"}, "ok: 4321\n77\n"},
		{jobs.Job{Code: `echo "$A $B $2"; cat`, Env: map[string]string{"B": "job"}, Args: []string{"x", "y z"}, Stdin: "in"}, "ok: box job y z\nin"},
		{jobs.Job{Code: `wc -c`, Stdin: strings.Repeat("x", 1<<20)}, "ok: 1048576\n"},
		{jobs.Job{Code: `exit 0`, Stdin: strings.Repeat("x", 1<<20)}, "ok: "},
		{jobs.Job{Code: `echo out >/dev/stdout; echo err >/dev/stderr; exit 3`}, "failed 3: out\nerr\n"},
		{jobs.Job{Code: `kill -9 $$`}, "failed SIGKILL: "},
		{jobs.Job{Code: `seq 100000`, Limits: jobs.Limits{OutputBytes: 4}}, "ok: 1\n2\n"},
		{jobs.Job{Code: `kill 1; kill -INT 1; cat /proc/1/environ 2>/dev/null`, User: "root"}, "failed 1: "},
		{jobs.Job{User: "nemo"}, `failed: the sandbox has no user "nemo"`},
		{jobs.Job{Cwd: "missing"}, "failed: cannot start in /workspace/missing (cwd): no such file or directory"},
		{jobs.Job{Files: []jobs.File{{Path: "f"}}, Cwd: "/etc"}, "failed: write the job's files: open /etc/f: permission denied"},
		{jobs.Job{Code: `echo new:x:2000:2000::/tmp:/bin/sh >>/etc/passwd; echo crew:x:2001:new >>/etc/group; mkdir -m 700 /closed`, User: "root"}, "ok: "},
		{jobs.Job{Code: `id -G`, User: "new"}, "ok: 2000 2001\n"},
		{jobs.Job{Cwd: "/closed"}, "failed: user cannot start bash in /closed: permission denied"},
	} {
		box.expect(t, c.job, c.want)
	}
}

func testStepLanguages(t *testing.T, box stepBox) {
	box.expect(t, jobs.Job{Code: `mkdir code; cd code; echo X=1 >mine.py; echo 'exports.x=2' >mine.js; echo '#define X 3' >mine.h; echo keep >main`}, "ok: ")
	for _, c := range []struct{ language, code, want string }{
		{"python", "import sys; sys.dont_write_bytecode = True; import mine, os; print(mine.X, len(os.listdir()))", "ok: 1 4\n"},
		{"python", "import resource; print(resource.getrlimit(resource.RLIMIT_STACK)[0] >> 20)", "ok: 1024\n"},
		{"greeting", "you", "ok: hello you\n"},
		{"cobol", "", `failed: the sandbox's node has no language "cobol"`},
		{"javascript", "console.log(require('./mine').x + '', require('fs').readdirSync('.').length + '')", "ok: 2 4\n"},
		{"python", "print(open(__file__).read(5))", "ok: print\n"},
		{"c", "#include <stdio.h>\n#include \"mine.h\"\nint main() { char s[5]; puts(fgets(s, 5, fopen(\"main\", \"r\"))); return X; }", "failed 3: keep\n"},
	} {
		box.expect(t, jobs.Job{Language: c.language, Code: c.code, Cwd: "code"}, c.want)
	}
	result, err := box.start(t, jobs.Job{Language: "c", Code: "nonsense"}, nil).wait()
	if err != nil || result.Status != jobs.CompileError || !strings.HasPrefix(result.Stderr, "main.c:1") {
		t.Errorf("a program that does not compile ended as %q", ending(result, err))
	}
	// A step's files are removed just after its result is known.
	box.expect(t, jobs.Job{Code: `until [[ $(ls -A) != *mayfly* ]]; do :; done; ls -A`, Cwd: "code"}, "ok: main\nmine.h\nmine.js\nmine.py\n")
	if tier.Also(t, "a plot") {
		result := box.expect(t, jobs.Job{Language: "python", Code: "import matplotlib.pyplot as p; p.plot([1, 2]); p.show()"}, "ok: ")
		if len(result.Files) != 1 || result.Files[0].Path != "plot-1.png" {
			t.Errorf("the plot came as %d files", len(result.Files))
		}
	}
}

func testStepCollect(t *testing.T, box stepBox) {
	box.expect(t, jobs.Job{Code: `mkdir -m 777 out; echo secret >out/closed.txt; chmod 600 out/closed.txt`, User: "root"}, "ok: ")
	result := box.expect(t, jobs.Job{
		Code: `cp in/given.txt copy.txt; echo t >/tmp/t.out; ln -s /etc/passwd link.txt; seq 100 >long.txt`, Cwd: "out",
		Files: []jobs.File{{Path: "in/given.txt", Content: "given"}}, Collect: []string{"*.txt", "/tmp/*.out"}, Limits: jobs.Limits{CollectBytes: 100},
	}, "ok: ")
	var got []string
	for _, file := range result.Files {
		got = append(got, file.Path+"="+string(file.Bytes()))
	}
	for _, omission := range result.FilesOmitted {
		got = append(got, "no "+omission.Path)
	}
	if want := "copy.txt=given,/tmp/t.out=t\n,no closed.txt,no link.txt,no long.txt"; strings.Join(got, ",") != want {
		t.Errorf("collected %q, want %q", got, want)
	}
}

func testStepLimits(t *testing.T, box stepBox) {
	// It writes after its step has ended, and would die of SIGPIPE before it slept.
	box.expect(t, jobs.Job{Code: `mkfifo /tmp/go; (read </tmp/go; seq 100000 && exec sleep 7001) &`}, "ok: ")
	box.expect(t, jobs.Job{Code: `echo >/tmp/go; until [[ $(` + sleepers + `) ]]; do :; done`}, "ok: ")

	cancelled := box.start(t, jobs.Job{Code: sleepInBackground(7002) + "echo ready; sleep 7003"}, nil)
	cancelled.await(t, "ready")
	cancelled.cancel()
	if result, err := cancelled.wait(); !errors.Is(err, context.Canceled) || result.Stdout != "ready\n" {
		t.Errorf("a cancelled step ended with %q and %v", result.Stdout, err)
	}
	box.expect(t, jobs.Job{Code: `(setsid sleep 7004 &); sleep 7005`, Limits: jobs.Limits{TimeoutMS: 200}},
		"timeout: the program ran for more than 200 ms (limits.timeout_ms)")
	spun := box.expect(t, jobs.Job{Code: `(setsid bash -c 'while :; do :; done' &); sleep 7006`, Limits: jobs.Limits{CPUMS: 100}},
		"timeout: the program used more than 100 ms of CPU time (limits.cpu_ms)")
	if spun.Usage.CPUMS < 100 {
		t.Errorf("it used %d ms", spun.Usage.CPUMS)
	}
	box.expect(t, jobs.Job{Language: "python", Code: "import time\nall = [b'x' * (1 << 20) for _ in range(280)]; time.sleep(60)"},
		"out_of_memory: the program needed more than 256 MiB of memory (limits.memory_mb)")
	if tier.Also(t, "a fork bomb") {
		box.expect(t, jobs.Job{Language: "python", Limits: jobs.Limits{TimeoutMS: 2000}, Code: "import os\nwhile True:\n try: os.fork() or os.setsid()\n except OSError: pass"},
			"timeout: the program ran for more than 2000 ms (limits.timeout_ms)")
	}
	box.expect(t, jobs.Job{Code: sleepers}, "ok: 7001\n")
}

func testStepControls(t *testing.T, box stepBox) {
	step := box.start(t, jobs.Job{Code: `while read line; do echo got $line; done`, Interactive: true, Stdin: "one\n"}, nil)
	step.await(t, "got one")
	must.Get(io.WriteString(step.controls(), "two\n"))
	if err := step.controls().Resize(jobs.Terminal{Cols: 1, Rows: 1}); !errors.Is(err, executor.ErrNoTerminal) {
		t.Errorf("resizing no terminal: %v", err)
	}
	must.Do(t, step.controls().Close())
	step.expect(t, "ok: got one\ngot two\n")
	if _, err := step.controls().Write([]byte("x")); !errors.Is(err, executor.ErrStepEnded) {
		t.Errorf("writing after the end: %v", err)
	}

	// The shell outlasts the signal, and its child does not.
	step = box.start(t, jobs.Job{Code: `trap : INT; bash -c 'echo ready; exec sleep 7010'; echo $?`}, nil)
	step.await(t, "ready")
	if _, err := step.controls().Write([]byte("x")); !errors.Is(err, executor.ErrInputClosed) {
		t.Errorf("writing to a closed input: %v", err)
	}
	must.Do(t, step.controls().Signal("SIGINT"))
	step.expect(t, "ok: ready\n130\n")
}

func testStepTerminal(t *testing.T, box stepBox) {
	step := box.start(t, jobs.Job{Code: `exec bash --norc`, Terminal: &jobs.Terminal{Cols: 100, Rows: 30}}, nil)
	press := func(keys string) { must.Get(io.WriteString(step.controls(), keys)) }
	press("stty size </dev/tty; echo $TERM\n")
	step.await(t, "30 100\r\nxterm-256color\r\n")
	press(`python3 -c 'import os, signal as s; s.pthread_sigmask(s.SIG_BLOCK, [s.SIGWINCH]); print(6 * 7); s.sigwait([s.SIGWINCH]); print(*os.get_terminal_size()); input()'` + "\n")
	step.await(t, "42\r\n")
	must.Do(t, step.controls().Resize(jobs.Terminal{Cols: 55, Rows: 11}))
	step.await(t, "55 11\r\n")
	press("\x03")
	step.await(t, "KeyboardInterrupt")
	press("exit 7\n")
	if got := ending(step.wait()); !strings.HasPrefix(got, "failed 7: ") || strings.Contains(got, "job control") {
		t.Errorf("the shell ended as %q", got)
	}
}

func testStepsAtOnce(t *testing.T, box stepBox) {
	// Neither input that is not read nor a download that is not read holds the others up.
	stuck := box.start(t, jobs.Job{Code: `head -c 4000000 /dev/zero >/tmp/big; echo ready; sleep 7020`, Stdin: strings.Repeat("x", 4<<20)}, nil)
	stuck.await(t, "ready")
	download, _, err := box.Files("").Open(t.Context(), "/tmp/big")
	must.Do(t, err)
	defer download.Close()
	var steps []*runningStep
	for i := range 16 {
		steps = append(steps, box.start(t, jobs.Job{Code: fmt.Sprint("echo ready; read; echo ", i), Interactive: true}, nil))
	}
	for _, step := range steps {
		step.await(t, "ready")
	}
	for i, step := range steps {
		must.Do(t, step.controls().Close())
		step.expect(t, fmt.Sprintf("ok: ready\n%d\n", i))
	}
	stuck.cancel()
	stuck.expect(t, "error: context canceled")
}

func TestAJobWithAUserHasALiveSandboxToItself(t *testing.T) {
	e := stepExecutor(t, "c")
	for _, c := range []struct {
		job  jobs.Job
		want string
	}{
		{jobs.Job{Language: "bash", User: "root", Code: `mkdir /usr/made && id -u`}, "ok: 0\n"},
		{jobs.Job{Language: "bash", Cwd: "/usr/made"}, "failed: cannot start in /usr/made (cwd): no such file or directory"},
		{jobs.Job{Language: "c", Cwd: "/tmp", Code: "#include <unistd.h>\nint main() { char s[9]; write(1, getcwd(s, 9), 4); }"}, "ok: /tmp"},
	} {
		c.job.Limits.TimeoutMS, c.job.CompileLimits.TimeoutMS = 60_000, 60_000
		if got := ending(e.Run(t.Context(), &c.job)); got != c.want {
			t.Errorf("the job ended as %q, want %q", got, c.want)
		}
	}
}

func BenchmarkLiveStep(b *testing.B) {
	box := openStepBox(b, stepExecutor(b), executor.LiveSpec{}, "")
	for b.Loop() {
		box.expect(b, jobs.Job{Code: "true"}, "ok: ")
	}
}
