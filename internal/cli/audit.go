package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/internal/command"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

type auditCommand struct {
	target  target
	session string
	json    bool

	verify, export, printKeys bool
	keys, saved               string // files
	prunedBefore              time.Time
}

func newAudit() *cobra.Command {
	var a auditCommand
	cmd := &cobra.Command{
		Use:   "audit [JOB | SANDBOX]",
		Short: "Print or verify the audit trail of a job, a live sandbox or a session",
		Long: `Print who submitted which code and inputs, the image and limits, each attempt and
the outcome: in full for one job, or a line an event for a session. A live sandbox's
own trail has its life, and what its background processes did.

--verify checks every signature and hash instead, names each event that was changed,
removed, reordered or forged and each job that is missing from a session, and exits
with 1 if there is one. --export prints a session as one file, with its code, output
and keys, which --verify --trail checks with no server.

Without --server it reads the folder that "mayfly serve" keeps, or --data, which
no running server may be using. It runs no jobs and needs no engine.`,
		Example: `  mayfly audit 5kq2xw7hzm4rj6tdy3nbvc2fae --server http://127.0.0.1:7070
  mayfly audit --session nightly --verify
  mayfly audit --print-keys > keys.json
  mayfly audit --session nightly --export > nightly.jsonl
  mayfly audit --verify --trail nightly.jsonl --keys keys.json`,
		RunE: action(a.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&a.session, "session", "s", "", "`name` of the session to take when no job is named (default \"default\")")
	flags.BoolVar(&a.json, "json", false, "print each event with its signature, or each finding, as a line of JSON")
	flags.BoolVar(&a.verify, "verify", false, "check the trail instead of printing it")
	flags.BoolVar(&a.export, "export", false, "print the session as one signed file, with its requests, results, trails and keys")
	flags.StringVar(&a.keys, "keys", "", "trust only the keys in this `file`, and not the server's")
	flags.StringVar(&a.saved, "trail", "", "verify this `file`, saved with --export or --json, and not the server's trail")
	flags.TimeVar(&a.prunedBefore, "pruned-before", time.Time{}, []string{time.RFC3339},
		"with --trail, let jobs submitted before this RFC 3339 `time` lack their first events")
	flags.BoolVar(&a.printKeys, "print-keys", false, "print the server's keys, in the form that --keys reads")
	a.target.registerReader(flags)
	return cmd
}

func (a *auditCommand) run(cmd *cobra.Command, msg *messenger, args []string) error {
	if err := a.check(cmd, args); err != nil {
		return err
	}
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	if a.verify {
		return a.runVerify(ctx, msg, out, args)
	}
	return a.target.read(ctx, msg, "audit trail", func(ctx context.Context, conn connection) error {
		switch {
		case a.printKeys:
			return printKeys(ctx, conn, out)
		case a.export:
			return printExport(ctx, conn, out, cmp.Or(a.session, jobs.DefaultSession))
		case len(args) == 1:
			return a.printJob(ctx, conn, msg, out, args[0])
		default:
			return a.printSession(ctx, conn, msg, out)
		}
	})
}

// check refuses a flag that would be ignored, so that no trail wrongly seems checked.
func (a *auditCommand) check(cmd *cobra.Command, args []string) error {
	switch flags := cmd.Flags(); {
	case len(args) > 1:
		return errors.New("name one job, or a --session")
	case flags.Changed("keys") && a.keys == "", flags.Changed("trail") && a.saved == "":
		return errors.New("--keys and --trail each need the name of a file")
	case a.printKeys && (a.verify || len(args) > 0):
		return errors.New("--print-keys takes no job and no --verify")
	case a.export && (a.verify || a.printKeys || len(args) > 0):
		return errors.New("--export takes a --session, and no job, --verify or --print-keys")
	case !a.verify && (a.saved != "" || a.keys != "" && os.Getenv(command.EnvName("keys")) == ""):
		return errors.New("--keys and --trail need --verify")
	case a.saved == "" && !a.prunedBefore.IsZero():
		return errors.New("--pruned-before needs --trail; a server says what it has pruned")
	}
	return nil
}

func (a *auditCommand) printJob(ctx context.Context, conn connection, msg *messenger, out io.Writer, id string) error {
	found, err := conn.trailOf(ctx, id)
	if err != nil {
		return err
	}
	trail := found.Events
	switch {
	case len(trail) == 0:
		return fmt.Errorf("job %s has no audit trail", id)
	case a.session != "" && trail[0].Session != a.session:
		return fmt.Errorf("job %s belongs to session %s, not %s", id, trail[0].Session, a.session)
	case a.json:
		return printJSONLines(out, trail)
	case trail[0].Sandbox != nil:
		return printText(out, sandboxReport(trail))
	}
	job, err := conn.Request(ctx, id)
	if err != nil {
		msg.sayf("the code and inputs are shown by digest only: %v", err)
		job = &jobs.Job{}
	}
	return printText(out, jobReport(trail, job))
}

func (a *auditCommand) printSession(ctx context.Context, conn connection, msg *messenger, out io.Writer) error {
	session, events := cmp.Or(a.session, jobs.DefaultSession), 0
	var prunedBefore time.Time
	for page, err := range conn.SessionTrail(ctx, session) {
		if err != nil {
			return err
		}
		for _, entry := range page.Events {
			if err := a.printEntry(out, entry, events == 0); err != nil {
				return err
			}
			events++
		}
		prunedBefore = page.PrunedBefore
	}
	if events == 0 {
		return fmt.Errorf("session %s has no audit trail", session)
	}
	if a.json && !prunedBefore.IsZero() {
		msg.sayf("the retention has dropped older events: verify this with --pruned-before %s", prunedBefore.UTC().Format(time.RFC3339Nano))
	}
	return nil
}

func (a *auditCommand) printEntry(out io.Writer, entry audit.Entry, first bool) error {
	switch {
	case a.json:
		return printJSON(out, entry)
	case first:
		return printText(out, sessionHeader+sessionRow(entry.Event))
	default:
		return printText(out, sessionRow(entry.Event))
	}
}
