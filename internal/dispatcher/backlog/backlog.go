// Package backlog decides which waiting job goes next, and into which lane.
//
// It is bookkeeping alone: it does no I/O, reads no clock and takes no lock.
// Tenants take turns, as do the sessions of a tenant. A job whose session is at
// its concurrency cap, or that no lane has room for, holds up nobody else.
package backlog

import (
	"container/list"
	"iter"
	"maps"
	"time"
	"unique"

	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// interactiveShare is how many interactive jobs go for each batch job while both
// kinds wait.
const interactiveShare = 4

// Group is what the jobs that wait in one line have in common.
type Group struct {
	Tenant, Session string
	Sandbox         string // the live sandbox that they run in, if any
	Priority        jobs.Priority
	Need            membership.Need
	// SessionCap and TenantCap bound the jobs that are out at once. Zero is no cap.
	SessionCap, TenantCap int64
}

// Job is an unfinished job. It is parked, behind another, waiting, or out: released
// into a lane, and perhaps claimed by a worker. Only the [Backlog] changes it.
type Job struct {
	Origin    uint64
	ID        string
	Group     unique.Handle[Group]
	Submitted time.Time
	Deadline  time.Time // the latest start
	Room      int64     // bytes kept free for its result

	// Ordered is set if the job runs only once the earlier ordered jobs of its session
	// have finished.
	Ordered bool
	// Interpreter, if set, makes that those of one interpreter in its sandbox instead.
	Interpreter string

	// Parked is set while the job may not run. It then has no turn, and counts
	// against no cap and no lane.
	Parked bool

	Lane   string // empty if it is waiting, or if another dispatcher released it
	Holder string // the worker that has claimed it

	order  *list.Element // nil unless it is ordered
	behind bool          // it would be waiting, but for an earlier ordered job
	turn   *node         // nil unless it is waiting
	weight int64         // slots that it counts for while it is out
}

// Key returns the job's name in the queue.
func (j *Job) Key() joblog.Key { return joblog.Key{Tenant: j.Group.Value().Tenant, ID: j.ID} }

// Backlog holds every unfinished job.
type Backlog struct {
	all, out, steps map[uint64]*Job
	waiting         turns
	order           order
	room            int64

	lanes   []Lane
	workers map[string]Worker // by their own lanes
	claimed map[string]int64  // by worker: the slots' worth of its jobs, but for steps
	home    Home
	loads   map[string]load // by lane
	active  map[owner]int64 // jobs that are out
	streak  int             // interactive jobs released since the last batch job
}

// owner is a session, a live sandbox, or with neither a whole tenant.
type owner struct{ tenant, session, sandbox string }

// New returns an empty backlog with no lanes.
func New(home Home) *Backlog {
	return &Backlog{
		all: map[uint64]*Job{}, out: map[uint64]*Job{}, steps: map[uint64]*Job{}, home: home, waiting: turns{branches: map[place]*node{}},
		loads: map[string]load{}, active: map[owner]int64{}, order: order{}, claimed: map[string]int64{},
	}
}

// Len returns the number of unfinished jobs.
func (b *Backlog) Len() int { return len(b.all) }

// Room returns the bytes that their results may take.
func (b *Backlog) Room() int64 { return b.room }

// Get returns an unfinished job, or nil.
func (b *Backlog) Get(origin uint64) *Job { return b.all[origin] }

// All yields every unfinished job, in no order.
func (b *Backlog) All() iter.Seq[*Job] { return maps.Values(b.all) }

// Out yields the jobs that are out, in no order.
func (b *Backlog) Out() iter.Seq[*Job] { return maps.Values(b.out) }

// Add makes a new job wait, unless it is parked.
func (b *Backlog) Add(job *Job) {
	b.all[job.Origin] = job
	if job.Group.Value().Sandbox != "" {
		b.steps[job.Origin] = job
	}
	b.room += job.Room
	b.order.add(job)
	if !job.Parked {
		b.wait(job, false)
	}
}

// Unpark makes a parked job wait, with a new latest start.
func (b *Backlog) Unpark(job *Job, deadline time.Time) {
	job.Parked, job.Deadline = false, deadline
	b.wait(job, false)
}

// Remove forgets a job that has finished.
func (b *Backlog) Remove(job *Job) {
	b.detach(job)
	delete(b.all, job.Origin)
	delete(b.steps, job.Origin)
	b.room -= job.Room
	if next := b.order.remove(job); next != nil && next.behind {
		b.wait(next, false)
	}
}

// Place records that a job that is not parked is out: in a lane, and with a holder or without.
func (b *Backlog) Place(job *Job, lane, holder string) {
	b.detach(job)
	job.Lane, job.Holder, job.weight = lane, holder, b.weight(job.Group.Value().Need, lane)
	b.out[job.Origin] = job
	b.count(job, +1)
}

// Requeue makes a job whose ticket is gone wait again, ahead of its group.
func (b *Backlog) Requeue(job *Job) {
	b.detach(job)
	job.Lane, job.Holder = "", ""
	b.wait(job, true)
}

// Next places the job whose turn it is in a lane, and returns it. It returns nil
// when no waiting job can go.
func (b *Backlog) Next() *Job {
	if !b.anyRoom() && b.waiting.steps == 0 {
		return nil
	}
	first, second := &b.waiting.interactive, &b.waiting.batch
	if b.streak >= interactiveShare {
		first, second = second, first
	}
	job := b.pick(first)
	if job == nil {
		job = b.pick(second)
	}
	if job == nil {
		return nil
	}
	group := job.Group.Value()
	b.streak++
	if group.Priority == jobs.Batch || b.waiting.batch.first == nil {
		b.streak = 0
	}
	b.Place(job, b.laneFor(group), "")
	return job
}

func (b *Backlog) pick(priority *node) *Job {
	return priority.pick(func(tenant *node) *Job {
		// One look spares a walk over all the sessions of a tenant at its cap.
		if some := tenant.first.first.group.Value(); b.atCap(owner{tenant: some.Tenant}, some.TenantCap) {
			return nil
		}
		return tenant.pick(func(session *node) *Job { return session.pick(b.head) })
	})
}

// head returns the oldest job of a group, if it can go.
func (b *Backlog) head(line *node) *Job {
	group := line.group.Value()
	if b.atCap(owner{tenant: group.Tenant, session: group.Session}, group.SessionCap) ||
		b.atCap(owner{tenant: group.Tenant}, group.TenantCap) || b.laneFor(group) == "" {
		return nil
	}
	return line.first.job
}

func (b *Backlog) atCap(who owner, limit int64) bool { return limit > 0 && b.active[who] >= limit }

func (b *Backlog) detach(job *Job) {
	if job.Parked || job.behind {
		job.behind = false
		return
	}
	if job.turn != nil {
		b.waiting.remove(job)
		return
	}
	delete(b.out, job.Origin)
	b.count(job, -1)
}

// count adds a job that is out to the tallies, or with -1 takes it off them.
func (b *Backlog) count(job *Job, sign int64) {
	group := job.Group.Value()
	owners := []owner{{tenant: group.Tenant}, job.session()}
	if group.Sandbox != "" {
		owners = append(owners, owner{tenant: group.Tenant, sandbox: group.Sandbox})
	}
	for _, who := range owners {
		b.active[who] += sign
		if b.active[who] == 0 {
			delete(b.active, who)
		}
	}
	b.weigh(job, sign)
}
