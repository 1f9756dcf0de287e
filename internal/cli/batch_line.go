package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/internal/batch"
	"github.com/mayfly-fleet/mayfly/internal/input"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// jobFile is the [batch.Work] of a file with a job in each record.
type jobFile struct {
	name     string
	con      *console
	defaults jobFlags
	uses     func(languages ...string)

	tested, passed int // verdicts of jobs with tests
}

// resultRow is the row of a job that the fleet has a result for.
type resultRow struct {
	Line int `json:"line"`
	jobs.Result
	// RetriedAs names the job that took the place of one whose line gave its id.
	RetriedAs string `json:"retried_as,omitempty"`
}

// reasonRow is the row of any other.
type reasonRow struct {
	Line   int               `json:"line"`
	ID     string            `json:"id,omitempty"`
	Status jobs.Status       `json:"status"`
	Reason string            `json:"reason"`
	Labels map[string]string `json:"labels,omitempty"`
}

func (f *jobFile) survey(record input.Record) {
	var job struct {
		Language string `json:"language"`
	}
	if json.Unmarshal(record.Data, &job) == nil {
		f.uses(cmp.Or(job.Language, f.defaults.job.Language, jobs.DefaultLanguage))
	}
}

func (f *jobFile) job(_ context.Context, item batch.Item) (*jobs.Job, error) {
	job, err := jobs.Decode(item.Data)
	if err != nil {
		return nil, batch.Reject(err)
	}
	f.defaults.fill(job)
	return job, job.Validate()
}

func (f *jobFile) row(item batch.Item, job *jobs.Job, result *jobs.Result) ([]byte, error) {
	if result.Session == "" {
		if job == nil { // it may be valid enough to have a name
			job, _ = jobs.Decode(item.Data)
		}
		job = cmp.Or(job, &jobs.Job{})
		return jsonLine(reasonRow{item.Line, cmp.Or(job.ID, result.ID), result.Status, result.Reason, job.Labels})
	}
	row := resultRow{Line: item.Line, Result: *result}
	if job.ID != "" && job.ID != result.ID {
		row.ID, row.RetriedAs = job.ID, result.ID
	}
	return jsonLine(row)
}

func (f *jobFile) each(row batch.Row) error {
	var r struct {
		Reason string `json:"reason"`
		Passed *bool  `json:"passed"`
	}
	if err := json.Unmarshal(row.JSON, &r); err != nil {
		return err
	}
	switch {
	case row.Status == batch.Invalid:
		f.con.sayf("%s, line %d: %s", f.name, row.Line, r.Reason)
	case row.Status == jobs.FleetError:
		f.con.sayf("%s, line %d: %s: %s", f.name, row.Line, row.Status, r.Reason)
	case r.Passed != nil:
		f.tested++
		if row.Passed {
			f.passed++
		}
	}
	return nil
}

func (f *jobFile) junitCase(row batch.Row) batch.Case {
	c := batch.Case{Class: f.name, Name: fmt.Sprint("line ", row.Line)}
	var r resultRow
	if err := json.Unmarshal(row.JSON, &r); err != nil {
		c.Message = err.Error()
		return c
	}
	c.Time, c.Stdout, c.Stderr = time.Duration(r.Usage.WallMS)*time.Millisecond, r.Stdout, r.Stderr
	if r.Status == jobs.CompileError && r.Compile != nil {
		c.Stderr = cmp.Or(c.Stderr, r.Compile.Stderr)
	}
	code, why := verdict(&r.Result)
	c.Message = cmp.Or(why, fmt.Sprint("exit code ", code))
	for i, test := range r.Tests {
		if !test.Passed {
			c.Message = fmt.Sprintf("test %d did not pass: %s", i+1, cmp.Or(test.Reason, string(test.Status)))
			c.Stdout, c.Stderr = cmp.Or(test.Stdout, c.Stdout), cmp.Or(test.Stderr, c.Stderr)
			break
		}
	}
	return c
}
