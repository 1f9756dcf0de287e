//go:build linux

// Command mayfly-guest is PID 1 in a container, and the process from which the
// native backend forks its sandboxes. It is not for running by hand.
// Build it with CGO_ENABLED=0.
package main

import (
	"fmt"
	"os"

	"github.com/mayfly-fleet/mayfly/executor/guest"
	"github.com/mayfly-fleet/mayfly/executor/native/nursery"
)

func main() {
	run := guest.Main
	if len(os.Args) == 2 && os.Args[1] == nursery.Command {
		run = nursery.Main
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "mayfly-guest:", err)
		os.Exit(1)
	}
}
