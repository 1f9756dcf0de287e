// Package relay carries calls and byte streams from a dispatcher to a named worker, over core
// NATS. Nothing is stored.
//
// Only the dispatcher sends requests, so workers need no right to publish but that of answering.
// The first request starts a handler, and is never sent again once it may have arrived. The others
// move bytes at stated offsets and are safe to repeat, so a stream rides out a reconnection.
package relay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
)

const (
	// MaxInput bounds the encoded input of a call or a stream.
	MaxInput = 512 << 10
	// MaxValue bounds the encoded output of a call, and what [Send] writes.
	MaxValue = 32 << 20
	// maxExchanges bounds the calls that a worker has under way, and apart from them its streams.
	maxExchanges = 2048
	// windowSize bounds the bytes that a worker holds for each direction of a stream.
	windowSize = 256 << 10
	// pollWait is how long a worker holds a request for which it has no bytes, or no room.
	pollWait = 2 * time.Second
	// defaultPatience is how long either side waits to hear from the other.
	defaultPatience = 15 * time.Second
)

var (
	// ErrUnreachable means that the worker did not answer. Its handler may have run.
	ErrUnreachable = store.KindOf(store.ErrUnavailable, "the worker does not answer")
	// ErrBroken means that the other side gave up, or was restarted. The handler may have run.
	ErrBroken = store.KindOf(store.ErrUnavailable, "the connection between the dispatcher and the worker broke")
)

// Kind tells errors apart across the relay. Handlers define their own beside these.
type Kind string

// The kinds that the relay itself gives.
const (
	Failed      Kind = "failed"       // the handler's error was not an [*Error]
	UnknownVerb Kind = "unknown_verb" // as from a worker of an earlier release
	Busy        Kind = "busy"         // the worker has too much under way, and the handler did not run
)

// Error is a handler's error, as its caller gets it.
type Error struct {
	Kind    Kind   `cbor:"1,keyasint"`
	Message string `cbor:"2,keyasint"`
}

func (e *Error) Error() string { return e.Message }

// KindOf returns the kind of the [*Error] in err's chain, or "" if there is none.
func KindOf(err error) Kind {
	if remote, ok := errors.AsType[*Error](err); ok {
		return remote.Kind
	}
	return ""
}

// Relay is one node's end. It is safe for concurrent use.
type Relay struct {
	conn     *store.Conn
	patience time.Duration
}

// New returns the relay on a connection.
func New(conn *store.Conn) *Relay { return &Relay{conn: conn, patience: defaultPatience} }

func subjectOf(node string) string { return store.RelayPrefix + store.Token(node) }

type op uint8

const (
	opStart op = iota + 1 // starts Verb's handler, with Data as its input
	opRead                // asks for the output from Offset on, and lets go of what precedes it
	opWrite               // offers Data at Offset of the input
	opEOF                 // ends the input
	opPing                // says that the caller is still there
	opClose               // ends the handler's context; it has no answer
)

type request struct {
	Op       op     `cbor:"1,keyasint"`
	Exchange string `cbor:"2,keyasint"`
	Verb     string `cbor:"3,keyasint,omitempty"`
	Offset   uint64 `cbor:"4,keyasint,omitempty"`
	Data     []byte `cbor:"5,keyasint,omitempty"`
}

type answer struct {
	// Unknown says that the worker has no such exchange.
	Unknown bool   `cbor:"1,keyasint,omitempty"`
	Data    []byte `cbor:"2,keyasint,omitempty"`
	// Received counts the bytes of input that the worker has taken.
	Received uint64 `cbor:"3,keyasint,omitempty"`
	// Done says that the handler has returned Error, and for a read that Data ends its output.
	Done  bool   `cbor:"4,keyasint,omitempty"`
	Error *Error `cbor:"5,keyasint,omitempty"`
}

// Send writes a value to a stream, for [Receive] to read.
func Send(w io.Writer, value any) error {
	data, err := store.Encode(value)
	if err != nil {
		return err
	}
	if len(data) > MaxValue {
		return fmt.Errorf("an answer of %d bytes is over the limit of %d", len(data), MaxValue)
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...))
	return err
}

// Receive reads one value, and nothing that follows it. It returns [io.EOF] if the stream ends first.
func Receive(r io.Reader, value any) error {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return err
	}
	if size > MaxValue {
		return fmt.Errorf("%w: an answer of %d bytes is over the limit of %d", store.ErrCorrupt, size, MaxValue)
	}
	data, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err != nil {
		return err
	}
	return store.Decode(data, value)
}
