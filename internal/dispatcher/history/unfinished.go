package history

import (
	"unique"

	"github.com/google/btree"

	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

var queued, held, running = unique.Make(jobs.Queued), unique.Make(jobs.Held), unique.Make(jobs.Running)

// Unfinished holds the jobs that have no result yet. Its jobs are replaced and never
// changed, so a snapshot takes the same short time however long the queue is.
type Unfinished struct{ bySeq *btree.BTreeG[*Job] }

// NewUnfinished returns a set of the given jobs.
func NewUnfinished(all ...Job) Unfinished {
	const degree = 32
	u := Unfinished{btree.NewG(degree, func(a, b *Job) bool { return a.Seq < b.Seq })}
	for _, job := range all {
		u.bySeq.ReplaceOrInsert(&job)
	}
	return u
}

// Snapshot returns a copy, which may be read while the original changes.
func (u Unfinished) Snapshot() Unfinished { return Unfinished{u.bySeq.Clone()} }

// Get returns the job whose first record is at origin, or nil.
func (u Unfinished) Get(origin uint64) *Job {
	job, _ := u.bySeq.Get(&Job{Seq: origin})
	return job
}

// Apply takes in the log's next record.
func (u Unfinished) Apply(record *joblog.Record) {
	if record.Type == audit.Submitted {
		job := newJob(record)
		job.Status = queued
		if record.Request.Guard.Holds() {
			job.Status = held
		}
		u.bySeq.ReplaceOrInsert(&job)
		return
	}
	before := u.Get(record.Origin)
	if before == nil || before.Owner.Value().Tenant != record.Tenant {
		return
	}
	job := *before
	job.Denied = job.Denied || record.Denied()
	switch {
	case record.Type == audit.Finished:
		u.bySeq.Delete(before)
		return
	case job.Status == held && record.Type != audit.Approved: // nothing that a worker writes sets it free
	case record.Claims():
		job.Status, job.Started = running, record.AttemptStart().UnixMilli()
	default:
		job.Status, job.Started = queued, 0
	}
	u.bySeq.ReplaceOrInsert(&job)
}
