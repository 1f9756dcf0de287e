//go:build linux

// Command mayfly-gvisor is gVisor's runtime, runsc, built from its Go module. The gvisor
// backend starts it, and a container engine can take it as a runtime.
package main

import (
	"fmt"
	"os"
	"runtime/debug"

	"gvisor.dev/gvisor/runsc/cli/maincli"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/mayfly-fleet/mayfly/executor/gvisor/control"
	"github.com/mayfly-fleet/mayfly/internal/version"
)

func main() {
	if version.Asked(os.Args[1:]) {
		// An engine looks for runsc's own two lines.
		fmt.Printf("%srunsc version %s\nspec: %s\n", version.Line("mayfly-gvisor"), gVisorVersion(), specutils.Version)
		return
	}
	registerQuietSystrap()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "mayfly-gvisor:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	if err := observeIfAsked(os.Args); err != nil {
		return fmt.Errorf("observe programs: %w", err)
	}
	if len(os.Args) > 1 {
		switch os.Args[1] {
		case control.LiveCommand:
			return runLive(os.Args[2:])
		case control.DescribeCommand:
			return describe()
		}
	}
	if os.Args, err = superviseLive(withBootFlags(os.Args)); err == nil {
		maincli.Main()
	}
	return err
}

// gVisorVersion returns the version of gVisor's module. runsc knows it only when Bazel builds it.
func gVisorVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "gvisor.dev/gvisor" {
				return module.Version
			}
		}
	}
	return "unknown"
}
