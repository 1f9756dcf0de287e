// Package blobs keeps content that many jobs share, by its digest: test sets, fixtures, the
// files of workspaces and the checkpoints of live sandboxes. It charges each tenant for its
// share, and drops what nothing needs.
package blobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// MaxBytes is the size of the largest blob.
	MaxBytes = 128 << 20
	// Grace is how long a blob is safe after a use, whatever the retention. It
	// covers [store.RenewAfter], the longest upload and the drift between two clocks.
	Grace = 10 * time.Minute

	headToken = "head"
)

var (
	// ErrNoBlob means that the tenant has no such blob. It is a [store.ErrNotFound] too.
	ErrNoBlob = store.KindOf(store.ErrNotFound, "no such blob")
	// ErrFull means that there is no room for a new blob. It is a [store.ErrFull] too.
	ErrFull = store.KindOf(store.ErrFull, "the store of files, test sets and fixtures, a quarter of --max-storage, is full until workspaces are deleted, sandboxes end or older content passes the retention")
	// ErrTooLarge means that content is over [MaxBytes], or more than one
	// tenant could put in an empty store.
	ErrTooLarge = errors.New("too large to store")
)

// Blob names content that is stored once for any number of a tenant's jobs.
// Tenants share nothing, so none can tell what another holds.
//
// A blob is stored as numbered parts and a head. The head is written first and
// last, and again when the blob is used, so its age is the time since the last
// use. Only a whole head vouches for the parts. A blob that is dropped leaves an
// empty head for a while, as a tombstone.
type Blob struct {
	Tenant string
	Digest string // SHA-256, in lower-case hex
}

// Of returns the name that content has for a tenant.
func Of(tenant string, content []byte) Blob { return Blob{tenant, audit.Digest(content)} }

// valid keeps a caller's text out of subjects.
func (b Blob) valid() bool {
	return len(b.Digest) == 64 && strings.Trim(b.Digest, "0123456789abcdef") == ""
}

func (b Blob) subject(last string) string {
	return store.BlobPrefix + store.Token(b.Tenant) + "." + b.Digest + "." + last
}

type blobHead struct {
	Whole     bool       `cbor:"1,keyasint"`
	Size      int64      `cbor:"2,keyasint"`
	Charged   int64      `cbor:"3,keyasint,omitempty"` // to the tenant's account
	Workspace *Workspace `cbor:"4,keyasint,omitempty"`
	// Holder is the id of the [Hold] that stored the blob, or anyHold. It is empty once the blob
	// has had any other use, and then only the retention ends it.
	Holder string     `cbor:"5,keyasint,omitempty"`
	Hold   *holdState `cbor:"6,keyasint,omitempty"`
	Wanted int64      `cbor:"7,keyasint,omitempty"` // see [Store.askForRoom]
	// Lasting says that the retention does not apply, and only a [Collector] ends it.
	Lasting bool         `cbor:"8,keyasint,omitempty"`
	Sandbox *sandboxRoot `cbor:"9,keyasint,omitempty"`

	seq  uint64 // zero if there is no head
	used time.Time
}

// dropped reports whether the head is a tombstone, or missing.
func (h blobHead) dropped() bool {
	return !h.Whole && h.Charged == 0 && h.Workspace == nil && h.Hold == nil && h.Wanted == 0 && h.Sandbox == nil
}

// Store is one node's view of the blobs. It is safe for concurrent use.
type Store struct {
	conn      *store.Conn
	stream    *store.Stream
	transfers *transfers
	charging  *transfers // by tenant
	holdNames holdNames

	renewAfter, roomWait time.Duration
}

// New returns the blobs of a fleet.
func New(conn *store.Conn) *Store {
	return &Store{
		conn: conn, stream: conn.Stream(store.BlobStream), transfers: newTransfers(), charging: newTransfers(),
		renewAfter: store.RenewAfter, roomWait: roomWait,
	}
}

// Put stores content unless the tenant has it, and counts as a use.
func (s *Store) Put(ctx context.Context, tenant string, content []byte) (Blob, error) {
	blob := Of(tenant, content)
	return blob, s.put(ctx, blob, content, holdState{})
}

func (s *Store) put(ctx context.Context, blob Blob, content []byte, by holdState) error {
	if _, err := s.use(ctx, blob, &by); !errors.Is(err, ErrNoBlob) {
		return err
	}
	done, err := s.transfers.await(ctx, blob)
	if err != nil {
		return err
	}
	defer done()
	for {
		head, err := s.head(ctx, blob)
		if err != nil {
			return err
		}
		if head.Whole {
			_, err = s.use(ctx, blob, &by)
		} else {
			err = s.upload(ctx, blob, head, content, by)
		}
		if !errors.Is(err, store.ErrSuperseded) && !errors.Is(err, ErrNoBlob) {
			return err
		}
	}
}

// upload writes a blob whose head was read, and is not whole. Two nodes
// that do so together write the same parts, and the stream keeps one of each.
func (s *Store) upload(ctx context.Context, blob Blob, old blobHead, content []byte, by holdState) error {
	ctx, cancel := context.WithTimeout(ctx, Grace/2)
	defer cancel()
	size, subject := int64(len(content)), blob.subject(headToken)
	head, err := s.claim(ctx, subject, old, blobHead{Holder: by.holderOf(old), Lasting: by.lasting || old.Lasting}, size)
	if err != nil {
		return err
	}
	for i, part := range slices.Collect(slices.Chunk(content, store.ChunkSize)) {
		if _, err := s.publish(ctx, blob.subject(strconv.Itoa(i)), part); err != nil {
			return err
		}
	}
	for !head.dropped() {
		head.Whole, head.Size = true, size
		if err := s.updateHead(ctx, subject, head); !errors.Is(err, store.ErrSuperseded) {
			return err
		}
		head, err = s.head(ctx, blob) // with the holder that the other node gave it
		if err != nil {
			return err
		}
	}
	return store.ErrSuperseded
}

