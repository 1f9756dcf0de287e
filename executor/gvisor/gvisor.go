//go:build linux

// Package gvisor runs sandboxes on gVisor, a kernel in user space, with no engine and no
// root. Each kernel has a cgroup of its own on the host, and runs one sandbox at a time: a
// container that its guest makes. A sandbox can be renewed, which costs a new container and
// not a new kernel, and Python programs are then forked from a template.
//
// It needs Linux 5.12 or later, user namespaces, and cgroups that the worker may write to.
// A language with no Image runs on the node's own programs.
package gvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/gvisor/control"
	"github.com/mayfly-fleet/mayfly/executor/internal/cgroup"
	"github.com/mayfly-fleet/mayfly/executor/internal/guestfile"
	"github.com/mayfly-fleet/mayfly/executor/internal/jail"
	"github.com/mayfly-fleet/mayfly/executor/internal/link"
	"github.com/mayfly-fleet/mayfly/executor/internal/pyfork"
	"github.com/mayfly-fleet/mayfly/executor/internal/rootfs"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/executor/internal/seccomp"
	"github.com/mayfly-fleet/mayfly/executor/internal/toolchain"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	runtimeName = "mayfly-gvisor"
	kvmDevice   = "/dev/kvm"
	// overheadMB is what a kernel is counted as beside its job and its templates.
	overheadMB = 40
	// headStart is long, because booting a kernel costs many times what a short job does.
	headStart = 50 * time.Millisecond
)

// Config configures a [Backend]. Only Owner is required.
type Config struct {
	// Owner names this worker across restarts.
	Owner string
	// GuestPath and RuntimePath are where mayfly-guest and mayfly-gvisor are. Empty means
	// beside this program, or on PATH.
	GuestPath, RuntimePath string
	// Logger is [slog.Default] if nil.
	Logger *slog.Logger
	// ImageCache is the folder for unpacked images. Processes can share it, and only this
	// user may be able to write to it. Empty means one in the user's cache folder.
	ImageCache string
	// Images, if set, is asked for an image before a registry is.
	Images executor.ImageSource
	// AcceptUnenforced lets the backend run where the host cannot enforce every limit.
	// Results then name those that it could not.
	AcceptUnenforced bool
	// NoTemplates starts a new interpreter for every Python program.
	NoTemplates bool
}

// Backend is an [executor.Backend].
type Backend struct {
	cfg            Config
	guest          link.Guest
	templateFilter []byte
	store          *toolchain.Store
	cgroups        *cgroup.Tree
	languages      sync.Map // a *language for the Ref of each Image
	live           sync.Map // the sandboxes, by their kernels' ids
	runtime        atomic.Pointer[control.Runtime]

	mu       sync.Mutex // held during the first boot, and guards the rest
	node     executor.Node
	platform platform
}

var (
	_ executor.Backend = (*Backend)(nil)
	_ executor.Finder  = (*Backend)(nil)
)

// language is a prepared [executor.Language].
type language struct {
	root   rootfs.Root
	env    map[string]string
	python *pyfork.Language // nil if its programs are never forked
}

// platform is how gVisor takes a program's system calls.
type platform struct {
	name string // for results
	flag string // for the runtime
	// leastCPUs is the fewest that programs may see.
	leastCPUs float64
	groups    []int // that open its device
}

