package blobs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/wait"
)

// ErrShareFull means that a tenant holds as much of the blobs' store as is still free, so
// that one tenant takes at most half of it. It is an [ErrFull] too.
var ErrShareFull = store.KindOf(ErrFull,
	"the tenant has used its share of the store of files, test sets and fixtures: delete workspaces, end sandboxes, or wait until older content passes the retention")

const accountName = "account.bytes"

// accountSubject holds the bytes that a tenant has been charged. They are the sum of
// Charged over its heads, which a [Collector] sees to.
func accountSubject(tenant string) string { return store.BlobPrefix + tenant + "." + accountName }

// tenantOf returns the token of the tenant in a subject of the blobs' stream.
func tenantOf(subject string) string {
	tenant, _, _ := strings.Cut(strings.TrimPrefix(subject, store.BlobPrefix), ".")
	return tenant
}

// claim writes a head in place of one that was read, and first finds it room for size
// bytes, unless the old one has paid for that. It returns the head as it was written.
func (s *Store) claim(ctx context.Context, subject string, old, head blobHead, size int64) (blobHead, error) {
	var cost int64
	if old.Charged == 0 {
		cost = size + store.MessageOverhead
		if err := s.awaitDisk(ctx, size, nil); err != nil {
			return head, err
		}
		err := s.pay(ctx, tenantOf(subject), size, cost)
		for asks, answered := 0, true; errors.Is(err, ErrFull) && answered && asks < maxAsks; asks++ {
			answered = s.askForRoom(ctx, tenantOf(subject), cost)
			err = s.pay(ctx, tenantOf(subject), size, cost)
		}
		if err != nil {
			return head, err
		}
	}
	head.Charged = old.Charged + cost
	seq, err := s.setHead(ctx, subject, head, store.IfLast(old.seq))
	if err != nil {
		return head, errors.Join(err, s.refund(ctx, tenantOf(subject), cost))
	}
	head.seq = seq
	return head, nil
}

// awaitDisk waits until the server's disk has room for size bytes, so that a job's files
// outlast a shortage as its result does. It calls meanwhile as it waits, unless that is nil.
func (s *Store) awaitDisk(ctx context.Context, size int64, meanwhile func(context.Context) error) error {
	for s.conn.DiskFree != nil && s.conn.DiskFree() < size {
		if !wait.For(ctx, 100*time.Millisecond) {
			return fmt.Errorf("wait for room on the disk: %w: %w", store.ErrUnavailable, ctx.Err())
		}
		if meanwhile != nil {
			if err := meanwhile(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// pay charges a tenant for size bytes, if the store and its share have room for them.
func (s *Store) pay(ctx context.Context, tenant string, size, cost int64) error {
	used, most, err := s.room(ctx)
	switch largest := min(most/2, MaxBytes); {
	case err != nil:
		return err
	case size > largest:
		return fmt.Errorf("%w: %d bytes, and the most is %d", ErrTooLarge, size, largest)
	case used+size > most:
		return ErrFull
	default:
		return s.charge(ctx, tenant, cost, most-used-size)
	}
}

// room is [Store.Usage] with a twentieth kept back, for heads and for other
// nodes' uploads.
func (s *Store) room(ctx context.Context) (used, most int64, err error) {
	used, most, err = s.Usage(ctx)
	return used, most - most/20, err
}

// charge adds to a tenant's account, unless that would take it over most.
func (s *Store) charge(ctx context.Context, tenant string, bytes, most int64) error {
	done, err := s.charging.await(ctx, Blob{Tenant: tenant})
	if err != nil {
		return err
	}
	defer done()
	for subject := accountSubject(tenant); ; {
		account, err := s.headAt(ctx, subject)
		if err != nil {
			return err
		}
		account.Charged = max(0, account.Charged+bytes)
		if bytes > 0 && account.Charged > most {
			return ErrShareFull
		}
		if err := s.updateHead(ctx, subject, account); !errors.Is(err, store.ErrSuperseded) {
			return err
		}
	}
}

// refund outlasts a caller that has given up, so that the room is free before the next count.
func (s *Store) refund(ctx context.Context, tenant string, bytes int64) error {
	if bytes <= 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), store.TryTimeout)
	defer cancel()
	return s.charge(ctx, tenant, -bytes, 0)
}
