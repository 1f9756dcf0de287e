package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/command"
	"github.com/mayfly-fleet/mayfly/jobs"
)

type cancelCommand struct {
	target    target
	selection client.Selection
}

func newCancel() *cobra.Command {
	var c cancelCommand
	cmd := &cobra.Command{
		Use:   "cancel [JOB...]",
		Short: "Cancel jobs by id, session or label",
		Long: `Cancel the jobs that are named, or else every unfinished job that has the session
and all of the labels. A job that has finished keeps its result.

Without --server it uses the folder that "mayfly serve" keeps, or --data, which
no running server may be using.`,
		Example: `  mayfly cancel 5kq2xw7hzm4rj6tdy3nbvc2fae --server http://127.0.0.1:7070
  mayfly cancel --label run=nightly-7`,
		RunE: action(c.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&c.selection.Session, "session", "s", "", "cancel the jobs of the session with this `name`")
	flags.Func("label", "cancel the jobs with this label, as `NAME=VALUE`; repeatable", pair(&c.selection.Labels))
	c.target.registerReader(flags)
	return cmd
}

func (c *cancelCommand) run(cmd *cobra.Command, msg *messenger, ids []string) error {
	typed := func(flag string) bool { return cmd.Flags().Changed(flag) && os.Getenv(command.EnvName(flag)) == "" }
	switch {
	case len(ids) > 0 && (typed("session") || typed("label")):
		return errors.New("name jobs, or select them with --session and --label, but not both")
	case len(ids) == 0 && c.selection.Session == "" && len(c.selection.Labels) == 0:
		return errors.New("name the jobs to cancel, or select them with --session or --label")
	}
	return c.target.read(cmd.Context(), msg, "jobs", func(ctx context.Context, conn connection) error {
		if len(ids) == 0 {
			cancelled, err := conn.CancelAll(ctx, c.selection)
			if err == nil || cancelled > 0 {
				msg.sayf("cancelled %s", count(cancelled, "job"))
			}
			return err
		}
		var errs []error
		for _, id := range ids {
			result, err := conn.Cancel(ctx, id)
			if err == nil && result.Status.Final() && result.Status != jobs.Cancelled {
				msg.sayf("job %s had finished: %s", id, result.Status)
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	})
}
