// Package docker runs sandboxes as containers on a Docker engine, under any OCI
// runtime, or on Podman. It is the only package that links the Docker client.
//
// Any stock image will do, and the engine may be remote: the backend adds mayfly-guest to
// the image, and speaks to it over the container's standard input and output. It reports
// the isolation that a sandbox shows, and never goes by the runtime's name.
package docker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/docker/docker/client"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/link"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// ownerLabel holds [Config.Owner] on every container.
const ownerLabel = "mayfly.owner"

// headStart is long, because replacing and destroying a container cost ten times
// what a short job does.
const headStart = 60 * time.Millisecond

// Config configures a [Backend]. Only Owner is required.
type Config struct {
	// Owner names this worker across restarts, and is the label mayfly.owner of its
	// containers. Workers that share an engine at the same time need different ones, or
	// they reap each other's sandboxes.
	Owner string
	// GuestPath is where mayfly-guest is. Empty means beside this program, or on PATH.
	GuestPath string
	// Logger is [slog.Default] if nil.
	Logger *slog.Logger

	// Host is the engine's address. Empty means the one that the docker command would use:
	// DOCKER_HOST, or else the current Docker context.
	Host string
	// Runtime is an OCI runtime that the engine knows, or a containerd shim such as
	// io.containerd.kata.v2. Empty means its default.
	Runtime string
	// Provides is the isolation that the operator declares for the runtime. It is the only way
	// to [jobs.VM], and no sandbox starts that contradicts it.
	Provides jobs.Isolation
	// AppArmor is a profile loaded on the node. Empty means the engine's default.
	AppArmor string
}

// Backend is an [executor.Backend].
type Backend struct {
	engine   *client.Client
	owner    string
	declared jobs.Isolation // Config.Provides
	log      *slog.Logger
	guest    link.Guest

	// provisioning is held while images and the hosts file are being made.
	provisioning chan struct{}
	// cgroupWarning says once that the sandboxes' cgroups are out of sight.
	cgroupWarning sync.Once

	mu     sync.Mutex // guards the rest
	node   executor.Node
	harden profile
	bootID string              // of the latest sandbox's kernel
	images map[string]derived  // by the base's id
	uses   map[string]imageUse // likewise
	live   map[string]bool     // names of the containers that the reaper must leave
}

var (
	_ executor.Backend = (*Backend)(nil)
	_ executor.Finder  = (*Backend)(nil)
	_ executor.Puller  = (*Backend)(nil)
)

// New connects to the engine and checks that it can enforce every limit. If no
// engine answers, the error is an [*UnreachableError].
func New(ctx context.Context, cfg Config) (*Backend, error) {
	if cfg.Owner == "" {
		return nil, errors.New("docker: no owner")
	}
	engine, info, err := connect(ctx, cfg.Host)
	if err != nil {
		return nil, err
	}
	runtime := cmp.Or(cfg.Runtime, info.DefaultRuntime)
	b := &Backend{
		engine:       engine,
		owner:        cfg.Owner,
		declared:     cfg.Provides,
		log:          cmp.Or(cfg.Logger, slog.Default()),
		provisioning: make(chan struct{}, 1),
		node:         executor.Node{Backend: "docker", Runtime: runtime, CPUs: float64(info.NCPU), MemoryMB: info.MemTotal / mib, HeadStart: headStart},
		// Any kernel starts in gVisor's headroom, and then says what it is.
		harden: profile{
			headroom: gVisorHeadroom, runtime: runtime, appArmor: cfg.AppArmor,
			cgroupV2: info.CgroupVersion == "2", podman: info.podman, nodeMB: info.MemTotal / mib,
		},
		images: map[string]derived{},
		uses:   map[string]imageUse{},
		live:   map[string]bool{},
	}
	if err = checkEngine(info.Info, b.harden); err == nil {
		goarch := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[info.Architecture]
		b.guest, err = link.LoadGuest(cfg.GuestPath, cmp.Or(goarch, info.Architecture))
	}
	if err != nil {
		engine.Close()
		return nil, err
	}
	return b, nil
}

// Close closes the connections to the engine. Destroy the sandboxes first.
func (b *Backend) Close() error { return b.engine.Close() }

// Node implements [executor.Backend].
func (b *Backend) Node() executor.Node {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.node
}

// Check implements [executor.Backend].
func (b *Backend) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	info, err := b.engine.Info(ctx)
	if err != nil {
		return &UnreachableError{Host: b.engine.DaemonHost(), Err: err}
	}
	return checkEngine(info, b.profile())
}

func (b *Backend) profile() profile {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.harden
}
