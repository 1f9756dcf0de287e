package blobs

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
)

// Prune drops the blobs, and the remains of uploads, whose last use was
// [Grace] or more before a time, except for those of live sandboxes. A use at the same
// moment either saves its blob or finds it gone.
func (s *Store) Prune(ctx context.Context, before time.Time) error {
	outlasted := map[string]bool{} // which come round again if the server's clock is far behind
	for from := uint64(1); ; {
		oldest, err := s.stream.Next(ctx, from, store.BlobPrefix+"*.*."+headToken)
		if errors.Is(err, store.ErrNotFound) {
			return nil
		} else if err != nil || !oldest.Time.Before(before.Add(-Grace)) {
			return err
		}
		head, formatErr := parseHead(oldest) // one in a newer format is just as old
		switch {
		case head.Lasting && outlasted[oldest.Subject]:
		case head.Lasting:
			outlasted[oldest.Subject] = true
			err = s.outlast(ctx, oldest.Subject, head)
		case head.dropped() && formatErr == nil:
			err = s.purge(ctx, oldest.Subject, head.seq+1)
		default:
			err = s.drop(ctx, oldest.Subject, head)
		}
		if err != nil && !errors.Is(err, store.ErrSuperseded) {
			return err
		}
		from = oldest.Sequence + 1
	}
}

// drop is [Store.remove], and gives the tenant back what it was charged.
func (s *Store) drop(ctx context.Context, subject string, head blobHead) error {
	if err := s.remove(ctx, subject, head); err != nil {
		return err
	}
	return s.refund(ctx, tenantOf(subject), head.Charged)
}

// remove puts a tombstone in place of a head that is still as it was read, and purges what
// came before. An upload that follows is later in the stream, and stays.
func (s *Store) remove(ctx context.Context, subject string, head blobHead) error {
	tombstone, err := s.setHead(ctx, subject, blobHead{}, store.IfLast(head.seq))
	if errors.Is(err, store.ErrFull) {
		tombstone, err = head.seq+1, s.purgeHead(ctx, subject, head.seq)
	}
	if err != nil {
		return err
	}
	return s.purge(ctx, subject, tombstone)
}

// purgeHead removes a head where there is no room for a tombstone. It is [store.ErrSuperseded] if a
// use came first, for which another drop may have just made room.
func (s *Store) purgeHead(ctx context.Context, subject string, seq uint64) error {
	if err := s.stream.Purge(ctx, subject, seq+1); err != nil {
		return err
	}
	head, err := s.headAt(ctx, subject)
	if err == nil && head.seq != 0 {
		return store.ErrSuperseded
	}
	return err
}

// purge removes the parts and the head of a blob that come before a sequence.
func (s *Store) purge(ctx context.Context, subject string, before uint64) error {
	return s.stream.Purge(ctx, strings.TrimSuffix(subject, headToken)+"*", before)
}
