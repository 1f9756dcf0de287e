package redisquota

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// maxBatch keeps one pipeline to a few milliseconds of Redis's time.
const maxBatch = 128

var errClosed = errors.New("the quota store is closed")

// A pipeline sends concurrent commands to Redis together: whatever arrives during
// one round trip leaves in the next, so a lone command never waits for company.
//
// go-redis has an experimental AutoPipeline, but it queues without bound and goes
// on to send commands whose callers have left. After an outage that would count
// jobs that were refused. Here the only queue is the callers themselves.
type pipeline struct {
	client *redis.Client
	calls  chan call
	stop   context.CancelFunc
	done   chan struct{} // closed when run has returned
}

type call struct {
	cmd      *redis.Cmd
	answered chan struct{}
}

// newPipeline takes ownership of client.
func newPipeline(client *redis.Client) *pipeline {
	ctx, stop := context.WithCancel(context.Background())
	p := &pipeline{client: client, calls: make(chan call), stop: stop, done: make(chan struct{})}
	go p.run(ctx)
	return p
}

// do returns a command's answer, or ctx's error as soon as it ends. In that case
// the command takes effect only if it was already on its way.
func (p *pipeline) do(ctx context.Context, args ...any) (any, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c := call{redis.NewCmd(ctx, args...), make(chan struct{})}
	select {
	case p.calls <- c:
	case <-p.done:
		return nil, errClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case <-c.answered:
		return c.cmd.Result()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *pipeline) run(ctx context.Context) {
	defer close(p.done)
	batch := make([]call, 0, maxBatch)
	for {
		select {
		case first := <-p.calls:
			p.send(ctx, p.gather(append(batch, first)))
		case <-ctx.Done():
			return
		}
	}
}

// gather fills batch with the calls that are waiting.
func (p *pipeline) gather(batch []call) []call {
	for len(batch) < maxBatch {
		select {
		case c := <-p.calls:
			batch = append(batch, c)
		default:
			return batch
		}
	}
	return batch
}

func (p *pipeline) send(ctx context.Context, batch []call) {
	ctx, cancel := context.WithTimeout(ctx, roundTripTimeout)
	defer cancel()
	pipe := p.client.Pipeline()
	for _, c := range batch {
		_ = pipe.Process(ctx, c.cmd) // only queues it
	}
	_, err := pipe.Exec(ctx)
	for _, c := range batch {
		// A failure to connect is not always copied to the commands.
		if c.cmd.Val() == nil && c.cmd.Err() == nil {
			c.cmd.SetErr(err)
		}
		close(c.answered)
	}
}

func (p *pipeline) close() error {
	p.stop()
	err := p.client.Close() // ends a round trip in progress
	<-p.done
	if errors.Is(err, redis.ErrClosed) {
		return nil
	}
	return err
}
