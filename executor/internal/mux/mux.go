// Package mux carries many flow-controlled streams over the one pipe between a worker and
// the agent in a live sandbox. Common multiplexers import net, which the agent may not, and
// none can start again on a pipe that was cut in the middle of a frame.
//
// A frame is a kind, a stream's number in 32 bits, a length in 16, a payload and a trailer.
// The trailer is never zero.
//
// A restored agent sees no break in its pipe, though a new worker is at the other end. So
// each session begins with more zeros than a frame has bytes, and then a nonce. Wherever the
// agent's reader stood, it meets a zero in place of a trailer, drops that frame,
// ends the old session and echoes the nonce. The worker drops all that comes before the echo.
package mux

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
)

const (
	kindOpen  = iota + 1 // the payload is the stream's label
	kindData             // spends the window
	kindGrant            // so many bytes were read
	kindShut             // no more data will be sent
	kindClose            // nor will any be read
)

const (
	// Window bounds the bytes of one stream that have been sent and not read.
	Window = 64 << 10

	headerSize = 7
	maxPayload = 32 << 10
	trailer    = 0xff
	nonceSize  = 16

	// Writes wait while fullQueue bytes have yet to go into the pipe. Other frames never
	// wait, so a peer that provokes maxQueue bytes of them without reading loses its session.
	fullQueue = 128 << 10
	maxQueue  = 4 << 20
)

var (
	// ErrProtocol is wrapped by the error of a session whose peer broke the rules.
	ErrProtocol = errors.New("the peer broke the protocol")
	// ErrSuperseded ends a session whose peer has been replaced.
	ErrSuperseded = errors.New("a new session has begun")
)

// Acceptor takes over a stream that the peer has opened. No frame is read until it returns.
type Acceptor func(stream *Stream, label string)

// Session is one end of a pipe. It trusts nothing that the other end says.
type Session struct {
	accept Acceptor
	loops  sync.WaitGroup
	done   chan struct{}

	mu      sync.Mutex // guards the streams' state too
	queued  sync.Cond
	queue   []byte
	streams map[uint32]*Stream
	lastID  uint32 // the worker's streams are odd, and the agent's even
	err     error
}

// Connect begins a session at the worker's end. It closes the pipe if it fails. Otherwise
// closing the pipe, which must interrupt its reads and writes, ends the session.
func Connect(ctx context.Context, pipe io.ReadWriteCloser, accept Acceptor) (*Session, error) {
	nonce := []byte(rand.Text()[:nonceSize])
	in := bufio.NewReaderSize(pipe, 16<<10)
	stop := context.AfterFunc(ctx, func() { pipe.Close() })
	var greeting sync.WaitGroup
	greeting.Go(func() {
		// The agent may have to finish a write before it reads. A broken pipe fails the read too.
		_, _ = pipe.Write(append(make([]byte, headerSize+maxPayload+1), nonce...))
	})
	defer greeting.Wait()
	err := skipPast(in, nonce)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		pipe.Close()
		return nil, err
	}
	return start(in, pipe, 1, accept), nil
}

func skipPast(in *bufio.Reader, marker []byte) error {
	for {
		next, err := in.Peek(len(marker))
		if err != nil {
			return err
		}
		if bytes.Equal(next, marker) {
			_, err := in.Discard(len(marker))
			return err
		}
		_, _ = in.Discard(1) // it is buffered
	}
}

// Answer waits for a session at the agent's end. Once that has ended with [ErrSuperseded],
// call it again with the same reader.
func Answer(in *bufio.Reader, out io.Writer, accept Acceptor) (*Session, error) {
	nonce := make([]byte, nonceSize)
	for nonce[0] == 0 {
		var err error
		if nonce[0], err = in.ReadByte(); err != nil {
			return nil, err
		}
	}
	if _, err := io.ReadFull(in, nonce[1:]); err != nil {
		return nil, err
	}
	if _, err := out.Write(nonce); err != nil {
		return nil, err
	}
	return start(in, out, 0, accept), nil
}

