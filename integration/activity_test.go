package integration

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// observes checks that a trail's record is whole, and which entries it has and lacks.
func observes(t *testing.T, trail []audit.Entry, has []string, lacks ...string) {
	t.Helper()
	entries, incomplete := audit.Activity(trail)
	if incomplete != "" {
		t.Errorf("the record is incomplete: %s", incomplete)
	}
	for i, text := range slices.Concat(has, lacks) {
		if found := slices.ContainsFunc(entries, func(a jobs.Activity) bool { return strings.Contains(a.String(), text) }); found != (i < len(has)) {
			t.Errorf("%q is there: %t, in %v", text, found, entries)
		}
	}
}

func TestActivity(t *testing.T) {
	c := serveLive(t, t.TempDir()).as(t, "one")
	trailOf := func(t *testing.T, id string) []audit.Entry { return must.Get(c.Audit(t.Context(), id)) }

	t.Run("a job keeps its record however it ends", func(t *testing.T) {
		box := liveBox{T: t, client: c}
		const script = ": > /tmp/last; echo started; "
		for status, job := range map[jobs.Status]*jobs.Job{
			jobs.Cancelled:   {Code: script + "sleep 1000", Policy: "mocked"},
			jobs.OutOfMemory: {Code: script + "python3 -c 'held = b\"m\" * (1 << 30)'", Limits: jobs.Limits{MemoryMB: 64}},
			jobs.OK:          {Code: script, User: "root"},
		} {
			job.Language, job.Record, job.Limits.TimeoutMS = "bash", true, 60_000
			id := must.Get(c.Submit(t.Context(), job)).ID
			for event, err := range c.Events(t.Context(), id) {
				if must.Get(event, err).Output.Text != "" && status == jobs.Cancelled {
					must.Get(c.Cancel(t.Context(), id))
				}
			}
			box.ends(id, status, "")
			observes(t, trailOf(t, id), []string{"write /tmp/last"})
		}
	})

	t.Run("each step has its own, and the sandbox the rest", func(t *testing.T) {
		box := newLiveBox(t, c, api.NewSandbox{})
		first := box.prints(`mkfifo go done; (while read -r name < go; do : > "$name"; echo > done; done) & : > first`, "")
		later := func(b liveBox, name string) {
			observes(t, trailOf(t, b.prints("echo "+name+" > go; read -r < done", "").ID), []string{"write /workspace/go"}, "/workspace/"+name)
		}
		later(box, "before")
		must.Get(c.PauseSandbox(t.Context(), box.id))
		later(box, "after")
		twin := box.fork(1)[0]
		later(twin, "forked")
		cancelled := box.start(": > cancelled; echo started; sleep 1000")
		must.Get(c.Cancel(t.Context(), cancelled))
		must.Get(c.EndSandbox(t.Context(), box.id))
		must.Get(c.EndSandbox(t.Context(), twin.id))

		observes(t, trailOf(t, first.ID), []string{"write /workspace/first"}, "before")
		observes(t, trailOf(t, cancelled), []string{"write /workspace/cancelled"})
		observes(t, box.trail(), []string{"write /workspace/before", "write /workspace/after"}, "first", "forked")
		observes(t, twin.trail(), []string{"write /workspace/forked"}, "before")
	})

	t.Run("a cell has what its interpreter does meanwhile", func(t *testing.T) {
		box := newLiveBox(t, c, api.NewSandbox{})
		for i, name := range []string{"one", "two"} {
			result := must.Get(c.Run(t.Context(), &jobs.Job{Sandbox: box.id, Cell: true, Code: "open('" + name + "', 'w').close()"}))
			observes(t, trailOf(t, result.ID), []string{"write /workspace/" + name}, "/workspace/"+[]string{"two", "one"}[i])
		}
	})

	t.Run("root stays in sight", func(t *testing.T) {
		box := newLiveBox(t, c, api.NewSandbox{})
		box.prints("mkdir vault; echo x > vault/key", "")
		result := agent{t, c}.prints(&jobs.Job{Sandbox: box.id, User: "root", Code: `import ctypes, os
libc = ctypes.CDLL(None)
SET_LABEL, PTRACE_SEIZE, MS_BIND = 0x4d464c59, 0x4206, 4096
assert libc.prctl(SET_LABEL, 99, 0) == libc.ptrace(PTRACE_SEIZE, 1, 0, 0) == libc.mount(b"vault", b"/tmp", None, MS_BIND, None) == -1
for agents in "/proc/1/mem", "/proc/1/exe":
    assert libc.open(agents.encode(), os.O_WRONLY) == -1, agents
assert libc.unshare(0x20000000) == 0  # the child is PID 1 of a new namespace
if os.fork() == 0:
    os.chroot("vault")
    os._exit(os.open("/key", os.O_RDONLY))
os.wait()`}, "")
		observes(t, trailOf(t, result.ID), []string{"read /workspace/vault/key", "write /tmp (by mount) (failed with EPERM)"})
	})

	t.Run("a sandbox can do without", func(t *testing.T) {
		box := newLiveBox(t, c, api.NewSandbox{Record: new(false)})
		if slices.ContainsFunc(trailOf(t, box.prints(": > file", "").ID), func(e audit.Entry) bool { return e.Type == audit.Observed }) {
			t.Error("its step was recorded")
		}
		isRefused(t, errorOf(c.Run(t.Context(), &jobs.Job{Sandbox: box.id, Record: true})), http.StatusUnprocessableEntity, "record: false")
	})
}
