package conformance

import (
	"strings"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// countPids prints how many processes it can have, itself included.
const countPids = `
import os, signal
count = 1
try:
    while count < 100:
        if os.fork() == 0:
            signal.pause()
        count += 1
except OSError:
    pass
print(count)`

// limits meet each limit from both sides.
var limits = []program{
	{"wall time keeps the output", limited(jobs.Limits{TimeoutMS: 4000}, python("import time\nprint('begun')\ntime.sleep(900)")),
		want{status: jobs.Timeout, reason: "timeout_ms", stdout: "begun\n"}},
	{"wall time cannot be trapped", limited(jobs.Limits{TimeoutMS: 500}, bash("trap '' $(seq 31); setsid sleep 900 & until false; do :; done")),
		want{status: jobs.Timeout, withinMS: 30_000}},
	{"waiting for its own quota earns no time", limited(jobs.Limits{TimeoutMS: 1500, CPUs: 0.1}, bash("for _ in 1 2 3; do until false; do :; done & done; wait")),
		want{status: jobs.Timeout}},
	{"the least wall time", limited(jobs.Limits{TimeoutMS: 1}, bash("sleep 900")), want{status: jobs.Timeout}},
	{"endless output", limited(jobs.Limits{TimeoutMS: 2000, OutputBytes: 6}, bash("yes no")),
		want{status: jobs.Timeout, stdout: "no\nno\n", truncated: true}},

	{"CPU time", limited(jobs.Limits{CPUMS: 300}, bash("until false; do :; done")), want{status: jobs.Timeout, reason: "cpu_ms", withinMS: 60_000}},
	{"CPU time of children that nobody waits for", limited(jobs.Limits{CPUMS: 1000}, python(`
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(30):
    r, w = os.pipe()
    if os.fork() == 0:
        while time.process_time() < 0.3: pass
        os._exit(0)
    os.close(w)
    os.read(r, 1)`)), want{status: jobs.Timeout, reason: "cpu_ms"}},
	{"sleep is not CPU time", limited(jobs.Limits{CPUMS: 1000}, bash("sleep 1.5")), want{}},

	{"memory within the limit", limited(jobs.Limits{MemoryMB: 128}, python("import time\nheld = b'm' * (112 << 20)\ntime.sleep(0.3)")), want{}},
	{"memory just past the limit", limited(jobs.Limits{MemoryMB: 128}, python("import time\nheld = b'm' * (132 << 20)\ntime.sleep(60)")),
		want{status: jobs.OutOfMemory, reason: "memory_mb"}},
	{"memory far past the limit", limited(jobs.Limits{MemoryMB: 64}, python("print('before')\nheld = b'm' * (900 << 20)")),
		want{status: jobs.OutOfMemory, stdout: "before\n"}},
	{"memory of a child", limited(jobs.Limits{MemoryMB: 32}, bash("head -c 500M /dev/zero | tail -n 1 >/dev/null")), want{status: jobs.OutOfMemory}},
	{"files count as memory", limited(jobs.Limits{MemoryMB: 32, DiskMB: 512}, bash("head -c 400M /dev/zero >/tmp/f")), want{status: jobs.OutOfMemory}},
	{"given files count as memory", limited(jobs.Limits{MemoryMB: 16}, given([]jobs.File{{Path: "f", Content: strings.Repeat("f", 24<<20)}}, bash(""))),
		want{status: jobs.OutOfMemory, reason: "files"}},
	{"address space is free", python("import mmap\nmmap.mmap(-1, 8 << 30, flags=mmap.MAP_PRIVATE, prot=0)"), want{}},

	{"pids", limited(jobs.Limits{Pids: 20}, python(countPids)), want{stdout: "20\n"}},
	{"the default pids", limited(jobs.Limits{MemoryMB: 1024}, python(countPids)), want{stdout: "64\n"}},
	{"one pid", limited(jobs.Limits{Pids: 1}, python(countPids)), want{stdout: "1\n"}},

	{"disk", limited(jobs.Limits{DiskMB: 4}, bash(`
for dir in /workspace /tmp /dev/shm; do
	head -c 3M /dev/zero >$dir/fits && ! head -c 2M /dev/zero >$dir/over && echo full
done`)), want{stdout: "full\nfull\nfull\n", stderr: "No space left"}},
	{"given files over the disk", limited(jobs.Limits{DiskMB: 1}, given([]jobs.File{{Path: "f", Content: strings.Repeat("f", 2<<20)}}, bash(""))),
		want{status: jobs.Failed, reason: "disk_mb"}},

	{"the smallest sandbox", limited(jobs.Limits{MemoryMB: 16, CPUs: 0.05, Pids: 1, DiskMB: 1}, bash("echo tiny")), want{stdout: "tiny\n"}},
	{"more cores than the node has", limited(jobs.Limits{CPUs: 1024}, bash("echo vast")), want{stdout: "vast\n"}},
}
