package deadline

import (
	"strconv"
	"testing"
	"time"
)

func TestOnlyAnothersLoadExtendsALimit(t *testing.T) {
	type pace struct{ cpu, delay float64 } // for each unit of wall time
	for name, c := range map[string]struct {
		cpus        float64
		early, late pace // before and after half a second
		stopped     time.Duration
		starved     bool
	}{
		"alone":                   {1, pace{1, 0}, pace{1, 0}, time.Second, false},
		"asleep":                  {1, pace{}, pace{}, time.Second, false},
		"own threads":             {1, pace{1, 7}, pace{1, 7}, time.Second, false},
		"own threads, then sleep": {1, pace{1, 7}, pace{}, time.Second, false},
		"own quota":               {0.25, pace{0.25, 0.75}, pace{0.25, 0.75}, time.Second, false},
		"half a core":             {1, pace{0.5, 0.5}, pace{0.5, 0.5}, 2 * time.Second, false},
		"crowded, then asleep":    {1, pace{0.2, 0.8}, pace{}, 1400 * time.Millisecond, false},
		"a tenth of a core":       {1, pace{0.1, 0.9}, pace{0.1, 0.9}, 4 * time.Second, true},
	} {
		meter := Meter{CPUs: c.cpus}
		var wall, cpu, delay time.Duration
		var starved bool
		for wait := Gap; wait > 0; {
			now := c.early
			if wall >= time.Second/2 {
				now = c.late
			}
			wall, cpu, delay = wall+wait, cpu+time.Duration(now.cpu*float64(wait)), delay+time.Duration(now.delay*float64(wait))
			wait, starved = Next(time.Second, wall, meter.Credit(wall, cpu, map[string]Thread{"1": {cpu, delay}}))
		}
		if (wall-c.stopped).Abs() > 10*time.Millisecond || starved != c.starved {
			t.Errorf("%s: stopped at %v (starved: %t), want %v (%t)", name, wall, starved, c.stopped, c.starved)
		}
	}
}

func TestAWaitThatSpansLooksCountsInFull(t *testing.T) {
	meter := Meter{CPUs: 1}
	var credit time.Duration
	for look, delay := range []time.Duration{0, 0, 5 * Gap / 2, 5 * Gap / 2, 5 * Gap} {
		credit = meter.Credit(time.Duration(look+1)*Gap, 0, map[string]Thread{"1": {Waited: delay}})
	}
	if credit != 5*Gap {
		t.Errorf("got %v, want %v", credit, 5*Gap)
	}
}

// Threads that wake together each wait for those before, and then all sleep.
func TestWaitingBehindOwnThreadsEarnsNothing(t *testing.T) {
	const herd, turn = 40, 200 * time.Microsecond
	meter := Meter{CPUs: 1}
	for look := 1; look <= 10; look++ {
		threads := map[string]Thread{}
		for i := range herd {
			threads[strconv.Itoa(i)] = Thread{Ran: time.Duration(look) * turn, Waited: time.Duration(look*i) * turn}
		}
		if credit := meter.Credit(time.Duration(look)*Gap, time.Duration(look*herd)*turn, threads); credit != 0 {
			t.Fatalf("earned %v after %d looks", credit, look)
		}
	}
}
