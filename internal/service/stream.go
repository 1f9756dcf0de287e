package service

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/history"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	maxStreams = 1000
	// streamPageBytes is how much of the log a stream reads before it sends it.
	streamPageBytes = 256 << 10
	// maxOthers is how many jobs a stream remembers as not its own, so as not to read their labels again.
	maxOthers = 1024
)

var errGap = errorf(Gone, "Last-Event-ID: the retention, or a loss of the store, has taken events that followed it; start again without one")

// Mark is how far a reader of a [Stream] has got. The zero value is the oldest job that is kept.
type Mark = joblog.Mark

// Change is an event of a [Stream]. Type says which field after At is set, if any.
type Change struct {
	Type   api.EventType
	At     Mark
	Job    api.JobSummary
	Result *jobs.Result
}

// Stream is one reader's events of many jobs. It reads them from the log at the reader's pace,
// so it keeps no backlog, and any dispatcher can go on from a [Mark].
type Stream struct {
	service *Service
	caller  Caller
	filter  JobFilter
	watcher *watcher
	send    func(Change)

	at         Mark
	others     *simplelru.LRU[uint64, struct{}] // by origin
	nextNotice time.Time                        // when to say again that the reader has caught up
}

// Now returns the mark from which a stream has only what is yet to happen.
func (s *Service) Now(ctx context.Context) (Mark, error) { return fromQueue(ctx, s.cfg.Queue.Log.End) }

// OpenStream prepares the events after from of the jobs that have a session and labels, either of
// which may be empty. It does all that can be refused. Close the stream.
func (s *Service) OpenStream(ctx context.Context, c Caller, session string, labels []string, from Mark) (*Stream, error) {
	filter := JobFilter{Session: session, Labels: labels}
	query, err := filter.query()
	if err != nil {
		return nil, err
	}
	if from.Seq == 0 && len(labels) > 0 {
		from, err = s.before(ctx, c, query)
		if err != nil {
			return nil, err
		}
	}
	others, _ := simplelru.NewLRU[uint64, struct{}](maxOthers, nil) // its one error is for a size below 1
	st := &Stream{service: s, caller: c, filter: filter, at: from, others: others}
	if err := st.checkMark(ctx); err != nil {
		return nil, err
	}
	if !s.streams.TryAcquire(1) {
		return nil, Busy("streams of events")
	}
	if !s.waiters.TryAcquire(1) {
		s.streams.Release(1)
		return nil, Busy("callers waiting")
	}
	st.watcher = s.watchers.add(topic{tenant: c.tenant, session: session})
	return st, nil
}

// before returns a mark that precedes every match, and spares a stream the jobs before them.
func (s *Service) before(ctx context.Context, c Caller, query history.Query) (Mark, error) {
	mark, err := withHistory(ctx, s, c, func(ctx context.Context, log tenantLog) (*Mark, error) {
		mark, err := s.cfg.Queue.Log.End(ctx)
		mark.Seq = min(mark.Seq, log.To)
		for job := range log.Matches(query) {
			mark.Seq = min(mark.Seq, cmp.Or(job.Origin, job.Seq)-1)
		}
		if log.partial() || mark.Seq < log.first {
			mark = Mark{}
		}
		return &mark, err
	})
	if err != nil {
		return Mark{}, err
	}
	return *mark, nil
}

// Close frees the stream's place among the callers that wait.
func (st *Stream) Close() {
	st.watcher.remove()
	st.service.waiters.Release(1)
	st.service.streams.Release(1)
}

// Follow sends events until ctx ends, anything fails or the service drains. It also returns when
// the configuration changes, so that the reader's token is checked again as it resumes.
func (st *Stream) Follow(ctx context.Context, send func(Change) error) {
	s := st.service
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	st.send = func(change Change) {
		if ctx.Err() != nil || s.rules.Load() != st.caller.rules || send(change) != nil {
			cancel()
		}
	}
	for ctx.Err() == nil {
		if err := st.step(ctx); err != nil && ctx.Err() == nil {
			s.cfg.Logger.WarnContext(ctx, "a stream of events failed", "tenant", st.caller.tenant, "error", err)
			return
		}
	}
}

