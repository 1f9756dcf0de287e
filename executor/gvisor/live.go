//go:build linux

package gvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/activity"
	"github.com/mayfly-fleet/mayfly/executor/gvisor/control"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/executor/internal/userns"
	"github.com/mayfly-fleet/mayfly/jobs"
)

var _ executor.LiveBackend = (*Backend)(nil)

var errDestroyed = errors.New("the sandbox was destroyed")

// liveKernel is an [executor.Kernel].
type liveKernel struct {
	kernel
	backend  *Backend
	shape    executor.Shape
	manifest manifest // of its checkpoints
	lang     *language
	pipe     io.ReadWriteCloser
	control  *controlConn
	guest    *os.File // the program that is PID 1

	memoryKills atomic.Int64 // the last count that it gave

	mu           sync.Mutex // guards the rest
	usage        executor.LiveUsage
	memoryReadAt time.Duration // in CPU time
	destroyed    bool
	err          error
}

// PrepareHost implements [executor.LiveBackend].
func (b *Backend) PrepareHost(ctx context.Context, languages []executor.Language) (executor.Image, error) {
	root, err := b.store.Combined(ctx, languages)
	if err != nil {
		return executor.Image{}, err
	}
	image := executor.Image{Ref: root.Dir, Digest: root.Digest}
	env := sandboxenv.Env(root.Env)
	for _, lang := range languages { // so that a shell finds their programs too
		for _, dir := range filepath.SplitList(lang.Env["PATH"]) {
			if !slices.Contains(filepath.SplitList(env["PATH"]), dir) {
				env["PATH"] += ":" + dir
			}
		}
	}
	b.languages.LoadOrStore(image.Ref, &language{root: root, env: env})
	return image, nil
}

// SetupOf implements [executor.LiveBackend].
func (b *Backend) SetupOf(image executor.Image) (fs.FS, error) {
	lang, _, err := b.prepared(image)
	if err != nil {
		return nil, err
	}
	return os.DirFS(filepath.Join(lang.root.Dir, executor.SetupDir)), nil
}

// StartKernel implements [executor.LiveBackend].
func (b *Backend) StartKernel(ctx context.Context, image executor.Image, shape executor.Shape) (executor.Kernel, error) {
	return b.RestoreKernel(ctx, image, shape, "")
}

// RestoreKernel implements [executor.LiveBackend]. With no folder it starts a new kernel.
func (b *Backend) RestoreKernel(ctx context.Context, image executor.Image, shape executor.Shape, dir string) (executor.Kernel, error) {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	lang, p, err := b.prepared(image)
	if err != nil {
		return nil, err
	}
	runtime, err := b.describeRuntime(ctx)
	if err != nil {
		return nil, err
	}
	k := &liveKernel{
		kernel: kernel{id: jobs.NewID()}, backend: b, lang: lang, shape: shape,
		manifest: manifest{Format: checkpointFormat, Runtime: runtime, Platform: p.name, Root: lang.root.Digest},
	}
	b.live.Store(k.id, k)
	if err := k.boot(ctx, p, dir); err != nil {
		return nil, errors.Join(err, k.Destroy(context.WithoutCancel(ctx)))
	}
	return k, nil
}

// boot leaves the undoing of a partial start to Destroy.
func (k *liveKernel) boot(ctx context.Context, p platform, checkpoint string) (err error) {
	b, shape := k.backend, k.shape
	plan, err := b.livePlan(p, k.lang.root, shape, checkpoint != "")
	if err != nil {
		return err
	}
	given := map[int]*os.File{}
	defer closeAll(given)
	if checkpoint == "" {
		k.guest, err = os.Open(b.guest.Path)
	} else {
		err = k.openCheckpoint(checkpoint, given)
	}
	if err != nil {
		return err
	}
	if given[control.DiskFD], err = newDisk(k.lang.root); err != nil {
		return fmt.Errorf("make the sandbox's disk: %w", err)
	}
	if k.control, given[control.SocketFD], err = newControlConn(); err != nil {
		return err
	}
	limits := liveLimits(shape, k.lang.root)
	k.memory = limits.MemoryBytes
	limits.CPUs = max(limits.CPUs, 1) // a small share is the sandbox's, and must not slow this
	if k.group, err = b.cgroups.New(k.id, limits); err != nil {
		return err
	}
	plan.Descriptors = maps.Clone(given)
	plan.Descriptors[control.ProgramFD] = k.guest
	if shape.Recorded {
		if given[activity.FD], err = k.observe(&plan); err != nil {
			return err
		}
	}
	if k.runtime, k.pipe, err = plan.Start(b.guest.Path, k.group.JoinFDs()); err != nil {
		return userns.Explain(fmt.Errorf("make a user namespace: %w", err))
	}
	closeAll(given) // so that the socket ends with the kernel
	if _, err := k.control.await(ctx, 0); err != nil {
		return fmt.Errorf("boot gVisor: %w", k.explain(ctx, err))
	}
	if shape.Recorded {
		err = k.activity.Check()
	}
	return cmp.Or(err, k.group.SetCPUs(shape.CPUs))
}

