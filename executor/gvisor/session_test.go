//go:build linux

package gvisor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/conformance"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv/executortest"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// python runs Python programs on a backend of its own.
type python struct {
	*Backend
	exec *executor.Executor
}

func startPython(t testing.TB, cfg Config) python {
	t.Helper()
	b, languages := open(t, cfg), map[string]executor.Language{"python": executor.DefaultLanguages()["python"]}
	return python{b, executortest.Start(t, executor.Config{Backend: b, Languages: languages, Warm: -1, Logger: b.cfg.Logger})}
}

func (p python) runAs(t testing.TB, owner string, job jobs.Job) *jobs.Result {
	t.Helper()
	job.Limits = job.Limits.Or(jobs.Limits{TimeoutMS: 120_000})
	result, err := p.exec.RunWith(t.Context(), must.Get(jobs.Resolve(&job)), executor.RunOptions{Owner: owner})
	must.Do(t, err)
	return result
}

func (p python) run(t testing.TB, code string) *jobs.Result {
	t.Helper()
	result := p.runAs(t, "tenant", jobs.Job{Code: code})
	if result.Status != jobs.OK {
		t.Fatalf("%s: %s", result.Status, result.Stderr)
	}
	return result
}

// seed tells templates apart, because their children share it.
const seed = "print(hash('seed'))"

// warmUp returns the kernel that the tenant's next job will be forked on.
func (p python) warmUp(t testing.TB) string {
	t.Helper()
	p.run(t, "pass")
	return p.run(t, "pass").Sandbox.Kernel
}

