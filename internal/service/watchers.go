package service

import (
	"context"
	"slices"
	"sync"

	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
)

// topic is a job, or with no job a session, or with neither a whole tenant.
type topic struct{ tenant, session, job string }

// watchers wakes feeds and streams when their topics have a new record. The zero value is ready for use.
type watchers struct {
	mu      sync.Mutex // guards each watcher too
	byTopic map[topic][]*watcher
}

// watcher holds only the latest record of its topic, so it cannot fall behind.
type watcher struct {
	all    *watchers
	topic  topic
	latest *joblog.Record
	wake   context.CancelFunc
}

// add watches a topic until [watcher.remove]. Watch first and look second, and no
// record is missed.
func (ws *watchers) add(about topic) *watcher {
	w := &watcher{all: ws, topic: about, wake: func() {}}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byTopic == nil {
		ws.byTopic = map[topic][]*watcher{}
	}
	ws.byTopic[about] = append(ws.byTopic[about], w)
	return w
}

func (ws *watchers) notify(record *joblog.Record) {
	if record.MidAttempt() {
		return // the job's status is unchanged
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	tenant := record.Tenant
	for _, about := range [...]topic{{tenant: tenant, job: record.Job}, {tenant: tenant, session: record.Session}, {tenant: tenant}} {
		for _, w := range ws.byTopic[about] {
			w.latest = record
			w.wake()
		}
	}
}

func (w *watcher) remove() {
	ws := w.all
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.byTopic[w.topic] = slices.DeleteFunc(ws.byTopic[w.topic], func(other *watcher) bool { return other == w })
	if len(ws.byTopic[w.topic]) == 0 {
		delete(ws.byTopic, w.topic)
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

// onNext has wake called when another record arrives.
func (w *watcher) onNext(wake context.CancelFunc) {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	w.wake = wake
}
