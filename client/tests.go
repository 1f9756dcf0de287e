package client

import (
	"context"
	"errors"
	"net/http"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// PutTests stores test cases, and returns the id that a job's TestSet takes. The
// same cases always get the same id. A set that no job has used for the server's
// retention is dropped: a job that names it is then refused with a 422 on the
// field test_set, and storing it again restores it.
func (c *Client) PutTests(ctx context.Context, tests []jobs.Test) (id string, err error) {
	body, err := encodeTests(tests)
	if err != nil {
		return "", err
	}
	stored, err := fetch[api.StoredTestSet](ctx, c, request{method: http.MethodPost, path: "/v1/test-sets", body: body})
	if err != nil {
		return "", err
	}
	if stored.ID == "" {
		return "", c.foreign(errors.New("the test set has no id"))
	}
	return stored.ID, nil
}
