package joblog

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// readAhead is the records read ahead of a follower. A limit in bytes would have the client
// allocate room for a million.
const readAhead = 256

// Follow calls visit with every record from a sequence on, in order, until ctx
// ends. It calls caughtUp once, after the records that were there when it began.
// A corrupt record is logged and passed over. It stops at a submission in
// [store.ErrNewerFormat], and at [store.ErrRewound].
func (l *Log) Follow(ctx context.Context, from uint64, visit func(*Record), caughtUp func()) error {
	var end uint64
	switch last, err := l.stream.Last(ctx, store.JobPrefix+">"); {
	case err == nil:
		end = last.Sequence
	case !errors.Is(err, store.ErrNotFound):
		return err
	}
	caughtUp = sync.OnceFunc(caughtUp)
	if end < from {
		caughtUp()
	}
	seen, err := l.markBefore(ctx, from)
	for err == nil {
		err = l.follow(ctx, seen, func(at Mark, record *Record) {
			seen = at
			if record != nil && record.Type == audit.Submitted {
				l.chains.stored(record, true)
			}
			if record != nil {
				visit(record)
			}
			if at.Seq >= end {
				caughtUp()
			}
		})
		if ctx.Err() != nil {
			return nil //nolint:nilerr // it was told to stop
		}
		if !errors.Is(err, store.ErrRewound) && !errors.Is(err, store.ErrNewerFormat) && !errors.Is(err, nats.ErrConnectionClosed) {
			l.conn.Logger.Warn("resuming the log", "after", seen.Seq, "error", err)
			err = nil
		}
	}
	if errors.Is(err, store.ErrRewound) {
		l.chains.forget()
	}
	return err
}

func (l *Log) markBefore(ctx context.Context, seq uint64) (Mark, error) {
	if seq <= 1 {
		return Mark{}, nil
	}
	msg, err := l.stream.At(ctx, seq-1)
	if errors.Is(err, store.ErrNotFound) { // pruned
		return Mark{Seq: seq - 1}, nil
	} else if err != nil {
		return Mark{}, err
	}
	return Mark{seq - 1, msg.Time}, nil
}

// stillHas returns [store.ErrRewound] if the log ends before m, or has stored something
// else there since.
func (l *Log) stillHas(ctx context.Context, m Mark) error {
	if m.Seq == 0 {
		return nil
	}
	msg, err := l.stream.At(ctx, m.Seq)
	if err == nil && msg.Time.After(m.By) {
		return store.ErrRewound
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return store.Retry(ctx, "check the log", func(ctx context.Context) error {
		storage, err := l.Storage(ctx)
		if err == nil && storage.Last < m.Seq {
			return store.ErrRewound
		}
		return err
	})
}

// follow reads through one consumer until it fails, skips a message, or loses
// its server.
func (l *Log) follow(ctx context.Context, after Mark, visit func(Mark, *Record)) error {
	consumer, done, err := l.reader(ctx, store.JobPrefix+">", after.Seq+1)
	if err != nil {
		return err
	}
	defer done()
	// A reader does not outlive its server, so no loss can follow this check unseen.
	if err := l.stillHas(ctx, after); err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(readAhead), jetstream.PullExpiry(2*time.Second),
		jetstream.PullHeartbeat(time.Second), jetstream.WithMessagesErrOnMissingHeartbeat(true))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for delivery := uint64(1); ; delivery++ {
		msg, err := messages.Next()
		if err != nil {
			return err
		}
		meta, record, err := l.delivered(msg, delivery)
		if err != nil {
			return err
		}
		visit(Mark{meta.Sequence.Stream, meta.Timestamp}, record)
	}
}
