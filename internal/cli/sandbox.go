package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/command/flagvar"
	"github.com/mayfly-fleet/mayfly/internal/sanitize"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// sandboxCommand is one run of a subcommand of `mayfly sandbox` that runs no program.
type sandboxCommand struct {
	connection
	msg *messenger
	in  io.Reader
	out io.Writer

	json, all bool
	spec      api.NewSandbox
	filter    client.SandboxFilter
	copies    int64
	copy      copyOptions
}

func newSandbox() *cobra.Command {
	root := &cobra.Command{
		Use:   "sandbox",
		Short: "Work in a sandbox whose files and processes last",
		Long: `Work in a live sandbox, whose files and background processes last from one job
to the next. It can be paused, resumed on any node, and forked.

Without --server each command uses the folder that "mayfly serve" keeps, or --data,
one command at a time, and sandboxes are paused in between.`,
		Example: `  mayfly sandbox create --id demo
  mayfly sandbox cp ./repo demo:.
  mayfly sandbox exec demo --cwd repo -- make test
  mayfly sandbox rm demo`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	root.AddCommand(newSandboxExec(), newSandboxShell())
	s := &sandboxCommand{}
	const afterwards = "print the sandbox afterwards as JSON"

	s.add(root, s.create, s.createFlags, &cobra.Command{
		Use: "create", Short: "Create a sandbox, and print its id", Args: cobra.NoArgs,
		Example: "  mayfly sandbox create\n  mayfly sandbox create --id demo --image python:3.13 --memory 2GiB --lifetime 2h",
	})
	s.add(root, s.transfer, s.copy.register, newSandboxCopy())
	s.add(root, s.list, s.listFlags, &cobra.Command{
		Use: "ls", Short: "List sandboxes, the newest first", Args: cobra.NoArgs,
		Example: "  mayfly sandbox ls\n  mayfly sandbox ls --session nightly --state paused --json",
	})
	s.add(root, s.each((*client.Client).PauseSandbox), s.jsonFlag(afterwards), &cobra.Command{
		Use: "pause ID...", Short: "Save a sandbox's memory and files, and free its node", Args: cobra.MinimumNArgs(1),
		Example: "  mayfly sandbox pause demo",
	})
	s.add(root, s.each((*client.Client).ResumeSandbox), s.jsonFlag(afterwards), &cobra.Command{
		Use: "resume ID...", Short: "Wake a paused sandbox, or take a lost one back to its last snapshot", Args: cobra.MinimumNArgs(1),
		Example: "  mayfly sandbox resume demo",
	})
	s.add(root, s.fork, s.forkFlags, &cobra.Command{
		Use: "fork ID", Short: "Copy a sandbox with its processes, and print the copies' ids", Args: cobra.ExactArgs(1),
		Example: "  mayfly sandbox fork demo --count 4",
	})
	s.add(root, s.each((*client.Client).EndSandbox), s.jsonFlag(afterwards), &cobra.Command{
		Use: "rm ID...", Short: "End a sandbox, with its processes, files and snapshots", Args: cobra.MinimumNArgs(1),
		Example: "  mayfly sandbox rm demo",
	})
	return root
}

// add makes cmd a subcommand that calls run once s is connected.
func (s *sandboxCommand) add(root *cobra.Command, run func(context.Context, []string) error, own func(*pflag.FlagSet), cmd *cobra.Command) {
	var t target
	cmd.RunE = action(func(cmd *cobra.Command, msg *messenger, args []string) error {
		t.useForSandboxes()
		return t.use(cmd.Context(), msg, func(ctx context.Context, conn connection) error {
			s.connection, s.msg, s.in, s.out = conn, msg, cmd.InOrStdin(), cmd.OutOrStdout()
			return writeError(run(ctx, args))
		})
	})
	cmd.Flags().SortFlags = false
	own(cmd.Flags())
	t.registerSandboxes(cmd.Flags())
	root.AddCommand(cmd)
}

// registerSandboxes defines the flags of a command that calls [target.useForSandboxes].
func (t *target) registerSandboxes(flags *pflag.FlagSet) {
	t.registerReader(flags)
	flags.Lookup("server").Usage = "`URL` of a server; without one, a private fleet is started on --data"
}

// useForSandboxes makes a private fleet keep its live sandboxes, and start no others.
func (t *target) useForSandboxes() {
	t.usePersistentData()
	t.sizeForOneJob(&jobs.Job{})
}

func (s *sandboxCommand) jsonFlag(usage string) func(*pflag.FlagSet) {
	return func(flags *pflag.FlagSet) { flags.BoolVar(&s.json, "json", false, usage) }
}

func imageFlag(flags *pflag.FlagSet, into *string) {
	flags.StringVar(into, "image", "", "`name` of an image that the policy allows; it has no twin in the environment")
	flagvar.WithoutTwin(flags, "image") // MAYFLY_IMAGE names the nodes' own image
}

func userFlag(flags *pflag.FlagSet, into *string) {
	flags.StringVarP(into, "user", "u", "", "`name` of the account in the sandbox, such as root (default \""+jobs.DefaultUser+"\")")
}

func cwdFlag(flags *pflag.FlagSet, into *string) {
	flags.StringVar(into, "cwd", "", "`directory` in the sandbox to start in (default "+jobs.Workspace+")")
}

func (s *sandboxCommand) createFlags(flags *pflag.FlagSet) {
	spec, l := &s.spec, &s.spec.Limits
	flags.StringVar(&spec.ID, "id", "", "the sandbox's `id`; the same request under the same id makes only one")
	imageFlag(flags, &spec.Image)
	flags.StringVarP(&spec.Session, "session", "s", "", "`name` of the session, the scope of quotas and audit")
	flags.StringVar(&spec.Policy, "policy", "", "`name` of the operator's policy to run under")
	flags.StringVar((*string)(&spec.Isolation), "isolation", "", "weakest `level` of isolation allowed: "+jobs.IsolationChoices)
	flagvar.Suggest(flags, "isolation", jobs.Isolations()...)
	flags.FuncP("env", "e", "environment variable of all its jobs, as `NAME=VALUE`; repeatable", pair(&spec.Env))
	flags.Func("label", "label as `NAME=VALUE`; repeatable", pair(&spec.Labels))
	spec.Record = flags.Bool("record", true, "put what its programs do in the trail; --record=false does not override the policy")
	flags.Func("idle", "`time` without use after which it pauses (default 5m)", milliseconds(&spec.IdleMS))
	flags.Func("lifetime", "`time` after which it ends (default 24h)", milliseconds(&spec.LifetimeMS))
	flags.Func("memory", "memory limit, a `size` (default 1GiB)", size(&l.MemoryMB, units.MiB))
	flags.Func("disk", "`size` of all that it may write (default 1GiB)", size(&l.DiskMB, units.MiB))
	flags.Func("cpus", "`number` of cores (default 1)", positive(&l.CPUs))
	flags.Func("pids", "`number` of processes and threads (default 256)", positive(&l.Pids))
	flags.Func("timeout", "limit on the wall `time` of a job that states none (default 1m)", milliseconds(&l.TimeoutMS))
	flags.Func("max-output", "`size` kept of each output stream of a job that states none (default 64KiB)", size(&l.OutputBytes, 1))
	flags.BoolVar(&s.json, "json", false, "print the sandbox as JSON")
}

// create ends a sandbox whose id nobody has seen, if the command is interrupted.
func (s *sandboxCommand) create(ctx context.Context, _ []string) error {
	spec := s.spec
	spec.ID = cmp.Or(spec.ID, jobs.NewID())
	sandbox, err := s.CreateSandbox(ctx, spec)
	if err == nil {
		return s.printNew(*sandbox)
	}
	if ctx.Err() == nil || s.spec.ID != "" {
		return err
	}
	grace, done := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer done()
	if _, err := s.EndSandbox(grace, spec.ID); err != nil && !isHTTPStatus(err, http.StatusNotFound) {
		s.msg.sayf("sandbox %s may still start, because ending it failed: %v", spec.ID, err)
	}
	return err
}

func (s *sandboxCommand) forkFlags(flags *pflag.FlagSet) {
	flags.Func("count", "`number` of copies (default 1)", positive(&s.copies))
	flags.BoolVar(&s.json, "json", false, "print each copy as a line of JSON")
}

func (s *sandboxCommand) fork(ctx context.Context, args []string) error {
	copies, err := s.ForkSandbox(ctx, args[0], api.SandboxFork{Count: int(s.copies)})
	if err != nil {
		return err
	}
	return s.printNew(copies...)
}

func (s *sandboxCommand) printNew(sandboxes ...api.Sandbox) error {
	if s.json {
		return printJSONLines(s.out, sandboxes)
	}
	for _, sandbox := range sandboxes {
		if err := printText(s.out, sanitize.Text(sandbox.ID)+"\n"); err != nil {
			return err
		}
	}
	return nil
}

// each returns a subcommand that changes every sandbox named. One failure does not stop the rest.
func (s *sandboxCommand) each(change func(*client.Client, context.Context, string) (*api.Sandbox, error)) func(context.Context, []string) error {
	return func(ctx context.Context, ids []string) error {
		var errs []error
		for _, id := range ids {
			sandbox, err := change(s.Client, ctx, id)
			if err == nil && s.json {
				err = printJSON(s.out, sandbox)
			}
			if ctx.Err() != nil {
				return err
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	}
}

func (s *sandboxCommand) listFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&s.filter.Session, "session", "s", "", "only the sandboxes of the session with this `name`")
	flags.StringVar((*string)(&s.filter.State), "state", "", "only sandboxes in this `state`: running, paused, lost or ended")
	flagvar.Suggest(flags, "state", jobs.SandboxStates()...)
	flags.Func("label", "only sandboxes with this label, as `NAME=VALUE`; repeatable", pair(&s.filter.Labels))
	flags.BoolVarP(&s.all, "all", "a", false, "list those that have ended too")
	flags.BoolVar(&s.json, "json", false, "print each sandbox as a line of JSON")
}

func (s *sandboxCommand) list(ctx context.Context, _ []string) error {
	var found []api.Sandbox
	for sandbox, err := range s.Sandboxes(ctx, s.filter) {
		if err != nil {
			return err
		}
		if sandbox.State != jobs.SandboxEnded || s.all || s.filter.State != "" {
			found = append(found, sandbox)
		}
	}
	switch {
	case len(found) == 0:
		s.msg.sayf("no sandbox matches")
		return nil
	case s.json:
		return printJSONLines(s.out, found)
	}
	t := newTable()
	t.row("CREATED", "SANDBOX", "SESSION", "STATE", "EXPIRES", "DETAIL")
	for _, b := range found {
		t.row(b.Created.UTC().Format(timeLayout), b.ID, b.Session, string(b.State), b.Expires.UTC().Format(timeLayout), sandboxDetail(b))
	}
	return printText(s.out, t.String())
}

func sandboxDetail(sandbox api.Sandbox) string {
	details := []string{sandbox.Reason, sandbox.Image}
	if sandbox.Worker != "" {
		details = append(details, "on "+sandbox.Worker)
	}
	if sandbox.Parent != "" {
		details = append(details, "forked from "+sandbox.Parent)
	}
	for _, name := range slices.Sorted(maps.Keys(sandbox.Labels)) {
		details = append(details, fmt.Sprintf("%s=%s", name, sandbox.Labels[name]))
	}
	return list(details)
}
