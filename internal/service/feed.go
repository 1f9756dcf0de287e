package service

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// A worker is asked for output every minPace at most, so that many small writes
	// become one event. Answers that bring nothing slow that to maxPace.
	minPace, maxPace = 20 * time.Millisecond, 500 * time.Millisecond
	// reasonEvery is how often a feed looks at why its job waits. It says nothing of
	// a reason that is gone before the job is that old.
	reasonEvery = time.Second
)

// Feed is one reader's stream of a job's events. It takes status from the log,
// output from the job's worker, and what is left of that from the result.
type Feed struct {
	service *Service
	caller  Caller
	job     *joblog.Job
	watcher *watcher
	out     emitter
	pace    time.Duration
	// generation is the queue's when job was last read from it.
	generation uint64

	// Once the job is final:
	final     *jobs.Result
	lastStart *joblog.Record // of the last run, unless the reader has been told of that
}

// OpenFeed prepares a job's events after from, and does all that can be refused. Close the feed.
func (s *Service) OpenFeed(ctx context.Context, c Caller, id string, from Bookmark) (*Feed, error) {
	key, err := c.key(id)
	if err != nil {
		return nil, err
	}
	if !s.waiters.TryAcquire(1) {
		return nil, Busy("callers waiting")
	}
	f := &Feed{service: s, caller: c, out: emitter{at: from}, pace: minPace, generation: s.cfg.Queue.Generation()}
	f.watcher = s.watchers.add(topic{tenant: key.Tenant, job: key.ID})
	f.job, err = s.load(ctx, c, id)
	if err == nil && f.job.Final() && !from.End {
		err = f.loadResult(ctx)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Close frees the feed's place among the callers that wait.
func (f *Feed) Close() {
	f.watcher.remove()
	f.service.waiters.Release(1)
}

// Follow sends events until the job is final. It returns the rest, which are the output
// that the reader lacks and the result. They are counted in the caller's share, and can be
// ranged over more than once.
//
// After a failure, a shutdown or an error of send's the rest is empty, and the reader may
// resume from its last event.
func (f *Feed) Follow(ctx context.Context, send func(Event) error) iter.Seq[Event] {
	following, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.service.stopping, cancel)()
	f.out.send = func(event Event) bool { return send(event) == nil }
	f.out.sent = time.Now()

	var err error
	for !f.job.Final() && err == nil && !f.out.stopped {
		err = cmp.Or(f.step(following), following.Err())
	}
	if err == nil && !f.out.stopped && f.final == nil {
		err = f.loadResult(ctx)
	}
	if err != nil && following.Err() == nil {
		f.service.cfg.Logger.WarnContext(ctx, "a stream of events failed", "tenant", f.caller.tenant, "job", f.job.Last.Job, "error", err)
	}
	if err != nil || f.out.stopped {
		return func(func(Event) bool) {}
	}
	if started := f.lastStart; started != nil {
		f.out.status(api.Progress{Status: jobs.Running, Attempts: started.Attempt}, started.Run())
	}
	result, at := f.final, f.out.at
	f.final = nil // the feed outlives the share
	return func(yield func(Event) bool) {
		rest := emitter{send: yield, at: at}
		rest.result(result)
	}
}

// step sends what is new, and returns when the job has moved on, or before long.
func (f *Feed) step(ctx context.Context) error {
	unchanged, wake := context.WithCancel(ctx)
	defer wake()
	if record := f.watcher.after(f.job.Last, wake); record != nil {
		f.job.Last = record
		return nil
	}
	now := f.job.Summary()
	progress := api.Progress{Status: now.Status, Reason: now.Reason, Attempts: now.Attempts}
	if f.job.Running() {
		f.out.status(progress, f.job.Last.Run())
		f.relay(unchanged)
	} else {
		if now.Status == jobs.Queued && now.Usage.QueuedMS >= reasonEvery.Milliseconds() {
			progress.Reason = f.service.whyQueued(f.job, progress.Reason)
		}
		f.out.status(progress, 0)
		wait.For(unchanged, reasonEvery)
	}
	generation := f.service.cfg.Queue.Generation()
	if !f.out.keepAlive() && generation == f.generation {
		return nil
	}
	// The watcher hears nothing while the scheduler reads the log again, or of a job that is lost.
	f.generation = generation
	job, err := f.service.load(ctx, f.caller, f.job.Last.Job)
	if err == nil {
		f.job = job
	}
	return err
}

// relay passes on one answer of the worker's. A worker that gives none is no error:
// if it is gone, the log will say so.
func (f *Feed) relay(ctx context.Context) {
	asked := time.Now()
	pieces, _ := f.job.Output(ctx, f.out.at.Position)
	f.out.output(pieces)
	switch largest := max(len(pieces[0]), len(pieces[1])); {
	case largest == 0:
		f.pace = min(2*f.pace, maxPace)
	case largest > joblog.MaxPiece/2: // the reader is behind
		return
	default:
		f.pace = minPace
	}
	wait.For(ctx, f.pace-time.Since(asked))
}

// loadResult also finds out whether the reader's output is that of the last run.
func (f *Feed) loadResult(ctx context.Context) (err error) {
	f.final, err = f.service.result(ctx, f.caller, f.job)
	if err != nil || f.out.at.Run == 0 && f.final.Attempts == 0 {
		return err
	}
	started, err := fromQueue(ctx, f.job.LastStart)
	switch {
	case errors.Is(err, store.ErrNotFound): // the retention has taken it, so start over
		f.lastStart = f.job.Last
	case err != nil:
		return err
	case started.Run() != f.out.at.Run:
		f.lastStart = started
	}
	return nil
}
