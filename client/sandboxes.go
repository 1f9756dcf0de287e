package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// CreateSandbox returns a live sandbox once it can take a job. A job runs in it by naming
// it in Sandbox. A spec with no ID is given one before the first try, so that a retry
// cannot make a second. The end of ctx does not end the sandbox: to be able to, give it
// an ID from [jobs.NewID].
func (c *Client) CreateSandbox(ctx context.Context, spec api.NewSandbox) (*api.Sandbox, error) {
	spec.ID = cmp.Or(spec.ID, jobs.NewID())
	body, err := marshalRequest(spec)
	if err != nil {
		return nil, err
	}
	return fetch[api.Sandbox](ctx, c, request{method: http.MethodPost, path: "/v1/sandboxes", body: body, timeout: sandboxTimeout})
}

// Sandbox returns how a live sandbox stands. It does not wake one that is paused.
func (c *Client) Sandbox(ctx context.Context, id string) (*api.Sandbox, error) {
	return getMember[api.Sandbox](ctx, c, "sandboxes", id, "")
}

// SandboxFilter selects live sandboxes. The zero value selects them all.
type SandboxFilter struct {
	Session string
	State   jobs.SandboxState
	Labels  map[string]string // a sandbox must have every one
	Limit   int               // the most sandboxes, if above zero
}

func (f SandboxFilter) query() (url.Values, error) {
	query, err := Filter{Session: f.Session, Labels: f.Labels}.query()
	if err == nil && f.State != "" {
		query.Set("state", string(f.State))
	}
	return query, err
}

// Sandboxes yields the live sandboxes that match, the newest first, fetching a page at
// a time. An error is the last thing that it yields.
func (c *Client) Sandboxes(ctx context.Context, filter SandboxFilter) iter.Seq2[api.Sandbox, error] {
	return listed(ctx, c, "/v1/sandboxes", filter.query, filter.Limit, func(page *api.SandboxList) ([]api.Sandbox, string) {
		return page.Sandboxes, page.Next
	})
}

// UpdateSandbox changes how long a sandbox lasts, or how soon it pauses by itself.
func (c *Client) UpdateSandbox(ctx context.Context, id string, update api.SandboxUpdate) (*api.Sandbox, error) {
	return changeSandbox[api.Sandbox](ctx, c, http.MethodPatch, id, "", update)
}

// EndSandbox destroys a sandbox with its processes, files and snapshots.
func (c *Client) EndSandbox(ctx context.Context, id string) (*api.Sandbox, error) {
	return changeSandbox[api.Sandbox](ctx, c, http.MethodDelete, id, "", nil)
}

// PauseSandbox saves a sandbox's memory and files, and frees its node. Its next job wakes it.
func (c *Client) PauseSandbox(ctx context.Context, id string) (*api.Sandbox, error) {
	return changeSandbox[api.Sandbox](ctx, c, http.MethodPost, id, "/pause", nil)
}

// ResumeSandbox wakes a paused sandbox. It takes a lost one back to its last snapshot.
func (c *Client) ResumeSandbox(ctx context.Context, id string) (*api.Sandbox, error) {
	return changeSandbox[api.Sandbox](ctx, c, http.MethodPost, id, "/resume", nil)
}

// ForkSandbox makes independent copies of a sandbox, with its processes. A fork with no ID
// is given one before the first try, so that a retry cannot make more.
func (c *Client) ForkSandbox(ctx context.Context, id string, fork api.SandboxFork) ([]api.Sandbox, error) {
	fork.ID = cmp.Or(fork.ID, jobs.NewID())
	copies, err := changeSandbox[api.SandboxList](ctx, c, http.MethodPost, id, "/fork", fork)
	if err != nil {
		return nil, err
	}
	if asked := max(fork.Count, 1); len(copies.Sandboxes) != asked {
		return nil, c.protocolError(fmt.Errorf("the fork has %d copies, not %d", len(copies.Sandboxes), asked))
	}
	return copies.Sandboxes, nil
}

// SandboxPorts returns how to reach a sandbox's ports through the server.
func (c *Client) SandboxPorts(ctx context.Context, id string) (*api.Ports, error) {
	return getMember[api.Ports](ctx, c, "sandboxes", id, "/ports")
}

// OpenSandboxArchive returns, as a tar archive that the caller closes, the files in which a
// sandbox's last snapshot differs from its image. It needs no node that can restore the
// snapshot. The names in it are the sandbox's choice. Only ctx bounds the reading.
func (c *Client) OpenSandboxArchive(ctx context.Context, id string) (archive io.ReadCloser, err error) {
	path, err := pathOf("sandboxes", id)
	if err != nil {
		return nil, err
	}
	return c.open(ctx, path+"/archive")
}

// changeSandbox sends a document, or no body for nil, to a part of a sandbox, such as "/fork".
func changeSandbox[T any](ctx context.Context, c *Client, method, id, part string, document any) (*T, error) {
	path, err := pathOf("sandboxes", id)
	if err != nil {
		return nil, err
	}
	r := request{method: method, path: path + part, timeout: sandboxTimeout}
	if document != nil {
		if r.body, err = marshalRequest(document); err != nil {
			return nil, err
		}
	}
	return fetch[T](ctx, c, r)
}

func marshalRequest(document any) ([]byte, error) {
	body, err := json.Marshal(document)
	if err != nil {
		return nil, jobs.Invalid("", "the request cannot be written as JSON: %v", err)
	}
	return body, nil
}
