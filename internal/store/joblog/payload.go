package joblog

import (
	"context"
	"fmt"
	"slices"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// maxInline is the largest payload that travels in its record. Every dispatcher
	// reads every record, and none of them the chunks.
	maxInline = 32 << 10
	// maxPayload is above two streams of output at the highest ceiling.
	maxPayload = 256 << 20
)

// payload is a job or a job's output: the bytes themselves, or the sequences of
// the chunks that hold them. JetStream's object store would do the same, but
// writing to it takes the right to purge, which workers must not have.
type payload struct {
	Inline []byte   `cbor:"1,keyasint,omitempty"`
	Chunks []uint64 `cbor:"2,keyasint,omitempty"`
	Size   int64    `cbor:"3,keyasint,omitempty"` // of the chunks together
}

// pendingPayload is the payload of a record that may take several tries to append. It is
// stored only once. Nil stands for none.
type pendingPayload struct {
	data       []byte
	stored     *payload // its chunks, if it has any
	generation uint64   // in which they were stored
}

func (p *pendingPayload) store(ctx context.Context, l *Log) (payload, error) {
	if p == nil {
		return payload{}, nil
	}
	if len(p.data) <= maxInline {
		return payload{Inline: p.data}, nil
	}
	if p.stored == nil {
		p.generation = l.conn.Generation()
		stored, err := l.putChunks(ctx, p.data)
		if err != nil {
			return payload{}, err
		}
		p.stored = &stored
	}
	return *p.stored, nil
}

func (l *Log) putChunks(ctx context.Context, data []byte) (payload, error) {
	stored := payload{Size: int64(len(data))}
	for chunk := range slices.Chunk(data, store.ChunkSize) {
		seq, err := l.stream.Publish(ctx, store.ChunkPrefix+string(l.conn.Signer.Role), chunk)
		if err != nil {
			return payload{}, err
		}
		stored.Chunks = append(stored.Chunks, seq)
	}
	return stored, nil
}

// readPayload decodes the record's payload into value, after checking it against
// the digest in the signed event.
func (l *Log) readPayload(ctx context.Context, record *Record, value any) error {
	data, err := l.getPayload(ctx, record.payload, record.Payload)
	if err != nil {
		return fmt.Errorf("record %d: %w", record.Seq, err)
	}
	return store.DecodeUpTo(store.LiveFormat, data, value)
}

func (l *Log) getPayload(ctx context.Context, stored payload, digest string) ([]byte, error) {
	data := stored.Inline
	if len(stored.Chunks) > 0 {
		if stored.Size < 0 || stored.Size > maxPayload || len(stored.Chunks) > maxPayload/store.ChunkSize {
			return nil, fmt.Errorf("%w: its payload is too large", store.ErrCorrupt)
		}
		data = make([]byte, 0, stored.Size)
	}
	for _, seq := range stored.Chunks {
		chunk, err := l.stream.At(ctx, seq)
		if err != nil {
			return nil, err
		}
		data = append(data, chunk.Data...)
	}
	if audit.Digest(data) != digest {
		return nil, fmt.Errorf("%w: its payload does not match its digest", store.ErrCorrupt)
	}
	return data, nil
}
