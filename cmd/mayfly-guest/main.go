//go:build linux

// Command mayfly-guest is PID 1 in a sandbox. Workers copy it into images; it
// is not for running by hand. Build it with CGO_ENABLED=0.
package main

import (
	"fmt"
	"os"

	"github.com/mayfly-fleet/mayfly/executor/guest"
)

func main() {
	if err := guest.Main(); err != nil {
		fmt.Fprintln(os.Stderr, "mayfly-guest:", err)
		os.Exit(1)
	}
}
