package e2b

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// outputBytes is what is kept of each stream, if the policy allows so much. Twice as much of the
// store is set aside for each job that has yet to end.
const outputBytes = 4 << 20

// newStep returns a job in the sandbox that may run until ctx's deadline, or as long as the policy allows.
func (v *visit) newStep(ctx context.Context, language, code, cwd string, env map[string]string) *jobs.Job {
	timeout := v.box.Ceilings.Timeout()
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, max(time.Until(deadline), time.Millisecond))
	}
	return &jobs.Job{
		Sandbox: v.box.ID, Language: language, Code: code, Env: env, User: v.user, Cwd: v.resolve(cwd),
		Limits: jobs.Limits{TimeoutMS: timeout.Milliseconds(), OutputBytes: min(outputBytes, v.box.Ceilings.OutputBytes)},
	}
}

// follow passes on a job's status and output, and returns its result. A cell's traceback is left
// out of the output, since E2B has it only in the error.
func (v *visit) follow(ctx context.Context, id string, send func(service.Event) error) (*jobs.Result, error) {
	feed, err := v.service.OpenFeed(ctx, v.caller, id, service.Bookmark{})
	if err != nil {
		return nil, err
	}
	defer feed.Close()
	rest := feed.Follow(ctx, send)
	var result *jobs.Result
	for event := range rest {
		result = event.Result
	}
	if result == nil {
		return nil, problem.New(http.StatusServiceUnavailable, "the dispatcher stopped following job %s, which may still run", id)
	}
	own := uint64(len(result.StderrBytes()))
	if result.Exception != nil {
		own -= min(own, uint64(len(result.Exception.Traceback)))
	}
	for event := range rest {
		if at := event.At.Offsets[1]; event.Type == api.EventStderr && at > own {
			text := event.Output.Text
			event.Output = api.Output{Text: text[:uint64(len(text))-min(uint64(len(text)), at-own)]}
		}
		if event.Type != api.EventResult && (event.Type != api.EventStderr || event.Output.Text != "") {
			if err := send(event); err != nil {
				return nil, err
			}
		}
	}
	if result.StdoutTruncated || result.StderrTruncated {
		notice := fmt.Sprintf("\nmayfly: job %s wrote more than its limit of output, and the rest was dropped\n", id)
		return result, send(service.Event{Type: api.EventStderr, Output: api.Output{Text: notice}})
	}
	return result, nil
}

// refusalOf returns why a job has no exit of its program's own, or nil if it has one or may get one.
func (v *visit) refusalOf(ctx context.Context, result *jobs.Result) error {
	switch result.Status {
	case jobs.Blocked:
		return problem.New(http.StatusForbidden, "blocked: %s", result.Reason)
	case jobs.OverQuota:
		return problem.New(http.StatusTooManyRequests, "%s", result.Reason)
	case jobs.Timeout, jobs.Expired:
		return problem.New(http.StatusGatewayTimeout, "job %s ended as %s: %s", result.ID, result.Status, result.Reason)
	case jobs.FleetError:
		return problem.New(http.StatusInternalServerError, "the fleet failed job %s: %s", result.ID, result.Reason)
	case jobs.Failed:
		if result.ExitCode == nil && result.Signal == nil {
			return problem.New(http.StatusBadRequest, "%s", result.Reason)
		}
	case jobs.Cancelled:
		if box, err := v.service.Sandbox(ctx, v.caller, v.box.ID); err == nil && box.State != jobs.SandboxRunning {
			return errNotRunning(box)
		}
	}
	return nil
}

// withdraw cancels a job whose caller has gone. Should that fail, its timeout ends it.
func (v *visit) withdraw(ctx context.Context, id string) {
	_, _ = v.service.Cancel(context.WithoutCancel(ctx), v.caller, id)
}
