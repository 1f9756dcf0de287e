package mcp

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// route names the tools' calls in the log.
	route = "POST /mcp"
	// longPoll is how long one call waits for a result, and pollPause how long after one that
	// came back without.
	longPoll, pollPause = 30 * time.Second, 200 * time.Millisecond
	// retrySpread keeps callers that were refused together from returning together.
	retrySpread = 50 * time.Millisecond
)

// direct is a [Client] in the dispatcher's own process.
type direct struct {
	service  *service.Service
	requests *semaphore.Weighted
	bodies   *service.Pool
	creds    service.Credentials
}

// Direct returns a client that calls svc, and counts what it reads and writes in bodies.
// Each call is authenticated anew, so a token that is revoked stops a tool that waits.
// Each also takes a place among requests, because one batch can start any number of tools.
func Direct(svc *service.Service, requests *semaphore.Weighted, bodies *service.Pool, creds service.Credentials) Client {
	return direct{svc, requests, bodies, creds}
}

// call runs do as the caller, and again within [Patience] for as long as it is told to wait.
func call[T any](ctx context.Context, d direct, do func(service.Caller, *service.Share) (T, error)) (none T, _ error) {
	var giveUp time.Time
	for {
		answer, err := try(ctx, d, do)
		switch {
		case ctx.Err() != nil:
			return none, ctx.Err()
		case err == nil:
			return answer, nil
		case giveUp.IsZero():
			giveUp = time.Now().Add(Patience)
		}
		refused := problem.Explain(ctx, d.service, route, err)
		pause := refused.RetryAfter + rand.N(retrySpread) //nolint:gosec // it only spreads the retries
		if refused.RetryAfter == 0 || pause > time.Until(giveUp) {
			return none, &client.Error{Problem: refused.Problem, RetryAfter: refused.RetryAfter}
		}
		if !wait.For(ctx, pause) {
			return none, ctx.Err()
		}
	}
}

