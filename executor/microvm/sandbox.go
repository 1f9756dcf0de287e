//go:build linux

package microvm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/cgroup"
	"github.com/mayfly-fleet/mayfly/executor/internal/jail"
	"github.com/mayfly-fleet/mayfly/executor/internal/link"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// bootTimeout bounds a start whose context does not.
	bootTimeout = 2 * time.Minute
	// clockGap is how often a running guest is told the machine's CPU time.
	clockGap = 100 * time.Millisecond
)

// sandbox is an [executor.Sandbox], and the [link.Inspector] and [link.HostClock] of its steps.
type sandbox struct {
	link.Steps
	backend *Backend
	id      string
	group   *cgroup.Group
	qemu    *jail.Process
}

var (
	_ executor.Clearer  = (*sandbox)(nil)
	_ executor.Launcher = (*sandbox)(nil)
)

// Start implements [executor.Backend].
func (b *Backend) Start(ctx context.Context, image executor.Image, shape executor.Shape) (executor.Sandbox, error) {
	found, prepared := b.images.Load(image.Ref)
	if !prepared {
		return nil, errors.New("microvm: the image was not prepared here")
	}
	img := found.(*preparedImage)
	s := &sandbox{backend: b, id: jobs.NewID()}
	s.Inspector = s
	b.live.Store(s.id, s)
	setup := b.guest.Setup(shape, img.env)
	setup.OwnKernel = true
	if err := s.boot(ctx, img.disk, b.qemu.sizeOf(shape, b.node.CPUs), setup); err != nil {
		return nil, errors.Join(err, s.Destroy(context.WithoutCancel(ctx)))
	}
	return s, nil
}

// boot leaves the undoing of a partial start to Destroy.
func (s *sandbox) boot(ctx context.Context, disk string, size size, setup wire.Setup) (err error) {
	b := s.backend
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	booting := size.host
	booting.CPUs = max(booting.CPUs, 1+qemuCPUs) // a small share is the job's, and must not slow this
	if s.group, err = b.cgroups.New(s.id, booting); err != nil {
		return err
	}
	var pipe *os.File
	if s.qemu, pipe, err = b.qemu.plan(s.id, disk, size).Start(b.guest.Path, s.group.JoinFDs()); err != nil {
		return fmt.Errorf("start QEMU in namespaces of its own, which takes root or unprivileged user namespaces: %w", err)
	}
	if s.Conn, _, err = link.Open(ctx, pipe, setup); err != nil {
		err = fmt.Errorf("boot a microVM: %w", s.Explain(err))
		if !b.qemu.emulate && errors.Is(err, link.ErrLost) {
			err = fmt.Errorf("%w; if KVM is the cause, %s", err, kvmAdvice)
		}
		return err
	}
	s.Conn.Host = s
	return s.group.SetCPUs(size.host.CPUs)
}

func (s *sandbox) ID() string { return s.id }

// Destroy kills QEMU: a machine holds nothing that needs to be shut down.
func (s *sandbox) Destroy(ctx context.Context) error {
	defer s.backend.live.Delete(s.id)
	if s.Conn != nil {
		s.Conn.Close()
	}
	if s.qemu != nil {
		if err := s.qemu.Stop(ctx); err != nil {
			return err
		}
	}
	if s.group == nil {
		return nil
	}
	return s.group.Remove(ctx)
}

// Diagnostics returns the end of what QEMU and the machine's console have said.
func (s *sandbox) Diagnostics() []byte { return s.qemu.Diagnostics() }

func (s *sandbox) DiedOfMemory(context.Context, int64) bool {
	return bytes.Contains(s.Diagnostics(), []byte(wire.OutOfMemory))
}

func (s *sandbox) IsRunning(context.Context) bool { return jail.IsRunning(s.qemu.Pid) }

// Now returns QEMU's CPU time.
func (s *sandbox) Now() time.Duration { return jail.CPUTime(s.qemu.Pid) }

func (s *sandbox) Watch(ctx context.Context, report func(time.Duration)) {
	for wait.For(ctx, clockGap) {
		if total := s.Now(); total > 0 {
			report(total)
		}
	}
}
