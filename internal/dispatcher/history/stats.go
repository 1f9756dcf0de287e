package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// steps is how many periods a window is cut into.
const steps = 60

// Stats sums up the window that ends now, which is at least a minute. Its steps start at multiples
// of their length, so a step that is over reads the same from then on. The window starts with its
// first step, and so is up to one step short.
func (v *View) Stats(now time.Time, window time.Duration) *api.Stats {
	length, end := window.Milliseconds()/steps, now.UnixMilli()+1
	whole := tally{start: ((end-1)/length - (steps - 1)) * length, end: end}
	parts := make([]tally, steps)
	for i := range parts {
		parts[i].start = whole.start + int64(i)*length
		parts[i].end = min(parts[i].start+length, end)
	}

	var waits, runs spans
	stats := new(api.Stats)
	for job := range v.upTo(v.To) {
		switch job.Status.Value() {
		case jobs.Queued:
			stats.Queued++
		case jobs.Held:
			stats.Held++
		case jobs.Running:
			stats.Running++
		}
		if job.Finished >= end { // by a worker's clock that is ahead of this one
			job = &Job{Status: job.Status, Submitted: min(job.Submitted, end-1), Started: min(job.Started, end-1), Finished: end - 1}
		}
		if job.Finished != 0 && job.Finished < whole.start {
			continue
		}
		waits.add(job.Submitted, cmp.Or(job.Started, end))
		if job.Started != 0 {
			runs.add(job.Started+1, cmp.Or(job.Finished, end)) // rounded up, or two jobs of one slot could seem to overlap
		}
		whole.add(job)
		last := min(cmp.Or(job.Finished, end), end-1)
		for i := max(0, job.Submitted-whole.start) / length; i < steps && parts[i].start <= last; i++ {
			parts[i].add(job)
		}
	}
	stats.Window = whole.period()
	waiting, running := waits.peaks(parts), runs.peaks(parts)
	stats.Window.PeakWaiting, stats.Window.PeakRunning = slices.Max(waiting), slices.Max(running)
	for i, part := range parts {
		step := part.period()
		step.PeakWaiting, step.PeakRunning = waiting[i], running[i]
		stats.Steps = append(stats.Steps, step)
	}
	return stats
}

// spans is when jobs entered a state, and when they left it.
type spans struct{ starts, ends []int64 }

func (s *spans) add(start, end int64) {
	if start < end {
		s.starts, s.ends = append(s.starts, start), append(s.ends, end)
	}
}

// peaks returns the most spans that were open at one time in each part.
func (s *spans) peaks(parts []tally) []int {
	slices.Sort(s.starts)
	slices.Sort(s.ends)
	upTo := func(times []int64, t int64) int {
		n, _ := slices.BinarySearch(times, t+1)
		return n
	}
	peaks := make([]int, len(parts))
	for i, part := range parts {
		started := upTo(s.starts, part.start)
		peaks[i] = started - upTo(s.ends, part.start)
		for ; started < len(s.starts) && s.starts[started] < part.end; started++ {
			peaks[i] = max(peaks[i], started+1-upTo(s.ends, s.starts[started]))
		}
	}
	return peaks
}

// tally adds up what jobs did from start until just before end, all in milliseconds.
type tally struct {
	start, end  int64
	waited, ran int64
	latencies   []int64
	ok          int
}

func (t *tally) add(job *Job) {
	started, finished := cmp.Or(job.Started, t.end), cmp.Or(job.Finished, t.end)
	t.waited += t.overlap(job.Submitted, started)
	t.ran += t.overlap(started, finished)
	if t.start <= finished && finished < t.end {
		t.latencies = append(t.latencies, finished-job.Submitted)
		if job.Status.Value() == jobs.OK {
			t.ok++
		}
	}
}

func (t *tally) overlap(from, to int64) int64 { return max(0, min(to, t.end)-max(from, t.start)) }

func (t *tally) period() api.Period {
	length, n := float64(t.end-t.start), len(t.latencies)
	period := api.Period{
		Start: time.UnixMilli(t.start).UTC(), End: time.UnixMilli(t.end).UTC(),
		Waiting: float64(t.waited) / length, Running: float64(t.ran) / length, Finished: n, OK: t.ok,
	}
	if n > 0 { // by nearest rank
		slices.Sort(t.latencies)
		period.LatencyP50MS, period.LatencyP95MS = t.latencies[(n*50-1)/100], t.latencies[(n*95-1)/100]
	}
	return period
}
