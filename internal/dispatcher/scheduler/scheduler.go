// Package scheduler is the part of a dispatcher that follows the log.
//
// Every dispatcher holds the same view, rebuilt from the log at start: the
// unfinished jobs, the live nodes and the room that is left. It uses the view to
// admit jobs and to wake those who wait for results. The longest-lived
// dispatcher also leads: it releases jobs into lanes, ends the overdue ones and
// applies the retention. All of that is idempotent, so it does no harm if two
// lead for a moment.
package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"
	"unique"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/internal/dispatcher/backlog"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/history"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Defaults for the fields that a [Config] leaves out.
const (
	DefaultMaxQueued = 250_000
	DefaultRetention = 7 * 24 * time.Hour
	DefaultClaimTTL  = 10 * time.Second
)

// blockGrace is how long the dispatcher that accepted a blocked job has to store
// its result, before the leader does.
const blockGrace = time.Second

// maxCached bounds the first records that are kept to be sent with tickets.
const maxCached = 4 << 20

// Config configures a [Scheduler].
type Config struct {
	Store     Store
	Sandboxes *sandboxes.View // which the scheduler runs
	Node      string
	Logger    *slog.Logger

	MaxQueued int           // unfinished jobs
	Retention time.Duration // how long records are kept, and the longest that a job waits
	ClaimTTL  time.Duration // how long a silent worker keeps its jobs

	// KeepRecords, if set, has finished jobs dropped before the retention ends, once so many
	// records and at least pruneEvery have followed them.
	KeepRecords uint64

	// DiskFree, if set, returns the bytes free on the disk that holds the log.
	DiskFree func() int64
	// Observe, if set, is called with each new record. It must not block.
	Observe func(*joblog.Record)
}

// Scheduler follows the log. It is safe for concurrent use.
type Scheduler struct {
	cfg               Config
	wake              chan struct{} // there may be something to release
	ready             chan struct{} // closed once the view has caught up with the log
	backfillRequested chan struct{} // older jobs are wanted than the index has
	waiters           waiters

	mu          sync.Mutex // guards the rest
	backlog     *backlog.Backlog
	finished    history.Index
	unfinished  history.Unfinished
	position    uint64            // the last sequence applied
	trimmedAt   uint64            // the position at the latest trim
	cached      map[uint64][]byte // first records, by origin
	cachedBytes int
	nextDue     time.Time // no job is overdue before this; zero if none will be
	members     members
	space       space
}

// New returns a scheduler that does nothing until it is run.
func New(cfg Config) *Scheduler {
	cfg.MaxQueued = cmp.Or(cfg.MaxQueued, DefaultMaxQueued)
	cfg.Retention = cmp.Or(cfg.Retention, DefaultRetention)
	cfg.ClaimTTL = cmp.Or(cfg.ClaimTTL, DefaultClaimTTL)
	s := &Scheduler{
		cfg: cfg, wake: make(chan struct{}, 1), ready: make(chan struct{}), backfillRequested: make(chan struct{}, 1),
		unfinished: history.NewUnfinished(),
		members:    newMembers(cfg.Node, cfg.ClaimTTL),
		space:      space{held: map[joblog.Key]int64{}, lines: map[string]chan struct{}{}},
	}
	s.backlog = backlog.New(s.home)
	return s
}

// Ready is closed once the scheduler knows every unfinished job.
func (s *Scheduler) Ready() <-chan struct{} { return s.ready }

// Run follows the log, and leads when it is its turn, until ctx ends.
func (s *Scheduler) Run(ctx context.Context) error {
	stopListening, err := s.cfg.Store.Members.SubscribeHeartbeats(s.onHeartbeat)
	if err != nil {
		return err
	}
	defer stopListening()
	var viewing sync.WaitGroup
	defer viewing.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	viewing.Go(func() { s.cfg.Sandboxes.Run(ctx, func() { wait.Notify(s.wake) }) })
	ready := sync.OnceFunc(func() { close(s.ready) })
	from, err := s.cfg.Store.Log.Checkpoint(ctx)
	if err == nil {
		err = s.follow(ctx, from, ready)
	}
	for errors.Is(err, store.ErrRewound) {
		s.cfg.Logger.ErrorContext(ctx, "reading the log again from its start", "error", err)
		err = s.follow(ctx, 1, func() {
			ready()
			s.waiters.alert()
		})
	}
	return unlessStopped(ctx, err)
}

// follow builds a new view from a sequence on, and starts the background loops once
// that has caught up.
func (s *Scheduler) follow(ctx context.Context, from uint64, ready func()) error {
	s.mu.Lock()
	s.backlog, s.position, s.cached, s.cachedBytes = backlog.New(s.home), from-1, map[uint64][]byte{}, 0
	s.finished, s.unfinished = history.Index{From: from}, history.NewUnfinished()
	s.updateLanes()
	s.mu.Unlock()
	s.measure(ctx)

	live := false
	var background sync.WaitGroup
	defer background.Wait()
	group, ctx := errgroup.WithContext(ctx)
	visit := func(record *joblog.Record) {
		s.apply(record)
		if live && s.cfg.Observe != nil {
			s.cfg.Observe(record)
		}
	}
	caughtUp := func() {
		live = true
		ready()
		group.Go(func() error { return s.cfg.Store.Members.Announce(ctx, nil, nil) })
		background.Go(func() { s.release(ctx) })
		background.Go(func() { s.backfill(ctx) })
		background.Go(func() { wait.Every(ctx, time.Second, s.measure) })
		background.Go(func() { s.watchGeneration(ctx) })
		background.Go(func() { wait.Every(ctx, sweepEvery, s.sweep) })
		background.Go(func() { wait.Every(ctx, sweepSandboxesEvery, s.sweepSandboxes) })
		background.Go(func() { wait.Every(ctx, min(pruneEvery, s.cfg.Retention/4), s.prune) })
	}
	group.Go(func() error { return s.cfg.Store.Log.Follow(ctx, from, visit, caughtUp) })
	return group.Wait()
}

