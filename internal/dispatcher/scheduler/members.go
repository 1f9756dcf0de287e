package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/dispatcher/backlog"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// dispatcherTimeout is the heartbeats that a leader may miss before the next
// takes over.
const dispatcherTimeout = 3

// members is the live nodes. Its clock counts this dispatcher's own heartbeats as they
// come back from NATS. So no node times out while this one is paused or disconnected.
type members struct {
	self          string
	now           int64
	workerTimeout int64
	dispatchers   map[string]member
	workers       map[string]member
}

type member struct {
	membership.Heartbeat
	at            int64
	lane, ownLane string
}

func newMembers(self string, claimTTL time.Duration) members {
	return members{
		self: self, workerTimeout: max(2, int64(claimTTL/membership.Interval)),
		dispatchers: map[string]member{}, workers: map[string]member{},
	}
}

// onHeartbeat records a heartbeat, and reports whether the lanes may have changed.
func (m *members) onHeartbeat(beat membership.Heartbeat) bool {
	nodes := m.workers
	if beat.Role == audit.Dispatcher {
		nodes = m.dispatchers
	}
	before, known := nodes[beat.Node]
	nodes[beat.Node] = member{beat, m.now, beat.Worker.Capabilities.Lane(), membership.OwnLane(beat.Node)}
	if beat.Leaving {
		delete(nodes, beat.Node)
	}
	if beat.Role == audit.Dispatcher && beat.Node == m.self {
		m.now++
		maps.DeleteFunc(m.dispatchers, func(_ string, n member) bool { return m.now-n.at > dispatcherTimeout })
		maps.DeleteFunc(m.workers, func(_ string, n member) bool { return m.now-n.at > m.workerTimeout })
		return true
	}
	return !known || beat.Leaving || !before.Started.Equal(beat.Started) || before.Worker.Ready() != beat.Worker.Ready() ||
		!before.Worker.Waiting.Equal(beat.Worker.Waiting) || !slices.Equal(before.Worker.Images, beat.Worker.Images)
}

// leads reports whether this dispatcher is the longest-lived.
func (m *members) leads() bool {
	self, known := m.dispatchers[m.self]
	for _, other := range m.dispatchers {
		if cmp.Or(other.Started.Compare(self.Started), cmp.Compare(other.Node, self.Node)) < 0 {
			return false
		}
	}
	return known
}

// lost reports whether the worker that claimed a job from a lane has been silent
// for longer than a claim lasts, or has come back to another lane.
func (m *members) lost(worker, lane string) bool {
	if node, alive := m.workers[worker]; alive {
		return lane != "" && lane != node.lane && lane != node.ownLane
	}
	return m.now > m.workerTimeout
}

// goneSince reports whether the process that a worker was at a time, by its own clock, has been
// silent for longer than a claim lasts, or has been replaced.
func (m *members) goneSince(worker string, at time.Time) bool {
	if node, alive := m.workers[worker]; alive {
		return node.Started.After(at)
	}
	return m.now > m.workerTimeout
}

// abandoned reports whether a lane has no worker left, ready or not.
func (m *members) abandoned(lane string) bool {
	for _, node := range m.workers {
		if node.lane == lane || node.ownLane == lane {
			return false
		}
	}
	return m.now > m.workerTimeout
}

func (m *members) lanes() []backlog.Lane {
	byName := map[string]backlog.Lane{}
	for _, node := range m.workers {
		if worker := node.Worker; worker.Ready() {
			lane := byName[node.lane]
			lane.Name, lane.Capabilities = node.lane, worker.Capabilities
			lane.Join(int64(worker.Slots), worker.Waiting)
			byName[node.lane] = lane
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b backlog.Lane) int { return cmp.Compare(a.Name, b.Name) })
}

// updateLanes tells the backlog which lanes have workers. The lock is held.
func (s *Scheduler) updateLanes() {
	var workers []backlog.Worker
	for name, node := range s.members.workers {
		if node.Worker.Ready() && node.Worker.Capabilities.HasOwnLane() {
			workers = append(workers, backlog.Worker{Name: name, Lane: node.lane, OwnLane: node.ownLane, State: node.Worker})
		}
	}
	s.backlog.SetLanes(s.members.lanes())
	s.backlog.SetWorkers(workers)
}

func (s *Scheduler) onHeartbeat(beat membership.Heartbeat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members.onHeartbeat(beat) {
		s.updateLanes()
		wait.Notify(s.wake)
	}
}

// Leads reports whether this dispatcher is the one that releases jobs.
func (s *Scheduler) Leads() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members.leads()
}

// Workers returns the latest heartbeat of each live worker, by name.
func (s *Scheduler) Workers() []membership.Heartbeat {
	s.mu.Lock()
	defer s.mu.Unlock()
	workers := make([]membership.Heartbeat, 0, len(s.members.workers))
	for _, name := range slices.Sorted(maps.Keys(s.members.workers)) {
		workers = append(workers, s.members.workers[name].Heartbeat)
	}
	return workers
}

var builtIn = executor.DefaultLanguages()

// UnschedulableReason says why no worker could run a job now, and is empty if one could.
func (s *Scheduler) UnschedulableReason(need membership.Need) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backlog.CanRun(need) {
		return ""
	}
	for _, node := range s.members.workers {
		if node.Worker.Capabilities.Meets(need) {
			return "every worker that can run this job is draining or unhealthy"
		}
	}
	if len(s.members.workers) == 0 {
		return "no worker is live"
	}
	reason := "no live worker runs " + need.String()
	for _, node := range s.members.workers {
		if need.Image != "" || slices.Contains(node.Worker.Capabilities.Languages, need.Language) {
			return reason
		}
	}
	if language := builtIn[need.Language]; language.Extra {
		reason += "; " + language.InstallAdvice()
	}
	return reason
}

// AllHold reports whether every live node takes a hold on the files that it saves.
func (s *Scheduler) AllHold() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, nodes := range []map[string]member{s.members.dispatchers, s.members.workers} {
		for _, node := range nodes {
			if !node.Holds {
				return false
			}
		}
	}
	return true
}
