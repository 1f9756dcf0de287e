package scheduler

import (
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Status returns the status of the job that a submission opened, and the worker,
// if any, that is running it. The status is empty once the job has its result.
func (s *Scheduler) Status(submitted *joblog.Record) (status jobs.Status, worker string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch job := s.backlog.Get(submitted.Origin); {
	case job == nil && submitted.Origin <= s.position:
		return "", ""
	case submitted.Request.Guard.Holds() && (job == nil || job.Parked):
		return jobs.Held, ""
	case job != nil && job.Holder != "":
		return jobs.Running, job.Holder
	default:
		return jobs.Queued, ""
	}
}

// BlockedBy says which job of its session a job waits for, and is empty if none.
func (s *Scheduler) BlockedBy(origin uint64) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if job := s.backlog.Get(origin); job != nil && s.backlog.Awaited(job) != nil {
		what := "the session's workspace"
		if job.Interpreter != "" {
			what = "its interpreter"
		}
		return "it waits for job " + s.backlog.Awaited(job).ID + ", which is before it in line for " + what
	}
	return ""
}

// FirstInLine returns the id of the first unfinished job that uses the same workspace as a
// job, which may be that one. It is empty if the job is not known to use any.
func (s *Scheduler) FirstInLine(origin uint64) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if job := s.backlog.Get(origin); job != nil && job.Ordered && job.Interpreter == "" {
		return s.backlog.First(job).ID
	}
	return ""
}

// Depth is the unfinished jobs of one kind.
type Depth struct {
	Queued, Running int
	Held            int       // a blocked job too, until its result is stored
	Oldest          time.Time // when the oldest queued job was submitted
}

// Kind is what [Scheduler.Depths] tells jobs apart by.
type Kind struct {
	Language  string
	Isolation jobs.Isolation
	Priority  jobs.Priority
}

// Depths counts the unfinished jobs.
func (s *Scheduler) Depths() map[Kind]Depth {
	s.mu.Lock()
	defer s.mu.Unlock()
	depths := map[Kind]Depth{}
	for job := range s.backlog.All() {
		group := job.Group.Value()
		kind := Kind{group.Need.Language, group.Need.Isolation, group.Priority}
		depth := depths[kind]
		switch {
		case job.Parked:
			depth.Held++
		case job.Holder != "":
			depth.Running++
		default:
			depth.Queued++
			if depth.Queued == 1 || job.Submitted.Before(depth.Oldest) {
				depth.Oldest = job.Submitted
			}
		}
		depths[kind] = depth
	}
	return depths
}
