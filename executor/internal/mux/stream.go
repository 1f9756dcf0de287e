package mux

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"sync"
	"time"
)

// Stream is a connection whose halves close apart. One that is not read holds up no other.
// It is safe for concurrent use, and writes are not interleaved.
type Stream struct {
	session *Session
	id      uint32
	writing sync.Mutex

	// The session's mutex guards the rest.
	changed   sync.Cond
	inbox     bytes.Buffer
	ungranted int // read, and not yet given back to the peer's window
	room      int // in the window for writing

	shut, closed         bool
	peerShut, peerClosed bool

	readBy, writeBy deadline
}

// add needs mu.
func (s *Session) add(id uint32) *Stream {
	stream := &Stream{session: s, id: id, room: Window}
	stream.changed.L = &s.mu
	s.streams[id] = stream
	return stream
}

func (s *Stream) apply(kind byte, payload []byte) (allowed bool) {
	switch kind {
	case kindData:
		if s.peerShut || s.peerClosed || s.inbox.Len()+s.ungranted+len(payload) > Window {
			return false
		}
		s.inbox.Write(payload)
	case kindGrant:
		if len(payload) != 4 || binary.BigEndian.Uint32(payload) > uint32(Window-s.room) {
			return false
		}
		s.room += int(binary.BigEndian.Uint32(payload))
	case kindShut:
		s.peerShut = true
	case kindClose:
		s.peerClosed = true
	}
	return true
}

// Read gives all that the peer wrote, even once that or the session has gone. It then
// returns [io.EOF] only if the peer called CloseWrite.
func (s *Stream) Read(into []byte) (int, error) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for {
		switch {
		case s.closed:
			return 0, io.ErrClosedPipe
		case s.readBy.passed():
			return 0, os.ErrDeadlineExceeded
		case s.inbox.Len() > 0:
			return s.take(into), nil
		case s.peerShut:
			return 0, io.EOF
		case s.peerClosed:
			return 0, io.ErrUnexpectedEOF
		case s.session.err != nil:
			return 0, s.session.err
		}
		s.changed.Wait()
	}
}

func (s *Stream) take(into []byte) int {
	n, _ := s.inbox.Read(into) // it is not empty
	s.ungranted += n
	if s.ungranted >= Window/2 {
		s.session.send(kindGrant, s.id, binary.BigEndian.AppendUint32(nil, uint32(s.ungranted)))
		s.ungranted = 0
	}
	return n
}

// Write waits for room in the stream's window.
func (s *Stream) Write(data []byte) (written int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for written < len(data) {
		switch {
		case s.session.err != nil:
			return written, s.session.err
		case s.shut, s.closed, s.peerClosed:
			return written, io.ErrClosedPipe
		case s.writeBy.passed():
			return written, os.ErrDeadlineExceeded
		case s.room == 0, len(s.session.queue) >= fullQueue:
			s.changed.Wait()
		default:
			n := min(len(data)-written, s.room, maxPayload)
			s.session.send(kindData, s.id, data[written:][:n])
			s.room, written = s.room-n, written+n
		}
	}
	return written, nil
}

// CloseWrite tells the peer that it has all the data. It never waits.
func (s *Stream) CloseWrite() error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if !s.shut && !s.closed {
		s.shut = true
		s.session.send(kindShut, s.id, nil)
		s.changed.Broadcast()
	}
	return nil
}

// Close interrupts reads and writes, and never waits. What has been written is still delivered.
func (s *Stream) Close() error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.closed {
		return nil
	}
	if !s.peerClosed {
		s.session.send(kindClose, s.id, nil)
	}
	s.closed, s.inbox = true, bytes.Buffer{}
	delete(s.session.streams, s.id)
	s.readBy.stop()
	s.writeBy.stop()
	s.changed.Broadcast()
	return nil
}

// AwaitClose returns once either end has closed the stream, or the session has ended.
func (s *Stream) AwaitClose() {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for !s.closed && !s.peerClosed && s.session.err == nil {
		s.changed.Wait()
	}
}

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

func (d *deadline) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

// SetReadDeadline is that of a network connection.
func (s *Stream) SetReadDeadline(at time.Time) error { return s.setDeadlines(at, &s.readBy) }

// SetWriteDeadline is that of a network connection.
func (s *Stream) SetWriteDeadline(at time.Time) error { return s.setDeadlines(at, &s.writeBy) }

// SetDeadline is that of a network connection.
func (s *Stream) SetDeadline(at time.Time) error { return s.setDeadlines(at, &s.readBy, &s.writeBy) }

func (s *Stream) setDeadlines(at time.Time, deadlines ...*deadline) error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for _, d := range deadlines {
		d.stop()
		d.at = at
		if !at.IsZero() && !s.closed {
			d.timer = time.AfterFunc(time.Until(at), s.wake)
		}
	}
	return nil
}

func (s *Stream) wake() {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.changed.Broadcast()
}