func TestAProgramSeesAMachineOfItsOwnSize(t *testing.T) {
	const code = "import os\nprint(os.cpu_count(), os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE'))"
	p := startPython(t, Config{})
	want := fmt.Sprintln(p.platform.leastCPUs, hostLimits(executor.ShapeOf(jobs.DefaultLimits())).MemoryBytes)
	if got := p.run(t, code).Stdout; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAProgramIsNotChargedForWhatAForkFillsIn(t *testing.T) {
	p := startPython(t, Config{})
	job := jobs.Job{Code: "import time\nheld = b'm' * (56 << 20)\ntime.sleep(0.3)", Limits: jobs.Limits{MemoryMB: 64}}
	for _, how := range []string{"executed", "forked first", "forked ahead"} {
		if got := p.runAs(t, "tenant", job); got.Status != jobs.OK {
			t.Errorf("%s, it is %s: %s", how, got.Status, got.Reason)
		}
	}
}

func TestAKernelServesOneSessionOfOneOwner(t *testing.T) {
	p := startPython(t, Config{})
	first := p.runAs(t, "a", jobs.Job{Session: "s"}).Sandbox
	for name, c := range map[string]struct {
		owner string
		job   jobs.Job
		level jobs.Isolation
		same  bool
	}{
		"the same session": {"a", jobs.Job{Session: "s"}, jobs.GVisorShared, true},
		"a container":      {"a", jobs.Job{Session: "s", Isolation: jobs.Container}, jobs.GVisorShared, true},
		"another session":  {"a", jobs.Job{Session: "t"}, jobs.GVisorShared, false},
		"another owner":    {"b", jobs.Job{Session: "s"}, jobs.GVisorShared, false},
		"no owner":         {"", jobs.Job{Session: "s"}, jobs.GVisor, false},
		"its own kernel":   {"a", jobs.Job{Session: "s", Isolation: jobs.GVisor}, jobs.GVisor, false},
	} {
		got := p.runAs(t, c.owner, c.job).Sandbox
		if got.Isolation != c.level || got.Kernel == "" || (got.Kernel == first.Kernel) != c.same || got.ID == first.ID {
			t.Errorf("%s ran in %+v, after %+v", name, got, first)
		}
	}
}

func TestAKernelIsReplaced(t *testing.T) {
	p := startPython(t, Config{})
	// idle changes a sandbox once it has been renewed.
	idle := func(kernel string, change func(*sandbox)) {
		must.Eventually(t, "the kernel waits", func() bool { return p.exec.Stats().Warm == 1 })
		s, _ := p.live.Load(kernel)
		change(s.(*sandbox))
		p.run(t, "pass")
	}
	reach := func(status jobs.Status, job jobs.Job) {
		if got := p.runAs(t, "tenant", job); got.Status != status {
			t.Errorf("got %+v, want %s", got, status)
		}
	}
	for name, spend := range map[string]func(kernel string){
		"after a timeout":       func(string) { reach(jobs.Timeout, jobs.Job{Code: "while True: pass", Limits: jobs.Limits{CPUMS: 100}}) },
		"after too much memory": func(string) { reach(jobs.OutOfMemory, jobs.Job{Code: "held = b'm' * (500 << 20)"}) },
		"after a socket that holds itself": func(string) {
			p.run(t, "import socket\na, b = socket.socketpair()\nsocket.send_fds(a, [b'x'], [b.fileno()])")
		},
		"after many jobs": func(kernel string) { idle(kernel, func(s *sandbox) { s.cleared = kernelContainers - 1 }) },
		"after its time":  func(kernel string) { idle(kernel, func(s *sandbox) { s.firstUsed = s.firstUsed.Add(-kernelLife) }) },
		"once killed": func(kernel string) {
			idle(kernel, func(*sandbox) { must.Do(t, unix.Kill(p.kernelOf(t, kernel), unix.SIGKILL)) })
		},
	} {
		before := p.warmUp(t)
		spend(before)
		if after := p.run(t, "pass").Sandbox.Kernel; after == before {
			t.Errorf("it was kept %s", name)
		}
	}
}

// The guest would let this program be, as it would one that had taken it over.
func TestTheHostStopsAKernelAtItsMemoryLimit(t *testing.T) {
	p := startPython(t, Config{})
	kernel := p.warmUp(t) // with a template, for which the limit has been raised
	value, _ := p.live.Load(kernel)
	must.Eventually(t, "the kernel waits", func() bool { return p.exec.Stats().Warm == 1 })
	k := &value.(*sandbox).kernel
	must.Do(t, k.group.SetMemory(k.memory-200*mib))
	got := p.runAs(t, "tenant", jobs.Job{Code: "print('begun')\nheld = b'm' * (220 << 20)"})
	if got.Status != jobs.OutOfMemory || got.Stdout != "begun\n" || got.Sandbox.Kernel != kernel || got.Usage.CPUMS == 0 {
		t.Errorf("got %+v", got)
	}
}

func TestAForkedProgramCannotTell(t *testing.T) {
	forked, fresh := startPython(t, Config{}), startPython(t, Config{NoTemplates: true})
	forked.warmUp(t)
	if first, second := forked.run(t, seed), forked.run(t, seed); first.Stdout != second.Stdout {
		t.Fatal("it does not fork")
	}
	var buffering []bool
	if tier.Also(t, "every way to end") {
		buffering = []bool{false, true}
	}
	as := func(p python) func(testing.TB, jobs.Job) *jobs.Result {
		return func(t testing.TB, job jobs.Job) *jobs.Result { return p.runAs(t, "tenant", job) }
	}
	conformance.CompareForks(t, as(forked), as(fresh), buffering...)
}

// A kernel with systrap's own timer wakes a thousand times a second or more, however busy the node.
func TestAWaitingKernelSleeps(t *testing.T) {
	p := startPython(t, Config{})
	kernel := p.kernelOf(t, p.warmUp(t))
	wakeUps := func() (total int) {
		for _, file := range must.Get(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", kernel))) {
			status, _ := os.ReadFile(file)
			_, count, _ := strings.Cut(string(status), "\nvoluntary_ctxt_switches:")
			var n int
			_, _ = fmt.Sscan(count, &n) // the thread may have ended
			total += n
		}
		return total
	}
	must.Eventually(t, "half a second passes with hardly a wake-up", func() bool {
		before := wakeUps()
		time.Sleep(500 * time.Millisecond)
		return before > 0 && wakeUps()-before < 20
	})
}

// BenchmarkJobs is the backend alone, for profiles. `mayfly bench` has the figures.
func BenchmarkJobs(b *testing.B) {
	for name, job := range map[string]jobs.Job{
		"shared": {Code: "print(1)"},
		"numpy":  {Code: "import numpy"},
		"exec":   {Code: "import gc"},
		"own":    {Code: "print(1)", Isolation: jobs.GVisor},
	} {
		b.Run(name, func(b *testing.B) {
			p := startPython(b, Config{})
			for range 3 {
				p.runAs(b, "tenant", job)
			}
			for b.Loop() {
				if result := p.runAs(b, "tenant", job); result.Status != jobs.OK {
					b.Fatal(result)
				}
			}
		})
	}
}

// With such a stack, some address layouts have no room for it, and the guest starts
// the template again.
func TestATemplateThatHasNoRoomForItsStackIsReplaced(t *testing.T) {
	tier.Slow(t)
	p := startPython(t, Config{})
	job := jobs.Job{Code: "print(1)", Limits: jobs.Limits{StackMB: jobs.MaxLimits().StackMB}}
	for kernel := range 80 {
		for range 2 {
			if got := p.runAs(t, fmt.Sprint("tenant", kernel), job); got.Stdout != "1\n" {
				t.Fatalf("on kernel %d: %+v", kernel, got)
			}
		}
	}
}
