//go:build linux

package agent

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
	"github.com/mayfly-fleet/mayfly/executor/internal/tunnel"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// prepare does what needs no word from the worker, while the kernel waits in the pool.
func (a *agent) prepare() (err error) {
	if err := denyTracing(); err != nil {
		return fmt.Errorf("take CAP_SYS_PTRACE from programs: %w", err)
	}
	// Steps' sources are in memory, so that one can still run when the disk is full.
	if err := os.MkdirAll(tunnel.TrustDir, 0o755); err != nil {
		return err
	}
	if a.groups, err = openGroups(tunnel.TrustDir); err != nil {
		return fmt.Errorf("mount the cgroups: %w", err)
	}
	if err := unix.Mount("tmpfs", tunnel.TrustDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755"); err != nil {
		return fmt.Errorf("mount %s: %w", tunnel.TrustDir, err)
	}
	user, err := addDefaultUser()
	if err != nil {
		return fmt.Errorf("add the account %q: %w", jobs.DefaultUser, err)
	}
	return errors.Join(os.MkdirAll(jobs.Workspace, 0o755), user.own(jobs.Workspace), configurePAM())
}

// configurePAM lets root, and only root, run adduser, chfn and su on a node's own toolchains,
// which come without the node's /etc. An image that has those programs has its own settings.
func configurePAM() error {
	exists := func(name string) bool { return unix.Access(name, unix.F_OK) == nil }
	if !exists("/usr/bin/chfn") || exists("/etc/pam.d") {
		return nil
	}
	const rules = "auth sufficient pam_rootok.so\nauth required pam_deny.so\npassword required pam_deny.so\n" +
		"account required pam_permit.so\nsession required pam_permit.so\n"
	return errors.Join(os.MkdirAll("/etc/skel", 0o755), os.Mkdir("/etc/pam.d", 0o755), overwrite("/etc/pam.d/other", rules))
}

// denyTracing keeps even root's programs from acting through the agent, whose activity is not
// recorded. They can still trace each other.
func denyTracing() error {
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, unix.CAP_SYS_PTRACE, 0); errno != 0 {
		return errno
	}
	return nil
}

// setUp gives the sandbox its identity, which a fork changes.
func (a *agent) setUp(stream *mux.Stream, setup livewire.Setup) error {
	if err := unix.Sethostname([]byte(setup.Hostname)); err != nil {
		return os.NewSyscallError("sethostname", err)
	}
	// A full disk or a missing /etc must not keep a sandbox from resuming.
	_ = overwrite("/etc/hostname", setup.Hostname+"\n")
	_ = nameLoopback(setup.Hostname)
	a.mu.Lock()
	ready := livewire.Ready{Version: livewire.Version, LastStep: a.lastStep}
	a.mu.Unlock()
	ready.Proxied = a.relay.listens()
	return reply(stream, ready)
}

// nameLoopback keeps one line of /etc/hosts, and leaves the others.
func nameLoopback(hostname string) error {
	const hosts, mark = "/etc/hosts", " # mayfly\n"
	lines := []string{"127.0.0.1 localhost " + hostname + mark}
	old, _ := os.ReadFile(hosts) // an image may have none
	for line := range strings.Lines(string(old)) {
		if !strings.HasSuffix(line, mark) {
			lines = append(lines, line)
		}
	}
	return overwrite(hosts, strings.Join(lines, ""))
}

// overwrite does not empty the file first, so a full disk leaves it as it was.
func overwrite(name, text string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|unix.O_NONBLOCK, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteString(text); err != nil {
		return err
	}
	return file.Truncate(int64(len(text)))
}