func closeAll(files map[int]*os.File) {
	for _, file := range files {
		file.Close()
	}
	clear(files)
}

func (k *liveKernel) ID() string               { return k.id }
func (k *liveKernel) Pipe() io.ReadWriteCloser { return k.pipe }
func (k *liveKernel) Env() map[string]string   { return maps.Clone(k.lang.env) }
func (k *liveKernel) Done() <-chan struct{}    { return k.runtime.Done() }

// Err implements [executor.Kernel].
func (k *liveKernel) Err() error {
	select {
	case <-k.Done():
	default:
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.err != nil {
		return k.err
	}
	switch memory, _ := k.group.Memory(); { // without a figure it is the fleet's fault
	case memory.OwnLimit:
		k.err = &executor.Verdict{Status: jobs.OutOfMemory, Reason: "the sandbox ended because it took memory beyond memory_mb faster than a program could be stopped"}
	case memory.Kills > 0:
		k.err = executor.ErrEvicted
	default:
		k.err = fmt.Errorf("the sandbox's kernel ended: %q", k.Diagnostics())
	}
	return k.err
}

// explain returns why the kernel has ended, if that is what a call failed of.
func (k *liveKernel) explain(ctx context.Context, err error) error {
	if !errors.Is(err, errControlEnded) || ctx.Err() != nil {
		return err
	}
	k.runtime.KillChildren() // nobody can reach it
	_ = k.runtime.Stop(ctx)  // if ctx ends first, err stands
	return cmp.Or(k.Err(), err)
}

func (k *liveKernel) call(ctx context.Context, op control.Op, files ...*os.File) error {
	reply, err := k.control.call(ctx, op, files)
	if err != nil {
		return k.explain(ctx, err)
	}
	k.memoryKills.Store(int64(reply.MemoryKills))
	if reply.Error != "" {
		return fmt.Errorf("gVisor says %q", reply.Error)
	}
	return nil
}

func (k *liveKernel) callSoon(op control.Op) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return k.call(ctx, op)
}

func (k *liveKernel) Freeze() error { return k.callSoon(control.Freeze) }
func (k *liveKernel) Thaw() error   { return k.callSoon(control.Thaw) }

// MemoryKills implements [executor.Kernel].
func (k *liveKernel) MemoryKills() int {
	_ = k.callSoon(control.Status) // then the last count stands
	return int(k.memoryKills.Load())
}

// Usage implements [executor.Kernel].
func (k *liveKernel) Usage() executor.LiveUsage {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.destroyed {
		return k.usage
	}
	k.usage.CPU = max(k.usage.CPU, k.cpu())
	// Memory is dearer to read, and takes CPU time to change.
	if k.usage.MemoryBytes == 0 || k.usage.CPU-k.memoryReadAt > time.Millisecond {
		k.usage.MemoryBytes, _ = k.group.Held() // zero if it is not counted
		k.memoryReadAt = k.usage.CPU
	}
	return k.usage
}

// Destroy implements [executor.Kernel].
func (k *liveKernel) Destroy(ctx context.Context) error {
	defer k.backend.live.Delete(k.id)
	if k.runtime != nil {
		k.Usage()
		_ = k.Err() // if it has died, only its cgroup knows why
		defer k.pipe.Close()
	}
	k.mu.Lock()
	k.destroyed, k.usage.MemoryBytes, k.err = true, 0, cmp.Or(k.err, errDestroyed)
	k.mu.Unlock()
	if k.control != nil {
		defer k.control.Close()
	}
	defer k.guest.Close()
	return k.stop(ctx)
}
