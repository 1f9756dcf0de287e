package bench

import (
	"context"
	"errors"
	"fmt"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/embedded"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// fleet runs programs as a user of `mayfly serve` does: over TCP, with the
// ordinary client.
type fleet struct {
	*embedded.Fleet
	client  *client.Client
	session string
}

func startFleet(ctx context.Context, cfg embedded.Config) (*fleet, error) {
	cfg.Listen = "127.0.0.1:0"
	started, err := embedded.Start(ctx, cfg)
	if err != nil {
		return nil, err
	}
	// A figure that includes a wait for a quota would mean nothing.
	c, err := client.New(started.URL(), client.WithPatience(0))
	if err != nil {
		return nil, errors.Join(err, started.Close())
	}
	return &fleet{Fleet: started, client: c, session: "bench-" + jobs.NewID()}, nil
}

func (f *fleet) succeed(ctx context.Context, code string) (*jobs.Result, error) {
	result, err := f.client.Run(ctx, &jobs.Job{Session: f.session, Code: code})
	if err == nil && result.Status != jobs.OK {
		return nil, fmt.Errorf("%s ended as %s: %.300s", code, result.Status, result.Reason+result.Stderr)
	}
	return result, err
}

func (f *fleet) run(ctx context.Context, code string) (stdout string, cold bool, err error) {
	result, err := f.succeed(ctx, code)
	if err != nil {
		return "", false, err
	}
	return result.Stdout, !result.Sandbox.Warm, nil
}

func (f *fleet) close() error {
	f.client.Close()
	return f.Close()
}
