package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mayfly-fleet/mayfly/internal/embedded"
	"github.com/mayfly-fleet/mayfly/jobs"
)

type auditCommand struct {
	target  target
	session string
	json    bool
}

func newAudit() *cobra.Command {
	var a auditCommand
	cmd := &cobra.Command{
		Use:   "audit [JOB]",
		Short: "Print the audit trail of a job or a session",
		Long: `Print who submitted which code and inputs, the image and limits, each attempt and
the outcome: in full for one job, or a line an event for a session.

Without --server it reads the folder that "mayfly serve" keeps, or --data, which
no running server may be using. It runs no jobs and needs no engine.`,
		Example: `  mayfly audit 5kq2xw7hzm4rj6tdy3nbvc2fae --server http://127.0.0.1:7070
  mayfly audit --session nightly
  mayfly audit --session nightly --data ./state --json`,
		RunE: action(a.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&a.session, "session", "s", "", "session to print when no job is named (default \"default\")")
	flags.BoolVar(&a.json, "json", false, "print each event with its signature as a line of JSON")
	a.target.register(flags)
	a.target.fleetFlags.VisitAll(func(flag *pflag.Flag) { flag.Hidden = flag.Name != "data" && flag.Name != "config" })
	flags.Lookup("data").DefValue = embedded.DefaultData()
	return cmd
}

func (a *auditCommand) run(cmd *cobra.Command, con *console, args []string) error {
	if len(args) > 1 {
		return errors.New("name one job, or a --session")
	}
	if fleet := &a.target.fleet; a.target.server == "" {
		fleet.Data, fleet.NoWorker = cmp.Or(fleet.Data, embedded.DefaultData()), true
		if entries, err := os.ReadDir(fleet.Data); len(entries) == 0 {
			return fmt.Errorf("no audit trail in %s (%w); name a server with --server, or its folder with --data",
				fleet.Data, cmp.Or(errors.Unwrap(err), errors.New("it is empty")))
		}
	}
	return a.target.use(cmd.Context(), con, func(ctx context.Context, conn connection) error {
		if len(args) == 1 {
			return a.printJob(ctx, conn, con, cmd.OutOrStdout(), args[0])
		}
		return a.printSession(ctx, conn, cmd.OutOrStdout())
	})
}

func (a *auditCommand) printJob(ctx context.Context, conn connection, con *console, out io.Writer, id string) error {
	trail, err := conn.Audit(ctx, id)
	switch {
	case err != nil:
		return err
	case len(trail) == 0:
		return fmt.Errorf("job %s has no audit trail", id)
	case a.session != "" && trail[0].Session != a.session:
		return fmt.Errorf("job %s belongs to session %s, not %s", id, trail[0].Session, a.session)
	case a.json:
		for _, entry := range trail {
			if err := printJSON(out, entry); err != nil {
				return err
			}
		}
		return nil
	}
	job, err := conn.Request(ctx, id)
	if err != nil {
		con.sayf("the code and inputs are shown by digest only: %v", err)
		job = &jobs.Job{}
	}
	_, err = io.WriteString(out, jobReport(trail, job))
	return writeError(err)
}

func (a *auditCommand) printSession(ctx context.Context, conn connection, out io.Writer) error {
	session, events := cmp.Or(a.session, jobs.DefaultSession), 0
	for entry, err := range conn.SessionAudit(ctx, session) {
		switch {
		case err != nil:
		case a.json:
			err = printJSON(out, entry)
		case events == 0:
			_, err = io.WriteString(out, sessionHeader()+sessionRow(entry.Event))
		default:
			_, err = io.WriteString(out, sessionRow(entry.Event))
		}
		if err != nil {
			return writeError(err)
		}
		events++
	}
	if events == 0 {
		return fmt.Errorf("session %s has no audit trail", session)
	}
	return nil
}
