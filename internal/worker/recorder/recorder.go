// Package recorder turns all that a kernel reports of a run into the observed events of a trail.
package recorder

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// firstDelay is how long entries gather before they are stored. It grows by a twentieth
	// each time, so that a day takes at most 200 events.
	firstDelay = 250 * time.Millisecond
	// eventBytes is the size at which an event takes no more entries.
	eventBytes = 32 << 10
)

// Recorder keeps the record of one run. It is safe for concurrent use.
type Recorder struct {
	store   func(audit.Observation) error
	changed chan struct{}
	stop    context.CancelFunc
	writer  sync.WaitGroup

	storing sync.Mutex // held while pending is stored, and guards sealed
	sealed  bool       // the latest event closed the record

	mu      sync.Mutex
	seen    map[jobs.Activity]bool
	budgets map[jobs.ActivityKind]*budget
	pending []item
}

// item is an entry with its size, or else the news of a bound.
type item struct {
	entry      jobs.Activity
	size       int
	incomplete string
}

// budget is what one kind has used.
type budget struct {
	entries, bytes int
	reached        bool
}

// New returns a recorder that calls store with each event, one at a time, until it is stopped.
func New(store func(audit.Observation) error) *Recorder {
	r := &Recorder{store: store, changed: make(chan struct{}, 1), seen: map[jobs.Activity]bool{}, budgets: map[jobs.ActivityKind]*budget{}}
	for _, kind := range jobs.ActivityKinds() {
		r.budgets[kind] = new(budget)
	}
	ctx, stop := context.WithCancel(context.Background())
	r.stop = stop
	r.writer.Go(func() { r.write(ctx) })
	return r
}

// Observe is an executor.Observer.
func (r *Recorder) Observe(seen jobs.Activity) {
	entry, matters := seen.Fold()
	entry.Target, entry.Command = clip(entry.Target), clip(entry.Command)
	r.mu.Lock()
	defer r.mu.Unlock()
	used := r.budgets[entry.Kind]
	if !matters || used == nil || used.reached || r.seen[entry] {
		return
	}
	encoded, _ := json.Marshal(entry) // its text is valid
	used.entries, used.bytes = used.entries+1, used.bytes+len(encoded)+len(",")
	if used.reached = used.entries > jobs.MaxActivityEntries || used.bytes > jobs.MaxActivityBytes; used.reached {
		r.pending = append(r.pending, item{incomplete: fmt.Sprintf("the record is full for %s, at %d entries or %d KiB, and drops any more of that kind",
			entry.Kind, jobs.MaxActivityEntries, jobs.MaxActivityBytes>>10)})
	} else {
		r.seen[entry] = true
		r.pending = append(r.pending, item{entry: entry, size: len(encoded)})
	}
	wait.Notify(r.changed)
}

// clip makes text valid and short. It keeps both ends, which for a path are what matters.
func clip(text string) string {
	const gap, half = "…", jobs.MaxActivityText/2 - 2
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= jobs.MaxActivityText {
		return text
	}
	return strings.ToValidUTF8(text[:half], "") + gap + strings.ToValidUTF8(text[len(text)-half:], "")
}

// write has no timer while nothing happens.
func (r *Recorder) write(ctx context.Context) {
	for delay := firstDelay; ; delay += delay / 20 {
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
		}
		if wait.For(ctx, delay) && r.flush(false) != nil {
			wait.Notify(r.changed) // to try again
		}
	}
}

// Seal stores the rest, and that the record has no more. Nothing may run meanwhile. If programs
// go on after all, so does the record.
func (r *Recorder) Seal() error { return r.flush(true) }

// Stop ends the storing of entries as they come, and waits for that.
func (r *Recorder) Stop() {
	r.stop()
	r.writer.Wait()
}

// flush keeps what it fails to store.
func (r *Recorder) flush(closing bool) error {
	r.storing.Lock()
	defer r.storing.Unlock()
	r.mu.Lock()
	items := r.pending
	r.mu.Unlock()
	for len(items) > 0 || closing && !r.sealed {
		event, taken := gather(items)
		items = items[taken:]
		event.Closes = closing && len(items) == 0
		if err := r.store(event); err != nil {
			return fmt.Errorf("record activity: %w", err)
		}
		r.sealed = event.Closes
		r.mu.Lock()
		r.pending = r.pending[taken:]
		r.mu.Unlock()
	}
	return nil
}

// gather returns one event, and how many of the items it has taken.
func gather(items []item) (event audit.Observation, taken int) {
	event.Activity = []jobs.Activity{}
	for size := 0; taken < len(items) && size < eventBytes && event.Incomplete == ""; taken++ {
		next := items[taken]
		if event.Incomplete = next.incomplete; next.incomplete == "" {
			event.Activity, size = append(event.Activity, next.entry), size+next.size
		}
	}
	return event, taken
}