func start(in *bufio.Reader, out io.Writer, lastID uint32, accept Acceptor) *Session {
	s := &Session{accept: accept, done: make(chan struct{}), streams: map[uint32]*Stream{}, lastID: lastID}
	s.queued.L = &s.mu
	s.loops.Go(func() { s.fail(s.read(in)) })
	s.loops.Go(func() { s.fail(s.write(out)) })
	return s
}

// Done is closed once the session has ended.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err returns why the session has ended, or nil.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Wait returns why the session has ended, once it no longer uses the pipe.
func (s *Session) Wait() error {
	s.loops.Wait()
	return s.Err()
}

// Open starts a stream, whose label the peer is told. It does not wait, so the end of the
// session shows only when the stream is used.
func (s *Session) Open(label string) *Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID += 2
	s.send(kindOpen, s.lastID, []byte(label))
	return s.add(s.lastID)
}

func (s *Session) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failLocked(err)
}

func (s *Session) failLocked(err error) {
	if s.err != nil {
		return
	}
	if errors.Is(err, io.EOF) { // no stream may take it for its own end
		err = io.ErrUnexpectedEOF
	}
	s.err, s.queue = err, nil
	close(s.done)
	s.queued.Signal()
	s.wakeStreams()
}

func (s *Session) wakeStreams() {
	for _, stream := range s.streams {
		stream.changed.Broadcast()
	}
}

// send queues a frame. It needs mu.
func (s *Session) send(kind byte, id uint32, payload []byte) {
	if len(s.queue) > maxQueue {
		s.failLocked(fmt.Errorf("%w: it does not read its answers", ErrProtocol))
	}
	if s.err != nil {
		return
	}
	s.queue = binary.BigEndian.AppendUint32(append(s.queue, kind), id)
	s.queue = binary.BigEndian.AppendUint16(s.queue, uint16(len(payload)))
	s.queue = append(append(s.queue, payload...), trailer)
	s.queued.Signal()
}

func (s *Session) write(out io.Writer) error {
	var batch []byte
	for {
		s.mu.Lock()
		for len(s.queue) == 0 && s.err == nil {
			s.queued.Wait()
		}
		batch, s.queue = s.queue, batch[:0]
		if len(batch) >= fullQueue {
			s.wakeStreams()
		}
		err := s.err
		s.mu.Unlock()
		if err == nil {
			_, err = out.Write(batch)
		}
		if err != nil {
			return err
		}
	}
}

func (s *Session) read(in *bufio.Reader) error {
	frame := make([]byte, headerSize+maxPayload+1)
	for {
		if _, err := io.ReadFull(in, frame[:headerSize]); err != nil {
			return err
		}
		kind, id, size := frame[0], binary.BigEndian.Uint32(frame[1:]), int(binary.BigEndian.Uint16(frame[5:]))
		if size > maxPayload {
			return fmt.Errorf("%w: a frame of %d bytes", ErrProtocol, size)
		}
		rest := frame[headerSize:][:size+1]
		if _, err := io.ReadFull(in, rest); err != nil {
			return err
		}
		if rest[size] != trailer {
			return ErrSuperseded
		}
		opened, err := s.apply(kind, id, rest[:size])
		if err != nil {
			return err
		}
		if opened != nil {
			s.accept(opened, string(rest[:size]))
		}
	}
}

// apply takes a frame, and returns the stream that it opens, if any.
func (s *Session) apply(kind byte, id uint32, payload []byte) (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[id]
	switch {
	case s.err != nil:
		return nil, s.err
	case kind == kindOpen && stream == nil && id%2 != s.lastID%2:
		return s.add(id), nil
	case kind <= kindOpen || kind > kindClose:
	case stream == nil: // the peer has yet to hear that it is closed
		return nil, nil
	case stream.apply(kind, payload):
		stream.changed.Broadcast()
		return nil, nil
	}
	return nil, fmt.Errorf("%w: kind %d is beyond what stream %d may do", ErrProtocol, kind, id)
}
