package client

import (
	"context"
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Approve lets a held job run, and returns its result so far. It needs an
// approver's token. The reason, which may be empty, goes into the audit trail. A
// job that is not held, or no longer, is an [*Error] with status 409.
func (c *Client) Approve(ctx context.Context, id, reason string) (*jobs.Result, error) {
	return c.decide(ctx, id, "/approve", reason)
}

// Reject is as [Client.Approve], but ends the job as blocked. Its submitter sees the reason.
func (c *Client) Reject(ctx context.Context, id, reason string) (*jobs.Result, error) {
	return c.decide(ctx, id, "/reject", reason)
}

func (c *Client) decide(ctx context.Context, id, verb, reason string) (*jobs.Result, error) {
	path, err := pathOf("jobs", id)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(api.Decision{Reason: reason})
	if err != nil {
		return nil, jobs.Invalid("reason", "is not UTF-8")
	}
	return c.result(ctx, request{method: http.MethodPost, path: path + verb, body: body})
}
