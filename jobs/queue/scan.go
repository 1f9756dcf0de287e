package queue

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	maxScans   = 8       // at once, on one node
	scanBatch  = 256     // records asked for at a time
	tailBuffer = 4 << 20 // bytes read ahead of a follower
)

// ErrRewound means that the log no longer holds a record that it once did, as
// after a power cut. Its sequence may be another record's by now.
var ErrRewound = errors.New("the log has lost its latest records")

// Follow calls visit with every record from a sequence on, in order, until ctx
// ends. It calls caughtUp once, after the records that were there when it began.
// A record that cannot be read is logged and passed over. After [ErrRewound],
// what was visited cannot be trusted.
func (q *Queue) Follow(ctx context.Context, from uint64, visit func(*Record), caughtUp func()) error {
	var end uint64
	var latest *Record // nil until one is seen
	switch last, err := read(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return q.log.GetLastMsgForSubject(ctx, jobPrefix+">")
	}); {
	case err == nil:
		end = last.Sequence
		if end < from {
			latest, _ = asRecord(last, nil) // one that cannot be read is no landmark
		}
	case !errors.Is(err, ErrNotFound):
		return err
	}
	caughtUp = sync.OnceFunc(caughtUp)
	if end < from {
		caughtUp()
	}
	for ctx.Err() == nil {
		err := q.follow(ctx, from, latest, func(seq uint64, record *Record) {
			if from = seq + 1; record != nil {
				latest = record
				visit(record)
			}
			if seq >= end {
				caughtUp()
			}
		})
		if errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, ErrRewound) {
			return err
		} else if ctx.Err() == nil {
			q.logger.Warn("resuming the log", "from", from, "error", err)
		}
	}
	return nil
}

// follow reads through one consumer until it fails, skips a message, or loses
// its server. The log must still hold latest, unless that is nil.
func (q *Queue) follow(ctx context.Context, from uint64, latest *Record, visit func(uint64, *Record)) error {
	consumer, done, err := q.reader(ctx, jobPrefix+">", from)
	if err != nil {
		return err
	}
	defer done()
	if latest != nil {
		if err := q.stillHolds(ctx, latest); err != nil {
			return err
		}
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(tailBuffer), jetstream.PullExpiry(2*time.Second),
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
		meta, record, err := q.delivered(msg, delivery)
		if err != nil {
			return err
		}
		visit(meta.Sequence.Stream, record)
	}
}

// stillHolds returns [ErrRewound] if a record is gone, and not for its age.
func (q *Queue) stillHolds(ctx context.Context, record *Record) error {
	msg, err := q.message(ctx, record.Seq)
	if errors.Is(err, ErrNotFound) {
		var storage Storage
		if storage, err = q.Storage(ctx); err == nil && storage.First <= record.Seq {
			return ErrRewound
		}
	} else if err == nil && !bytes.Equal(msg.Data, record.data) {
		return ErrRewound
	}
	return err
}

// Scan yields the records that match filter between two sequences, inclusive,
// oldest first. Records that cannot be read are logged and passed over.
func (q *Queue) Scan(ctx context.Context, filter Filter, from, to uint64) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		if err := q.scan(ctx, filter, from, to, func(r *Record) bool { return yield(r, nil) }); err != nil {
			yield(nil, fmt.Errorf("scan the log: %w: %w", ErrUnavailable, err))
		}
	}
}

func (q *Queue) scan(ctx context.Context, filter Filter, from, to uint64, visit func(*Record) bool) error {
	select {
	case q.scans <- struct{}{}:
		defer func() { <-q.scans }()
	case <-ctx.Done():
		return ctx.Err()
	}
	consumer, done, err := q.reader(ctx, filter.subjects(), from)
	if err != nil {
		return err
	}
	defer done()
	for left, delivery := consumer.CachedInfo().NumPending, uint64(0); left > 0; {
		batch, err := consumer.Fetch(int(min(left, scanBatch)), jetstream.FetchMaxWait(tryTimeout))
		if err != nil {
			return err
		}
		before := delivery
		for msg := range batch.Messages() {
			delivery++
			meta, record, err := q.delivered(msg, delivery)
			if err != nil {
				return err
			}
			if meta.Sequence.Stream > to || record != nil && !visit(record) {
				return nil
			}
			left = min(left-1, meta.NumPending)
		}
		if delivery == before || ctx.Err() != nil {
			return cmp.Or(batch.Error(), ctx.Err(), nats.ErrTimeout)
		}
	}
	return nil
}

// reader creates a consumer that keeps nothing and needs no acks. Its caller
// checks each delivery's number, so that a lost message is noticed.
func (q *Queue) reader(ctx context.Context, subjects string, from uint64) (consumer jetstream.Consumer, done func(), err error) {
	err = retry(ctx, "open a reader", func(ctx context.Context) (err error) {
		consumer, err = q.js.CreateConsumer(ctx, LogStream, jetstream.ConsumerConfig{
			FilterSubject: subjects, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: max(from, 1),
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
		})
		return err
	})
	return consumer, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 250*time.Millisecond)
		defer cancel()
		_ = q.js.DeleteConsumer(ctx, LogStream, consumer.CachedInfo().Name) // else it lapses
	}, err
}

// delivered decodes the nth message of a reader. The record is nil if it cannot
// be read.
func (q *Queue) delivered(msg jetstream.Msg, nth uint64) (*jetstream.MsgMetadata, *Record, error) {
	meta, err := msg.Metadata()
	if err != nil {
		return nil, nil, err
	}
	if meta.Sequence.Consumer != nth {
		return nil, nil, fmt.Errorf("delivery %d was lost", nth)
	}
	record, err := storedRecord(meta.Sequence.Stream, msg.Subject(), msg.Data())
	if err != nil {
		q.logger.Error("passing over a record of the log", "error", err)
	}
	return meta, record, nil
}
