package backlog

import "container/list"

// order holds the unfinished jobs of each line, which must run one at a time, oldest
// first. Only the first has a turn, and a parked one keeps its place. It follows from the
// log alone, so every dispatcher has the same.
type order map[orderKey]*list.List

// orderKey names a line: a session, or an interpreter in one of its sandboxes.
type orderKey struct {
	owner
	interpreter string
}

func (j *Job) line() orderKey {
	l := orderKey{j.session(), j.Interpreter}
	if j.Interpreter != "" {
		l.sandbox = j.Group.Value().Sandbox
	}
	return l
}

func (j *Job) session() owner {
	return owner{tenant: j.Group.Value().Tenant, session: j.Group.Value().Session}
}

func (o order) add(job *Job) {
	if !job.Ordered {
		return
	}
	if o[job.line()] == nil {
		o[job.line()] = list.New()
	}
	job.order = o[job.line()].PushBack(job)
}

// remove returns the job that is then the first of its line, or nil.
func (o order) remove(job *Job) *Job {
	if job.order == nil {
		return nil
	}
	members := o[job.line()]
	members.Remove(job.order)
	if members.Len() == 0 {
		delete(o, job.line())
		return nil
	}
	return o.first(job)
}

func (o order) first(job *Job) *Job {
	first, _ := o[job.line()].Front().Value.(*Job)
	return first
}

// wait gives a job a turn, unless an earlier one of its line must finish first.
func (b *Backlog) wait(job *Job, ahead bool) {
	job.behind = job.Ordered && b.order.first(job) != job
	if !job.behind {
		b.waiting.add(job, ahead)
	}
}

// Awaited returns the job that must finish before another gets a turn, or nil.
func (b *Backlog) Awaited(job *Job) *Job {
	if !job.behind {
		return nil
	}
	return b.order.first(job)
}

// First returns the oldest of the ordered jobs of a job's line, of which it must be one.
func (b *Backlog) First(job *Job) *Job { return b.order.first(job) }