// Usage returns the bytes that all blobs take, and the most that they may.
func (s *Store) Usage(ctx context.Context) (used, most int64, err error) {
	info, err := s.stream.Info(ctx)
	if err != nil {
		return 0, 0, err
	}
	return int64(info.State.Bytes), info.Config.MaxBytes, nil
}

// Keep counts as a use of a blob, and returns its size. Call it before
// submitting a job that needs the blob.
func (s *Store) Keep(ctx context.Context, blob Blob) (size int64, err error) {
	return s.use(ctx, blob, &holdState{})
}

// Renew is [Store.Keep] for a blob of a snapshot. It keeps it from the retention, and
// not from a [Collector].
func (s *Store) Renew(ctx context.Context, blob Blob) error {
	_, err := s.use(ctx, blob, nil)
	return err
}

// use renews a blob, and unless by is nil makes it one that by can rely on.
func (s *Store) use(ctx context.Context, blob Blob, by *holdState) (size int64, err error) {
	for {
		head, err := s.wholeHead(ctx, blob)
		if err != nil || time.Since(head.used) < s.renewAfter && (by == nil || by.covers(head)) {
			return head.Size, err
		}
		if by != nil {
			head.Holder, head.Lasting = by.holderOf(head), head.Lasting || by.lasting
		}
		if err := s.updateHead(ctx, blob.subject(headToken), head); !errors.Is(err, store.ErrSuperseded) {
			return head.Size, err
		}
	}
}

// Get returns a blob's content, checked against its digest.
func (s *Store) Get(ctx context.Context, blob Blob) ([]byte, error) {
	head, err := s.wholeHead(ctx, blob)
	if err != nil {
		return nil, err
	}
	content := make([]byte, 0, head.Size)
	for i := 0; int64(i)*store.ChunkSize < head.Size; i++ {
		part, err := s.stream.Last(ctx, blob.subject(strconv.Itoa(i)))
		if errors.Is(err, store.ErrNotFound) {
			if now, err := s.head(ctx, blob); err == nil && now.seq != head.seq { // it was dropped meanwhile
				return nil, ErrNoBlob
			}
			return nil, fmt.Errorf("blob %s: %w: part %d is missing", blob.Digest, store.ErrCorrupt, i)
		} else if err != nil {
			return nil, err
		}
		content = append(content, part.Data...)
	}
	if audit.Digest(content) != blob.Digest {
		return nil, fmt.Errorf("blob %s: %w: its content does not match its digest", blob.Digest, store.ErrCorrupt)
	}
	return content, nil
}

// head returns a head that is not whole in place of a missing or unreadable one,
// so that storing the content again mends it.
func (s *Store) head(ctx context.Context, blob Blob) (blobHead, error) {
	return s.headAt(ctx, blob.subject(headToken))
}

func (s *Store) headAt(ctx context.Context, subject string) (blobHead, error) {
	msg, err := s.stream.Last(ctx, subject)
	if errors.Is(err, store.ErrNotFound) {
		return blobHead{}, nil
	} else if err != nil {
		return blobHead{}, err
	}
	return parseHead(msg)
}

func parseHead(msg *store.Message) (blobHead, error) {
	head := blobHead{seq: msg.Sequence, used: msg.Time}
	switch err := store.DecodeUpTo(store.LiveFormat, msg.Data, &head); {
	case errors.Is(err, store.ErrNewerFormat):
		return head, err
	case err != nil, head.Size < 0, head.Size > MaxBytes:
		head.Whole = false
	}
	return head, nil
}

func (s *Store) wholeHead(ctx context.Context, blob Blob) (blobHead, error) {
	if !blob.valid() {
		return blobHead{}, ErrNoBlob
	}
	head, err := s.head(ctx, blob)
	if err == nil && !head.Whole {
		return blobHead{}, ErrNoBlob
	}
	return head, err
}

func (s *Store) setHead(ctx context.Context, subject string, head blobHead, options ...jetstream.PublishOpt) (seq uint64, err error) {
	var format byte = store.FormatVersion
	if head.Sandbox != nil {
		format = store.LiveFormat
	}
	data, err := store.EncodeAs(format, head)
	if err != nil {
		return 0, err
	}
	return s.publish(ctx, subject, data, options...)
}

// updateHead writes a head that was read and changed. It is [store.ErrSuperseded] if another
// was written since.
func (s *Store) updateHead(ctx context.Context, subject string, head blobHead) error {
	_, err := s.setHead(ctx, subject, head, store.IfLast(head.seq))
	return err
}

func (s *Store) publish(ctx context.Context, subject string, data []byte, options ...jetstream.PublishOpt) (seq uint64, err error) {
	seq, err = s.stream.Publish(ctx, subject, data, options...)
	if errors.Is(err, store.ErrFull) {
		return 0, ErrFull
	}
	return seq, err
}
