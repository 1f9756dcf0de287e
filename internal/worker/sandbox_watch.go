package worker

import (
	"context"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// watchLease is how long a watch lasts without being asked for its changes.
	watchLease = 10 * time.Minute
	// maxWatchBytes bounds the changes that a watch holds, each counted as its path and changeBytes.
	maxWatchBytes, changeBytes = 1 << 20, 64
)

type watchKey struct {
	sandbox sandboxes.Key
	id      string
}

// fileWatch keeps a folder's changes until a dispatcher, which may be another each time, takes them.
type fileWatch struct {
	folder string
	stop   context.CancelFunc
	lease  *time.Timer
	news   chan struct{}

	mu      sync.Mutex
	changes []jobs.FileChange
	size    int
	ended   error
}

func (a *sandboxAccess) watch(ctx context.Context, v *visit) error {
	release, err := a.admit(v.Key.Tenant)
	if err != nil {
		return err
	}
	lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
	keep := context.AfterFunc(ctx, stop)
	source, err := v.files.Watch(lasting, v.Path, v.Recursive)
	if err != nil {
		stop()
		release()
		return err
	}
	keep()
	key := watchKey{v.Key, jobs.NewID()}
	w := &fileWatch{folder: v.Path, stop: stop, lease: time.AfterFunc(watchLease, stop), news: make(chan struct{}, 1)}
	a.watches.Store(key, w)
	a.watching.Go(func() {
		defer release()
		defer a.watches.Delete(key)
		defer w.lease.Stop()
		defer stop()
		w.collect(source)
		select { // until then, whoever asks is told why it ended
		case <-lasting.Done():
		case <-v.box.live.Done():
		}
	})
	return v.answer(key.id, nil)
}

func (w *fileWatch) collect(source *executor.FileWatch) {
	defer source.Close()
	for w.add(source.Next()) {
		wait.Notify(w.news)
	}
	wait.Notify(w.news)
}

// add reports whether the watch goes on. It ends rather than drop a change.
func (w *fileWatch) add(change jobs.FileChange, err error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.size += len(change.Path) + changeBytes
	switch {
	case err != nil:
		w.ended = refuse(sandboxes.WrongState, "the watch has ended, as it does when its sandbox is paused or cannot keep up")
	case w.size > maxWatchBytes:
		w.ended = refuse(sandboxes.WrongState, "the watch has ended, since over %d bytes of changes were waiting to be read", maxWatchBytes)
	default:
		w.changes = append(w.changes, change)
	}
	return w.ended == nil
}

// take returns the changes so far, and once there are none, why the watch has ended.
func (w *fileWatch) take() ([]jobs.FileChange, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	changes := w.changes
	w.changes, w.size = nil, 0
	if len(changes) > 0 {
		return changes, nil
	}
	return nil, w.ended
}

func (a *sandboxAccess) findWatch(v *visit) (*fileWatch, error) {
	found, _ := a.watches.Load(watchKey{v.Key, v.Watch})
	if w, ok := found.(*fileWatch); ok {
		return w, nil
	}
	return nil, refuse(sandboxes.NoSuchWatch, "there is no such watch: one ends when its sandbox is paused, or after %v unread", watchLease)
}

func (a *sandboxAccess) changes(ctx context.Context, v *visit) error {
	w, err := a.findWatch(v)
	if err != nil {
		return err
	}
	w.lease.Reset(watchLease)
	waiting, cancel := context.WithTimeout(ctx, v.Wait)
	defer cancel()
	for ctx.Err() == nil {
		changes, err := w.take()
		if len(changes) > 0 || err != nil || waiting.Err() != nil {
			return v.answer(api.FileChanges{Folder: w.folder, Changes: changes}, err)
		}
		select {
		case <-w.news:
		case <-waiting.Done():
		}
	}
	return ctx.Err()
}

func (a *sandboxAccess) unwatch(_ context.Context, v *visit) error {
	w, err := a.findWatch(v)
	if err == nil {
		a.watches.Delete(watchKey{v.Key, v.Watch})
		w.stop()
	}
	return v.answer(nil, err)
}

// wait returns once every watch has ended, which each does with its sandbox.
func (a *sandboxAccess) wait() { a.watching.Wait() }
