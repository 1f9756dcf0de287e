package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// maxWaited is the most jobs that one request waits for.
const maxWaited = 1000

// WaitAll blocks until every job has finished or ctx ends. It returns them in the order
// in which they finished, without their output, which [Client.Get] has.
func (c *Client) WaitAll(ctx context.Context, ids ...string) ([]api.JobSummary, error) {
	var finished []api.JobSummary
	for some := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(ids))), maxWaited) {
		waited, err := c.waitMany(ctx, api.Wait{IDs: some, Until: api.UntilAll})
		if err != nil {
			return nil, err
		}
		finished = append(finished, waited.Finished...)
	}
	slices.SortStableFunc(finished, func(a, b api.JobSummary) int { return a.Finished.Compare(b.Finished) })
	return finished, nil
}

// WaitFirst blocks until at least one of up to 1000 jobs has finished, or ctx ends.
func (c *Client) WaitFirst(ctx context.Context, ids ...string) (*api.Waited, error) {
	return c.waitMany(ctx, api.Wait{IDs: ids, Until: api.UntilFirst})
}

func (c *Client) waitMany(ctx context.Context, wanted api.Wait) (*api.Waited, error) {
	var finished []api.JobSummary
	for {
		body, err := marshalRequest(wanted)
		if err != nil {
			return nil, err
		}
		asked := time.Now()
		waited, err := fetch[api.Waited](ctx, c, request{method: http.MethodPost, path: "/v1/wait", wait: longPoll, body: body})
		if err != nil {
			return nil, err
		}
		finished, wanted.IDs = append(finished, waited.Finished...), waited.Pending
		if len(waited.Pending) == 0 || wanted.Until == api.UntilFirst && len(finished) > 0 {
			return &api.Waited{Finished: finished, Pending: waited.Pending}, nil
		}
		if !wait.For(ctx, pollInterval-time.Since(asked)) {
			return nil, ctx.Err()
		}
	}
}

// Selection picks the jobs of a session, those that have all of some labels, or both.
type Selection struct {
	Session string
	Labels  map[string]string
}

func (s Selection) query() (url.Values, error) {
	return Filter{Session: s.Session, Labels: s.Labels}.query()
}

// CancelAll cancels the unfinished jobs of a selection, which may not be empty. It returns
// how many the server said that it ended, also with an error.
func (c *Client) CancelAll(ctx context.Context, selection Selection) (cancelled int, err error) {
	query, err := selection.query()
	if err != nil {
		return 0, err
	}
	for {
		done, err := fetch[api.Cancelled](ctx, c, request{method: http.MethodDelete, path: "/v1/jobs?" + query.Encode()})
		if err != nil {
			return cancelled, err
		}
		cancelled += done.Cancelled
		if done.Remaining == 0 {
			return cancelled, nil
		}
	}
}

// Usage adds up the jobs that match a filter, whose Limit does not apply. It also groups
// them if by is "session" or "label:NAME".
func (c *Client) Usage(ctx context.Context, filter Filter, by string) (*api.UsageReport, error) {
	query, err := filter.query()
	if err != nil {
		return nil, err
	}
	if by != "" {
		query.Set("by", by)
	}
	return get[api.UsageReport](ctx, c, "/v1/usage?"+query.Encode())
}

// WatchOptions say where [Client.Watch] starts. The zero value is the oldest job that is kept.
type WatchOptions struct {
	After   string // the Cursor of an earlier update, from any dispatcher of the fleet
	FromNow bool   // unless After is set
}

// Update is one thing that has happened to a watched job. Type says which other field is
// set. [api.EventCaughtUp] has none: it follows the past, and then comes while all is quiet.
type Update struct {
	Type   api.EventType
	Cursor string
	Job    api.JobSummary // of [api.EventJob]
	Result *jobs.Result   // of [api.EventResult]
}

// Watch yields what happens to the jobs of a selection, or of the whole tenant if it is
// empty, until the caller leaves the loop or there is an error. After a lost connection it
// goes on where it was. A 410 means that the server no longer has all that came since.
func (c *Client) Watch(ctx context.Context, selection Selection, options WatchOptions) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		query, err := selection.query()
		if err != nil {
			yield(Update{}, err)
			return
		}
		if options.FromNow {
			query.Set("from", "now")
		}
		s := stream{Client: c, path: "/v1/events?" + query.Encode(), lastID: options.After}
		s.deliver = func(ctx context.Context, f frame) (done bool, err error) {
			update := Update{Type: api.EventType(f.name), Cursor: f.id}
			switch update.Type {
			case api.EventJob:
				err = c.decodeEvent(f, &update.Job)
			case api.EventResult:
				update.Result, err = c.resultEvent(ctx, f)
			case api.EventCaughtUp:
			default: // from a newer server
				return false, nil
			}
			return err == nil && !yield(update, nil), err
		}
		if err := s.follow(ctx); err != nil {
			yield(Update{}, err)
		}
	}
}
