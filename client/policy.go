package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/mayfly-fleet/mayfly/api"
)

// Policy returns what a job can do under the named policy, or under the caller's
// default if name is empty. A session, if one is given, adds the hosts that its
// fixtures mock.
func (c *Client) Policy(ctx context.Context, name, session string) (*api.Policy, error) {
	query := url.Values{"name": {name}, "session": {session}}
	return fetch[api.Policy](ctx, c, request{method: http.MethodGet, path: "/v1/policy?" + query.Encode()})
}
