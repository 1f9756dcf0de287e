package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"
	"go.opentelemetry.io/otel/propagation"
)

const (
	// transferTimeout is what a request may take beyond its wait. It ends a request
	// to a server that has hung.
	transferTimeout = 2 * time.Minute
	// sandboxTimeout is transferTimeout for a request that may wait for a sandbox to
	// start, which can take a turn in the queue and the pull of an image.
	sandboxTimeout = 30 * time.Minute
	// expectContinueBytes is the size from which a body is sent only once the server
	// agrees to read it. Otherwise its 413 can be lost to a connection reset.
	expectContinueBytes = 1 << 20
	// maxAnswerBytes holds the largest result: two streams of 64 MiB, inflated
	// sixfold by JSON and repeated in base64.
	maxAnswerBytes = 1 << 30
)

const octetStream = "application/octet-stream"

type request struct {
	method string
	path   string // escaped; it may have a query if wait is zero
	wait   time.Duration
	header http.Header
	body   []byte
	// mediaType is that of a body which is not JSON.
	mediaType string
	// stream is a body of unknown length, in place of body.
	stream io.Reader
	// timeout replaces transferTimeout.
	timeout time.Duration
}

// fetch sends r, as often as it takes, and decodes the answer. It ignores
// members that it does not know, which a newer server may add.
func fetch[T any](ctx context.Context, c *Client, r request) (*T, error) {
	body, err := c.fetchBytes(ctx, r)
	if err != nil {
		return nil, err
	}
	answer := new(T)
	if err := json.Unmarshal(body, answer); err != nil {
		return nil, c.protocolError(err)
	}
	return answer, nil
}

// get is [fetch] for a plain GET.
func get[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return fetch[T](ctx, c, request{method: http.MethodGet, path: path})
}

// getMember is [get] for a part of a job or a session, such as "/request".
func getMember[T any](ctx context.Context, c *Client, collection, id, part string) (*T, error) {
	path, err := pathOf(collection, id)
	if err != nil {
		return nil, err
	}
	return get[T](ctx, c, path+part)
}

// fetchBytes returns the body of the first successful answer to r.
func (c *Client) fetchBytes(ctx context.Context, r request) ([]byte, error) {
	return retry(ctx, c, func() ([]byte, error) { return c.try(ctx, r) })
}

// open returns the body of the first successful answer to a GET, which the caller closes.
// Only ctx bounds the reading.
func (c *Client) open(ctx context.Context, path string) (io.ReadCloser, error) {
	return retry(ctx, c, func() (io.ReadCloser, error) {
		response, err := c.send(ctx, ctx, request{method: http.MethodGet, path: path})
		if err != nil {
			return nil, err
		}
		return response.Body, nil
	})
}

// try sends r once and returns the body of a successful answer.
func (c *Client) try(ctx context.Context, r request) ([]byte, error) {
	bounded, cancel := context.WithTimeout(ctx, r.wait+cmp.Or(r.timeout, transferTimeout))
	defer cancel()
	response, err := c.send(ctx, bounded, r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	var body bytes.Buffer
	body.Grow(int(min(max(response.ContentLength, 0), 1<<20)) + bytes.MinRead)
	if _, err := body.ReadFrom(io.LimitReader(response.Body, maxAnswerBytes+1)); err != nil {
		return nil, c.unreachable(ctx, err)
	}
	if body.Len() > maxAnswerBytes {
		return nil, c.protocolError(errors.New("the answer is over 1 GiB"))
	}
	return body.Bytes(), nil
}

// send sends r once and returns a successful answer, whose body the caller closes. bounded
// is ctx or a child of it. If only the child ends, the server counts as unreachable.
func (c *Client) send(ctx, bounded context.Context, r request) (*http.Response, error) {
	req, err := c.newRequest(bounded, r)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(req)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	c.reached.Store(true)
	if response.StatusCode < http.StatusMultipleChoices {
		return response, nil
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	return nil, newError(response, body)
}

func (c *Client) newRequest(ctx context.Context, r request) (*http.Request, error) {
	target := c.server + r.path
	if r.wait > 0 {
		target += "?wait=" + r.wait.String()
	}
	var body io.Reader = bytes.NewReader(r.body)
	if r.stream != nil {
		body = io.NopCloser(r.stream) // it is the caller's to close
	}
	req, err := http.NewRequestWithContext(ctx, r.method, target, body)
	if err != nil {
		return nil, fmt.Errorf("build request: %w", err)
	}
	maps.Copy(req.Header, r.header)
	if r.body != nil || r.mediaType != "" {
		req.Header.Set("Content-Type", cmp.Or(r.mediaType, "application/json"))
	}
	if len(r.body) >= expectContinueBytes || r.stream != nil {
		req.Header.Set("Expect", "100-continue")
	}
	if c.authorization != "" {
		req.Header.Set("Authorization", c.authorization)
	}
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(req.Header))
	return req, nil
}

// unreachable explains a request that got no whole answer.
func (c *Client) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if connectionDropped(err) {
		c.reached.Store(true) // a client's first request can be the one that a restart cuts
	}
	return &UnreachableError{Server: c.server, Err: err, lost: c.reached.Load()}
}

// connectionDropped reports whether err ended a connection that had been made.
func connectionDropped(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op == "read" || op.Op == "write" || op.Op == "readfrom"
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