// step sends a page of events. If that was all, it returns when there may be more.
func (st *Stream) step(ctx context.Context) error {
	unchanged, wake := context.WithCancel(ctx)
	defer wake()
	st.watcher.onNext(wake)
	end, err := st.service.Now(ctx)
	if err != nil {
		return err
	}
	page, reached, err := st.read(ctx, end.Seq)
	if err := cmp.Or(err, st.checkMark(ctx)); err != nil { // afterwards, so that nothing went meanwhile
		return err
	}
	for _, job := range page {
		change, err := st.describe(ctx, job)
		if err != nil {
			return err
		}
		change.At = Mark{Seq: job.Last.Seq, By: end.By}
		st.send(change)
	}
	st.at = Mark{Seq: reached, By: end.By}
	if reached < end.Seq {
		if len(page) == 0 {
			st.send(Change{Type: KeepAlive})
		}
		return nil
	}
	if !time.Now().Before(st.nextNotice) {
		st.send(Change{Type: api.EventCaughtUp, At: st.at})
		st.nextNotice = time.Now().Add(keepAliveEvery)
	}
	wait.For(ctx, minPace)
	wait.For(unchanged, time.Until(st.nextNotice))
	return nil
}

// describe gives only the summary of a job whose output is gone or damaged, or no reader could get past it.
func (st *Stream) describe(ctx context.Context, job *joblog.Job) (Change, error) {
	if job.Final() {
		result, err := st.service.result(ctx, st.caller, job)
		if !errors.Is(err, store.ErrNotFound) && !store.IsDamaged(err) {
			return Change{Type: api.EventResult, Result: result}, err
		}
	}
	return Change{Type: api.EventJob, Job: summarize(&job.Last.Event, job.Request)}, nil
}

// read returns the matching jobs, each as it stood at a record that changed its status, and the
// sequence that it got to. That is end, unless the page is full or the search is slow.
func (st *Stream) read(ctx context.Context, end uint64) (page []*joblog.Job, reached uint64, err error) {
	ctx, cancel := queueContext(ctx)
	defer cancel()
	log, giveUp, size := st.service.cfg.Queue.Log, time.Now().Add(searchTime), 0
	for record, err := range log.Tail(ctx, joblog.Filter{Tenant: st.caller.tenant, Session: st.filter.Session}, st.at.Seq+1, end) {
		if err != nil {
			return nil, 0, err
		}
		job, err := st.changed(ctx, record)
		if err != nil {
			return nil, 0, err
		}
		if job != nil {
			page, size = append(page, job), size+len(record.Encoded())
		}
		if size > streamPageBytes || time.Now().After(giveUp) {
			return page, record.Seq, nil
		}
	}
	return page, end, nil
}

// changed returns the job whose status a record changes, if the stream has it. Otherwise it is nil.
func (st *Stream) changed(ctx context.Context, record *joblog.Record) (*joblog.Job, error) {
	skipped := record.Claims() && record.Type != audit.Started
	if skipped || record.Type != audit.Finished && st.others.Contains(record.Origin) {
		return nil, nil
	}
	job, err := st.service.cfg.Queue.Log.JobAt(ctx, record)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrCorrupt) { // its result will still say all
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if !st.filter.matches(new(summarize(&record.Event, job.Request))) {
		st.others.Add(record.Origin, struct{}{})
		return nil, nil
	}
	return job, nil
}

func (st *Stream) checkMark(ctx context.Context) error {
	ctx, cancel := queueContext(ctx)
	defer cancel()
	err := st.service.cfg.Queue.Log.CheckMark(ctx, st.at)
	if errors.Is(err, joblog.ErrGap) {
		return errGap
	}
	return err
}
