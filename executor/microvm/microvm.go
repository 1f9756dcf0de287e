//go:build linux

// Package microvm runs each sandbox in a QEMU virtual machine of its own, with its
// own kernel. The machine has two devices: the language's image as a read-only disk,
// and a port that is the pipe to the guest.
//
// Inside, a program finds the same sandbox as in a container. Outside, QEMU has no
// privilege, no network and no files but its own. It needs amd64, QEMU, mke2fs, a kernel
// bundle and, to be a security boundary, KVM.
package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/cgroup"
	"github.com/mayfly-fleet/mayfly/executor/internal/link"
	"github.com/mayfly-fleet/mayfly/executor/internal/rootfs"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// headStart is long, because booting a machine costs many times what a short job does.
const headStart = 100 * time.Millisecond

// Config configures a [Backend]. Only Owner is required.
type Config struct {
	// Owner names this worker across restarts.
	Owner string
	// GuestPath is where mayfly-guest is. Empty means beside this program, or on PATH.
	GuestPath string
	// Logger is [slog.Default] if nil.
	Logger *slog.Logger

	// ImageCache is the folder for unpacked images. Processes can share it, and only this
	// user may be able to write to it. Empty means one in the user's cache folder.
	ImageCache string
	// Images, if set, is asked for an image before a registry is.
	Images executor.ImageSource
	// Kernel is the folder of a kernel bundle. Empty means where `make images` puts it.
	Kernel string
	// Emulate runs the machines' CPUs in software, which is no security boundary. The
	// backend then offers only [jobs.Container].
	Emulate bool
	// Provides is the isolation that the operator declares. It can only be [jobs.VM], which
	// an emulating backend then offers.
	Provides jobs.Isolation
}

// Backend is an [executor.Backend].
type Backend struct {
	cfg     Config
	node    executor.Node
	guest   link.Guest
	qemu    qemu
	store   *rootfs.Store
	cgroups *cgroup.Tree
	live    sync.Map // the sandboxes in use, by id
	images  sync.Map // a *preparedImage for the Ref of each Image
}

type preparedImage struct {
	disk string
	env  map[string]string // what programs start with
}

var (
	_ executor.Backend = (*Backend)(nil)
	_ executor.Finder  = (*Backend)(nil)
)

// New finds QEMU and the kernel. Unless told to emulate, it fails if KVM cannot be used.
func New(ctx context.Context, cfg Config) (_ *Backend, err error) {
	switch {
	case cfg.Owner == "":
		return nil, errors.New("microvm: no owner")
	case runtime.GOARCH != "amd64":
		return nil, fmt.Errorf("the microvm backend runs only on amd64, and this node is %s; use --backend docker with gVisor or Kata", runtime.GOARCH)
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	b := &Backend{cfg: cfg, node: executor.Node{Backend: "microvm", Runtime: "qemu", Emulated: cfg.Emulate, HeadStart: headStart}}
	if b.node.Isolation, err = cfg.isolation(); err != nil {
		return nil, err
	}
	b.store = rootfs.New(rootfs.Config{CacheDir: cfg.ImageCache, Engine: cfg.Images})
	if err := b.load(ctx); err != nil {
		return nil, errors.Join(err, b.store.Close())
	}
	if b.cgroups, err = cgroup.Open(cfg.Owner); err != nil {
		return nil, errors.Join(err, b.store.Close())
	}
	b.node.CPUs, b.node.MemoryMB = b.cgroups.Capacity()
	b.node.OverheadMB = b.qemu.overheadMB()
	if limits, why := b.cgroups.Unenforced(); len(limits) > 0 {
		cfg.Logger.Warn("QEMU is bounded only by the size of its machine; jobs' own limits hold inside", "lacking", limits, "cause", why)
	}
	if cfg.Emulate {
		cfg.Logger.Warn("the microVMs are emulated, which is no security boundary", "offers", b.node.Isolation)
	}
	return b, nil
}

func (cfg Config) isolation() (jobs.Isolation, error) {
	switch {
	case cfg.Provides != "" && cfg.Provides != jobs.VM:
		return "", fmt.Errorf("--provides %q does not describe a microVM; give vm, or drop it", cfg.Provides)
	case cfg.Emulate:
		return cmp.Or(cfg.Provides, jobs.Container), nil
	default:
		return jobs.VM, nil
	}
}

// load gathers what every machine needs.
func (b *Backend) load(ctx context.Context) (err error) {
	if b.qemu, err = findQEMU(b.cfg.Emulate); err != nil {
		return err
	}
	if b.guest, err = link.LoadGuest(b.cfg.GuestPath, runtime.GOARCH); err != nil {
		return err
	}
	b.qemu.boot, err = bootFiles(ctx, b.store, b.cfg.Kernel, b.guest.Binary)
	return err
}

// Node implements [executor.Backend].
func (b *Backend) Node() executor.Node { return b.node }

// Find implements [executor.Finder].
func (b *Backend) Find(ctx context.Context, lang executor.Language) (string, error) {
	if lang.BuiltImage == "" {
		return "", link.ErrNoImage
	}
	id, err := b.store.Identify(ctx, lang.BuiltImage)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%w: no Docker engine has the image %s; build it with %s, or give the language an image that is a file or in a registry",
			executor.ErrNotInstalled, lang.BuiltImage, lang.BuildAdvice())
	}
	return id, err
}

// Prepare implements [executor.Backend]. It makes the image's disk, unless the cache has it.
func (b *Backend) Prepare(ctx context.Context, lang executor.Language) (executor.Image, error) {
	name := cmp.Or(lang.Image, lang.BuiltImage)
	if name == "" {
		return executor.Image{}, link.ErrNoImage
	}
	root, err := b.store.Open(ctx, name)
	if err != nil {
		return executor.Image{}, err
	}
	disk, err := diskOf(ctx, b.store, root)
	if err != nil {
		return executor.Image{}, fmt.Errorf("make a disk of image %s: %w", name, err)
	}
	b.images.Store(disk, &preparedImage{disk: disk, env: sandboxenv.Env(root.Env)})
	return executor.Image{Ref: disk, Digest: root.Digest}, nil
}

// Check implements [executor.Backend].
func (b *Backend) Check(context.Context) error { return b.qemu.check() }

// Reap implements [executor.Backend]. Only its cgroup can outlive a sandbox's worker.
func (b *Backend) Reap(context.Context) error {
	return b.cgroups.Reap(func(id string) bool {
		_, live := b.live.Load(id)
		return live
	})
}

// Close removes the backend's cgroups, and lets go of its images. Destroy its sandboxes first.
func (b *Backend) Close() error { return errors.Join(b.cgroups.Close(), b.store.Close()) }
