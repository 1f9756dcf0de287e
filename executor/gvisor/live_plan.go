//go:build linux

package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/gvisor/control"
	"github.com/mayfly-fleet/mayfly/executor/internal/cgroup"
	"github.com/mayfly-fleet/mayfly/executor/internal/jail"
	"github.com/mayfly-fleet/mayfly/executor/internal/rootfs"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
)

// This file is what the host and gVisor's runtime are asked for beyond a job's kernel.

const (
	// liveGuestMB is the guest's own memory, which a live kernel cannot tell from that of programs.
	liveGuestMB = 16
	// liveSlackMB is what programs may take before the kernel stops one, and what saving takes.
	liveSlackMB = 192
	// liveOpenFiles is the most descriptors that a process may raise its limit to.
	liveOpenFiles = 65536
)

// liveLimits returns the cgroup's limits. The kernel kills a program well before them.
func liveLimits(shape executor.Shape, root rootfs.Root) cgroup.Limits {
	limits := hostLimits(shape)
	limits.MemoryBytes += (liveGuestMB+liveSlackMB)*mib + wire.TunnelMemory
	if inMemory(root.Dir) {
		limits.MemoryBytes += shape.DiskMB * mib
	}
	return limits
}

func inMemory(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && stat.Type == unix.TMPFS_MAGIC
}

// newDisk returns a file with no name beside a root, for what a sandbox writes.
func newDisk(root rootfs.Root) (*os.File, error) {
	file, err := os.CreateTemp(filepath.Dir(root.Dir), "disk")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (b *Backend) livePlan(p platform, root rootfs.Root, shape executor.Shape, restore bool) (jail.Kernel, error) {
	config, specErr := json.Marshal(liveSpec(shape))
	limits, err := json.Marshal(control.Config{
		MemoryBytes: (shape.MemoryMB + liveGuestMB) * mib, DiskBytes: shape.DiskMB * mib, Pids: int(shape.Pids), Restore: restore,
	})
	return jail.Kernel{
		Runtime: b.cfg.RuntimePath, Root: root.Dir, Binds: root.Binds, Covers: root.Originals(), Groups: p.groups,
		Files: map[string][]byte{"config.json": config, control.ConfigFile: limits, "boot.flags": b.bootFlags(p, shape.CPUs, shape.MemoryMB*mib)},
		Args: append(append([]string{control.LiveCommand}, runtimeFlags(p)...),
			"--allow-suid",                     // as for sudo: root inside is no boundary
			"--restore-spec-validation=ignore", // a checkpoint's manifest decides
		),
	}, errors.Join(specErr, err)
}

// liveSpec describes the guest of a live kernel.
func liveSpec(shape executor.Shape) specs.Spec {
	// These count only inside the kernel.
	capabilities := []string{
		"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD",
		"CAP_NET_ADMIN", "CAP_NET_BIND_SERVICE", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID",
		"CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_SYS_NICE", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE",
	}
	return specs.Spec{
		Version:  specs.Version,
		Hostname: sandboxenv.Hostname,
		Root:     &specs.Root{Path: jail.BundleRoot},
		Mounts: []specs.Mount{
			// No kill frees what is in here, so it must leave room for programs.
			{Type: "tmpfs", Destination: "/dev/shm", Options: []string{"mode=1777", fmt.Sprint("size=", shape.MemoryMB*mib/2)}},
			// gVisor mounts nothing for a type that it does not know. It would give /tmp a tmpfs.
			{Type: "part-of-root", Destination: "/tmp"},
		},
		Process: &specs.Process{
			Args: []string{control.GuestPath, "live"}, Env: sandboxenv.GuestEnv(), Cwd: "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Permitted: capabilities, Effective: capabilities},
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_CORE"},
				{Type: "RLIMIT_NOFILE", Soft: sandboxenv.OpenFiles, Hard: liveOpenFiles},
			},
		},
		Linux: new(specs.Linux),
	}
}
