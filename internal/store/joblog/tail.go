package joblog

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
)

// ErrGap means that the log no longer has all that followed a [Mark].
var ErrGap = errors.New("the retention, or a loss of the store, has taken records that follow the mark")

// Mark is a sequence of the log, and a time by which it had been stored. The time tells it
// from the same sequence of a log that has been lost and begun again.
type Mark struct {
	Seq uint64
	By  time.Time
}

// End returns the mark of the latest thing that was stored.
func (l *Log) End(ctx context.Context) (Mark, error) {
	last, err := l.stream.Last(ctx, ">")
	if errors.Is(err, store.ErrNotFound) {
		storage, err := l.Storage(ctx)
		return Mark{max(storage.First, 1) - 1, time.Now()}, err
	} else if err != nil {
		return Mark{}, err
	}
	return Mark{last.Sequence, last.Time}, nil
}

// CheckMark returns [ErrGap] unless the log goes on from m. The zero mark stands for
// wherever the log starts.
func (l *Log) CheckMark(ctx context.Context, m Mark) error {
	if m.Seq == 0 {
		return nil
	}
	msg, err := l.stream.At(ctx, m.Seq)
	if err == nil && msg.Time.After(m.By) {
		return ErrGap
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	storage, err := l.Storage(ctx)
	if err == nil && storage.First != m.Seq+1 {
		return ErrGap
	}
	return err
}

// Tail is [Log.Scan] for a reader who is often near the end. There it asks for one record
// at a time, which costs less than to open a consumer.
func (l *Log) Tail(ctx context.Context, filter Filter, from, to uint64) iter.Seq2[*Record, error] {
	if to >= from+scanBatch {
		return l.Scan(ctx, filter, from, to)
	}
	return func(yield func(*Record, error) bool) {
		for next := from; next <= to; {
			msg, err := l.stream.Next(ctx, next, filter.subjects())
			if errors.Is(err, store.ErrNotFound) || err == nil && msg.Sequence > to {
				return
			} else if err != nil {
				yield(nil, err)
				return
			}
			next = msg.Sequence + 1
			record, err := asRecord(msg, nil)
			if err == nil && !yield(record, nil) { // the scheduler has logged one that cannot be read
				return
			}
		}
	}
}
