// Package docker runs sandboxes as containers on a Docker engine, under any OCI
// runtime. It is the only package that links the Docker client.
package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/guestfile"
	"github.com/mayfly-fleet/mayfly/executor/seccomp"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// OwnerLabel is the label that holds [Config.Owner] on every container.
const OwnerLabel = "mayfly.owner"

// engineTimeout bounds a request that a healthy engine answers at once.
const engineTimeout = 20 * time.Second

// headStart is long, because replacing and destroying a container cost ten times
// what a short job does.
const headStart = 60 * time.Millisecond

// Config configures a [Backend]. Only Owner is required.
type Config struct {
	// Host is the engine's address. Empty means DOCKER_HOST, or the local socket.
	Host string
	// Runtime is an OCI runtime that the engine knows. Empty means its default.
	Runtime string
	// AppArmor is a profile loaded on the node. Empty means the engine's default.
	AppArmor string
	// Owner names this worker across restarts. Workers that share an engine at
	// the same time need different ones, or they reap each other's sandboxes.
	Owner string
	// GuestPath is where mayfly-guest is, if not beside this program or on PATH.
	GuestPath string
	Logger    *slog.Logger
}

// Backend is an [executor.Backend].
type Backend struct {
	engine *client.Client
	owner  string
	log    *slog.Logger
	arch   string // the node's, as Go names it
	guest  []byte
	filter []byte
	noExec []byte // the filter that noexec adds

	// provisioning is held while images and the hosts file are being made.
	provisioning chan struct{}

	mu     sync.Mutex // guards the rest
	node   executor.Node
	harden profile
	images map[string]derived // by the base's id
	live   map[string]bool    // names of the containers that the reaper must leave
}

var _ executor.Backend = (*Backend)(nil)

// UnreachableError says that no engine answers.
type UnreachableError struct {
	Host string
	Err  error
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("no Docker engine answers at %s; start one, or set DOCKER_HOST to one that this user may use "+
		"(`scripts/engine.sh` starts a private one): %v", e.Host, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }

// Engine is what [Probe] learns.
type Engine struct {
	// GVisorRuntime names a runtime whose binary is gVisor's, if there is one.
	GVisorRuntime string
}

// Probe asks the engine at host what it offers. If none answers, the error is
// an [*UnreachableError].
func Probe(ctx context.Context, host string) (Engine, error) {
	engine, info, err := connect(ctx, host)
	if err != nil {
		return Engine{}, err
	}
	defer engine.Close()
	// Prefer the default, then the usual name: others tend to be for debugging.
	for _, name := range append([]string{info.DefaultRuntime, "runsc"}, slices.Sorted(maps.Keys(info.Runtimes))...) {
		if r := info.Runtimes[name]; path.Base(r.Path) == "runsc" || strings.HasPrefix(r.Type, "io.containerd.runsc.") {
			return Engine{GVisorRuntime: name}, nil
		}
	}
	return Engine{}, nil
}

func connect(ctx context.Context, host string) (*client.Client, system.Info, error) {
	options := []client.Opt{client.FromEnv, client.WithAPIVersionNegotiation()}
	if host != "" {
		options = append(options, client.WithHost(host))
	}
	engine, err := client.NewClientWithOpts(options...)
	if err != nil {
		return nil, system.Info{}, fmt.Errorf("check the engine's address and the DOCKER_* variables: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	info, err := engine.Info(ctx)
	if err != nil {
		engine.Close()
		return nil, info, &UnreachableError{Host: engine.DaemonHost(), Err: err}
	}
	return engine, info, nil
}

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
		log:          cmp.Or(cfg.Logger, slog.Default()),
		arch:         cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[info.Architecture], info.Architecture),
		provisioning: make(chan struct{}, 1),
		node:         executor.Node{Backend: "docker", Runtime: runtime, CPUs: float64(info.NCPU), MemoryMB: info.MemTotal / mib, HeadStart: headStart},
		// Any kernel starts in gVisor's headroom, and then says what it is.
		harden: profile{headroom: gVisorHeadroom, runtime: runtime, appArmor: cfg.AppArmor, cgroupV2: info.CgroupVersion == "2"},
		images: map[string]derived{},
		live:   map[string]bool{},
	}
	if err = suitable(info, b.harden); err == nil {
		b.filter, err = seccomp.Filter(b.arch)
	}
	if err == nil {
		b.noExec, err = seccomp.NoExecFilter(b.arch)
	}
	if err == nil {
		_, b.guest, err = guestfile.Load(cfg.GuestPath, b.arch)
	}
	if err != nil {
		engine.Close()
		return nil, err
	}
	return b, nil
}

// suitable refuses an engine that would drop part of the hardening, which it
// does with no more than a warning.
func suitable(info system.Info, p profile) error {
	if info.OSType != "linux" {
		return fmt.Errorf("the engine runs %s containers; switch it to Linux containers", info.OSType)
	}
	if _, ok := info.Runtimes[p.runtime]; !ok {
		return fmt.Errorf("the engine has no runtime %q, only %s; install it and add it to \"runtimes\" in the engine's daemon.json",
			p.runtime, strings.Join(slices.Sorted(maps.Keys(info.Runtimes)), ", "))
	}
	var missing []string
	for name, enforced := range map[string]bool{
		"memory": info.MemoryLimit, "swap": info.SwapLimit, "CPU": info.CPUCfsQuota, "pids": info.PidsLimit,
	} {
		if !enforced {
			missing = append(missing, name)
		}
	}
	if slices.Sort(missing); len(missing) > 0 {
		return fmt.Errorf("the engine cannot limit %s; enable the node's cgroup controllers (for swap, boot with swapaccount=1), "+
			"and delegate them if the engine is rootless", strings.Join(missing, ", "))
	}
	hasAppArmor := slices.ContainsFunc(info.SecurityOptions, func(o string) bool { return strings.HasPrefix(o, "name=apparmor") })
	if p.appArmor != "" && !hasAppArmor {
		return fmt.Errorf("the engine's node has no AppArmor, so profile %q would be ignored; enable AppArmor or drop the setting", p.appArmor)
	}
	return nil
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
	return suitable(info, b.profile())
}

func (b *Backend) profile() profile {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.harden
}

// observe takes the isolation level from the first guest's view of its kernel,
// and refuses a later sandbox that differs, as after a change to the engine.
func (b *Backend) observe(gVisor bool) error {
	isolation, room := jobs.Container, linuxHeadroom
	if gVisor {
		isolation, room = jobs.GVisor, gVisorHeadroom
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.node.Isolation != "" && b.node.Isolation != isolation {
		return fmt.Errorf("runtime %q gave %s isolation and now gives %s; restart the worker", b.node.Runtime, b.node.Isolation, isolation)
	}
	b.node.Isolation, b.node.OverheadMB, b.harden.headroom = isolation, room.idleMB, room
	return nil
}
