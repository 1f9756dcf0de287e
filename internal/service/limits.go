package service

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// FreeBytes is the size up to which a body needs no [Share], so
	// that large requests cannot hold up ordinary ones.
	FreeBytes = 16 << 10
	// shareWait is how long a large body waits for its share.
	shareWait = 15 * time.Second
	// A client has transferGrace to send or read a body, and a second more for each
	// minRate bytes of it.
	transferGrace = 10 * time.Second
	minRate       = 512 << 10
	// maxViews bounds the lists and statistics being made. Each may walk the whole index.
	maxViews = 8
)

// Pool is memory for the bodies in flight.
type Pool struct {
	free *semaphore.Weighted
	size int64
}

// NewPool returns a pool of size bytes.
func NewPool(size int64) *Pool { return &Pool{semaphore.NewWeighted(size), size} }

// Share is the part of a [Pool] that one request holds. A request holds it while the
// dispatcher works on a body, and should not while it waits for a client.
type Share struct {
	pool *Pool
	size int64
}

// NewShare returns an empty share.
func (p *Pool) NewShare() *Share { return &Share{pool: p} }

// Size returns the bytes that are held.
func (s *Share) Size() int64 { return s.size }

// Hold replaces the share with one of size bytes, and waits for those if need be.
func (s *Share) Hold(ctx context.Context, size int64) error {
	s.Drop()
	if size <= FreeBytes {
		return nil
	}
	size = min(size, s.pool.size)
	ctx, cancel := context.WithTimeout(ctx, shareWait)
	defer cancel()
	if s.pool.free.Acquire(ctx, size) != nil {
		return Busy("bytes in flight")
	}
	s.size = size
	return nil
}

// Drop empties the share.
func (s *Share) Drop() {
	if s.size > 0 {
		s.pool.free.Release(s.size)
		s.size = 0
	}
}

// TransferDeadline returns when a transfer of size bytes that begins now must have ended.
func TransferDeadline(size int64) time.Time {
	return time.Now().Add(transferGrace + time.Duration(size/minRate)*time.Second)
}

// reserve is [scheduler.Scheduler.Reserve] in a store that works.
func (s *Service) reserve(key joblog.Key, bytes int64) error {
	if err := s.storeFault(); err != nil {
		return err
	}
	return s.cfg.Scheduler.Reserve(key, bytes)
}

// reserveBlob keeps room for size bytes until they are stored. Blobs share a disk with the
// log, and must leave it the room kept for results.
func (s *Service) reserveBlob(c Caller, size int64) (release func(), err error) {
	place := joblog.Key{Tenant: c.tenant, ID: jobs.NewID()}
	if err := s.reserve(place, size); err != nil {
		return nil, err
	}
	return func() { s.cfg.Scheduler.Unreserve(place) }, nil
}
