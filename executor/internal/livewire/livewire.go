// Package livewire is what a worker and the agent in a live sandbox say to each other, on
// the streams of package mux. The worker opens a stream for each call, with a verb for its
// label, and sends a request. A [Failure] can stand in place of any answer, and is the last.
//
//	verb     worker                   agent
//	setup    Setup                    Ready
//	trust    the certificates         Done
//	begin    Begin, raw content       Done; the step lasts until the stream is closed
//	run      Run, raw input           Done, (Stdout | Stderr | Report | Usage)*, Exit
//	control  Control                  Done
//	collect  Collect                  (File, Content* | Omitted)*, Done
//	dial     a port                   Done, then raw bytes both ways
//	read     FileRequest              jobs.Entry, raw content
//	write    FileRequest, raw content jobs.Entry
//	list     FileRequest              File*, Done; each is a jobs.Entry
//	watch    FileRequest              Done, jobs.FileChange*
//	others   FileRequest              jobs.Entry
//
// The agent opens a stream for each connection to the proxy, with the four bytes of the
// address that was dialled for its label.
//
// An agent travels in its sandbox's snapshots, so a later worker must be able to talk to it.
// Add to these messages, and raise [Version] only if that cannot be.
package livewire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Version is that of the protocol.
const Version = 1

// The verbs.
const (
	VerbSetup   = "setup"
	VerbTrust   = "trust"
	VerbBegin   = "begin"
	VerbRun     = "run"
	VerbControl = "control"
	VerbCollect = "collect"
	VerbDial    = "dial"
	VerbStat    = "stat"
	VerbList    = "list"
	VerbRead    = "read"
	VerbWrite   = "write"
	VerbMkdir   = "mkdir"
	VerbLink    = "link"
	VerbRename  = "rename"
	VerbRemove  = "remove"
	VerbWatch   = "watch"
)

// Kind says what a message carries.
type Kind byte

// The kinds of message. All but output, content and reports are JSON.
const (
	KindValue Kind = iota + 1 // a request, or the answer that its verb has
	KindFailure
	KindStdout
	KindStderr
	KindUsage
	KindFile
	KindOmitted
	KindContent
	KindReport
)

const (
	// MaxRequest bounds a message to the agent.
	MaxRequest = 256 << 20
	// MaxAnswer bounds one from it.
	MaxAnswer = 64 << 10

	headerSize = 5 // a kind, and a length in 32 bits
)

// ErrMalformed is wrapped by the error for a message that breaks the protocol.
var ErrMalformed = errors.New("malformed message")

// Message is one unit of the protocol.
type Message struct {
	Kind    Kind
	Payload []byte
}

// Write sends a message in one write, so that several goroutines can share a stream.
func Write(w io.Writer, kind Kind, payload []byte) error {
	message := append(make([]byte, 0, headerSize+len(payload)), byte(kind))
	message = binary.BigEndian.AppendUint32(message, uint32(len(payload)))
	_, err := w.Write(append(message, payload...))
	return err
}

// Send is [Write] for a value.
func Send(w io.Writer, kind Kind, value any) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return Write(w, kind, payload)
}

// Read returns the next message, which may have up to limit bytes, and reads no further.
// A [*Failure] is returned as the error.
func Read(r io.Reader, limit int) (Message, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return Message{}, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if int64(size) > int64(limit) {
		return Message{}, fmt.Errorf("%w: %d bytes is over the limit of %d", ErrMalformed, size, limit)
	}
	m := Message{Kind(header[0]), make([]byte, size)}
	if _, err := io.ReadFull(r, m.Payload); err != nil {
		return m, err
	}
	if m.Kind != KindFailure {
		return m, nil
	}
	failure := new(Failure)
	if err := m.Decode(KindFailure, failure); err != nil {
		return m, err
	}
	return m, failure
}

// Decode reads the payload into what value points at, if the message is of that kind.
func (m Message) Decode(kind Kind, value any) error {
	if m.Kind != kind {
		return fmt.Errorf("%w: kind %d out of turn", ErrMalformed, m.Kind)
	}
	if err := json.Unmarshal(m.Payload, value); err != nil {
		return fmt.Errorf("%w: kind %d: %.200v", ErrMalformed, m.Kind, err)
	}
	return nil
}

// Receive reads a message of [KindValue].
func Receive(r io.Reader, limit int, value any) error {
	m, err := Read(r, limit)
	if err != nil {
		return err
	}
	return m.Decode(KindValue, value)
}
