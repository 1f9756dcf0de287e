package store

import (
	"bytes"
	"fmt"

	"github.com/fxamacker/cbor/v2"
)

// FormatVersion is the first byte of every record, ticket, heartbeat and state
// value. The rest is CBOR, which carries bytes at their own size.
const FormatVersion = 1

// JudgedFormat is the version of a job, or of test cases, with a function, a checker or an
// interactor. An earlier release would pass over those fields, and must fail instead.
const JudgedFormat = 2

// LiveFormat is the same for a job with a live sandbox, a named image or a record of activity.
const LiveFormat = 3

// encoding is deterministic, so that equal jobs have equal digests.
var encoding, _ = cbor.EncOptions{Sort: cbor.SortBytewiseLexical, Time: cbor.TimeRFC3339Nano}.UserBufferEncMode()

// Encode returns a value as it is stored.
func Encode(value any) ([]byte, error) { return EncodeAs(FormatVersion, value) }

// EncodeAs is [Encode] for a value that only a release which knows a format can read.
func EncodeAs(format byte, value any) ([]byte, error) {
	buffer := bytes.NewBuffer([]byte{format})
	if err := encoding.MarshalToBuffer(value, buffer); err != nil {
		return nil, fmt.Errorf("encode %T: %w", value, err)
	}
	return buffer.Bytes(), nil
}

// CutFormat returns what follows the format version that data starts with. The error is
// [ErrNewerFormat] if that is above newest, and [ErrCorrupt] if there is none.
func CutFormat(data []byte, newest byte) ([]byte, error) {
	const firstPrintable = ' ' // versions stay below it, so that text is never taken for one
	switch {
	case len(data) == 0 || data[0] == 0 || data[0] >= firstPrintable:
		return nil, fmt.Errorf("%w: it has no format version", ErrCorrupt)
	case data[0] > newest:
		return nil, fmt.Errorf("%w (format %d, and this one reads %d)", ErrNewerFormat, data[0], newest)
	default:
		return data[1:], nil
	}
}

// Decode reads what [Encode] wrote, or fails with [ErrCorrupt].
func Decode(data []byte, value any) error { return DecodeUpTo(FormatVersion, data, value) }

// DecodeUpTo is [Decode] for what [EncodeAs] wrote.
func DecodeUpTo(newest byte, data []byte, value any) error {
	data, err := CutFormat(data, newest)
	if err != nil {
		return err
	}
	if err := cbor.Unmarshal(data, value); err != nil {
		return fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return nil
}
