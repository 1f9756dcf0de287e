//go:build linux

package main

import (
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/seccheck"

	pb "gvisor.dev/gvisor/pkg/sentry/seccheck/points/points_go_proto"
)

// The host's cgroup would end the whole kernel, so it is set higher, and the limits here come first.

const (
	// ownHeap is how much of the kernel's heap is not charged to programs. The rest is for
	// their files, sockets and pipes.
	ownHeap = 48 << 20
	// fastestGrowth is the bytes that one core can fill in a millisecond.
	fastestGrowth = 4 << 20
	// These bound the time between two looks at the memory.
	leastGap, mostGap = 2 * time.Millisecond, 100 * time.Millisecond
	// releaseTime is how long the memory of a process that was killed gets to shrink further.
	releaseTime = 200 * time.Millisecond
)

// pidLimit is a [seccheck.Sink] that refuses processes and threads beyond a number. The
// guest's own neither count nor fail, so that a full sandbox can still be cleaned up.
type pidLimit struct {
	seccheck.SinkDefaults
	most int
}

func (pidLimit) Name() string { return "pid limit" }

func (l pidLimit) Clone(ctx context.Context, _ seccheck.FieldSet, _ *pb.CloneInfo) error {
	task := kernel.TaskFromContext(ctx)
	k := task.Kernel()
	if guest := k.GlobalInit(); task.ThreadGroup() != guest && k.RootPIDNamespace().NumTasks()-guest.Count() > l.most {
		return linuxerr.EAGAIN
	}
	return nil
}

// enforceMemory kills the largest process if the memory is used up, and returns how long
// programs would need to use up what is left.
func (s *supervisor) enforceMemory() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.collectorOff && runtimeBytes(allocated)-s.allocatedThen > idleGarbage {
		s.setCollector(true)
	}
	if s.frozen {
		return mostGap
	}
	if left := s.memoryLeft(); left >= 0 {
		gap := time.Duration(left/fastestGrowth/int64(s.kernel.ApplicationCores())) * time.Millisecond
		return min(max(gap, leastGap), mostGap)
	}
	victim := s.largestProcess()
	if victim == nil {
		return mostGap
	}
	s.memoryKills.Add(1)
	_ = victim.SendSignal(kernel.SignalInfoPriv(linux.SIGKILL)) // it may have ended
	s.awaitRelease()
	return leastGap
}

// awaitRelease returns once there is memory again, or it has stopped shrinking, or others
// take more. gVisor frees it in the background.
func (s *supervisor) awaitRelease() {
	const tolerated = 32 << 20
	best := s.memoryLeft()
	for since := time.Now(); best < 0 && time.Since(since) < releaseTime; time.Sleep(leastGap) {
		switch left := s.memoryLeft(); {
		case left > best:
			best, since = left, time.Now()
		case left < best-tolerated:
			return
		}
	}
}

func (s *supervisor) memoryLeft() int64 {
	programs, _ := s.kernel.MemoryFile().TotalUsage() // without it, the host's limit holds
	return s.cfg.MemoryBytes - int64(programs) - max(0, runtimeBytes("/memory/classes/heap/objects:bytes")-ownHeap)
}

// largestProcess leaves out the guest, and returns nil if there is no other.
func (s *supervisor) largestProcess() (largest *kernel.ThreadGroup) {
	var most uint64
	guest := s.kernel.GlobalInit()
	for _, task := range s.kernel.RootPIDNamespace().Tasks() { // a leader may have ended before its threads
		var memory *mm.MemoryManager
		task.WithMuLocked(func(task *kernel.Task) { memory = task.MemoryManager() })
		if memory == nil || task.ThreadGroup() == guest {
			continue
		}
		if size := memory.ResidentSetSize(); size > most {
			largest, most = task.ThreadGroup(), size
		}
	}
	return largest
}
