//go:build linux

package guest

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/wire"
)

// gVisor measures a program through /proc. The sandbox's cgroup is out of
// sight, and includes gVisor itself.
type gVisor struct {
	setup     wire.Setup
	buffer    []byte
	guestHeld int64
	cpuBefore time.Duration
	// seen is each process's own CPU time when last sampled. It counts children
	// that nobody waits for, whose time the kernel forgets.
	seen map[int64]time.Duration
}

func newGVisor(setup wire.Setup) (*gVisor, error) {
	k := &gVisor{setup: setup, buffer: make([]byte, 4096)}
	if k.held() == 0 {
		return nil, errors.New("cannot read the sandbox's memory use from /proc/meminfo")
	}
	return k, nil
}

// held includes files in a tmpfs, which gVisor counts as anonymous pages.
func (k *gVisor) held() int64 { return field(readSmall("/proc/meminfo", k.buffer), "AnonPages:") << 10 }

func (k *gVisor) settle() error {
	k.guestHeld = k.held()
	return nil
}

// processLimit leaves out the main process, which gVisor goes on counting
// against the user who forked it.
func (k *gVisor) processLimit() *unix.Rlimit {
	n := uint64(k.setup.Pids - 1)
	return &unix.Rlimit{Cur: n, Max: n}
}

// gVisor has no out-of-memory killer: the host's ends the whole sandbox.
func (k *gVisor) expose() func()                { return func() {} }
func (k *gVisor) memoryKills() (own, node bool) { return false, false }

func (k *gVisor) begin() {
	k.cpuBefore, k.seen = cpuTime(unix.RUSAGE_CHILDREN), map[int64]time.Duration{}
}

// sample reads parents before their children, so that a child reaped meanwhile
// is missed for once, not counted twice.
func (k *gVisor) sample(wall time.Duration) reading {
	tree := cpuTime(unix.RUSAGE_CHILDREN) - k.cpuBefore
	for _, name := range procEntries() {
		if pid := field([]byte(name), ""); pid > 1 {
			own, reaped := parseStat(readSmall("/proc/"+name+"/stat", k.buffer))
			tree += own + reaped
			k.seen[pid] = max(k.seen[pid], own)
		}
	}
	var everSeen time.Duration
	for _, own := range k.seen {
		everSeen += own
	}
	return reading{cpu: k.possible(max(tree, everSeen), wall), memory: k.held() - k.guestHeld}
}

func (k *gVisor) total(wall time.Duration, largest int64) reading {
	return reading{cpu: k.possible(cpuTime(unix.RUSAGE_CHILDREN)-k.cpuBefore, wall), memory: largest}
}

// possible caps a CPU time at what the sandbox's quota allows. gVisor counts
// the time that a process is runnable, even while the host holds it back.
func (k *gVisor) possible(cpu, wall time.Duration) time.Duration {
	const period = 100 * time.Millisecond // a quota can be spent at the start of one
	return min(cpu, (wall+period)/1000*time.Duration(k.setup.MilliCPUs), wall*time.Duration(runtime.NumCPU()))
}

func procEntries() []string {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1) // the next sample makes up for a short list
	return names
}

// parseStat returns the CPU time of a process and of the children that it has
// reaped, from /proc/PID/stat. The process chooses its name, so the fields are
// counted from the last parenthesis.
func parseStat(stat []byte) (own, reaped time.Duration) {
	const utime, tick = 11, 10 * time.Millisecond // then stime, cutime and cstime
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < utime+4 {
		return 0, 0
	}
	at := func(i int) time.Duration { return time.Duration(field(fields[utime+i], "")) * tick }
	return at(0) + at(1), at(2) + at(3)
}
