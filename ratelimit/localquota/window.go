package localquota

import (
	"slices"

	"github.com/mayfly-fleet/mayfly/ratelimit/internal/terms"
)

var windowMS = terms.Window.Milliseconds()

// A bucket holds the admissions of one second. All of them count until the last
// has left the window, so a rate errs by under a second, and only to the safe side.
type bucket struct{ last, count int64 }

func second(ms int64) int64 { return ms / 1000 }

// A window is at most 61 buckets, oldest first.
type window []bucket

// at returns the buckets that still count.
func (w window) at(now int64) window {
	for len(w) > 0 && w[0].last+windowMS <= now {
		w = w[1:]
	}
	return w
}

func (w window) sum() (n int64) {
	for _, b := range w {
		n += b.count
	}
	return n
}

// wait returns how long until there is room under limit, or 0.
func (w window) wait(limit, now int64) (wait int64) {
	for n := w.sum(); reached(n, limit); w = w[1:] {
		if len(w) == 0 {
			return windowMS // a negative limit never has room
		}
		n, wait = n-w[0].count, w[0].last+windowMS-now
	}
	return wait
}

// taken returns the bucket that results from one more admission.
func (w window) taken(now int64) bucket {
	if len(w) > 0 {
		// The newest is in a later second if the clock was set back.
		if newest := w[len(w)-1]; second(newest.last) >= second(now) {
			return bucket{max(newest.last, now), newest.count + 1}
		}
	}
	return bucket{now, 1}
}

// returned returns the bucket that results from undoing an admission, if it still counts.
func (w window) returned(admitted int64) (bucket, bool) {
	i := w.find(admitted)
	if i < 0 || w[i].count == 0 {
		return bucket{}, false
	}
	return bucket{w[i].last, w[i].count - 1}, true
}

// put replaces the bucket of b's second, or adds b as the newest.
func (w window) put(b bucket) window {
	if i := w.find(b.last); i >= 0 {
		w[i] = b
		return w
	}
	return append(w.at(b.last), b)
}

func (w window) find(ms int64) int {
	return slices.IndexFunc(w, func(b bucket) bool { return second(b.last) == second(ms) })
}
