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
	delays            map[string]time.Duration
}

// Credit takes the wall and CPU time so far, and how long each thread has waited on
// a run queue.
//
// Each interval earns the lesser of two times. A sleeper has no delay, and a program
// that is held up by its own threads or quota has CPU time to show for the interval.
func (m *Meter) Credit(wall, cpu time.Duration, delays map[string]time.Duration) time.Duration {
	var delay, longest time.Duration
	for thread, total := range delays {
		waited := max(0, total-m.delays[thread])
		delay, longest = delay+waited, max(longest, waited)
	}
	// This can be negative, which evens out the bursts in which a quota is spent.
	idle := wall - m.wall - Earned(cpu-m.cpu, m.CPUs)
	// Linux counts a wait only as it ends, so one may reach back to earlier intervals.
	earned := min(delay, idle+min(m.unexplained, longest))
	m.credit += earned
	if m.unexplained = max(0, m.unexplained+idle-earned); delay > 0 {
		m.unexplained = min(m.unexplained, max(0, idle))
	}
	m.wall, m.cpu, m.delays = wall, cpu, delays
	return max(0, m.credit)
}

// Delays reads the run-queue delay of threads, given their folders in /proc. It
// leaves out those that have ended.
func Delays(threads []string) map[string]time.Duration {
	delays := make(map[string]time.Duration, len(threads))
	for _, thread := range threads {
		text, _ := os.ReadFile(thread + "/schedstat")
		if fields := strings.Fields(string(text)); len(fields) > 1 {
			nanoseconds, _ := strconv.ParseInt(fields[1], 10, 64)
			delays[thread] = time.Duration(nanoseconds)
		}
	}
	return delays
}
