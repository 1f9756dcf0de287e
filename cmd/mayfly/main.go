// Mayfly runs untrusted programs, each in a sandbox that serves one job.
package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/mayfly-fleet/mayfly/internal/cli"
	"github.com/mayfly-fleet/mayfly/internal/command"
)

func main() {
	// Make a closed pipe, as in `mayfly batch … | head`, an error instead of a sudden
	// death that leaves jobs and sandboxes behind.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	command.Main(cli.New())
}
