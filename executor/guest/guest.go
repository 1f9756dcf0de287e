//go:build linux

// Package guest is mayfly-guest, the one static program that every backend installs:
// PID 1 in a container, a gVisor kernel or a microVM, the process that confines QEMU and
// gVisor, and the one from which the native backend forks its sandboxes.
package guest

import (
	"github.com/mayfly-fleet/mayfly/executor/internal/agent"
	"github.com/mayfly-fleet/mayfly/executor/internal/forkserver"
	"github.com/mayfly-fleet/mayfly/executor/internal/guest"
	"github.com/mayfly-fleet/mayfly/executor/internal/jail"
	"github.com/mayfly-fleet/mayfly/executor/internal/machine"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/internal/doctor/probe"
)

// Main plays the part that a backend's arguments ask for. They are private to one
// build, so a worker and its guest are installed together.
func Main(args []string) error {
	if len(args) > 0 {
		switch args[0] {
		case probe.Command:
			return probe.Main(args[1:])
		case agent.Command:
			return agent.Main()
		case forkserver.Command:
			return forkserver.Main()
		case wire.MachineCommand:
			return machine.Main(args[1:])
		case jail.Command:
			return jail.Main(args[1:])
		case jail.KernelCommand:
			return jail.KernelMain(args[1:])
		}
	}
	return guest.Main()
}
