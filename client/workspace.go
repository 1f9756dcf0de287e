package client

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Workspace lists a session's files. The list is empty if it has none.
func (c *Client) Workspace(ctx context.Context, session string) (*api.Workspace, error) {
	return fetchWorkspace[api.Workspace](ctx, c, http.MethodGet, session, nil)
}

// ForkWorkspace gives a session the files of another. It is a 409 if the session has
// different files already.
func (c *Client) ForkWorkspace(ctx context.Context, session string, from api.Fork) (*api.Workspace, error) {
	body, err := json.Marshal(from)
	if err != nil {
		return nil, jobs.Invalid("session", "%v", err)
	}
	return fetchWorkspace[api.Workspace](ctx, c, http.MethodPost, session, body)
}

// DeleteWorkspace removes all of a session's files, if it has any. A job that is running
// then saves nothing.
func (c *Client) DeleteWorkspace(ctx context.Context, session string) error {
	_, err := fetchWorkspace[api.RemovedWorkspace](ctx, c, http.MethodDelete, session, nil)
	return err
}

// GetFile returns a file of a session's workspace. A folder or a link is a 409.
func (c *Client) GetFile(ctx context.Context, session, path string) ([]byte, error) {
	route, err := fileRoute(session, path)
	if err != nil {
		return nil, err
	}
	return c.retry(ctx, request{method: http.MethodGet, path: route})
}

// PutFile writes a file into a session's workspace, with the folders that lead to it. A
// zero mode keeps that of the file that it replaces, or is 0644. The answer has no entries.
func (c *Client) PutFile(ctx context.Context, session, path string, content []byte, mode fs.FileMode) (*api.Workspace, error) {
	return c.PutFileUnder(ctx, "", session, path, content, mode)
}

// PutFileUnder is [Client.PutFile] under the guardrails and the quota of a policy, if one
// is named, in place of those of the session's latest job.
func (c *Client) PutFileUnder(ctx context.Context, policy, session, path string, content []byte, mode fs.FileMode) (*api.Workspace, error) {
	route, err := fileRoute(session, path)
	if err != nil {
		return nil, err
	}
	query := url.Values{"policy": {policy}}
	if mode != 0 {
		query.Set("mode", fmt.Sprintf("%04o", uint32(mode.Perm())))
	}
	return fetch[api.Workspace](ctx, c, request{method: http.MethodPut, path: route + "?" + query.Encode(), body: content, raw: true})
}

// DeleteFile removes a file, a link or a whole folder from a session's workspace, if it
// is there. The answer has no entries.
func (c *Client) DeleteFile(ctx context.Context, session, path string) (*api.Workspace, error) {
	route, err := fileRoute(session, path)
	if err != nil {
		return nil, err
	}
	return fetch[api.Workspace](ctx, c, request{method: http.MethodDelete, path: route})
}

func fetchWorkspace[T any](ctx context.Context, c *Client, method, session string, body []byte) (*T, error) {
	if err := jobs.ValidateName("session", session); err != nil {
		return nil, err
	}
	return fetch[T](ctx, c, request{method: method, path: "/v1/sessions/" + url.PathEscape(session) + "/workspace", body: body})
}

func fileRoute(session, path string) (string, error) {
	if err := jobs.ValidateName("session", session); err != nil {
		return "", err
	}
	path, err := jobs.CleanPath("path", path)
	if err != nil {
		return "", err
	}
	return "/v1/sessions/" + url.PathEscape(session) + "/files/" + strings.ReplaceAll(url.PathEscape(path), "%2F", "/"), nil
}