// New returns a backend, which has yet to boot a kernel. If a limit cannot be enforced and
// that is not accepted, the error is an [*executor.UnenforcedError].
func New(_ context.Context, cfg Config) (b *Backend, err error) {
	if cfg.Owner == "" {
		return nil, errors.New("gvisor: no owner")
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	b = &Backend{cfg: cfg}
	if b.guest, err = link.LoadGuest(cfg.GuestPath, runtime.GOARCH); err != nil {
		return nil, err
	}
	if b.cfg.RuntimePath, err = findRuntime(cfg.RuntimePath, b.guest.Path); err != nil {
		return nil, err
	}
	if b.templateFilter, err = seccomp.TemplateFilter(runtime.GOARCH); err != nil {
		return nil, err
	}
	if b.cgroups, err = cgroup.Open(cfg.Owner); err != nil {
		return nil, err
	}
	unenforced, why := b.cgroups.Unenforced()
	if len(unenforced) > 0 && !cfg.AcceptUnenforced {
		return nil, errors.Join(&executor.UnenforcedError{Limits: unenforced, Cause: why}, b.cgroups.Close())
	}
	b.node = executor.Node{Backend: "gvisor", OverheadMB: overheadMB, HeadStart: headStart, Unenforced: unenforced, Records: true}
	b.node.CPUs, b.node.MemoryMB = b.cgroups.Capacity()
	b.store = toolchain.New(toolchain.Config{
		Roots: rootfs.Config{CacheDir: cfg.ImageCache, Engine: cfg.Images}, GuestPath: b.guest.Path, Logger: cfg.Logger, Backend: b, Serve: b.serve,
	})
	return b, nil
}

// findRuntime also checks that the kernel's user can run both programs.
func findRuntime(given, guest string) (string, error) {
	found := cmp.Or(given, guestfile.Find(runtimeName), filepath.Join(filepath.Dir(guest), runtimeName))
	for _, program := range []string{found, guest} {
		info, err := os.Stat(program)
		if err != nil {
			return "", fmt.Errorf("%s is neither beside this program nor on PATH; %s", runtimeName, guestfile.Advice(runtimeName, runtime.GOARCH))
		}
		if os.Geteuid() == 0 && info.Mode()&0o005 != 0o005 {
			return "", fmt.Errorf("gVisor never runs as root, so every user must be able to run %s: `chmod a+rx` it", program)
		}
	}
	return found, nil
}

// Node implements [executor.Backend].
func (b *Backend) Node() executor.Node {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.node
}

// Find implements [executor.Finder].
func (b *Backend) Find(ctx context.Context, lang executor.Language) (string, error) {
	return b.store.Find(ctx, lang)
}

// Prepare implements [executor.Backend]. The first call shows that a kernel can boot.
func (b *Backend) Prepare(ctx context.Context, lang executor.Language) (executor.Image, error) {
	return b.store.Prepare(ctx, lang)
}

func (b *Backend) serve(ctx context.Context, lang executor.Language, root rootfs.Root) (executor.Image, error) {
	prepared := &language{root: root, env: sandboxenv.Env(root.Env)}
	if !b.cfg.NoTemplates {
		prepared.python = pyfork.For(lang, prepared.env)
	}
	// A kernel may hold its language's templates, so languages share none.
	image := executor.Image{Ref: fmt.Sprintf("%s %#v", root.Dir, lang), Digest: root.Digest}
	b.languages.LoadOrStore(image.Ref, prepared)
	return image, b.choosePlatform(ctx, prepared)
}

// choosePlatform settles on the first on which a kernel boots.
func (b *Backend) choosePlatform(ctx context.Context, lang *language) (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.node.Isolation != "" {
		return nil
	}
	for _, p := range platforms() {
		if err != nil {
			b.cfg.Logger.Warn("gVisor does not boot on KVM, so it uses systrap", "err", err)
		}
		var s *sandbox
		if s, err = b.boot(ctx, p, lang, executor.ShapeOf(jobs.DefaultLimits())); err == nil {
			b.platform, b.node.Runtime, b.node.Isolation = p, p.name, jobs.GVisor
			return s.Destroy(ctx)
		}
	}
	return err
}

// hardwareVirtualization finds a CPU's support. Without it, a device for KVM is software.
var hardwareVirtualization = regexp.MustCompile(`(?m)^flags\s*:.* (vmx|svm)\b`)

// platforms returns those that the node has, the fastest first.
func platforms() []platform {
	systrap := platform{name: "systrap", flag: "systrap-quiet", leastCPUs: 1}
	groups, err := jail.DeviceGroups(kvmDevice)
	cpu, _ := os.ReadFile("/proc/cpuinfo") // without it, systrap does
	if err != nil || runtime.GOARCH == "amd64" && !hardwareVirtualization.Match(cpu) {
		return []platform{systrap}
	}
	return []platform{{name: "kvm", flag: "kvm", leastCPUs: 2, groups: groups}, systrap}
}

// Start implements [executor.Backend].
func (b *Backend) Start(ctx context.Context, image executor.Image, shape executor.Shape) (executor.Sandbox, error) {
	lang, p, err := b.prepared(image)
	if err != nil {
		return nil, err
	}
	s, err := b.boot(ctx, p, lang, shape)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// prepared returns what a kernel for an image boots on.
func (b *Backend) prepared(image executor.Image) (*language, platform, error) {
	lang, found := b.languages.Load(image.Ref)
	if !found {
		return nil, platform{}, errors.New("gvisor: the image was not prepared here")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return lang.(*language), b.platform, nil
}

// Check implements [executor.Backend].
func (b *Backend) Check(context.Context) error {
	_, err := findRuntime(b.cfg.RuntimePath, b.guest.Path)
	return err
}

// Reap implements [executor.Backend]. Only its cgroup can outlive a kernel's worker.
func (b *Backend) Reap(context.Context) error {
	return b.cgroups.Reap(func(id string) bool {
		_, live := b.live.Load(id)
		return live
	})
}

// Close removes the backend's cgroups, and lets go of its images. Destroy its sandboxes first.
func (b *Backend) Close() error { return errors.Join(b.cgroups.Close(), b.store.Close()) }
