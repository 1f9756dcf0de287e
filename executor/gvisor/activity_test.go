//go:build linux

package gvisor

import (
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// observe returns a recorded job's result, and its entries as text.
func (p python) observe(t testing.TB, job jobs.Job) (result *jobs.Result, entries []string) {
	t.Helper()
	job.Record, job.Limits = true, job.Limits.Or(jobs.Limits{TimeoutMS: 120_000})
	result, err := p.exec.RunWith(t.Context(), must.Get(jobs.Resolve(&job)), executor.RunOptions{Owner: "tenant", Observer: func(seen jobs.Activity) {
		if entry, matters := seen.Fold(); matters && !slices.Contains(entries, entry.String()) {
			entries = append(entries, entry.String())
		}
	}})
	must.Do(t, err)
	return result, entries
}

func TestActivityNamesWhatWasReallyUsed(t *testing.T) {
	cases := []struct{ code, want string }{
		{`open("plain").read()`, "read /workspace/plain"},
		{`os.symlink("linked", "/workspace/l"); open("l")`, "read /workspace/linked"},
		{`os.symlink("/workspace/d", "/tmp/d"); os.unlink("/tmp/d/unlinked")`, "delete /workspace/d/unlinked"},
		{`os.open("../relative", os.O_RDONLY, dir_fd=os.open("d", os.O_PATH))`, "read /workspace/relative"},
		{`open(f"/proc/self/fd/{os.open('reopened', os.O_PATH)}")`, "read /workspace/reopened"},
		{`os.link("hard", "h"); assert open("h").read() == "x"`, "read /workspace/hard (by link)"},
		{`os.rename("moved", "m"); assert open("m").read() == "x"`, "read /workspace/moved (by rename)"},
		{`os.replace("m", "replaced")`, "write /workspace/replaced (by rename)"},
		{`os.truncate("cut", 0); assert not os.stat("cut").st_size`, "write /workspace/cut"},
		{`os.open("emptied", os.O_RDONLY | os.O_TRUNC)`, "write /workspace/emptied"},
		{`os.chmod("mode", 0o4711); assert os.stat("mode").st_mode & 0o7777 == 0o4711`, "write /workspace/mode (by chmod)"},
		{`os.mkdir("new/"); os.rmdir("new")`, "delete /workspace/new/"},
		{`os.mkfifo("fifo")`, "write /workspace/fifo"},
		{`os.listdir("d")`, "read /workspace/d/"},
		{`fails(open, "/root/.ssh/absent")`, "read /root/.ssh/absent (failed with "},
		{`fails(open, "/etc/passwd", "w")`, "write /etc/passwd (failed with "},
		{`open("/proc/self/environ")`, "/environ"},
		{`subprocess.run(["/bin/sh", "-c", "read x < in_child"])`, "read /workspace/in_child"},
		{`subprocess.run(["/bin/true", "a b"])`, "/true: /bin/true a b"},
		{`os.fork() or os.execve(os.open("/bin/false", os.O_PATH), ["disguised"], {}); os.wait()`, "/false: disguised"},
		{`open("s", "w").write("#!/bin/echo -n\n"); os.chmod("s", 0o755); assert subprocess.check_output(["./s", "a"]) == b"./s a"`, "/echo: /bin/echo -n ./s a"},
		{`fails(open, "/proc/self/root/workspace//d/behind")`, "read /workspace/d/behind (failed with ENOENT)"},
		{`os.symlink("/tmp/d/no/key", "dangling"); fails(open, "dangling")`, "read /workspace/d/no/key (failed with ENOENT)"},
		{`os.symlink("loop", "loop"); fails(os.unlink, "loop/x")`, "delete /workspace/loop/x (failed with ELOOP)"},
		{`fails(os.execv, "absent", ["absent"])`, "exec /workspace/absent: absent (failed with ENOENT)"},
		{`fails(socket.create_connection, ("127.0.0.7", 9))`, "connect 127.0.0.7:9 (failed with ECONNREFUSED)"},
		{`socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", 53))`, "connect 127.0.0.1:53"},
		{`socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendmsg([b"x"], [], 0, ("::1", 54))`, "connect [::1]:54"},
		{`fails(socket.socket(socket.AF_UNIX).connect, "d/socket")`, "connect /workspace/d/socket (failed with ENOENT)"},
	}
	job := jobs.Job{Code: `import os, socket, subprocess
def fails(call, *args):
    try:
        call(*args)
    except OSError:
        return
    raise AssertionError(args)
`}
	for name := range strings.FieldsSeq("plain linked d/unlinked relative reopened hard moved replaced cut emptied mode in_child untouched") {
		job.Files = append(job.Files, jobs.File{Path: name, Content: "x"})
	}
	for _, c := range cases {
		job.Code += c.code + "\n"
	}
	p := startPython(t, Config{})
	for _, how := range []string{"executed", "forked"} {
		result, entries := p.observe(t, job)
		if result.Status != jobs.OK {
			t.Fatalf("%s, it is %s: %s", how, result.Status, result.Stderr)
		}
		record := strings.Join(entries, "\n")
		for _, c := range cases {
			if !strings.Contains(record, c.want) {
				t.Errorf("%s, %s left no %q", how, c.code, c.want)
			}
		}
		if strings.Contains(record, "untouched") || strings.HasPrefix(record, "exec ") != (how == "executed") || t.Failed() {
			t.Fatalf("%s, its record is:\n%s", how, record)
		}
	}

	_, quiet := p.observe(t, jobs.Job{Code: "pass"})
	if slices.ContainsFunc(quiet, func(entry string) bool { return !strings.HasPrefix(entry, "read /workspace/main.py") }) {
		t.Errorf("the next job on the kernel has %q", quiet)
	}
}
