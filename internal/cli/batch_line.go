package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/input"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// The statuses of rows for which the fleet has no result.
const (
	statusInvalid    jobs.Status = "invalid"    // the line is no job that the fleet accepts
	statusUnfinished jobs.Status = "unfinished" // the batch stopped before the result was known
)

// row is one line of output.
type row struct {
	line    int
	status  jobs.Status
	reason  string // if the fleet has no result
	earlier bool   // the job ran in an earlier batch
	json    []byte
}

// lineRunner turns a line of input into a row.
type lineRunner struct {
	conn       connection
	con        *console
	defaults   jobFlags
	ownSession string // the session made up for this batch, if any
}

func newLineRunner(conn connection, con *console, defaults jobFlags) *lineRunner {
	l := &lineRunner{conn: conn, con: con, defaults: defaults}
	if defaults.job.Session == "" {
		l.ownSession = "batch-" + jobs.NewID()[:12]
		l.defaults.job.Session = l.ownSession
	}
	l.defaults.job.Priority = cmp.Or(defaults.job.Priority, jobs.Batch)
	return l
}

// run always returns a row, and an error too if no more jobs should be submitted.
// The end of ctx cancels the job; the end of intake stops it from being offered again.
func (l *lineRunner) run(ctx, intake context.Context, record input.Record) (row, error) {
	if record.Err != nil {
		return rowWithout(record.Line, &jobs.Job{}, statusInvalid, record.Err)
	}
	job, err := jobs.Decode(record.Data)
	if err != nil {
		return rowWithout(record.Line, &jobs.Job{}, statusInvalid, err)
	}
	l.defaults.fill(job)
	if err := job.Validate(); err != nil {
		return rowWithout(record.Line, job, statusInvalid, err)
	}
	job.ID = cmp.Or(job.ID, jobs.NewID())

	result, err := l.persist(ctx, intake, job)
	refusal, _ := errors.AsType[*client.Error](err)
	earlier := refusal != nil && refusal.Status == http.StatusConflict && job.Session == l.ownSession
	if earlier {
		result, err = l.earlierResult(ctx, intake, *job)
	}
	switch {
	case err == nil:
		return rowOf(record.Line, result, earlier)
	case refused(err):
		return rowWithout(record.Line, job, statusInvalid, err)
	case refusal != nil && refusal.QuotaSpent():
		r, failed := rowWithout(record.Line, job, jobs.OverQuota, err)
		return r, errors.Join(err, failed)
	default:
		r, failed := rowWithout(record.Line, job, statusUnfinished, err)
		return r, errors.Join(err, failed)
	}
}

// persist runs a job, waiting for as long as the server says that waiting helps.
// Under a low rate quota that can be far longer than the client's patience.
func (l *lineRunner) persist(ctx, intake context.Context, job *jobs.Job) (*jobs.Result, error) {
	for {
		result, err := l.conn.run(ctx, job)
		e, ok := errors.AsType[*client.Error](err)
		if !ok || e.RetryAfter == 0 {
			return result, err
		}
		l.con.retrying(err, e.RetryAfter)
		select {
		case <-time.After(e.RetryAfter):
		case <-intake.Done():
			return nil, err
		}
	}
}

// earlierResult handles an id that is taken. When a file is run again, its jobs
// differ from the first time only in the session that each batch makes up. So the
// job is offered under the first session, and the server judges whether it is the same.
func (l *lineRunner) earlierResult(ctx, intake context.Context, job jobs.Job) (*jobs.Result, error) {
	first, err := l.conn.Get(ctx, job.ID)
	if err != nil {
		return nil, err
	}
	job.Session = first.Session
	return l.persist(ctx, intake, &job)
}

func rowOf(line int, result *jobs.Result, earlier bool) (row, error) {
	data, err := jsonLine(struct {
		Line int `json:"line"`
		*jobs.Result
	}{line, result})
	if result.Status == jobs.OverQuota {
		err = errors.Join(err, fmt.Errorf("%s: %s", result.Status, result.Reason))
	}
	return row{line: line, status: result.Status, earlier: earlier, json: data}, err
}

func rowWithout(line int, job *jobs.Job, status jobs.Status, cause error) (row, error) {
	data, err := jsonLine(struct {
		Line   int               `json:"line"`
		ID     string            `json:"id,omitempty"`
		Status jobs.Status       `json:"status"`
		Reason string            `json:"reason"`
		Labels map[string]string `json:"labels,omitempty"`
	}{line, job.ID, status, cause.Error(), job.Labels})
	return row{line: line, status: status, reason: cause.Error(), json: data}, err
}
