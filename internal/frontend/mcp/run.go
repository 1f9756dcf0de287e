package mcp

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// keptBytes is asked for of each stream, where the policy allows it. The fleet keeps
	// the start of a stream, and the end is what a model needs.
	keptBytes = 8 << 20
	// pollEvery is how often a waiting call looks at its job, and reports progress.
	pollEvery = 5 * time.Second
	// stallLimit is how long a call waits for a job that is held, or that no worker can
	// take. Most hosts give up on a call after a minute.
	stallLimit    = 40 * time.Second
	cancelTimeout = 10 * time.Second
)

// callLimits are the arguments of both tools that run something.
type callLimits struct {
	TimeoutMS int64 `json:"timeout_ms"`
	MemoryMB  int64 `json:"memory_mb"`
	DiskMB    int64 `json:"disk_mb"`
	Restart   bool  `json:"restart"`
}

type codeInput struct {
	Code     *string  `json:"code"`
	Language string   `json:"language"`
	Stdin    string   `json:"stdin"`
	Args     []string `json:"args"`
	callLimits
}

type shellInput struct {
	Command *string `json:"command"`
	callLimits
}

type jobInput struct {
	ID string `json:"id"`
}

func (t *tools) runCode(ctx context.Context, call *sdk.CallToolRequest, in codeInput) (*sdk.CallToolResult, error) {
	if in.Code == nil {
		return nil, jobs.Invalid("code", "is required")
	}
	policy, err := t.Client.Policy(ctx, t.Policy, "")
	if err != nil {
		return nil, err
	}
	job := &jobs.Job{Language: cmp.Or(in.Language, jobs.DefaultLanguage), Code: *in.Code, Stdin: in.Stdin, Args: in.Args}
	job.Cell = slices.Contains(cellLanguages(policy), job.Language)
	isShell := job.Language == shellLanguage && keepsState(policy) && slices.Contains(policy.Sandboxes.Languages, shellLanguage)
	return t.run(ctx, call, policy, job, in.callLimits, job.Cell || isShell)
}

func (t *tools) runShell(ctx context.Context, call *sdk.CallToolRequest, in shellInput) (*sdk.CallToolResult, error) {
	if in.Command == nil {
		return nil, jobs.Invalid("command", "is required")
	}
	policy, err := t.Client.Policy(ctx, t.Policy, "")
	if err != nil {
		return nil, err
	}
	return t.run(ctx, call, policy, &jobs.Job{Language: shellLanguage, Code: *in.Command}, in.callLimits, true)
}

// run runs a program on the session's files: with live in its sandbox, if it can have one.
func (t *tools) run(ctx context.Context, call *sdk.CallToolRequest, policy *api.Policy, job *jobs.Job, asked callLimits, live bool) (*sdk.CallToolResult, error) {
	job.ID, job.Session, job.Policy, job.Labels = jobs.NewID(), t.Session, t.Policy, t.labels
	job.Workspace = policy.WorkspaceBytes > 0
	job.Limits = jobs.Limits{TimeoutMS: asked.TimeoutMS, OutputBytes: min(keptBytes, policy.Ceilings.OutputBytes)}
	var notice string
	if live && keepsState(policy) {
		var err error
		if job.Sandbox, notice, err = t.sandbox(ctx, policy, asked); err != nil {
			return nil, err
		}
	}
	if job.Sandbox == "" {
		job.Cell, job.Limits.MemoryMB, job.Limits.DiskMB = false, asked.MemoryMB, asked.DiskMB
	}
	answer, err := t.submit(ctx, call, job)
	if err != nil {
		answer = failure(explain(err))
	}
	if notice != "" { // after the headline
		text := &answer.Content[0].(*sdk.TextContent).Text
		*text = strings.Join(slices.Insert(strings.SplitN(*text, "\n", 2), 1, notice), "\n")
	}
	return answer, nil
}

