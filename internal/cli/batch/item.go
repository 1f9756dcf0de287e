package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// maxTries is how many jobs one run spends on an item that meets fleet errors.
	maxTries = 3
	// tryPause, times the tries so far, gives a fault time to pass.
	tryPause = 250 * time.Millisecond
	// maxSubmissions bounds how often [Work.Refused] can have a job submitted again.
	maxSubmissions = 4
)

// Fleet runs jobs.
type Fleet interface {
	// Run returns a job's final result. If ctx ends first it cancels the job.
	Run(ctx context.Context, job *jobs.Job) (*jobs.Result, error)
	// Wait returns the final result of a job that has been submitted.
	Wait(ctx context.Context, id string) (*jobs.Result, error)
	// Get returns its result so far.
	Get(ctx context.Context, id string) (*jobs.Result, error)
}

// task takes one item to its result.
type task struct {
	*Run
	fleet Fleet
	item  Item
	key   string
	// intake ends when no more jobs are to be submitted.
	intake context.Context

	job     *jobs.Job // as the work built it
	id      string    // of the latest job submitted
	retried int
	earlier bool
}

// result always returns a result, and also an error if the run should stop.
func (t *task) result(ctx context.Context) (*jobs.Result, error) {
	result, err := t.tryUntilJudged(ctx)
	switch {
	case err == nil && result.Status == jobs.OverQuota:
		return result, t.stopIfShared(fmt.Errorf("%s: %s", result.Status, result.Reason))
	case err == nil:
		return result, nil
	case Refusal(err):
		return t.placeholder(Invalid, err), nil
	case httpStatus(err) == http.StatusTooManyRequests && retryAfter(err) == 0:
		return t.placeholder(jobs.OverQuota, err), t.stopIfShared(err)
	default:
		return t.placeholder(Unfinished, err), err
	}
}

// stopIfShared returns the error of a spent quota, unless the item has a session of its own.
func (t *task) stopIfShared(spent error) error {
	if t.job != nil && t.work.OwnSession != nil && t.work.OwnSession(t.job) {
		return nil
	}
	return spent
}

// placeholder returns a result for an item that has none in the fleet.
func (t *task) placeholder(status jobs.Status, cause error) *jobs.Result {
	result := &jobs.Result{Status: status, Reason: cause.Error()}
	if t.job != nil {
		result.ID, result.Labels = t.job.ID, t.job.Labels
	}
	if status == Unfinished {
		result.ID = t.id // it may have run
	}
	return result
}

func (t *task) tryUntilJudged(ctx context.Context) (*jobs.Result, error) {
	if t.item.Err != nil {
		return nil, Reject(t.item.Err)
	}
	try := 0
	if t.out != nil {
		try = t.out.journal.tries[t.item.Index]
	}
	for ; ; t.retried++ {
		result, err := t.buildAndSubmit(ctx, try)
		if err != nil || Settled(result.Status) {
			return result, err
		}
		try++
		if t.out != nil {
			if err := t.out.recordTry(t.item.Index, try); err != nil {
				return nil, err
			}
		}
		// A crash may have come between cancelling a job and recording that.
		stale := result.Status == jobs.Cancelled && t.retried == 0 && t.out != nil && t.out.resumed
		if (result.Status != jobs.FleetError && !stale) || t.retried+1 == maxTries ||
			!wait.For(t.intake, time.Duration(t.retried+1)*tryPause) {
			return result, nil
		}
	}
}

// buildAndSubmit builds the item's job and runs it. It waits for as long as the server says
// that waiting helps, which under a low rate is far longer than a client's patience.
func (t *task) buildAndSubmit(ctx context.Context, try int) (*jobs.Result, error) {
	for submissions := 1; ; {
		var result *jobs.Result
		job, err := t.work.Job(ctx, t.item)
		if given, ok := errors.AsType[answered](err); ok {
			return given.result, nil
		}
		if err == nil {
			t.job = job
			result, err = t.submit(ctx, *job, try)
		}
		switch delay := retryAfter(err); {
		case delay > 0:
			if t.options.Waiting != nil {
				t.options.Waiting(err, delay)
			}
			if !wait.For(t.intake, delay) {
				return nil, err
			}
		case Refusal(err) && submissions < maxSubmissions && t.work.Refused != nil && t.work.Refused(t.item, err):
			submissions++
		case err == nil && !t.item.FollowUp && t.work.Undecided != nil && t.work.Undecided(t.item, result):
			t.item.FollowUp = true
		default:
			return result, err
		}
	}
}

// submit runs a job under an id that is the same after a resume, so that a server
// answers with what it has done already.
func (t *task) submit(ctx context.Context, job jobs.Job, try int) (*jobs.Result, error) {
	ownID, ownSession := job.ID == "" || try > 0, job.Session == ""
	if ownID {
		job.ID = digest(16, t.identity.Secret, t.item.Index, t.key, try)
		if t.item.FollowUp {
			job.ID = digest(16, job.ID)
		}
	}
	job.Priority = cmp.Or(job.Priority, jobs.Batch)
	if job.Sandbox == "" { // a step has its sandbox's
		job.Session = cmp.Or(job.Session, t.identity.Session)
	}
	t.id, t.earlier = job.ID, false

	result, err := t.fleet.Run(ctx, &job)
	switch {
	case httpStatus(err) != http.StatusConflict, job.Sandbox != "": // for a step, the sandbox may have ended
		return result, err
	case ownID: // it differs only in what is no setting, such as a deadline
		return t.fleet.Wait(ctx, job.ID)
	case !ownSession:
		return nil, err
	}
	// When a file is run again, its jobs differ from the first time only in the
	// session that each run makes up. The server judges the rest.
	first, err := t.fleet.Get(ctx, job.ID)
	if err != nil {
		return nil, err
	}
	job.Session = first.Session
	result, err = t.fleet.Run(ctx, &job)
	t.earlier = err == nil
	return result, err
}