func try[T any](ctx context.Context, d direct, do func(service.Caller, *service.Share) (T, error)) (none T, err error) {
	defer func() { // tools run on the SDK's goroutines, where a panic would end the dispatcher
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	if !d.requests.TryAcquire(1) {
		return none, service.Busy("requests")
	}
	defer d.requests.Release(1)
	share := d.bodies.NewShare()
	defer share.Drop()
	caller, err := d.service.Authenticate(ctx, d.creds, share)
	if err != nil {
		return none, err
	}
	return do(caller, share)
}

func (d direct) Policy(ctx context.Context, name, session string) (*api.Policy, error) {
	return call(ctx, d, func(c service.Caller, _ *service.Share) (*api.Policy, error) {
		return d.service.Policy(ctx, c, name, session)
	})
}

func (d direct) Submit(ctx context.Context, job *jobs.Job) (*jobs.Result, error) {
	return call(ctx, d, func(c service.Caller, share *service.Share) (*jobs.Result, error) {
		if err := share.Hold(ctx, int64(len(job.Code)+len(job.Stdin))); err != nil {
			return nil, err
		}
		return d.service.Submit(ctx, c, new(*job), 0)
	})
}

func (d direct) Get(ctx context.Context, id string) (*jobs.Result, error) { return d.await(ctx, id, 0) }

func (d direct) Wait(ctx context.Context, id string) (*jobs.Result, error) {
	for {
		result, err := d.await(ctx, id, longPoll)
		if err != nil || result.Status.Final() {
			return result, err
		}
		if !wait.For(ctx, pollPause) {
			return nil, ctx.Err()
		}
	}
}

func (d direct) await(ctx context.Context, id string, limit time.Duration) (*jobs.Result, error) {
	return call(ctx, d, func(c service.Caller, _ *service.Share) (*jobs.Result, error) {
		return d.service.Await(ctx, c, id, limit)
	})
}

func (d direct) Cancel(ctx context.Context, id string) (*jobs.Result, error) {
	return call(ctx, d, func(c service.Caller, _ *service.Share) (*jobs.Result, error) {
		return d.service.Cancel(ctx, c, id)
	})
}

func (d direct) Jobs(ctx context.Context, filter client.Filter) iter.Seq2[api.JobSummary, error] {
	wanted := service.JobFilter{Session: filter.Session, Status: filter.Status, Labels: pairs(filter.Labels)}
	return paged(filter.Limit, func(page service.Page) ([]api.JobSummary, string, error) {
		list, err := call(ctx, d, func(c service.Caller, _ *service.Share) (*api.JobList, error) {
			return d.service.ListJobs(ctx, c, wanted, page)
		})
		if err != nil {
			return nil, "", err
		}
		return list.Jobs, list.Next, nil
	})
}

func (d direct) Sandboxes(ctx context.Context, filter client.SandboxFilter) iter.Seq2[api.Sandbox, error] {
	wanted := service.SandboxFilter{Session: filter.Session, Labels: pairs(filter.Labels)}
	if filter.State != "" {
		wanted.States = []jobs.SandboxState{filter.State}
	}
	return paged(filter.Limit, func(page service.Page) ([]api.Sandbox, string, error) {
		list, err := call(ctx, d, func(c service.Caller, _ *service.Share) (*api.SandboxList, error) {
			return d.service.Sandboxes(ctx, c, wanted, page)
		})
		if err != nil {
			return nil, "", err
		}
		return list.Sandboxes, list.Next, nil
	})
}

func pairs(labels map[string]string) (list []string) {
	for name, value := range labels {
		list = append(list, name+"="+value)
	}
	return list
}

// paged yields the items of a list: at most limit, if that is above zero. An error is the last thing that it yields.
func paged[T any](limit int, fetch func(service.Page) (items []T, next string, _ error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		page, listed := service.Page{Limit: uint64(max(limit, 0))}, 0
		for {
			items, next, err := fetch(page)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range items {
				listed++
				if !yield(item, nil) || listed == limit {
					return
				}
			}
			if next == "" {
				return
			}
			page.Cursor = next
		}
	}
}

func (d direct) CreateSandbox(ctx context.Context, spec api.NewSandbox) (*api.Sandbox, error) {
	return call(ctx, d, func(c service.Caller, _ *service.Share) (*api.Sandbox, error) {
		return d.service.CreateSandbox(ctx, c, spec)
	})
}

func (d direct) EndSandbox(ctx context.Context, id string) (*api.Sandbox, error) {
	return call(ctx, d, func(c service.Caller, _ *service.Share) (*api.Sandbox, error) {
		return d.service.EndSandbox(ctx, c, id)
	})
}

func (d direct) File(ctx context.Context, id string, file jobs.ResultFile) ([]byte, error) {
	if file.URL == "" {
		return file.Bytes(), nil
	}
	return call(ctx, d, func(c service.Caller, _ *service.Share) ([]byte, error) {
		whole, err := d.service.JobFile(ctx, c, id, file.Path)
		if err != nil {
			return nil, err
		}
		return whole.Bytes(), nil
	})
}

func (d direct) Workspace(ctx context.Context, session string) (*api.Workspace, error) {
	return call(ctx, d, func(c service.Caller, _ *service.Share) (*api.Workspace, error) {
		return d.service.Workspace(ctx, c, session, "")
	})
}

func (d direct) GetFileRange(ctx context.Context, session, path string, offset, length int64) ([]byte, error) {
	return call(ctx, d, func(c service.Caller, share *service.Share) ([]byte, error) {
		file, err := d.service.File(ctx, c, session, "", path)
		if err != nil {
			return nil, err
		}
		if err := share.Hold(ctx, min(file.Size, service.FileReaderBytes)); err != nil {
			return nil, err
		}
		return io.ReadAll(io.NewSectionReader(file.Open(), offset, length))
	})
}

func (d direct) PutFile(ctx context.Context, session, path string, content []byte, options client.PutOptions) (*api.Workspace, error) {
	return call(ctx, d, func(c service.Caller, share *service.Share) (*api.Workspace, error) {
		if err := share.Hold(ctx, int64(len(content))); err != nil {
			return nil, err
		}
		upload := service.Upload{Path: path, Mode: options.Mode, Policy: options.Policy, Replaces: options.Replaces, Body: heldBody(content)}
		return d.service.PutFile(ctx, c, session, upload)
	})
}

// heldBody is a [service.Body] that is in memory, and counted in a share already.
type heldBody []byte

func (b heldBody) ReadAll(limit int64) ([]byte, error) {
	if int64(len(b)) > limit {
		return nil, service.BodyTooLarge(limit)
	}
	return b, nil
}

func (b heldBody) Stream(limit int64) (io.Reader, int64, error) {
	content, err := b.ReadAll(limit)
	return bytes.NewReader(content), int64(len(content)), err
}
