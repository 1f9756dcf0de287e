package history

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// View is one tenant's jobs as they stood at a sequence of the log.
type View struct {
	Index             // of all tenants
	To         uint64 // that sequence
	Tenant     string
	Unfinished Unfinished // of all tenants, also those before From
}

// upTo yields the tenant's jobs whose Seq is at most end: the unfinished ones, and
// then the others, each latest first. It is all that reads the index, which keeps
// tenants apart.
func (v *View) upTo(end uint64) iter.Seq[*Job] {
	return func(yield func(*Job) bool) {
		more := true
		visit := func(job *Job) bool {
			more = job.Owner.Value().Tenant != v.Tenant || yield(job)
			return more
		}
		v.Unfinished.bySeq.DescendLessOrEqual(&Job{Seq: end}, visit)
		for i := v.count(end+1) - 1; i >= 0 && more; i-- {
			visit(&v.jobs[i])
		}
	}
}

// Query selects jobs. The zero value selects them all.
type Query struct {
	Session, Sandbox string
	Status           jobs.Status // or [api.AnyFinal]
	Labels           Labels
	Denied           bool
	// A job's time is when it finished, or else when it was submitted.
	Since, Until time.Time
	// MaxOrigin, unless it is zero, selects the finished jobs that were submitted up to that sequence.
	MaxOrigin uint64
}

func (q Query) matches(job *Job) bool {
	owner := job.Owner.Value()
	return (q.Session == "" || q.Session == owner.Session) && (q.Sandbox == "" || q.Sandbox == owner.Sandbox) &&
		HasStatus(job.Status.Value(), q.Status) && job.Labels.include(q.Labels) && (job.Denied || !q.Denied) &&
		Within(cmp.Or(job.Finished, job.Submitted), q.Since, q.Until) &&
		(q.MaxOrigin == 0 || job.Origin != 0 && job.Origin <= q.MaxOrigin)
}

// HasStatus reports whether a filter's status, which may be empty, selects a job's.
func HasStatus(status, wanted jobs.Status) bool {
	return wanted == "" || wanted == status || wanted == api.AnyFinal && status.Final()
}

// Within reports whether a time in Unix milliseconds is from since until just before until. Either may be zero.
func Within(ms int64, since, until time.Time) bool {
	return (since.IsZero() || ms >= since.UnixMilli()) && (until.IsZero() || ms < until.UnixMilli())
}

// Matches yields the unfinished matches, and then the others, each latest first. They are not to be changed.
func (v *View) Matches(q Query) iter.Seq[*Job] {
	return func(yield func(*Job) bool) {
		for job := range v.upTo(v.To) {
			if q.matches(job) && !yield(job) {
				return
			}
		}
	}
}

// Find returns the last n matches between two sequences, latest first. They are not to be changed.
func (v *View) Find(q Query, start, end uint64, n int) []*Job {
	var found []*Job
	finished := 0
	for job := range v.upTo(end) {
		if job.Seq < start || !q.matches(job) {
			continue
		}
		found = append(found, job)
		if job.Finished == 0 {
			continue
		}
		finished++
		if finished == n {
			break
		}
	}
	slices.SortFunc(found, func(a, b *Job) int { return cmp.Compare(b.Seq, a.Seq) })
	return found[:min(n, len(found))]
}

// Session is a session's summary without its quotas, and its place among the others.
type Session struct {
	api.SessionSummary
	Seq uint64 // the highest of its jobs'
}

// Sessions returns the tenant's sessions, highest Seq first.
func (v *View) Sessions() []*Session {
	byID := map[string]*Session{}
	for job := range v.upTo(v.To) {
		id := job.Owner.Value().Session
		session := byID[id]
		if session == nil {
			session = new(Session)
			session.ID, byID[id] = id, session
		}
		if job.Seq > session.Seq {
			session.Seq, session.Active = job.Seq, time.UnixMilli(max(job.Submitted, job.Finished)).UTC()
		}
		if job.Finished == 0 {
			session.Unfinished++
		} else {
			session.Finished++
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b *Session) int { return cmp.Compare(b.Seq, a.Seq) })
}

// Reaches reports whether the index goes back to before a time.
func (v *View) Reaches(t time.Time) bool {
	return len(v.jobs) > 0 && v.jobs[0].Finished < t.UnixMilli()
}
