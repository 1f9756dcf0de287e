package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// defaultMaxBytes is the size of a new log when the server has that much to give.
const defaultMaxBytes = 64 << 30

// Layout is how the streams are kept. A zero size or count leaves an existing stream
// as it is, so that a dispatcher started without it weakens nothing.
type Layout struct {
	Replicas int   // 1 for new streams
	MaxBytes int64 // for a new log, defaultMaxBytes halved until the server accepts it; blobs get a quarter as much
	// Retention is how long a session keeps fixtures that it does not use. Zero is for ever.
	Retention time.Duration
	// LanesInMemory is for a server that never outlives its one dispatcher, which
	// restores the lanes from the log as it starts.
	LanesInMemory bool
}

// Provision creates the streams, or brings them in line with layout, and then
// attaches to them. Only dispatchers have the right to.
func (c *Conn) Provision(ctx context.Context, layout Layout) error {
	c.health.mu.Lock()
	c.health.layout = layout
	c.health.mu.Unlock()
	var refused error // an answer that no retry will change
	err := Retry(ctx, "create streams", func(ctx context.Context) error {
		_, err := c.JetStream.AccountInfo(ctx)
		if err == nil {
			err = c.provision(ctx, layout)
		}
		switch {
		case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
			refused = errors.New("NATS runs without JetStream: start it with --jetstream")
		case hasCode(err, codeNotClustered):
			refused = fmt.Errorf("--replicas %d needs a NATS cluster of that many servers", layout.Replicas)
		case errors.Is(err, ErrFull):
			refused = err
		default:
			return err
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("%w; check that this user may manage streams, and that a cluster has a leader", err)
	} else if refused != nil {
		return refused
	}
	return c.Attach(ctx)
}

func (c *Conn) provision(ctx context.Context, layout Layout) error {
	shrink := false
	switch existing, err := c.JetStream.Stream(ctx, LogStream); {
	case err == nil:
		now := existing.CachedInfo().Config
		layout.Replicas, layout.MaxBytes = cmp.Or(layout.Replicas, now.Replicas), cmp.Or(layout.MaxBytes, now.MaxBytes)
		if used := int64(existing.CachedInfo().State.Bytes); layout.MaxBytes < now.MaxBytes && layout.MaxBytes < used {
			// JetStream would make the log fit by dropping its oldest records.
			return fmt.Errorf("%w: it holds %d bytes, which is more than --max-storage; lower --retention first", ErrFull, used)
		}
		if blobs, err := c.Stream(BlobStream).Info(ctx); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		} else if err == nil && int64(blobs.State.Bytes) > layout.maxBlobBytes() {
			return fmt.Errorf("%w: it holds %d bytes of test sets, which is more than a quarter of --max-storage; lower --retention first", ErrFull, blobs.State.Bytes)
		}
	case errors.Is(err, jetstream.ErrStreamNotFound):
		shrink = layout.MaxBytes == 0
		layout.Replicas, layout.MaxBytes = cmp.Or(layout.Replicas, 1), cmp.Or(layout.MaxBytes, defaultMaxBytes)
	default:
		return err
	}
	if err := c.createStreams(ctx, layout.smallStreams(), layout.Replicas); err != nil {
		return err
	}
	for {
		err := c.createStreams(ctx, layout.sizedStreams(), layout.Replicas)
		switch {
		case shrink && layout.MaxBytes > 64<<20 && (IsFull(err) || hasCode(err, codeNoPeers)):
			layout.MaxBytes /= 2
		case IsFull(err):
			return fmt.Errorf("%w: NATS cannot reserve %d bytes: lower --max-storage, or raise the server's max_file_store",
				ErrFull, layout.MaxBytes+layout.maxBlobBytes())
		default:
			return err
		}
	}
}

// createStreams also updates those that exist.
func (c *Conn) createStreams(ctx context.Context, streams []jetstream.StreamConfig, replicas int) error {
	for _, stream := range streams {
		stream.Replicas = replicas
		if _, err := c.JetStream.CreateOrUpdateStream(ctx, stream); err != nil {
			return err
		}
	}
	return nil
}

// Attach waits until a dispatcher has created the streams, and enrols this
// node's audit key.
func (c *Conn) Attach(ctx context.Context) error {
	slow := time.AfterFunc(2*time.Second, func() {
		c.Logger.Warn("waiting for the streams: start a dispatcher, and check that NATS runs with --jetstream")
	})
	defer slow.Stop()
	for name, stream := range c.streams {
		if name == SignInStream || name == ChainStream && c.Signer.Role == audit.Worker { // which a worker may not open
			continue
		}
		err := Retry(ctx, "open stream "+name, func(ctx context.Context) (err error) {
			stream.attached, err = stream.handle(ctx)
			return err
		})
		if err != nil {
			return err
		}
	}
	return c.enrol(ctx)
}
