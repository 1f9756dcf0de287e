package backlog

import (
	"slices"

	"github.com/mayfly-fleet/mayfly/internal/store/membership"
)

// A job that names an image goes into the own lane of a worker that has the image, if that worker
// could start it at once and it would pass no job in the worker's shared lane. Otherwise it goes
// where any job would, so that the preference neither idles a worker nor starves a job.

// Worker is one that is ready, and has a lane of its own.
type Worker struct {
	Name          string
	Lane, OwnLane string
	State         membership.WorkerState
}

// SetWorkers says which workers have lanes of their own now.
func (b *Backlog) SetWorkers(workers []Worker) {
	b.workers = make(map[string]Worker, len(workers))
	for _, worker := range workers {
		b.workers[worker.OwnLane] = worker
	}
}

// anyLane returns the lane for a job that any worker may take, or "" if none has room.
func (b *Backlog) anyLane(need membership.Need) string {
	shared := b.bestLane(need)
	if need.Image == "" || shared == "" {
		return shared
	}
	image := membership.ImageKey(need.Image)
	best, mostFree := shared, int64(0)
	for own, worker := range b.workers {
		free := int64(worker.State.Slots) - b.claimed[worker.Name] - b.loads[own].unclaimed
		if free > mostFree && float64(free) >= need.CPUs && b.loads[worker.Lane].unclaimed == 0 && b.takesAtOnce(own) &&
			worker.State.Capabilities.Meets(need) && slices.Contains(worker.State.Images, image) {
			best, mostFree = own, free
		}
	}
	return best
}

// takesAtOnce reports whether a lane is the own lane of a worker at which no job waits for room.
func (b *Backlog) takesAtOnce(lane string) bool {
	worker, ready := b.workers[lane]
	return ready && len(worker.State.Waiting.Jobs) == 0
}

// served reports whether a job that any worker may take can stay in its lane.
func (b *Backlog) served(job *Job) bool { return b.HasLane(job.Lane) || b.takesAtOnce(job.Lane) }
