package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/embedded"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// workspaceCommand is one run of a subcommand of `mayfly workspace`.
type workspaceCommand struct {
	connection
	con *console
	in  io.Reader
	out io.Writer

	json, stdout, force      bool
	outDir, snapshot, policy string
}

func newWorkspace() *cobra.Command {
	w := new(workspaceCommand)
	root := &cobra.Command{
		Use:   "workspace",
		Short: "Manage the files that a session keeps between jobs",
		Example: `  mayfly workspace put demo sales.csv
  mayfly run clean.py --session demo --workspace
  mayfly workspace get demo clean.csv`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	add := func(use, short string, args cobra.PositionalArgs, run func(context.Context, []string) error) *cobra.Command {
		var t target
		cmd := &cobra.Command{Use: use, Short: short, Args: args}
		cmd.RunE = action(func(cmd *cobra.Command, con *console, args []string) error {
			t.keepData()
			t.fleet.NoWorker = true
			return t.use(cmd.Context(), con, func(ctx context.Context, conn connection) error {
				w.connection, w.con, w.in, w.out = conn, con, interruptible(ctx, cmd.InOrStdin()), cmd.OutOrStdout()
				return writeError(run(ctx, args))
			})
		})
		t.registerReader(cmd.Flags())
		root.AddCommand(cmd)
		return cmd
	}
	add("ls SESSION", "List a session's files", cobra.ExactArgs(1), w.list).
		Flags().BoolVar(&w.json, "json", false, "print the listing as JSON")
	add("put SESSION FILE [PATH]", "Upload a file, or with - standard input", cobra.RangeArgs(2, 3), w.put).
		Flags().StringVar(&w.policy, "policy", "", "`name` of the policy whose guardrails and quota apply (default that of the session's latest job)")
	get := add("get SESSION [PATH]", "Download a file, a folder or everything", cobra.RangeArgs(1, 2), w.get).Flags()
	get.StringVar(&w.outDir, "out-dir", defaultOutDir, "`folder` to write into")
	get.BoolVar(&w.force, "force", false, "replace files that are there")
	get.BoolVar(&w.stdout, "stdout", false, "print one file instead")
	add("rm SESSION PATH", "Remove a file, a link or a whole folder", cobra.ExactArgs(2), w.remove)
	add("fork SESSION NEW", "Start a new session from a session's files", cobra.ExactArgs(2), w.fork).
		Flags().StringVar(&w.snapshot, "snapshot", "", "`id` of an earlier snapshot of SESSION (default its latest)")
	add("delete SESSION", "Remove all of a session's files", cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		return w.DeleteWorkspace(ctx, args[0])
	})
	return root
}

// keepData makes a private fleet use the folder that `mayfly serve` keeps, or --data, so
// that workspaces outlast the command.
func (t *target) keepData() {
	if t.server == "" {
		t.fleet.Data = cmp.Or(t.fleet.Data, embedded.DefaultData())
	}
}

func (w *workspaceCommand) list(ctx context.Context, args []string) error {
	workspace, err := w.Workspace(ctx, args[0])
	switch {
	case err != nil:
		return err
	case w.json:
		return printJSON(w.out, workspace)
	case len(workspace.Entries) == 0:
		w.con.sayf("session %s has no files", args[0])
		return nil
	}
	t := newTable()
	t.row("TYPE", "MODE", "BYTES", "PATH")
	for _, entry := range workspace.Entries {
		if entry.Type == api.LinkEntry {
			entry.Path += " -> " + entry.Target
		}
		t.row(string(entry.Type), entry.Mode, strconv.FormatInt(entry.Size, 10), entry.Path)
	}
	w.con.sayf("snapshot %s, %d bytes, kept until %s", workspace.Snapshot, workspace.Bytes, workspace.Expires.Format(time.RFC3339))
	_, err = io.WriteString(w.out, t.String())
	return err
}

func (w *workspaceCommand) put(ctx context.Context, args []string) error {
	source, path, mode := w.in, filepath.Base(args[1]), fs.FileMode(0)
	if len(args) == 3 {
		path = args[2]
	} else if args[1] == "-" {
		return jobs.Invalid("PATH", "is needed to name what comes from standard input")
	}
	if args[1] != "-" {
		file, err := os.Open(args[1])
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			mode = info.Mode()
		}
		source = file
	}
	const most = policy.MaxWorkspaceMB << 20
	content, err := io.ReadAll(io.LimitReader(source, most+1))
	if err != nil {
		return err
	} else if len(content) > most {
		return fmt.Errorf("%s is larger than any workspace, which is %d MiB at most", args[1], policy.MaxWorkspaceMB)
	}
	_, err = w.PutFileUnder(ctx, w.policy, args[0], path, content, mode)
	return err
}

func (w *workspaceCommand) remove(ctx context.Context, args []string) error {
	entries, err := w.under(ctx, args[0], args[1]) // the API takes a missing file for removed
	if err == nil {
		_, err = w.DeleteFile(ctx, args[0], entries[0].Path)
	}
	return err
}

func (w *workspaceCommand) fork(ctx context.Context, args []string) error {
	forked, err := w.ForkWorkspace(ctx, args[1], api.Fork{Session: args[0], Snapshot: w.snapshot})
	if err == nil {
		w.con.sayf("session %s starts from snapshot %s", args[1], forked.Snapshot)
	}
	return err
}

// explainWorkspace says what a job left that its session does not have.
func explainWorkspace(result *jobs.Result, sayf func(string, ...any)) {
	saved := result.Workspace
	if saved == nil || !result.Status.Verdict() {
		return
	}
	if !saved.Saved {
		sayf("the workspace was not saved: %s", saved.Reason)
	}
	for _, omitted := range saved.Omitted {
		sayf("%s was not saved: %s", omitted.Path, omitted.Reason)
	}
}
