//go:build linux

package main

import (
	"runtime/debug"
	"runtime/metrics"
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/platform"
)

// This file finds out whether programs run, and makes a kernel cheap while none does.

const (
	// quietTime is how long no program must have run for the kernel to sleep. Its clocks take
	// that long to settle.
	quietTime = 2500 * time.Millisecond
	// clockRest is how long a sleeping kernel's clocks go without being set by the host's.
	clockRest = time.Minute
	// idleGarbage is how much may be allocated before the collector is turned on again.
	idleGarbage = 1 << 20
	// allocated is the runtime's count of all the bytes that the heap has given out.
	allocated = "/gc/heap/allocs:bytes"
)

// stir tells the monitor that a program runs.
func (s *supervisor) stir() {
	if s.stirred.Load() || s.stirred.Swap(true) {
		return
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// awaitStir reports whether a program runs within a time.
func (s *supervisor) awaitStir(within time.Duration) bool {
	for timeout := time.After(within); !s.stirred.Load(); {
		select {
		case <-s.wake: // perhaps for a stir that has been seen
		case <-timeout:
			return false
		}
	}
	return true
}

// monitor watches the memory while programs run, and sleeps while none does.
func (s *supervisor) monitor() {
	for {
		// A long system call stirs nothing, but the CPU's clock counts it.
		for seen := s.kernel.CPUClockNow(); s.stirred.Swap(false); {
			time.Sleep(s.enforceMemory())
			if now := s.kernel.CPUClockNow(); now != seen || s.inProgram.Load() > 0 {
				seen = now
				s.stir()
			}
		}
		if !s.awaitStir(quietTime) {
			s.sleep()
		}
	}
}

// sleep gives back spare memory, and stops the kernel's own timers until a program runs.
func (s *supervisor) sleep() {
	clocks, page := s.kernel.Timekeeper(), unexported[*kernel.VDSOParamPage](s.kernel, "vdsoParams")
	for {
		s.mu.Lock()
		s.setCollector(false)
		clocks.PauseUpdates()
		s.mu.Unlock()

		stirred := s.awaitStir(clockRest)

		s.mu.Lock()
		clocks.ResumeUpdates(page)
		s.mu.Unlock()
		if stirred || s.awaitStir(quietTime) {
			return
		}
	}
}

// setCollector needs mu held.
func (s *supervisor) setCollector(on bool) {
	switch {
	case on && s.collectorOff:
		debug.SetGCPercent(100)
	case !on && !s.collectorOff:
		debug.SetGCPercent(-1)
		debug.FreeOSMemory()
		s.allocatedThen = runtimeBytes(allocated)
	}
	s.collectorOff = !on
}

func runtimeBytes(metric string) int64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// watchPlatforms has every platform tell the supervisor when a program runs.
func (s *supervisor) watchPlatforms() {
	for _, name := range platform.List() {
		constructor, _ := platform.Lookup(name) // it was listed
		platform.Register(name, watchedConstructor{constructor, s})
	}
}

type watchedConstructor struct {
	platform.Constructor
	supervisor *supervisor
}

func (c watchedConstructor) New(opts platform.Options) (platform.Platform, error) {
	p, err := c.Constructor.New(opts)
	return watchedPlatform{p, c.supervisor}, err
}

type watchedPlatform struct {
	platform.Platform
	supervisor *supervisor
}

func (p watchedPlatform) NewContext(ctx context.Context) platform.Context {
	return watchedContext{p.Platform.NewContext(ctx), p.supervisor}
}

type watchedContext struct {
	platform.Context
	supervisor *supervisor
}

func (c watchedContext) Switch(ctx context.Context, memory platform.MemoryManager, registers *arch.Context64, cpu int32) (*linux.SignalInfo, hostarch.AccessType, error) {
	s := c.supervisor
	s.started.Do(func() {
		s.kernel = kernel.KernelFromContext(ctx)
		go s.serve()
		go s.monitor()
	})
	s.stir()
	s.inProgram.Add(1)
	defer s.inProgram.Add(-1)
	return c.Context.Switch(ctx, memory, registers, cpu)
}
