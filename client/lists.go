package client

import (
	"context"
	"fmt"
	"iter"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// maxPage is the most jobs or sessions that a server lists at once.
const maxPage = 1000

// Filter selects jobs. The zero value selects them all.
type Filter struct {
	Session string
	Status  jobs.Status
	Labels  map[string]string // a job must have every one
	Limit   int               // the most jobs, if above zero

	Sandbox string // the live sandbox that a job is a step of
	Denied  bool   // only jobs that were denied something
	// A job's time is when it finished, or else when it was submitted.
	Since, Until time.Time
}

func (f Filter) query() (url.Values, error) {
	query := url.Values{}
	if f.Session != "" {
		query.Set("session", f.Session)
	}
	if f.Status != "" {
		query.Set("status", string(f.Status))
	}
	if f.Sandbox != "" {
		query.Set("sandbox", f.Sandbox)
	}
	if f.Denied {
		query.Set("denied", "true")
	}
	for name, bound := range map[string]time.Time{"since": f.Since, "until": f.Until} {
		if !bound.IsZero() {
			query.Set(name, bound.Format(time.RFC3339Nano))
		}
	}
	for name, value := range f.Labels {
		if strings.Contains(name, "=") { // the server compares name=value whole, so other jobs could match
			return nil, jobs.Invalid("labels", "cannot select by %q, a name that holds =", name)
		}
		query.Add("label", name+"="+value)
	}
	return query, nil
}

// Jobs yields the jobs that match, the latest to be submitted or to finish first,
// fetching a page at a time. An error is the last thing that it yields.
func (c *Client) Jobs(ctx context.Context, filter Filter) iter.Seq2[api.JobSummary, error] {
	return listed(ctx, c, "/v1/jobs", filter.query, filter.Limit, func(page *api.JobList) ([]api.JobSummary, string) {
		return page.Jobs, page.Next
	})
}

// listed yields the items of a list, up to a limit above zero. split reads the items and
// the next cursor from a page.
func listed[P, T any](
	ctx context.Context, c *Client, path string, selection func() (url.Values, error), limit int, split func(*P) ([]T, string),
) iter.Seq2[T, error] {
	next := func(page *P) string {
		_, cursor := split(page)
		return cursor
	}
	return func(yield func(T, error) bool) {
		var none T
		query, err := selection()
		if err != nil {
			yield(none, err)
			return
		}
		count := 0
		query.Set("limit", pageSize(limit, count))
		for page, err := range pages(ctx, c, "list", path, query, next) {
			if err != nil {
				yield(none, err)
				return
			}
			items, _ := split(page)
			for _, item := range items {
				count++
				if !yield(item, nil) || count == limit {
					return
				}
			}
			query.Set("limit", pageSize(limit, count))
		}
	}
}

// Sessions returns the sessions that have a job within the retention, the latest to
// submit or finish one first. A limit above zero is the most to return, and the list
// has a Next only if that left some out.
func (c *Client) Sessions(ctx context.Context, limit int) (*api.SessionList, error) {
	list, query := new(api.SessionList), url.Values{"limit": {pageSize(limit, 0)}}
	for page, err := range pages(ctx, c, "list", "/v1/sessions", query, func(page *api.SessionList) string { return page.Next }) {
		if err != nil {
			return nil, err
		}
		list.Sessions = append(list.Sessions, page.Sessions...)
		list.Next, list.Partial = page.Next, list.Partial || page.Partial
		if limit > 0 && len(list.Sessions) >= limit {
			break
		}
		query.Set("limit", pageSize(limit, len(list.Sessions)))
	}
	return list, nil
}

func pageSize(limit, listed int) string {
	if limit <= 0 {
		return strconv.Itoa(maxPage)
	}
	return strconv.Itoa(min(maxPage, limit-listed))
}

// pages yields the pages of a list, following the cursor that next reads from each. The
// caller may change query between pages. An error is the last thing that it yields.
func pages[T any](ctx context.Context, c *Client, what, path string, query url.Values, next func(*T) string) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for {
			page, err := get[T](ctx, c, strings.TrimSuffix(path+"?"+query.Encode(), "?"))
			if err == nil && next(page) != "" && next(page) == query.Get("cursor") {
				err = c.protocolError(fmt.Errorf("the %s's cursor does not advance", what))
			}
			if !yield(page, err) || err != nil || next(page) == "" {
				return
			}
			query.Set("cursor", next(page))
		}
	}
}

// Workers returns the live workers, by name.
func (c *Client) Workers(ctx context.Context) ([]api.Worker, error) {
	list, err := get[api.WorkerList](ctx, c, "/v1/workers")
	if err != nil {
		return nil, err
	}
	return list.Workers, nil
}
