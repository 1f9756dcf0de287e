package client

import (
	"context"
	"net/http"
	"slices"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// maxInputBytes is the most input that one request takes.
const maxInputBytes = 8 << 20

// SendInput adds to the standard input of a job that is Interactive or has a Terminal. It
// waits for the job to start, and for the program to take the bytes. It is never repeated:
// after an error, any part of data may have arrived.
func (c *Client) SendInput(ctx context.Context, id string, data []byte) error {
	r, err := control(id, "/input", nil)
	if err != nil {
		return err
	}
	r.mediaType = octetStream
	for r.body = range slices.Chunk(data, maxInputBytes) {
		if _, err := c.try(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends a job's standard input.
func (c *Client) CloseInput(ctx context.Context, id string) error {
	r, err := control(id, "/input?close=true", nil)
	if err != nil {
		return err
	}
	r.mediaType = octetStream
	_, err = c.fetchBytes(ctx, r)
	return err
}

// Signal sends a signal, such as SIGINT, to a job in a live sandbox once it has started. It
// is never repeated.
func (c *Client) Signal(ctx context.Context, id, signal string) error {
	r, err := control(id, "/signal", api.Signal{Signal: signal})
	if err != nil {
		return err
	}
	_, err = c.try(ctx, r)
	return err
}

// Resize changes the size of a job's terminal once it has started.
func (c *Client) Resize(ctx context.Context, id string, size jobs.Terminal) error {
	r, err := control(id, "/resize", size)
	if err != nil {
		return err
	}
	_, err = c.fetchBytes(ctx, r)
	return err
}

// control returns the request that posts a document, or no body for nil, to a running job.
func control(id, part string, document any) (request, error) {
	path, err := pathOf("jobs", id)
	r := request{method: http.MethodPost, path: path + part, timeout: sandboxTimeout}
	if err == nil && document != nil {
		r.body, err = marshalRequest(document)
	}
	return r, err
}
