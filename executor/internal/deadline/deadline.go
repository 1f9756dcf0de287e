// Package deadline keeps a busy node from costing a program its time limit. The
// limit is extended by a credit: the time that the program spent waiting for a CPU
// through no fault of its own.
package deadline

import (
	"os"
	"strconv"
	"strings"
	"time"
)

// Gap is how often the credit is brought up to date. What a thread has waited since
// then is forgotten when it ends.
const Gap = 100 * time.Millisecond

// Longest returns the wall time past which no credit extends a limit. A limit under
// a second counts as one, since a single wait for a CPU can outlast it.
func Longest(limit time.Duration) time.Duration { return 4 * max(limit, time.Second) }

// Next returns how long a program may run before its credit is looked at again. If
// that is zero it must be stopped, and starved says whether the node is to blame.
func Next(limit, wall, credit time.Duration) (wait time.Duration, starved bool) {
	const least = 5 * time.Millisecond // or the looks would close in on the deadline for ever
	switch left := limit + credit - wall; {
	case left <= 0:
		return 0, false
	case wall >= Longest(limit):
		return 0, true
	case credit > 0:
		return min(max(left, least), Gap), false
	default:
		return min(left, Gap), false
	}
}

// Earned returns the wall time that some CPU time accounts for, for a program that
// may use so many cores: with a quota under one core, its waits for that too.
func Earned(cpu time.Duration, cpus float64) time.Duration {
	return time.Duration(float64(cpu) / min(1, cpus))
}

// Meter works out one run's credit from Linux's figures.
type Meter struct {
	CPUs float64 // the program's quota

	wall, cpu, credit time.Duration
	unexplained       time.Duration // idle time that a wait still under way may account for
	threads           map[string]Thread
}

// Thread is how long a thread has run, and how long it has waited on a run queue.
type Thread struct{ Ran, Waited time.Duration }

// Credit takes the program's wall and CPU time so far, and its threads' figures.
//
// Each interval earns the lesser of two times. One is the longest wait of a thread
// that the program's other threads cannot have caused, so a sleeper earns nothing
// however many threads it wakes together. The other is the time for which the program
// has no CPU time to show, so waiting for its own quota earns nothing either.
func (m *Meter) Credit(wall, cpu time.Duration, threads map[string]Thread) time.Duration {
	var delay time.Duration
	for name, now := range threads {
		before := m.threads[name]
		others := max(0, cpu-m.cpu-(now.Ran-before.Ran))
		delay = max(delay, now.Waited-before.Waited-others)
	}
	// This can be negative, which evens out the bursts in which a quota is spent.
	idle := wall - m.wall - Earned(cpu-m.cpu, m.CPUs)
	// Linux counts a wait only as it ends, so one may reach back to earlier intervals.
	earned := min(delay, idle+min(m.unexplained, delay))
	m.credit += earned
	if m.unexplained = max(0, m.unexplained+idle-earned); delay > 0 {
		m.unexplained = min(m.unexplained, max(0, idle))
	}
	m.wall, m.cpu, m.threads = wall, cpu, threads
	return max(0, m.credit)
}

// Delays reads the figures of threads, given their folders in /proc. It leaves out
// those that have ended.
func Delays(folders []string) map[string]Thread {
	threads := make(map[string]Thread, len(folders))
	for _, folder := range folders {
		text, _ := os.ReadFile(folder + "/schedstat")
		if fields := strings.Fields(string(text)); len(fields) > 1 {
			ran, _ := strconv.ParseInt(fields[0], 10, 64)
			waited, _ := strconv.ParseInt(fields[1], 10, 64)
			threads[folder] = Thread{time.Duration(ran), time.Duration(waited)}
		}
	}
	return threads
}
