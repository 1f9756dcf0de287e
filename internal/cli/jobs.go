package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/command/flagvar"
	"github.com/mayfly-fleet/mayfly/internal/sanitize"
	"github.com/mayfly-fleet/mayfly/jobs"
)

type jobsCommand struct {
	target target
	filter client.Filter
	json   bool
}

func newJobs() *cobra.Command {
	var j jobsCommand
	cmd := &cobra.Command{
		Use:   "jobs",
		Short: "List jobs",
		Long: `List jobs, the latest to be submitted or to finish first.

Without --server it reads the folder that "mayfly serve" keeps, or --data, which
no running server may be using.`,
		Example: `  mayfly jobs --status queued --server http://127.0.0.1:7070
  mayfly jobs --session nightly --label task=count --limit 0 --json`,
		Args: cobra.NoArgs,
		RunE: action(j.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&j.filter.Session, "session", "s", "", "only the jobs of the session with this `name`")
	flags.StringVar((*string)(&j.filter.Status), "status", "", "only jobs with this `status`, such as queued or fleet_error")
	flagvar.Suggest(flags, "status", jobs.Statuses()...)
	flags.Func("label", "only jobs with this label, as `NAME=VALUE`; repeatable", pair(&j.filter.Labels))
	flags.StringVar(&j.filter.Sandbox, "sandbox", "", "only the jobs of the live sandbox with this `id`")
	flags.BoolVar(&j.filter.Denied, "denied", false, "only jobs that were denied a call, blocked or over a quota")
	flags.IntVar(&j.filter.Limit, "limit", 100, "most jobs to list; 0 for all")
	flags.BoolVar(&j.json, "json", false, "print each job as a line of JSON")
	j.target.registerReader(flags)
	return cmd
}

func (j *jobsCommand) run(cmd *cobra.Command, msg *messenger, _ []string) error {
	if j.filter.Limit < 0 {
		return errors.New("--limit must be a number of jobs, or 0 for all")
	}
	return j.target.read(cmd.Context(), msg, "jobs", func(ctx context.Context, conn connection) error {
		listed := 0
		for job, err := range conn.Jobs(ctx, j.filter) {
			if err != nil {
				return err
			}
			if err := j.print(cmd.OutOrStdout(), job, listed == 0); err != nil {
				return err
			}
			listed++
		}
		switch listed {
		case 0:
			msg.sayf("no job matches")
		case j.filter.Limit:
			msg.sayf("stopped at %s; --limit 0 lists all", count(listed, "job"))
		}
		return nil
	})
}

// The table is printed as it is read, so its columns have fixed widths.
const jobColumns = "%-24s  %-26s  %-18s  %-13s  %-8s  %8s  %s"

func (j *jobsCommand) print(out io.Writer, job api.JobSummary, first bool) error {
	if j.json {
		return printJSON(out, job)
	}
	var header, ran string
	if first {
		header = fmt.Sprintf(jobColumns+"\n", "SUBMITTED", "JOB", "SESSION", "STATUS", "LANGUAGE", "RAN", "DETAIL")
	}
	details := []string{job.Reason}
	if job.Worker != "" {
		details = append(details, "on "+job.Worker)
		if job.Status.Final() {
			ran = (time.Duration(job.Usage.WallMS) * time.Millisecond).String()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(job.Labels)) {
		details = append(details, name+"="+job.Labels[name])
	}
	line := fmt.Sprintf(jobColumns, job.Submitted.UTC().Format(timeLayout), job.ID, job.Session, job.Status, job.Language, ran, list(details))
	return printText(out, header+sanitize.Text(strings.TrimRight(line, " "))+"\n")
}
