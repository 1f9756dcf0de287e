package client

import (
	"context"
	"net/http"

	"github.com/mayfly-fleet/mayfly/api"
)

// Delivery returns what has become of a job's callback.
func (c *Client) Delivery(ctx context.Context, id string) (*api.Delivery, error) {
	path, err := pathOf("jobs", id)
	if err != nil {
		return nil, err
	}
	return fetch[api.Delivery](ctx, c, request{method: http.MethodGet, path: path + "/delivery"})
}
