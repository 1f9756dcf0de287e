//go:build linux

package gvisor

import (
	"encoding/json"
	"fmt"
	"math"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/cgroup"
	"github.com/mayfly-fleet/mayfly/executor/internal/jail"
	"github.com/mayfly-fleet/mayfly/executor/internal/link"
	"github.com/mayfly-fleet/mayfly/executor/internal/pyfork"
	"github.com/mayfly-fleet/mayfly/executor/internal/rootfs"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
)

// This file is everything that the host and gVisor's runtime are asked for. The guest makes
// each container, as package guest describes.

const mib = 1 << 20

// The cgroup holds gVisor too, which takes memory and threads for each process, and dies
// when it meets either limit. So the guest holds a job to its own, and the host stops one
// that gets past the guest at this much more.
const (
	kernelMB      = 64
	memoryPerPid  = mib / 2
	kernelPids    = 512
	threadsPerPid = 32
)

// hostLimits returns those of a kernel with no templates.
func hostLimits(shape executor.Shape) cgroup.Limits {
	limits := cgroup.Limits{
		MemoryBytes: (shape.MemoryMB+shape.InputMB+kernelMB)*mib + shape.Pids*memoryPerPid,
		CPUs:        shape.CPUs,
		Pids:        kernelPids + shape.Pids*threadsPerPid,
	}
	if shape.Proxied {
		limits.MemoryBytes += wire.TunnelMemory
	}
	return limits
}

func (b *Backend) plan(p platform, root rootfs.Root, shape executor.Shape) (jail.Kernel, error) {
	config, err := json.Marshal(spec())
	return jail.Kernel{
		Runtime: b.cfg.RuntimePath, Root: root.Dir, Binds: root.Binds, Groups: p.groups,
		Files: map[string][]byte{"config.json": config, "boot.flags": b.bootFlags(p, shape.CPUs, hostLimits(shape).MemoryBytes)},
		Args: append(runtimeFlags(p),
			"--overlay2=none", // nothing may write to the root
			"run", "--bundle="+jail.BundleDir, fmt.Sprint("--exec-fd=", jail.GuestFD), sandboxenv.Hostname,
		),
	}, err
}

// bootFlags gives the size that programs see, which runsc takes only from a cgroup that it has made.
func (b *Backend) bootFlags(p platform, cpus float64, memory int64) []byte {
	cores, _ := b.cgroups.Capacity()
	return fmt.Appendf(nil, "--cpu-num=%.0f --total-memory=%d", max(p.leastCPUs, math.Ceil(min(cpus, cores))), memory)
}

func runtimeFlags(p platform) []string {
	return []string{
		"--platform=" + p.flag,
		"--rootless",
		"--root=" + jail.BundleDir + "/state",
		"--ignore-cgroups",       // it is in the worker's already
		"--host-settings=ignore", // they are the operator's
		"--network=none",         // a loopback of its own, and no way to the host's
		"--directfs=false",       // only the file server can open the host's files
		"--panic-log=/dev/stderr",
	}
}

// spec describes the guest, which is the kernel's PID 1.
func spec() specs.Spec {
	// These count only inside the kernel. The guest gives up SETGID before it is ready.
	capabilities := []string{"CAP_SETGID", "CAP_SETUID", "CAP_SETPCAP", "CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_SYS_PTRACE"}
	return specs.Spec{
		Version:  specs.Version,
		Hostname: sandboxenv.Hostname,
		Root:     &specs.Root{Path: jail.BundleRoot, Readonly: true},
		Mounts:   []specs.Mount{{Type: "tmpfs", Destination: "/tmp", Options: []string{"mode=0755"}}}, // for the templates' code
		Process: &specs.Process{
			Args: []string{"mayfly-guest"}, Env: sandboxenv.GuestEnv(), Cwd: "/",
			Capabilities:    &specs.LinuxCapabilities{Bounding: capabilities, Permitted: capabilities, Effective: capabilities},
			NoNewPrivileges: true,
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_CORE"},
				{Type: "RLIMIT_NOFILE", Soft: sandboxenv.OpenFiles, Hard: sandboxenv.OpenFiles},
			},
		},
		Linux: new(specs.Linux),
	}
}

// setup returns what the guest is told.
func (b *Backend) setup(lang *language, shape executor.Shape) wire.Setup {
	setup := b.guest.Setup(shape, lang.env)
	setup.Container = &wire.Container{Tmpfs: link.Tmpfs(shape)}
	if lang.python != nil {
		setup.Container.Hook, setup.Container.TemplateFilter = pyfork.Hook(), b.templateFilter
	}
	return setup
}
