package backlog

import "container/list"

// order holds the unfinished jobs of each session that must run one at a time, oldest
// first. Only the first has a turn, and a parked one keeps its place. It follows from the
// log alone, so every dispatcher has the same.
type order map[owner]*list.List

func (j *Job) session() owner {
	return owner{tenant: j.Group.Value().Tenant, session: j.Group.Value().Session}
}

func (o order) add(job *Job) {
	if !job.Ordered {
		return
	}
	if o[job.session()] == nil {
		o[job.session()] = list.New()
	}
	job.order = o[job.session()].PushBack(job)
}

// remove returns the job that is then the first of its session, or nil.
func (o order) remove(job *Job) *Job {
	if job.order == nil {
		return nil
	}
	line := o[job.session()]
	line.Remove(job.order)
	if line.Len() == 0 {
		delete(o, job.session())
		return nil
	}
	return o.first(job)
}

func (o order) first(job *Job) *Job {
	first, _ := o[job.session()].Front().Value.(*Job)
	return first
}

// wait gives a job a turn, unless an earlier one of its session must finish first.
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

// First returns the oldest of the ordered jobs of a job's session, of which it must be one.
func (b *Backlog) First(job *Job) *Job { return b.order.first(job) }
