package service

import (
	"context"
	"slices"
	"sync"

	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
)

// watchers wakes feeds when their jobs have a new record. The zero value is ready for use.
type watchers struct {
	mu    sync.Mutex // guards each watcher too
	byJob map[joblog.Key][]*watcher
}

// watcher holds only the latest record of its job, so it cannot fall behind.
type watcher struct {
	all    *watchers
	key    joblog.Key
	latest *joblog.Record
	wake   context.CancelFunc
}

// add watches a job until [watcher.remove]. Watch first and look second, and no
// record is missed.
func (ws *watchers) add(key joblog.Key) *watcher {
	w := &watcher{all: ws, key: key, wake: func() {}}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byJob == nil {
		ws.byJob = map[joblog.Key][]*watcher{}
	}
	ws.byJob[key] = append(ws.byJob[key], w)
	return w
}

func (ws *watchers) notify(record *joblog.Record) {
	if record.MidAttempt() {
		return // the job's status is unchanged
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.byJob[record.Key()] {
		w.latest = record
		w.wake()
	}
}

func (w *watcher) remove() {
	ws := w.all
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.byJob[w.key] = slices.DeleteFunc(ws.byJob[w.key], func(other *watcher) bool { return other == w })
	if len(ws.byJob[w.key]) == 0 {
		delete(ws.byJob, w.key)
	}
}

// after returns the job's latest record if that is newer than known. Otherwise it
// returns nil, and calls wake when another arrives.
func (w *watcher) after(known *joblog.Record, wake context.CancelFunc) *joblog.Record {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	if w.latest != nil && w.latest.Seq > known.Seq {
		return w.latest
	}
	w.wake = wake
	return nil
}
