package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// shortJob is too short for a person to notice that output was held back.
const shortJob = 100 * time.Millisecond

// Event is one thing that has happened to a job. Type says which other field is set.
type Event struct {
	Type     api.EventType
	Progress api.Progress // of [api.EventStatus]
	Output   api.Output   // of [api.EventStdout] and [api.EventStderr]
	Result   *jobs.Result // of [api.EventResult]
}

// Events yields a job's status and output as they come, from the start of its
// latest attempt, and ends with its final result or with an error. After a lost
// connection it goes on where it was. A status with Retry set voids the output
// before it. Leaving the loop does not cancel the job.
func (c *Client) Events(ctx context.Context, id string) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		path, err := pathOf("jobs", id)
		if err == nil {
			s := stream{Client: c, path: path + "/events", deliver: func(ctx context.Context, f frame) (bool, error) {
				event, err := c.jobEvent(ctx, id, f)
				if err != nil || event == nil {
					return false, err
				}
				return !yield(*event, nil) || event.Result != nil, nil
			}}
			err = s.follow(ctx)
		}
		if err != nil {
			yield(Event{}, err)
		}
	}
}

// Stream is [Client.Submit] and then [Client.Events], in one request for a job that
// ends within a tenth of a second. Such a job yields no status.
func (c *Client) Stream(ctx context.Context, job *jobs.Job) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		result, err := c.submit(ctx, job, shortJob, c.result)
		switch {
		case err != nil:
			yield(Event{}, err)
		case !result.Status.Final():
			c.Events(ctx, result.ID)(yield)
		default:
			for _, event := range []Event{
				{Type: api.EventStdout, Output: api.Output{Text: result.Stdout, Base64: result.StdoutBase64}},
				{Type: api.EventStderr, Output: api.Output{Text: result.Stderr, Base64: result.StderrBase64}},
			} {
				if event.Output.Text != "" && !yield(event, nil) {
					return
				}
			}
			yield(Event{Type: api.EventResult, Result: result}, nil)
		}
	}
}

// jobEvent decodes an event of job id. It returns nil for one that it does not know, which
// a newer server may send.
func (c *Client) jobEvent(ctx context.Context, id string, f frame) (event *Event, err error) {
	event = &Event{Type: api.EventType(f.name)}
	switch event.Type {
	case api.EventStatus:
		if err = c.decodeEvent(f, &event.Progress); err == nil {
			p := event.Progress
			c.notifyWaiting(&jobs.Result{ID: id, Status: p.Status, Reason: p.Reason, Attempts: p.Attempts})
		}
	case api.EventStdout, api.EventStderr:
		err = c.decodeEvent(f, &event.Output)
	case api.EventResult:
		event.Result, err = c.resultEvent(ctx, f)
	default:
		return nil, nil
	}
	return event, err
}

func (c *Client) resultEvent(ctx context.Context, f frame) (*jobs.Result, error) {
	result := new(jobs.Result)
	if err := c.decodeEvent(f, result); err != nil {
		return nil, err
	}
	if !result.Status.Final() {
		return nil, c.protocolError(errors.New("the result is not final"))
	}
	return c.complete(ctx, result)
}

func (c *Client) decodeEvent(f frame, into any) error {
	if err := json.Unmarshal(f.data, into); err != nil {
		return c.protocolError(fmt.Errorf("event %s: %w", f.name, err))
	}
	return nil
}
