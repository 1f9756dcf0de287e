// Package command is what Mayfly's programs share: signals, the environment
// variable of each flag, --version, shell completion, and the way they exit.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mayfly-fleet/mayfly/internal/command/flagvar"
	"github.com/mayfly-fleet/mayfly/internal/sanitize"
	"github.com/mayfly-fleet/mayfly/internal/version"
)

// Main runs root and exits. The first SIGINT or SIGTERM cancels the command's
// context, and a second ends the process at once.
func Main(root *cobra.Command) {
	tuneGC()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(Run(ctx, root))
}

// Run runs root, prints its error if any, and returns the exit code.
func Run(ctx context.Context, root *cobra.Command) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = version.String()
	root.SetVersionTemplate(version.Line(root.Name()))
	addCompletions(root)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return fromEnvironment(cmd.Flags()) }
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitError](err); ok {
		return int(code)
	}
	root.PrintErrf("%s: %s\n", root.Name(), sanitize.Lines(err.Error()))
	return 1
}

// Exit returns an error that makes the program exit with code and say nothing.
func Exit(code int) error { return exitError(code) }

type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// EnvName returns the environment variable of a flag: MAYFLY_MAX_QUEUED for
// --max-queued.
func EnvName(flag string) string {
	return "MAYFLY_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// fromEnvironment gives each flag that the command line left alone the value of
// its environment variable. An empty variable counts as unset.
func fromEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		name := EnvName(flag.Name)
		value := os.Getenv(name)
		_, noTwin := flag.Annotations[flagvar.NoTwinKey]
		if flag.Changed || noTwin || value == "" || flag.Name == "help" || flag.Name == "version" {
			return
		}
		if err := flags.Set(flag.Name, value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	})
	return errors.Join(errs...)
}
