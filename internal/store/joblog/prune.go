package joblog

import (
	"context"
	"errors"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Prune drops what was stored before a time, but nothing from the checkpoint on.
// The job that starts there keeps the chunks that precede it, as does any other
// that was being submitted at the time.
//
// It reads the log only where it must, since JetStream keeps 8 MiB in memory around
// each record that has been read lately.
func (l *Log) Prune(ctx context.Context, before time.Time, checkpoint uint64) error {
	storage, err := l.Storage(ctx)
	if err != nil || storage.Used == 0 || checkpoint <= storage.First || !storage.firstTime.Before(before) {
		return err
	}
	keep, err := l.firstNeeded(ctx, min(checkpoint, storage.Last+1), storage)
	if err != nil {
		return err
	}
	cut, err := l.firstSince(ctx, before, storage.First, keep)
	if err != nil || cut <= storage.First {
		return err
	}
	return l.stream.Purge(ctx, "", cut)
}

// Trim is [Log.Prune] for records of any age.
func (l *Log) Trim(ctx context.Context, checkpoint uint64) error {
	storage, err := l.Storage(ctx)
	if err != nil || storage.Used == 0 || checkpoint <= storage.First {
		return err
	}
	keep, err := l.firstNeeded(ctx, min(checkpoint, storage.Last+1), storage)
	if err != nil || keep <= storage.First {
		return err
	}
	return l.stream.Purge(ctx, "", keep)
}

// firstNeeded returns the first chunk that a job from the checkpoint on may refer
// to, or else the checkpoint.
func (l *Log) firstNeeded(ctx context.Context, checkpoint uint64, storage Storage) (uint64, error) {
	const chunkLead = time.Minute // well over the time that a submission may take
	chunks := store.ChunkPrefix + string(audit.Dispatcher)
	if _, err := l.stream.Last(ctx, chunks); errors.Is(err, store.ErrNotFound) {
		return checkpoint, nil
	} else if err != nil {
		return 0, err
	}
	since := time.Now()
	if checkpoint <= storage.Last {
		oldest, err := l.stream.Next(ctx, checkpoint, ">")
		if err != nil {
			return 0, err
		}
		since = oldest.Time
	}
	from, err := l.firstSince(ctx, since.Add(-chunkLead), storage.First, checkpoint)
	if err != nil {
		return 0, err
	}
	chunk, err := l.stream.Next(ctx, from, chunks)
	if errors.Is(err, store.ErrNotFound) {
		return checkpoint, nil
	} else if err != nil {
		return 0, err
	}
	return min(chunk.Sequence, checkpoint), nil
}

// firstSince returns the first sequence from low on that was stored at or after
// a time, and high if none before high was.
func (l *Log) firstSince(ctx context.Context, since time.Time, low, high uint64) (uint64, error) {
	for low < high {
		middle := low + (high-low)/2
		msg, err := l.stream.Next(ctx, middle, ">")
		if err != nil {
			return 0, err
		}
		if msg.Time.Before(since) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, nil
}

// Storage is how much of the log is in use.
type Storage struct {
	Used, Max    int64
	First, Last  uint64    // sequences
	PrunedBefore time.Time // zero if nothing has been pruned

	firstTime time.Time
}

// Storage asks the log's leader for its state, once.
func (l *Log) Storage(ctx context.Context) (Storage, error) {
	info, err := l.stream.Info(ctx)
	if err != nil {
		return Storage{}, err
	}
	storage := Storage{Used: int64(info.State.Bytes), Max: info.Config.MaxBytes, First: info.State.FirstSeq, Last: info.State.LastSeq}
	storage.firstTime = info.State.FirstTime
	if storage.First > 1 && storage.Used > 0 {
		storage.PrunedBefore = info.State.FirstTime
	}
	return storage, nil
}

// SaveCheckpoint records that every job submitted before seq has finished. It first saves where
// the sessions' chains end, since a dispatcher that starts will not read those jobs.
func (l *Log) SaveCheckpoint(ctx context.Context, seq uint64) error {
	if err := l.saveChains(ctx); err != nil && ctx.Err() == nil { // a full disk needs the retention to go on
		l.conn.Logger.WarnContext(ctx, "the ends of some sessions' chains are not saved yet", "error", err)
	}
	if err := l.stream.Sync(ctx, max(seq, 1)-1); err != nil { // it must not outlast what it describes
		return err
	}
	_, err := l.conn.Stream(store.StateStream).Put(ctx, store.CheckpointSubject, seq)
	return err
}

// Checkpoint returns the sequence from which the log must be read to find every
// unfinished job.
func (l *Log) Checkpoint(ctx context.Context) (uint64, error) {
	var seq uint64
	saved, err := l.conn.Stream(store.StateStream).Get(ctx, store.CheckpointSubject, &seq)
	if err == nil && seq > 1 {
		err = l.stillHas(ctx, Mark{seq - 1, saved.Time})
	}
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrCorrupt) || errors.Is(err, store.ErrRewound) {
		return 1, nil
	}
	return max(seq, 1), err
}
