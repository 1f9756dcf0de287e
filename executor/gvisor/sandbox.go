//go:build linux

package gvisor

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/link"
	"github.com/mayfly-fleet/mayfly/executor/internal/pyfork"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// A kernel is replaced after this many containers, or this long after its first job. That
// bounds what gVisor may leak, and renews the address layout and the hash seed that the
// children of a template share.
const (
	kernelContainers = 1000
	kernelLife       = 10 * time.Minute
)

// sandbox is an [executor.Sandbox]: a kernel, and the container that it has now. It is the
// [link.HostClock] of its steps.
type sandbox struct {
	link.Steps
	backend   *Backend
	kernel    kernel
	templates *templates // nil if no program can be forked

	id        string
	firstUsed time.Time
	cleared   int          // how many containers came before this one
	files     pyfork.Files // of this container
	used      bool         // a program has run in it

	// These are of the latest run.
	started   time.Time
	cpuBefore time.Duration
	cpuLimit  time.Duration
	main      atomic.Pointer[executor.Process]
}

var (
	_ executor.Clearer    = (*sandbox)(nil)
	_ executor.Launcher   = (*sandbox)(nil)
	_ executor.Observable = (*sandbox)(nil)
	_ executor.Renewer    = (*sandbox)(nil)
)

func (s *sandbox) ID() string     { return s.id }
func (s *sandbox) Kernel() string { return s.kernel.id }

// Activity implements [executor.Observable].
func (s *sandbox) Activity() *executor.ActivityFeed { return s.kernel.Activity() }

// KeptMB implements [executor.Renewer].
func (s *sandbox) KeptMB() int64 {
	if s.templates == nil {
		return 0
	}
	return s.templates.bytes / mib
}

// Put implements [executor.Sandbox].
func (s *sandbox) Put(ctx context.Context, files []executor.File) error {
	if s.firstUsed.IsZero() {
		s.firstUsed = time.Now()
	}
	for _, file := range files {
		s.files.Add(file)
	}
	return s.Steps.Put(ctx, files)
}

// Launch implements [executor.Launcher].
func (s *sandbox) Launch(ctx context.Context, cmd executor.Command) error {
	s.used = true
	return s.Steps.Launch(ctx, cmd)
}

// Start implements [executor.Sandbox]. The first container's program is not forked, because
// most kernels that serve one serve no other. Nor is one that could find what another has left.
func (s *sandbox) Start(ctx context.Context, cmd executor.Command) (p *executor.Process, err error) {
	s.Conn.Fork = 0
	if s.templates != nil && s.cleared > 0 && !s.used {
		if s.Conn.Fork, err = s.chooseTemplate(ctx, cmd); err != nil {
			return nil, err
		}
	}
	s.used, s.cpuLimit = true, cmd.CPUTime
	s.main.Store(nil)
	if p, err = s.StartWith(ctx, cmd, s.measure); err == nil {
		s.main.Store(p)
	}
	return p, err
}

// Now implements [link.HostClock]. It is called as a main process starts.
func (s *sandbox) Now() time.Duration {
	s.started, s.cpuBefore = time.Now(), s.kernel.cpu()
	return s.cpuBefore
}

// Watch implements [link.HostClock], and stops a program that the guest lets use too much.
func (s *sandbox) Watch(ctx context.Context, report func(time.Duration)) {
	const slack = 500 * time.Millisecond // the guest is to be first
	for wait.For(ctx, clockGap) {
		total := s.kernel.cpu()
		report(total)
		if main := s.main.Load(); main != nil && s.cpuLimit > 0 && leastCPU(total-s.cpuBefore, time.Since(s.started)) > s.cpuLimit+slack {
			_ = main.Signal("SIGKILL") // it is a signal's name
		}
	}
}

// leastCPU returns how much of a kernel's CPU time is certainly its program's. The rest may
// have gone into watching that.
func leastCPU(kernel, wall time.Duration) time.Duration { return max(kernel-wall/5, 0) }

// measure holds the guest's figures to what the host has seen. gVisor counts CPU time in
// ticks of 10 ms, and forgets that of children for which nobody waits.
func (s *sandbox) measure(exit *executor.Exit) {
	host := s.kernel.cpu() - s.cpuBefore
	if host > 0 {
		exit.CPU = min(max(exit.CPU, leastCPU(host, time.Since(s.started))), host)
	}
	if memory, _ := s.kernel.group.Memory(); memory.Kills > 0 { // the host may take one process, and leave the kernel
		exit.OutOfMemory, exit.Evicted, s.Broken = memory.OwnLimit, !memory.OwnLimit, true
	}
}

// Clear implements [executor.Clearer]. The next program tends to be like the last, so one
// is forked for it now.
func (s *sandbox) Clear(ctx context.Context) error {
	// Programs' memory is in a file, so this is gVisor's own, and the next would lack it.
	own, err := s.kernel.group.Anonymous()
	if err != nil || s.Broken || own > kernelMB*mib*3/4 {
		return cmp.Or(err, errors.New("the last program has left the kernel in doubt"))
	}
	s.cleared++
	s.files, s.used = pyfork.Files{}, false
	return s.Steps.Clear(ctx)
}

// Renew implements [executor.Renewer].
func (s *sandbox) Renew(ctx context.Context) error {
	if s.cleared+1 >= kernelContainers || !s.firstUsed.IsZero() && time.Since(s.firstUsed) > kernelLife {
		return errors.New("it has served its time")
	}
	s.id = jobs.NewID()
	return s.Clear(ctx)
}

// Destroy implements [executor.Sandbox].
func (s *sandbox) Destroy(ctx context.Context) error {
	defer s.backend.live.Delete(s.kernel.id)
	if s.Conn != nil {
		s.Conn.Close()
	}
	return s.kernel.stop(ctx)
}
