//go:build linux

package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/activity"
	"github.com/mayfly-fleet/mayfly/executor/internal/cgroup"
	"github.com/mayfly-fleet/mayfly/executor/internal/jail"
	"github.com/mayfly-fleet/mayfly/executor/internal/link"
	"github.com/mayfly-fleet/mayfly/executor/internal/pyfork"
	"github.com/mayfly-fleet/mayfly/executor/internal/userns"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// bootTimeout bounds a start whose context does not.
	bootTimeout = 2 * time.Minute
	// clockGap is how often a running guest is told the kernel's CPU time.
	clockGap = 50 * time.Millisecond
)

// kernel is gVisor as the host sees it: the runtime, and below that the kernel proper, its
// file server, and a process for each address space. It is a [link.Inspector].
type kernel struct {
	id       string
	group    *cgroup.Group
	runtime  *jail.Process
	activity *executor.ActivityFeed // nil unless it records
	memory   int64                  // the cgroup's limit
}

// boot starts a kernel, and returns its first sandbox. After an error nothing is left over.
func (b *Backend) boot(ctx context.Context, p platform, lang *language, shape executor.Shape) (*sandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	id := jobs.NewID() // a kernel is named after its first sandbox
	s := &sandbox{backend: b, id: id, kernel: kernel{id: id}}
	s.Inspector = &s.kernel
	if lang.python != nil && pyfork.Suits(shape) {
		s.templates = &templates{lang: lang.python, started: map[pyfork.Kind]template{}}
	}
	b.live.Store(s.kernel.id, s)
	if err := s.boot(ctx, p, lang, shape); err != nil {
		return nil, errors.Join(fmt.Errorf("boot gVisor: %w", err), s.Destroy(context.WithoutCancel(ctx)))
	}
	return s, nil
}

// boot leaves the undoing of a partial start to Destroy.
func (s *sandbox) boot(ctx context.Context, p platform, lang *language, shape executor.Shape) error {
	b, k := s.backend, &s.kernel
	plan, err := b.plan(p, lang.root, shape)
	if err != nil {
		return err
	}
	limits := hostLimits(shape)
	k.memory = limits.MemoryBytes
	limits.CPUs = max(limits.CPUs, 1) // a small share is the job's, and must not slow this
	if k.group, err = b.cgroups.New(k.id, limits); err != nil {
		return err
	}
	if shape.Recorded {
		theirs, err := k.observe(&plan)
		if err != nil {
			return err
		}
		defer theirs.Close()
	}
	var pipe io.ReadWriteCloser
	if k.runtime, pipe, err = plan.Start(b.guest.Path, k.group.JoinFDs()); err != nil {
		return userns.Explain(fmt.Errorf("make a user namespace: %w", err))
	}
	if s.Conn, _, err = link.Open(ctx, pipe, b.setup(lang, shape)); err != nil {
		err = s.Explain(err)
		if strings.Contains(err.Error(), unix.EPERM.Error()) { // the runtime's errors are only text
			return userns.Explain(fmt.Errorf("%w: %w", unix.EPERM, err))
		}
		return err
	}
	s.Conn.Host = s
	if shape.Recorded {
		if err := k.activity.Check(); err != nil {
			return err
		}
		k.activity.Start(nil) // between jobs, only a runtime that is started ahead does anything
	}
	if shape.CPUs < 1 {
		return k.group.SetCPUs(shape.CPUs)
	}
	return nil
}

// Activity implements [executor.Observable].
func (k *kernel) Activity() *executor.ActivityFeed { return k.activity }

// observe has the kernel of a plan report its programs' activity. The caller closes the
// kernel's end of the pipe once that has started.
func (k *kernel) observe(plan *jail.Kernel) (theirs *os.File, err error) {
	if k.activity, theirs, err = executor.NewActivityFeed(); err != nil {
		return nil, err
	}
	if plan.Descriptors == nil {
		plan.Descriptors = map[int]*os.File{}
	}
	plan.Descriptors[activity.FD] = theirs
	return theirs, nil
}

// stop kills the kernel, which holds nothing that needs to be shut down. The runtime then
// reaps its processes and ends, so that none is left to a PID 1 that may not reap.
func (k *kernel) stop(ctx context.Context) error {
	defer k.activity.Close()
	if k.runtime != nil {
		k.runtime.KillChildren()
		if err := k.runtime.Stop(ctx); err != nil {
			return err
		}
	}
	if k.group == nil {
		return nil
	}
	return k.group.Remove(ctx)
}

// raiseMemory makes room for what is not a job's.
func (k *kernel) raiseMemory(bytes int64) error {
	k.memory += bytes
	return k.group.SetMemory(k.memory)
}

// cpu returns the CPU time of all the kernel's processes. Those that run programs are kept
// for the next, so their sum does where there is no cgroup.
func (k *kernel) cpu() time.Duration {
	total, err := k.group.CPU()
	if errors.Is(err, errors.ErrUnsupported) {
		for _, pid := range family(k.runtime.Pid) {
			total += jail.CPUTime(pid)
		}
	}
	return total
}

// family returns a process and all below it.
func family(pid int) []int {
	all := []int{pid}
	for _, child := range jail.Children(pid) {
		all = append(all, family(child)...)
	}
	return all
}

func (k *kernel) Diagnostics() []byte { return k.runtime.Diagnostics() }

func (k *kernel) DiedOfMemory(context.Context, int64) bool {
	memory, _ := k.group.Memory() // without a figure it is the fleet's fault
	return memory.OwnLimit
}

func (k *kernel) IsRunning(context.Context) bool {
	return jail.IsRunning(k.runtime.Pid) && !slices.ContainsFunc(family(k.runtime.Pid), jail.IsStopped)
}
