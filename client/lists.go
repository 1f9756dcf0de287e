package client

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// maxPage is the most jobs that a server lists at once.
const maxPage = 1000

// Filter selects jobs. The zero value selects them all.
type Filter struct {
	Session string
	Status  jobs.Status
	Labels  map[string]string // a job must have every one
	Limit   int               // the most jobs, if above zero
}

func (f Filter) query() url.Values {
	query := url.Values{}
	if f.Session != "" {
		query.Set("session", f.Session)
	}
	if f.Status != "" {
		query.Set("status", string(f.Status))
	}
	for name, value := range f.Labels {
		query.Add("label", name+"="+value)
	}
	return query
}

// Jobs yields the jobs that match, the latest to be submitted or to finish first,
// fetching a page at a time. An error is the last thing that it yields.
func (c *Client) Jobs(ctx context.Context, filter Filter) iter.Seq2[api.JobSummary, error] {
	return func(yield func(api.JobSummary, error) bool) {
		for query, listed := filter.query(), 0; ; {
			size := maxPage
			if filter.Limit > 0 {
				size = min(size, filter.Limit-listed)
			}
			query.Set("limit", strconv.Itoa(size))
			page, err := fetch[api.JobList](ctx, c, request{method: http.MethodGet, path: "/v1/jobs?" + query.Encode()})
			if err == nil && page.Next != "" && page.Next == query.Get("cursor") {
				err = c.foreign(errors.New("the list's cursor does not advance"))
			}
			if err != nil {
				yield(api.JobSummary{}, err)
				return
			}
			for _, job := range page.Jobs {
				if listed++; !yield(job, nil) || listed == filter.Limit {
					return
				}
			}
			if page.Next == "" {
				return
			}
			query.Set("cursor", page.Next)
		}
	}
}

// Workers returns the live workers, by name.
func (c *Client) Workers(ctx context.Context) ([]api.Worker, error) {
	list, err := fetch[api.WorkerList](ctx, c, request{method: http.MethodGet, path: "/v1/workers"})
	if err != nil {
		return nil, err
	}
	return list.Workers, nil
}
