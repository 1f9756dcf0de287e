//go:build linux

package microvm

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/jail"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv/executortest"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// workerVariable makes the test's binary run [worker].
const workerVariable = "MAYFLY_TEST_MICROVM_WORKER"

// worker boots a machine from the files in its folder, prints QEMU's pid and the
// sandbox's id, and waits to be killed.
func worker() error {
	ctx := context.Background()
	b, err := New(ctx, Config{Owner: "test", Kernel: "kernel", Emulate: true, ImageCache: "cache"})
	if err != nil {
		return err
	}
	disk, err := filepath.Abs(diskName)
	if err != nil {
		return err
	}
	b.images.Store(disk, &preparedImage{disk: disk, env: map[string]string{}})
	shape := executor.ShapeOf(jobs.DefaultLimits())
	shape.CPUs = 0.5
	box, err := b.Start(ctx, executor.Image{Ref: disk}, shape)
	if err != nil {
		return err
	}
	fmt.Println(box.(*sandbox).qemu.Pid, box.ID())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// startWorker runs [worker] as a user.
func startWorker(t *testing.T, uid int, disk string) (cmd *exec.Cmd, qemu int, id string) {
	dir, err := os.MkdirTemp("", "mayfly-test-") //nolint:usetesting // another user has no way into the test's own
	must.Do(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	self, err := os.Executable()
	must.Do(t, err)
	bundle, err := defaultBundle()
	must.Do(t, err)
	must.Do(t, exec.Command("cp", "-r", self, executortest.Guest(t), disk, bundle, dir).Run())
	must.Do(t, exec.Command("chown", "-R", fmt.Sprint(uid), dir).Run())

	cmd = exec.Command(filepath.Join(dir, filepath.Base(self)))
	cmd.Dir, cmd.Env, cmd.Stderr = dir, []string{workerVariable + "=1", "PATH=" + os.Getenv("PATH")}, t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}}
	_, err = cmd.StdinPipe()
	must.Do(t, err)
	out, err := cmd.StdoutPipe()
	must.Do(t, err)
	must.Do(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	_, err = fmt.Fscanln(bufio.NewReader(out), &qemu, &id)
	must.Do(t, err)
	return cmd, qemu, id
}

func TestQEMUIsConfinedAndDiesWithItsWorker(t *testing.T) {
	b := open(t)
	image, err := b.Prepare(t.Context(), executor.DefaultLanguages()["bash"])
	must.Do(t, err)
	const nobody = 65534
	for name, user := range map[string]struct{ worker, qemu int }{"root": {0, jail.UID}, "rootless": {nobody, nobody}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			worker, pid, id := startWorker(t, user.worker, image.Ref)
			proc := fmt.Sprintf("/proc/%d/", pid)
			checkPrivileges(t, proc, user.qemu)
			checkView(t, proc)
			var quota string
			if user.worker == 0 {
				quota = checkQuota(t, proc, id)
			}

			// Stopped, it cannot notice that its pipe has closed.
			pidfd, err := unix.PidfdOpen(pid, 0)
			must.Do(t, err)
			defer unix.Close(pidfd)
			must.Do(t, unix.PidfdSendSignal(pidfd, unix.SIGSTOP, nil, 0))
			must.Do(t, worker.Process.Kill())
			must.Eventually(t, "QEMU has ended", func() bool {
				n, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(time.Second.Milliseconds()))
				return n == 1
			})
			must.Eventually(t, "its cgroup is reaped", func() bool {
				must.Do(t, b.Reap(t.Context()))
				return unix.Access(quota, unix.F_OK) != nil
			})
		})
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	must.Do(t, err)
	return string(text)
}

func checkPrivileges(t *testing.T, proc string, uid int) {
	const none = "0000000000000000"
	ids := fmt.Sprintf("%d\t%[1]d\t%[1]d\t%[1]d", uid)
	threads, err := filepath.Glob(proc + "task/*/status")
	if err != nil || len(threads) < 2 {
		t.Fatalf("threads: %v, %v", threads, err)
	}
	for _, thread := range threads {
		status, err := os.ReadFile(thread)
		if err != nil && thread != threads[0] {
			continue // one that read the disk has ended
		}
		for field, want := range map[string]string{
			"Uid": ids, "Gid": ids, "NoNewPrivs": "1", "Seccomp": "2", "CapInh": none, "CapPrm": none, "CapEff": none, "CapBnd": none, "CapAmb": none,
		} {
			if !strings.Contains(string(status), "\n"+field+":\t"+want+"\n") {
				t.Errorf("%s: %s is not %q in\n%s", thread, field, want, status)
			}
		}
	}
	if env := read(t, proc+"environ"); env != "" {
		t.Errorf("QEMU has the environment %q", env)
	}
}

func checkView(t *testing.T, proc string) {
	for _, kind := range []string{"mnt", "pid", "net", "ipc", "uts"} {
		theirs, err := os.Readlink(proc + "ns/" + kind)
		if ours, _ := os.Readlink("/proc/self/ns/" + kind); err != nil || theirs == ours {
			t.Errorf("QEMU's %s namespace is %s, and ours %s (%v)", kind, theirs, ours, err)
		}
	}
	if routes := read(t, proc+"net/route"); strings.Count(routes, "\n") > 1 {
		t.Errorf("QEMU has routes:\n%s", routes)
	}
	for mount := range strings.Lines(read(t, proc+"mountinfo")) {
		if options := strings.Fields(mount)[5]; !strings.HasPrefix(options, "ro,nosuid") {
			t.Errorf("QEMU has the mount %s", mount)
		}
	}
	for dir, allowed := range map[string][]string{
		"":        {"dev", "lib", "lib64", "usr", kernelName, initramfsName, diskName},
		"dev":     {"null"},
		"usr/bin": {program},
	} {
		entries, err := os.ReadDir(proc + "root/" + dir)
		must.Do(t, err)
		for _, entry := range entries {
			if !slices.Contains(allowed, entry.Name()) {
				t.Errorf("QEMU sees /%s", filepath.Join(dir, entry.Name()))
			}
		}
	}
	descriptors, _ := filepath.Glob(proc + "fd/*")
	for _, fd := range descriptors {
		if file, _ := os.Readlink(fd); strings.HasPrefix(file, "/") && file != os.DevNull && file != "/"+diskName {
			t.Errorf("QEMU holds %s", file)
		}
	}
}

// checkQuota returns the file that bounds QEMU's CPU time.
func checkQuota(t *testing.T, proc, id string) (file string) {
	for line := range strings.Lines(read(t, proc+"cgroup")) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case !strings.HasSuffix(fields[2], id):
		case fields[1] == "":
			file = "/sys/fs/cgroup" + fields[2] + "/cpu.max"
		case slices.Contains(strings.Split(fields[1], ","), "cpu"):
			file = "/sys/fs/cgroup/cpu" + fields[2] + "/cpu.cfs_quota_us"
		}
	}
	if quota := strings.Fields(read(t, file))[0]; quota != "75000" {
		t.Errorf("QEMU may run for %s µs in 100 ms, want the job's half and a quarter", quota)
	}
	return file
}
