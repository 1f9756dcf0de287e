package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"
	"go.opentelemetry.io/otel/propagation"
)

const (
	firstBackoff = 50 * time.Millisecond
	lastBackoff  = 2 * time.Second

	// transferTimeout is what a request may take beyond its wait. It ends a request
	// to a server that has hung.
	transferTimeout = 2 * time.Minute
	// askFirstBytes is the size from which a body is sent only once the server
	// agrees to read it. Otherwise its 413 can be lost to a connection reset.
	askFirstBytes = 1 << 20
	// maxAnswerBytes holds the largest result: two streams of 64 MiB, inflated
	// sixfold by JSON and repeated in base64.
	maxAnswerBytes = 1 << 30
)

type request struct {
	method string
	path   string // escaped; it may have a query if wait is zero
	wait   time.Duration
	body   []byte
	raw    bool // the body is not JSON
}

// fetch sends r, as often as it takes, and decodes the answer. It ignores
// members that it does not know, which a newer server may add.
func fetch[T any](ctx context.Context, c *Client, r request) (*T, error) {
	body, err := c.retry(ctx, r)
	if err != nil {
		return nil, err
	}
	answer := new(T)
	if err := json.Unmarshal(body, answer); err != nil {
		return nil, c.foreign(err)
	}
	return answer, nil
}

// retry returns the body of the first successful answer to r.
func (c *Client) retry(ctx context.Context, r request) (body []byte, err error) {
	err = c.persist(ctx, func() error {
		body, err = c.try(ctx, r)
		return err
	})
	return body, err
}

// persist tries until it succeeds, or returns the last failure as soon as the next
// try would fall outside the client's patience.
func (c *Client) persist(ctx context.Context, try func() error) error {
	var giveUp time.Time
	for backoff := firstBackoff; ; backoff = min(2*backoff, lastBackoff) {
		err := try()
		if err == nil {
			return nil
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(c.patience)
		}
		least, passing := passes(err)
		delay := least + backoff/2 + rand.N(backoff/2) // jitter keeps clients from returning together
		if !passing || delay > time.Until(giveUp) {
			return err
		}
		c.notify(err, delay)
		if ended := pause(ctx, delay); ended != nil {
			return fmt.Errorf("%w while waiting to try again: %w", ended, err)
		}
	}
}

// passes reports whether a failure may pass, and the least time to wait for that.
func passes(err error) (time.Duration, bool) {
	if e, ok := errors.AsType[*UnreachableError](err); ok {
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		return 0, e.lost && !untrusted
	}
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return 0, false
	}
	switch e.Status {
	case http.StatusTooManyRequests:
		return e.RetryAfter, e.RetryAfter > 0
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		// From a proxy, these stand for a lost connection.
		return e.RetryAfter, e.RetryAfter > 0 || e.fromProxy
	default:
		return 0, false
	}
}

// try sends r once and returns the body of a successful answer.
func (c *Client) try(ctx context.Context, r request) ([]byte, error) {
	bounded, cancel := context.WithTimeout(ctx, r.wait+transferTimeout)
	defer cancel()
	req, err := c.newRequest(bounded, r)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(req)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	defer func() { _ = response.Body.Close() }()
	c.reached.Store(true)

	var body bytes.Buffer
	body.Grow(int(min(max(response.ContentLength, 0), 1<<20)) + bytes.MinRead)
	if _, err := body.ReadFrom(io.LimitReader(response.Body, maxAnswerBytes+1)); err != nil {
		return nil, c.unreachable(ctx, err)
	}
	switch {
	case body.Len() > maxAnswerBytes:
		return nil, c.foreign(errors.New("the answer is over 1 GiB"))
	case response.StatusCode >= http.StatusMultipleChoices:
		return nil, newError(response, body.Bytes())
	default:
		return body.Bytes(), nil
	}
}

func (c *Client) newRequest(ctx context.Context, r request) (*http.Request, error) {
	target := c.server + r.path
	if r.wait > 0 {
		target += "?wait=" + r.wait.String()
	}
	req, err := http.NewRequestWithContext(ctx, r.method, target, bytes.NewReader(r.body))
	if err != nil {
		return nil, fmt.Errorf("build request: %w", err)
	}
	if r.raw {
		req.Header.Set("Content-Type", "application/octet-stream")
	} else if r.body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if len(r.body) >= askFirstBytes {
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
	if hungUp(err) {
		c.reached.Store(true) // a client's first request can be the one that a restart cuts
	}
	return &UnreachableError{Server: c.server, Err: err, lost: c.reached.Load()}
}

// hungUp reports whether err ended a connection that had been made.
func hungUp(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op == "read" || op.Op == "write" || op.Op == "readfrom"
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
