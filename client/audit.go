package client

import (
	"context"
	"io"
	"iter"
	"net/url"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Audit returns a job's audit trail, oldest first.
func (c *Client) Audit(ctx context.Context, id string) ([]audit.Entry, error) {
	trail, err := c.Trail(ctx, id)
	if err != nil {
		return nil, err
	}
	return trail.Events, nil
}

// Trail is [Client.Audit] with the time that [audit.Verify] needs to tell the
// retention from tampering.
func (c *Client) Trail(ctx context.Context, id string) (*api.Trail, error) {
	return c.trail(ctx, "jobs", id)
}

// SandboxTrail returns a live sandbox's own trail: its life, and what its background
// processes did. Each of its jobs has another.
func (c *Client) SandboxTrail(ctx context.Context, id string) (*api.Trail, error) {
	return c.trail(ctx, "sandboxes", id)
}

func (c *Client) trail(ctx context.Context, collection, id string) (*api.Trail, error) {
	trail := new(api.Trail)
	for page, err := range c.auditPages(ctx, collection, id) {
		if err != nil {
			return nil, err
		}
		trail.Events, trail.PrunedBefore = append(trail.Events, page.Events...), page.PrunedBefore
	}
	return trail, nil
}

// SessionAudit yields the audit events of a session's jobs, oldest first,
// fetching a page at a time. An error is the last thing that it yields.
func (c *Client) SessionAudit(ctx context.Context, session string) iter.Seq2[audit.Entry, error] {
	return func(yield func(audit.Entry, error) bool) {
		for page, err := range c.auditPages(ctx, "sessions", session) {
			if err != nil {
				yield(audit.Entry{}, err)
				return
			}
			for _, entry := range page.Events {
				if !yield(entry, nil) {
					return
				}
			}
		}
	}
}

// SessionTrail is [Client.SessionAudit] a page at a time, with what an [audit.Chain] needs.
func (c *Client) SessionTrail(ctx context.Context, session string) iter.Seq2[*api.Trail, error] {
	return c.auditPages(ctx, "sessions", session)
}

// Export returns a session as one file: its jobs' requests, results and trails, its live sandboxes'
// trails, and the keys. "mayfly audit --verify --trail" checks it with no server. The caller closes it.
func (c *Client) Export(ctx context.Context, session string) (io.ReadCloser, error) {
	path, err := pathOf("sessions", session)
	if err != nil {
		return nil, err
	}
	return c.open(ctx, path+"/export")
}

func (c *Client) auditPages(ctx context.Context, collection, id string) iter.Seq2[*api.Trail, error] {
	path, err := pathOf(collection, id)
	if err != nil {
		return func(yield func(*api.Trail, error) bool) { yield(nil, err) }
	}
	return pages(ctx, c, "audit trail", path+"/audit", url.Values{}, func(page *api.Trail) string { return page.Next })
}

// AuditKeys returns the keys that the server says its trails are signed with.
func (c *Client) AuditKeys(ctx context.Context) ([]audit.Key, error) {
	list, err := get[api.KeyList](ctx, c, "/v1/audit/keys")
	if err != nil {
		return nil, err
	}
	return list.Keys, nil
}
