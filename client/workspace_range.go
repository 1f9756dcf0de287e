package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/mayfly-fleet/mayfly/jobs"
)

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
	err = c.persist(ctx, func() error {
		part, err = c.tryRange(ctx, route, offset, length)
		return err
	})
	return part, err
}

func (c *Client) tryRange(ctx context.Context, route string, offset, length int64) ([]byte, error) {
	bounded, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	req, err := c.newRequest(bounded, request{method: http.MethodGet, path: route})
	if err != nil {
		return nil, err
	}
	req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	response, err := c.http.Do(req)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	defer func() { _ = response.Body.Close() }()
	c.reached.Store(true)
	switch response.StatusCode {
	case http.StatusPartialContent:
	case http.StatusRequestedRangeNotSatisfiable:
		return nil, nil
	case http.StatusOK: // a server or a proxy is free to ignore Range
		if _, err := io.CopyN(io.Discard, response.Body, offset); err != nil && !errors.Is(err, io.EOF) {
			return nil, c.unreachable(ctx, err)
		}
	default:
		body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20)) // the status says enough
		return nil, newError(response, body)
	}
	part, err := io.ReadAll(io.LimitReader(response.Body, length))
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	return part, nil
}
