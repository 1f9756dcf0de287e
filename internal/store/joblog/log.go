// Package joblog keeps jobs, their results and their audit trails.
//
// Each job is a short chain of records in one log. A record is a signed audit
// event, with the job or its output attached where there is one, and it is only
// ever appended on condition that the chain still ends where its writer last saw
// it. That one rule makes submission idempotent, fences a worker that lost its
// claim, and leaves exactly one final result. It also means that nothing can
// happen to a job without its audit trail saying so.
//
// The log is the backlog too: a job waits there until a dispatcher releases a
// ticket for it into a lane.
package joblog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Log is one node's view of the log. It is safe for concurrent use.
type Log struct {
	conn     *store.Conn
	stream   *store.Stream
	blobs    *blobs.Store
	testSets *blobs.Cache[[]jobs.Test]
	chains   *chains
	scans    *semaphore.Weighted // bounds the consumers that scans hold
	reading  *semaphore.Weighted // bounds the output held of jobs that are being cancelled
}

// New returns the log, whose jobs keep their large test cases in content.
func New(conn *store.Conn, content *blobs.Store) *Log {
	return &Log{
		conn: conn, stream: conn.Stream(store.LogStream), blobs: content, testSets: blobs.NewCache(content, maxCachedTests, parseTests),
		chains: newChains(), scans: semaphore.NewWeighted(maxScans), reading: semaphore.NewWeighted(maxReadingBytes),
	}
}

// append signs event and stores it after prev, or as the job's first record if
// prev is nil. If the job's chain ends elsewhere, it returns the record that
// does end it, with [store.ErrSuperseded]. The new record may not be on disk yet.
func (l *Log) append(ctx context.Context, prev *Record, event audit.Event, data *pendingPayload) (*Record, error) {
	record, after, err := l.prepare(ctx, prev, event, data)
	if err != nil {
		return nil, err
	}
	subject, expect := recordSubject(&event), jetstream.WithExpectLastSequenceForSubject(after, record.Key().subjects())
	err = store.Retry(ctx, "append to the log", func(ctx context.Context) error {
		if err := l.checkBasis(ctx, prev, record, data); err != nil {
			return err
		}
		ack, err := l.conn.JetStream.Publish(ctx, subject, record.data, expect)
		switch {
		case err == nil:
			record.Seq = ack.Sequence
			record.Origin = cmp.Or(record.Origin, record.Seq)
			if l.conn.Syncer != nil {
				l.conn.Syncer.SyncSoon()
			}
			return nil
		case store.IsFull(err):
			return store.ErrFull
		case !store.IsConflict(err):
			return err
		}
		last, lastErr := l.Last(ctx, record.Key())
		switch {
		case prev == nil && errors.Is(lastErr, store.ErrNotFound), lastErr == nil && last.Seq == after:
			return err // another write is under way, and may yet fail
		case lastErr != nil:
			return lastErr
		case bytes.Equal(last.data, record.data):
			record = last // an earlier try was stored, and only its answer was lost
			return nil
		default:
			record = last
			return store.ErrSuperseded
		}
	})
	if err != nil && !errors.Is(err, store.ErrSuperseded) {
		return nil, err
	}
	return record, err
}

// checkBasis is [store.ErrRewound] if the log has lost the record before a new one, or the chunks
// that were stored for it. A log that has lost records gives out their
// sequences again, so the condition of the append could hold by chance.
func (l *Log) checkBasis(ctx context.Context, prev, record *Record, data *pendingPayload) error {
	if err := l.checkStored(ctx, prev); err != nil {
		return err
	}
	if len(record.payload.Chunks) == 0 || l.conn.Generation() == data.generation {
		return nil
	}
	_, err := l.getPayload(ctx, record.payload, record.Payload)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrCorrupt) {
		return errors.Join(store.ErrUnavailable, store.ErrRewound)
	}
	return err
}

// checkStored is [store.ErrRewound] if the log has lost a record, which may be nil.
func (l *Log) checkStored(ctx context.Context, record *Record) error {
	if record == nil || !l.conn.InterruptedSince(record.Time) {
		return nil
	}
	stored, err := l.stream.At(ctx, record.Seq)
	if errors.Is(err, store.ErrNotFound) || err == nil && !bytes.Equal(stored.Data, record.data) {
		return errors.Join(store.ErrNotFound, store.ErrRewound)
	}
	return err
}

// prepare builds the record that follows prev, and returns prev's sequence.
func (l *Log) prepare(ctx context.Context, prev *Record, event audit.Event, data *pendingPayload) (*Record, uint64, error) {
	stored, err := data.store(ctx, l)
	if err != nil {
		return nil, 0, err
	}
	record := &Record{payload: stored}
	var before *audit.Entry
	var after uint64
	if prev != nil {
		record.Origin, before, after = prev.Origin, &prev.Entry, prev.Seq
	}
	record.Entry, err = l.conn.Signer.Sign(event, before)
	if err != nil {
		return nil, 0, err
	}
	seal := record.Seal
	record.data, err = store.Encode(envelope{record.Origin, seal.Signed, seal.Key, seal.Signature, record.payload})
	return record, after, err
}

// Last returns the job's latest record. The log's leader answers, so no
// acknowledged write is missed.
func (l *Log) Last(ctx context.Context, key Key) (*Record, error) {
	return asRecord(l.stream.Last(ctx, key.subjects()))
}

// decisive returns the record that says where a job stands: its first result, or with
// none its latest record. No node appends to a result, but NATS cannot keep one that
// is compromised from it, and what it writes there must not replace the result.
func (l *Log) decisive(ctx context.Context, key Key) (*Record, error) {
	final, err := asRecord(l.stream.Next(ctx, 1, key.results()))
	if errors.Is(err, store.ErrNotFound) || store.IsDamaged(err) {
		return l.Last(ctx, key)
	}
	return final, err
}

// Decisive returns the sequence and the entry of a job's first result, or with none of its latest record.
func (l *Log) Decisive(ctx context.Context, tenant, id string) (uint64, *audit.Entry, error) {
	record, err := l.decisive(ctx, Key{tenant, id})
	if err != nil {
		return 0, nil, err
	}
	return record.Seq, &record.Entry, nil
}

// maxTrail bounds the records of one job that are read.
const maxTrail = 10_000

// Trail returns the records of a job that are still kept, oldest first.
func (l *Log) Trail(ctx context.Context, key Key) ([]*Record, error) {
	last, err := l.Last(ctx, key)
	if err != nil {
		return nil, err
	}
	var trail []*Record
	for from := uint64(1); from <= last.Seq; {
		if len(trail) == maxTrail {
			return nil, fmt.Errorf("%w: the trail has more than %d events", store.ErrCorrupt, maxTrail)
		}
		record, err := asRecord(l.stream.Next(ctx, from, key.subjects()))
		if err != nil {
			return nil, err
		}
		trail, from = append(trail, record), record.Seq+1
	}
	return trail, nil
}

func asRecord(msg *store.Message, err error) (*Record, error) {
	if err != nil {
		return nil, err
	}
	return storedRecord(msg.Sequence, msg.Subject, msg.Data)
}