// watchGeneration wakes the waiters and the releaser whenever JetStream may have lost something.
func (s *Scheduler) watchGeneration(ctx context.Context) {
	generation := s.cfg.Store.Conn.Generation()
	wait.Every(ctx, sweepEvery, func(ctx context.Context) {
		if now := s.cfg.Store.Conn.Generation(); now != generation {
			generation = now
			s.measure(ctx)
			s.waiters.alert()
			wait.Notify(s.wake)
		}
	})
}

// apply brings the view up to date with one record.
func (s *Scheduler) apply(record *joblog.Record) {
	s.mu.Lock()
	s.position = record.Seq
	s.space.stored(record)
	s.unfinished.Apply(record)
	if record.Type == audit.Finished {
		s.finished.Append(history.Finished(record))
	}
	job := s.backlog.Get(record.Origin)
	switch {
	case record.Type == audit.Submitted:
		s.add(record)
	case job == nil || job.Key() != record.Key(): // it finished before the checkpoint
	case record.Type == audit.Finished:
		s.backlog.Remove(job)
		s.uncache(job.Origin)
	case job.Parked && record.Type == audit.Approved && record.Request != nil && record.Request.Guard.Holds():
		s.backlog.Unpark(job, s.latestStart(record.Request))
		s.noteDeadline(job)
	case job.Parked: // nothing that a worker writes sets it free
	case record.Claims():
		s.backlog.Place(job, job.Lane, record.Node)
		s.uncache(job.Origin)
	default:
		s.backlog.Place(job, job.Lane, "")
		s.noteDeadline(job)
	}
	s.mu.Unlock()

	wait.Notify(s.wake)
	if record.Type == audit.Finished {
		s.waiters.finish(record)
	}
}

func (s *Scheduler) add(record *joblog.Record) {
	request := record.Request
	var sandbox string
	if request.Step != nil {
		sandbox = request.Step.Sandbox
	}
	job := &backlog.Job{
		Origin: record.Origin, ID: record.Job, Submitted: request.Time, Room: joblog.RoomFor(request),
		Deadline: s.latestStart(request), Ordered: request.Workspace != nil,
		Group: unique.Make(backlog.Group{
			Tenant: record.Tenant, Session: record.Session, Sandbox: sandbox, Priority: request.Priority, Need: membership.NeedOf(request),
			SessionCap: request.Quota.Concurrent, TenantCap: request.TenantQuota.Concurrent,
		}),
	}
	if request.Cell && request.Step != nil && !job.Ordered {
		job.Ordered, job.Interpreter = true, fmt.Sprintf("%q %q %q", request.Language, cmp.Or(request.User, jobs.DefaultUser), request.Step.Context)
	}
	switch {
	case request.Guard.Blocks():
		job.Parked, job.Deadline = true, request.Time.Add(blockGrace)
	case request.Guard.Holds():
		job.Parked, job.Deadline = true, request.HeldUntil
	}
	s.backlog.Add(job)
	s.noteDeadline(job)
	if data := record.Encoded(); !job.Parked && s.cachedBytes+len(data) <= maxCached {
		s.cached[job.Origin] = data
		s.cachedBytes += len(data)
	}
}

// latestStart returns a job's deadline, or the end of the retention if that is sooner.
func (s *Scheduler) latestStart(request *audit.Request) time.Time {
	kept := request.Time.Add(s.cfg.Retention)
	if !request.Deadline.IsZero() && request.Deadline.Before(kept) {
		return request.Deadline
	}
	return kept
}

// HoldUntil returns when a job that is held for patience expires. That is never
// after its latest start, so a held job cannot keep the log from being pruned.
func (s *Scheduler) HoldUntil(request *audit.Request, patience time.Duration) time.Time {
	return request.Time.Add(min(patience, s.latestStart(request).Sub(request.Time)))
}

// Retention returns how long records are kept.
func (s *Scheduler) Retention() time.Duration { return s.cfg.Retention }

func (s *Scheduler) uncache(origin uint64) []byte {
	data := s.cached[origin]
	delete(s.cached, origin)
	s.cachedBytes -= len(data)
	return data
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // whatever failed did so because it was told to stop
	}
	return err
}

// warn logs the failure of background work that will be tried again.
func (s *Scheduler) warn(ctx context.Context, chore string, err error) {
	if unlessStopped(ctx, err) != nil {
		s.cfg.Logger.WarnContext(ctx, "a chore failed and will be tried again", "chore", chore, "error", err)
	}
}