func (t *tools) submit(ctx context.Context, call *sdk.CallToolRequest, job *jobs.Job) (*sdk.CallToolResult, error) {
	// A submission that is cut short could be stored after its cancellation had found nothing.
	whole, done := context.WithTimeout(context.WithoutCancel(ctx), 3*Patience)
	defer done()
	result, err := t.Client.Submit(whole, job)
	if err == nil && result.Status != jobs.Held {
		result, err = t.follow(ctx, call, result)
	}
	switch {
	case err != nil && result == nil && refused(err):
		return nil, err
	case err != nil || ctx.Err() != nil:
		t.abandon(ctx, job.ID)
		return failure(fmt.Sprintf("The outcome of job %s is unknown, and it may have run. %s", job.ID, explain(cmp.Or(err, ctx.Err())))), nil
	case result.Status == jobs.Held && t.Unattended:
		t.abandon(ctx, job.ID)
		return failure("Not run: the policy wants a person to approve this code, and nobody can here. Tell the user."), nil
	case result.Status == jobs.Queued:
		t.abandon(ctx, job.ID)
		return failure(fmt.Sprintf("Not run: %s. The code is not at fault. Try again later, or tell the user.", result.Reason)), nil
	default:
		return t.report(ctx, result), nil
	}
}

// wait leaves the job alone if the call is cancelled, since a person may yet approve it.
func (t *tools) wait(ctx context.Context, call *sdk.CallToolRequest, in jobInput) (*sdk.CallToolResult, error) {
	result, err := t.sessionJob(ctx, in.ID)
	if err == nil {
		result, err = t.follow(ctx, call, result)
	}
	if err != nil {
		return nil, err
	}
	return t.report(ctx, result), nil
}

func (t *tools) cancel(ctx context.Context, _ *sdk.CallToolRequest, in jobInput) (*sdk.CallToolResult, error) {
	result, err := t.sessionJob(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	if !result.Status.Final() {
		result, err = t.Client.Cancel(ctx, in.ID)
		if err != nil {
			return nil, err
		}
		if result.Status == jobs.Cancelled {
			return success("The job is cancelled."), nil
		}
	}
	return failure(fmt.Sprintf("Nothing was cancelled: the job had already ended as %s. %s returns its result.", result.Status, waitForJob)), nil
}

// sessionJob returns a job of this session. The token could reach the tenant's others, and
// the model must not.
func (t *tools) sessionJob(ctx context.Context, id string) (*jobs.Result, error) {
	result, err := t.Client.Get(ctx, id)
	if hasStatus(err, http.StatusNotFound) || err == nil && result.Session != t.Session {
		return nil, jobs.Invalid("id", "this session has no such job")
	}
	return result, err
}

// follow returns a job's result once it is final, or has been stalled for [stallLimit].
// With an error it returns the last that it knew.
func (t *tools) follow(ctx context.Context, call *sdk.CallToolRequest, result *jobs.Result) (*jobs.Result, error) {
	began := time.Now()
	for moved := began; !result.Status.Final(); {
		next, err := t.poll(ctx, result.ID)
		if err != nil {
			return result, err
		}
		result = next
		if !t.stalled(ctx, result) {
			moved = time.Now()
		} else if time.Since(moved) >= stallLimit {
			break
		}
		if token := call.Params.GetProgressToken(); token != nil && !result.Status.Final() {
			_ = call.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ // if the client has gone, ctx ends
				ProgressToken: token, Progress: time.Since(began).Seconds(), Message: string(result.Status),
			})
		}
	}
	return result, nil
}

// stalled reports whether a job waits for something other than its turn.
func (t *tools) stalled(ctx context.Context, result *jobs.Result) bool {
	if result.Status != jobs.Queued || result.Reason == "" {
		return result.Status == jobs.Held
	}
	for _, err := range t.Client.Jobs(ctx, client.Filter{Session: t.Session, Status: jobs.Running, Limit: 1}) {
		return err != nil // if not, it is behind another of the model's calls
	}
	return true
}

// poll returns a job's result as soon as it is final, or as it stands after [pollEvery].
func (t *tools) poll(ctx context.Context, id string) (*jobs.Result, error) {
	brief, done := context.WithTimeout(ctx, pollEvery)
	defer done()
	result, err := t.Client.Wait(brief, id)
	if err != nil && brief.Err() != nil {
		return t.Client.Get(ctx, id)
	}
	return result, err
}

// abandon cancels a job whose result nobody will read. If that fails, its timeout ends it.
func (t *tools) abandon(ctx context.Context, id string) {
	ctx, done := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer done()
	_, _ = t.Client.Cancel(ctx, id)
}

// report puts a result into words and pictures.
func (t *tools) report(ctx context.Context, result *jobs.Result) *sdk.CallToolResult {
	images, leftOut := t.plots(ctx, result)
	answer := success(narrate(result, len(images), leftOut))
	answer.Content, answer.IsError = append(answer.Content, images...), result.Status != jobs.OK
	return answer
}
