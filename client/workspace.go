package client

import (
	"context"
	"errors"
	"fmt"
	"io"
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
	return fetchOfSession[api.Workspace](ctx, c, http.MethodGet, session, "/workspace", nil)
}

// ForkWorkspace gives a session the files of another. It is a 409 if the session has
// different files already.
func (c *Client) ForkWorkspace(ctx context.Context, session string, from api.Fork) (*api.Workspace, error) {
	body, err := json.Marshal(from)
	if err != nil {
		return nil, jobs.Invalid("session", "%v", err)
	}
	return fetchOfSession[api.Workspace](ctx, c, http.MethodPost, session, "/workspace", body)
}

// DeleteWorkspace removes all of a session's files, if it has any. A job that is running
// then saves nothing.
func (c *Client) DeleteWorkspace(ctx context.Context, session string) error {
	_, err := fetchOfSession[api.RemovedWorkspace](ctx, c, http.MethodDelete, session, "/workspace", nil)
	return err
}

// GetFile returns a file of a session's workspace. A folder or a link is a 409.
func (c *Client) GetFile(ctx context.Context, session, path string) ([]byte, error) {
	route, err := fileRoute(session, path)
	if err != nil {
		return nil, err
	}
	return c.fetchBytes(ctx, request{method: http.MethodGet, path: route})
}

// PutOptions are the choices of [Client.PutFile].
type PutOptions struct {
	// Mode is the file's permissions. Zero keeps those of the file that it replaces, or is 0644.
	Mode fs.FileMode
	// Policy names the guardrails and the quota that apply, in place of those of the
	// session's latest job.
	Policy string
	// Replaces, if set, is the SHA-256 in hex that the file must have now. With any other the call is a 409.
	Replaces string
}

// PutFile writes a file into a session's workspace, with the folders that lead to it.
// The answer has no entries.
func (c *Client) PutFile(ctx context.Context, session, path string, content []byte, options PutOptions) (*api.Workspace, error) {
	route, err := fileRoute(session, path)
	if err != nil {
		return nil, err
	}
	query := url.Values{"policy": {options.Policy}}
	if options.Replaces != "" {
		query.Set("replaces", options.Replaces)
	}
	if options.Mode != 0 {
		query.Set("mode", fmt.Sprintf("%04o", uint32(options.Mode.Perm())))
	}
	return fetch[api.Workspace](ctx, c, request{method: http.MethodPut, path: route + "?" + query.Encode(), body: content, mediaType: octetStream})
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

// fetchOfSession is [fetch] for a part of a session, such as "/workspace".
func fetchOfSession[T any](ctx context.Context, c *Client, method, session, part string, body []byte) (*T, error) {
	if err := jobs.ValidateName("session", session); err != nil {
		return nil, err
	}
	return fetch[T](ctx, c, request{method: method, path: "/v1/sessions/" + url.PathEscape(session) + part, body: body})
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

// Snapshots lists the states that a session's workspace has and had.
func (c *Client) Snapshots(ctx context.Context, session string) (*api.Snapshots, error) {
	return fetchOfSession[api.Snapshots](ctx, c, http.MethodGet, session, "/snapshots", nil)
}

// OpenSnapshot returns a snapshot of a session's workspace as a tar archive, which the
// caller closes. An empty snapshot is the latest. If since is another of the session's, the
// archive has only the entries that differ from it. Only ctx bounds the reading.
func (c *Client) OpenSnapshot(ctx context.Context, session, snapshot, since string) (archive io.ReadCloser, err error) {
	if err := jobs.ValidateName("session", session); err != nil {
		return nil, err
	}
	route := "/v1/sessions/" + url.PathEscape(session) + "/archive?" + url.Values{"snapshot": {snapshot}, "since": {since}}.Encode()
	return c.open(ctx, route)
}

// GetFileRange returns up to length bytes of a workspace's file, from offset on. It
// holds no more than those in memory, however large the file is.
func (c *Client) GetFileRange(ctx context.Context, session, path string, offset, length int64) (part []byte, err error) {
	route, err := fileRoute(session, path)
	if err != nil {
		return nil, err
	}
	if offset < 0 || length < 1 {
		return nil, jobs.Invalid("range", "needs an offset of at least 0 and a length of at least 1")
	}
	return retry(ctx, c, func() ([]byte, error) { return c.tryRange(ctx, route, offset, length) })
}

func (c *Client) tryRange(ctx context.Context, route string, offset, length int64) ([]byte, error) {
	bounded, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	header := http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)}}
	response, err := c.send(ctx, bounded, request{method: http.MethodGet, path: route, header: header})
	if hasStatus(err, http.StatusRequestedRangeNotSatisfiable) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusPartialContent { // a server or a proxy is free to ignore Range
		if _, err := io.CopyN(io.Discard, response.Body, offset); err != nil && !errors.Is(err, io.EOF) {
			return nil, c.unreachable(ctx, err)
		}
	}
	part, err := io.ReadAll(io.LimitReader(response.Body, length))
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	return part, nil
}
