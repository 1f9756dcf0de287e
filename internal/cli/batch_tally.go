package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// tally counts a batch's rows. It is safe for concurrent use.
type tally struct {
	session string
	started time.Time

	mu       sync.Mutex
	rows     int
	earlier  int
	byStatus map[jobs.Status]int
}

func newTally(session string) *tally {
	return &tally{session: session, started: time.Now(), byStatus: map[jobs.Status]int{}}
}

func (t *tally) add(r row) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows++
	t.byStatus[r.status]++
	if r.earlier {
		t.earlier++
	}
}

func (t *tally) progress() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	elapsed := time.Since(t.started)
	return fmt.Sprintf("%d done in %v, %.1f a second%s", t.rows, elapsed.Round(time.Second), float64(t.rows)/elapsed.Seconds(), t.statuses())
}

func (t *tally) summary() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rows == 0 {
		return "no results"
	}
	text := fmt.Sprintf("%s in %v%s (session %s)", count(t.rows, "job"), time.Since(t.started).Round(10*time.Millisecond), t.statuses(), t.session)
	if t.earlier > 0 {
		text += fmt.Sprintf("; %d had run before under the same id, and did not run again", t.earlier)
	}
	return text
}

// statuses returns ": 3 ok, 1 failed", the commonest first. The caller holds mu.
func (t *tally) statuses() string {
	order := slices.Sorted(maps.Keys(t.byStatus))
	slices.SortStableFunc(order, func(a, b jobs.Status) int { return t.byStatus[b] - t.byStatus[a] })
	var text strings.Builder
	separator := ":"
	for _, status := range order {
		fmt.Fprintf(&text, "%s %d %s", separator, t.byStatus[status], status)
		separator = ","
	}
	return text.String()
}

// err is nil if every row is a verdict on a program.
func (t *tally) err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	without := t.rows
	for status, count := range t.byStatus {
		if status.Verdict() {
			without -= count
		}
	}
	if without > 0 {
		return fmt.Errorf("%s did not run to a verdict", count(without, "job"))
	}
	return nil
}
