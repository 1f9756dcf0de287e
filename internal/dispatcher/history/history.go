// Package history indexes the jobs of the log in memory, so that lists and
// statistics need not read it.
//
// It is bookkeeping alone: it does no I/O, reads no clock and takes no lock. All that
// it holds comes from the log, so every dispatcher arrives at the same answers.
package history

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// capacity is how many finished jobs an [Index] holds, at about 100 bytes each and
// 8 more for each label. The jobs of a session share one copy of its name.
const capacity = 250_000

// Owner is whose job it is.
type Owner struct{ Tenant, Session, Sandbox string }

// Job is what is needed to find a job and to count it.
type Job struct {
	Seq    uint64 // of its last record if it has finished, and otherwise of its first
	Origin uint64 // of its first record if it has finished, and otherwise zero
	Owner  unique.Handle[Owner]
	Status unique.Handle[jobs.Status]
	Labels Labels

	// In Unix milliseconds, and zero until it has happened. A job that finishes without
	// running starts at that moment.
	Submitted, Started, Finished int64

	// Once it has finished. The narrower type keeps the struct at 96 bytes.
	CPUMS  int64
	WallMS int32

	Denied bool
}

// newJob returns what a job's first and last records both say of it.
func newJob(record *joblog.Record) Job {
	owner := Owner{Tenant: record.Tenant, Session: record.Session}
	if step := record.Request.Step; step != nil {
		owner.Sandbox = step.Sandbox
	}
	return Job{
		Seq: record.Seq, Owner: unique.Make(owner), Labels: HashLabels(record.Request.Labels),
		Submitted: record.Request.Time.UnixMilli(), Denied: record.Denied(),
	}
}

// Finished returns the job whose last record this is.
func Finished(last *joblog.Record) Job {
	job, outcome := newJob(last), last.Outcome
	job.Origin, job.Status, job.Finished = last.Origin, unique.Make(outcome.Status), FinishTime(&last.Event).UnixMilli()
	job.Started = min(job.Submitted+max(0, outcome.Usage.QueuedMS), job.Finished)
	job.CPUMS = outcome.Usage.CPUMS + outcome.Compiling.CPUMS + outcome.Checking.CPUMS
	job.WallMS = int32(min(outcome.Usage.WallMS, math.MaxInt32))
	return job
}

// FinishTime returns the time of a job's last event, but none before its submission, since two
// nodes' clocks may differ.
func FinishTime(last *audit.Event) time.Time {
	if last.Time.Before(last.Request.Time) {
		return last.Request.Time
	}
	return last.Time
}

// Labels holds a hash of each label's name=value. Two labels can share one, so a job is
// checked against its record before it is shown or changed.
type Labels []uint64

// valueBits is the low part of a label's hash, which stands for the whole pair. The rest stands for its name.
const valueBits = 40

var seed = maphash.MakeSeed()

// HashLabels returns the hashes of labels, which mean nothing in another process.
func HashLabels(labels map[string]string) Labels {
	hashes := make(Labels, 0, len(labels))
	for name, value := range labels {
		hashes = append(hashes, hashLabel(name, value))
	}
	return hashes
}

// hashLabel hashes the name up to any equals sign, which is all of it that a filter tells from the value.
func hashLabel(name, value string) uint64 {
	start, _, _ := strings.Cut(name, "=")
	return maphash.String(seed, start)<<valueBits | maphash.String(seed, name+"="+value)>>(64-valueBits)
}

func (l Labels) include(wanted Labels) bool {
	return !slices.ContainsFunc(wanted, func(hash uint64) bool { return !slices.Contains(l, hash) })
}

// Index holds every job that finished from a sequence of the log on. A copy is a
// snapshot: what happens to the original later does not change it.
type Index struct {
	From uint64
	jobs []Job // by Seq
}

// Full reports whether the index has no room for older jobs.
func (x *Index) Full() bool { return len(x.jobs) >= capacity }

// Append adds the job that finished last. A full index forgets its oldest.
func (x *Index) Append(job Job) {
	x.jobs = append(x.jobs, job)
	x.trim()
}

// Prepend adds, in order, the jobs that finished from an earlier sequence up to x.From.
func (x *Index) Prepend(from uint64, older []Job) {
	x.From, x.jobs = from, slices.Concat(older, x.jobs)
	x.trim()
}

func (x *Index) trim() {
	if extra := len(x.jobs) - capacity; extra > 0 {
		x.Forget(x.jobs[extra].Seq)
	}
}

// Forget drops the jobs that finished before a sequence.
func (x *Index) Forget(before uint64) {
	x.From, x.jobs = max(x.From, before), x.jobs[x.count(before):]
}

// count returns how many jobs finished before a sequence.
func (x *Index) count(before uint64) int {
	n, _ := slices.BinarySearchFunc(x.jobs, before, func(job Job, seq uint64) int { return cmp.Compare(job.Seq, seq) })
	return n
}
