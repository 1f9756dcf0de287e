package bench

import (
	"context"
	"errors"
	"fmt"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/embedded"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// submitter runs programs as a user does: over TCP, with the ordinary client, one
// request for each.
type submitter struct {
	client            *client.Client
	session, language string
}

func newSubmitter(url, language string) (submitter, error) {
	// A figure that includes a wait for a quota would mean nothing.
	c, err := client.New(url, client.WithPatience(0))
	return submitter{c, "bench-" + jobs.NewID(), language}, err
}

func (s submitter) job(code string) *jobs.Job {
	return &jobs.Job{Session: s.session, Language: s.language, Code: code}
}

func (s submitter) succeed(ctx context.Context, code string) (*jobs.Result, error) {
	result, err := s.client.Run(ctx, s.job(code))
	if err == nil && result.Status != jobs.OK {
		return nil, fmt.Errorf("%.100s ended as %s: %.300s", code, result.Status, result.Reason+result.Stderr)
	}
	return result, err
}

func (s submitter) run(ctx context.Context, code string) (stdout string, cold bool, err error) {
	result, err := s.succeed(ctx, code)
	if err != nil {
		return "", false, err
	}
	return result.Stdout, !result.Sandbox.Warm, nil
}

// fleet is what `mayfly serve` runs.
type fleet struct {
	*embedded.Fleet
	submitter
}

func startFleet(ctx context.Context, cfg embedded.Config) (*fleet, error) {
	cfg.Listen = "127.0.0.1:0"
	started, err := embedded.Start(ctx, cfg)
	if err != nil {
		return nil, err
	}
	s, err := newSubmitter(started.URL(), jobs.DefaultLanguage)
	if err != nil {
		return nil, errors.Join(err, started.Close())
	}
	return &fleet{started, s}, nil
}

func (f *fleet) close() error {
	f.client.Close()
	return f.Close()
}
