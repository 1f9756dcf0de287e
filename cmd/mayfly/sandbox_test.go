package main

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// expect runs a command, and checks its exit code and its output.
func expect(t *testing.T, stdin string, code int, stdout string, args ...string) ended {
	t.Helper()
	got := mayfly(t, stdin, args...)
	if got.code != code || !strings.Contains(got.stdout, stdout) {
		t.Fatalf("%q: got %+v, want exit code %d and %q", args, got, code, stdout)
	}
	return got
}

func TestSandbox(t *testing.T) {
	s := startServer(t, "--backend=gvisor", "--runtime=", "--data="+t.TempDir())
	t.Setenv("MAYFLY_SERVER", s.url)
	t.Setenv("MAYFLY_IMAGE", "mayfly:latest") // of the nodes, and no twin of --image
	expect(t, "", 0, "demo\n", "sandbox", "create", "--id=demo", "--session=work")

	t.Run("exec", func(t *testing.T) {
		expect(t, "in\n", 3, "0 /tmp in <a 'b' $c> <>\n", "sandbox", "exec", "demo", "--user=root", "--cwd=/tmp", "--id=step", "--",
			"sh", "-c", `echo $(id -u) $PWD $(cat) "<$1>" "<$2>"; exit 3`, "sh", "a 'b' $c", "")
		expect(t, "in", 0, `"stdout":"in"`, "sandbox", "exec", "demo", "--json", "cat")
		expect(t, strings.Repeat("x", 3<<20), 0, "x", "sandbox", "exec", "demo", "--", "head", "-c1")
		expect(t, "", 124, "", "sandbox", "exec", "demo", "--timeout=1ms", "sleep", "200")
		expect(t, "", 126, "", "sandbox", "exec", "nowhere", "true")
		expect(t, "echo $((6 * 7))", 0, "42\n", "sandbox", "shell", "demo")
		wantAll(t, expect(t, "", 2, "", "replay", "step").stderr, "a step of live sandbox demo")
	})
	t.Run("cells", func(t *testing.T) {
		expect(t, "n = 6", 0, "", "run", "-", "--sandbox=demo", "--cell", "--language=python")
		expect(t, "n * 7", 0, "42\n", "run", "-", "--sandbox=demo", "--cell", "--language=python")
	})
	t.Run("batch", func(t *testing.T) {
		expect(t, `{"sandbox": "demo", "code": "print(6 * 7)"}`, 0, `"session":"work"`, "batch", "-")
	})
	t.Run("cp", testCopy)
	t.Run("shell", testShell)
	t.Run("cancel", func(t *testing.T) {
		sleeper := prepare(t, nil, "sandbox", "exec", "demo", "--id=slow", "--label=run=7", "sleep", "200").start(t)
		s.await(t, "slow", jobs.Running)
		expect(t, "", 1, "", "cancel")
		wantAll(t, expect(t, "", 0, "", "cancel", "--label=run=7").stderr, "cancelled 1 job")
		if got := sleeper.wait(); got.code != 130 {
			t.Errorf("the step ended with %+v", got)
		}
	})
	t.Run("life", func(t *testing.T) {
		expect(t, "kept", 0, "", "sandbox", "cp", "-", "demo:note")
		child := strings.TrimSpace(expect(t, "", 0, "", "sandbox", "fork", "demo").stdout)
		expect(t, "", 0, `"state":"paused"`, "sandbox", "pause", child, "--json")
		expect(t, "", 0, "forked from demo", "sandbox", "ls", "--state=paused")
		expect(t, "", 0, `"state":"running"`, "sandbox", "resume", child, "--json")
		expect(t, "", 0, "kept", "sandbox", "cp", child+":note", "-")
		expect(t, "", 1, "", "sandbox", "rm", "nowhere", "demo", child)
		wantAll(t, expect(t, "", 0, "", "sandbox", "ls").stderr, "no sandbox matches")
		expect(t, "", 0, "demo", "audit", child)
		expect(t, "", 0, "1 sound", "audit", child, "--verify")
	})
}

func testCopy(t *testing.T) {
	const odd = "a b'$(c)?#%\x1b"
	source, back := filepath.Join(t.TempDir(), "repo"), t.TempDir()
	must.Do(t, os.MkdirAll(filepath.Join(source, "sub", "empty"), 0o755), os.WriteFile(filepath.Join(source, "sub", odd), []byte("\xff"), 0o700),
		os.Symlink("sub/"+odd, filepath.Join(source, "inside")), os.Symlink("/etc/passwd", filepath.Join(source, "outside")))
	expect(t, "", 0, "", "sandbox", "cp", source, "demo:")
	wantAll(t, expect(t, "", 0, "", "sandbox", "cp", "demo:repo", back).stderr, "left out outside")
	if got := must.Get(os.ReadFile(filepath.Join(back, "repo", "inside"))); string(got) != "\xff" {
		t.Errorf("the link leads to %q", got)
	}
	if mode := must.Get(os.Stat(filepath.Join(back, "repo", "sub", odd))).Mode(); mode != 0o700 {
		t.Errorf("the file's mode is %v", mode)
	}
	must.Get(os.Stat(filepath.Join(back, "repo", "sub", "empty")))
	wantAll(t, expect(t, "", 1, "", "sandbox", "cp", "demo:repo/.", filepath.Join(back, "repo")).stderr, "--force")
	wantAll(t, expect(t, "", 1, "", "sandbox", "cp", "demo:absent", back).stderr, "absent", "no such file")
	wantAll(t, expect(t, "", 1, "", "sandbox", "cp", source, back).stderr, "ID:PATH")
}

func testShell(t *testing.T) {
	keyboard, tty, err := pty.Open()
	must.Do(t, err)
	defer keyboard.Close()
	must.Do(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 30, Cols: 100}))
	before := must.Get(term.GetState(int(keyboard.Fd())))
	shell := prepare(t, tty, "sandbox", "shell", "demo")
	shell.Stdout, shell.Stderr, shell.SysProcAttr = tty, tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	shell.start(t)
	tty.Close()
	defer time.AfterFunc(2*time.Minute, func() { _ = shell.Process.Kill() }).Stop() // which ends the reads below

	screen := bufio.NewReader(keyboard)
	answers := func(typed, wanted string) {
		t.Helper()
		must.Get(io.WriteString(keyboard, typed))
		for seen := ""; !strings.Contains(seen, wanted); {
			line, err := screen.ReadString('\n')
			seen += line
			if err != nil {
				t.Fatalf("after %q, the screen lacks %q: %q", typed, wanted, seen)
			}
		}
	}
	answers("stty size\n", "30 100")
	must.Do(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 10, Cols: 50}))
	answers(`until [ "$(stty size)" = "10 50" ]; do sleep 0.05; done; echo re''sized`+"\n", "resized")
	answers(`exec sh -c 'trap "exit 9" INT; echo as""leep; while sleep 0.1; do :; done'`+"\n", "asleep")
	must.Get(io.WriteString(keyboard, "\x03")) // it must reach the program, and not end the command
	_, _ = io.Copy(io.Discard, screen)         // until the command has closed the terminal
	if got := shell.wait(); got.code != 9 {
		t.Errorf("the shell ended with %+v", got)
	}
	if after := must.Get(term.GetState(int(keyboard.Fd()))); *after != *before {
		t.Error("the terminal was left in raw mode")
	}
}
