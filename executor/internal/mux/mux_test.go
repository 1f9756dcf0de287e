package mux

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/must"
)

// frames returns what a session would send for the calls of send.
func frames(send func(s *Session)) []byte {
	s := new(Session)
	send(s)
	return s.queue
}

// pair returns a worker's session, and the streams that the agent is given.
func pair(t *testing.T) (*Session, <-chan *Stream) {
	ours, theirs := net.Pipe()
	accepted := make(chan *Stream, 8)
	go func() {
		_, _ = Answer(bufio.NewReader(theirs), theirs, func(s *Stream, _ string) { accepted <- s }) // Connect fails too
	}()
	t.Cleanup(func() { ours.Close() })
	return must.Get(Connect(t.Context(), ours, nil)), accepted
}

func TestAStreamThatIsNotReadHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session, accepted := pair(t)
		stuck, data := session.Open(""), bytes.Repeat([]byte("0123456789"), Window)
		<-accepted
		must.Do(t, stuck.SetWriteDeadline(time.Now().Add(time.Hour)))
		if n, err := stuck.Write(data); n != Window || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a stream that nobody reads took %d bytes: %v", n, err)
		}
		other := session.Open("")
		go func() {
			must.Get(other.Write(data))
			must.Do(t, other.CloseWrite())
		}()
		if got := must.Get(io.ReadAll(<-accepted)); !bytes.Equal(got, data) {
			t.Errorf("read %d other bytes", len(got))
		}
	})
}

func TestAStreamThatIsAbandonedDoesNotLookComplete(t *testing.T) {
	session, accepted := pair(t)
	stream := session.Open("")
	must.Get(io.WriteString(stream, "part"))
	must.Do(t, stream.Close())
	if got, err := io.ReadAll(<-accepted); string(got) != "part" || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("read %q and %v", got, err)
	}
}

func TestANewSessionBeginsWhereverTheOldWasCut(t *testing.T) {
	payload := strings.Repeat("\xff", maxPayload)
	opening := frames(func(s *Session) { s.send(kindOpen, 1, nil) })
	data := frames(func(s *Session) { s.send(kindData, 1, []byte(payload)) })
	for _, cut := range []int{0, 1, 3, 5, 6, headerSize, headerSize + 1, len(data) - 1, len(data)} {
		ours, theirs := net.Pipe()
		old := slices.Concat([]byte(strings.Repeat("n", nonceSize)), opening, data[:cut])
		in, accepted := bufio.NewReader(io.MultiReader(bytes.NewReader(old), theirs)), make(chan *Stream, 2)
		go func() { // the new worker reads the echo that was meant for the old
			for err := ErrSuperseded; errors.Is(err, ErrSuperseded); {
				err = must.Get(Answer(in, theirs, func(s *Stream, _ string) { accepted <- s })).Wait()
			}
		}()
		stream := must.Get(Connect(t.Context(), ours, nil)).Open("")
		must.Get(io.WriteString(stream, "new"))
		must.Do(t, stream.CloseWrite())

		want := ""
		if cut == len(data) {
			want = payload
		}
		if got, err := io.ReadAll(<-accepted); string(got) != want || !errors.Is(err, ErrSuperseded) {
			t.Errorf("cut at %d: the old stream gave %d bytes and %v", cut, len(got), err)
		}
		if got := must.Get(io.ReadAll(<-accepted)); string(got) != "new" {
			t.Errorf("cut at %d: the new stream gave %q", cut, got)
		}
		ours.Close()
	}
}

func TestAPeerThatBreaksTheRulesLosesItsSession(t *testing.T) {
	for name, send := range map[string]func(*Session){
		"beyond the window": func(s *Session) {
			for range Window/maxPayload + 1 {
				s.send(kindData, 2, make([]byte, maxPayload))
			}
		},
		"a grant of what was never spent": func(s *Session) { s.send(kindGrant, 2, []byte{0, 0, 0, 1}) },
		"data after the end": func(s *Session) {
			s.send(kindShut, 2, nil)
			s.send(kindData, 2, []byte("x"))
		},
		"a stream that is open":  func(s *Session) { s.send(kindOpen, 2, nil) },
		"the other end's number": func(s *Session) { s.send(kindOpen, 3, nil) },
		"an unknown kind":        func(s *Session) { s.send(kindClose+1, 2, nil) },
		"a long frame":           func(s *Session) { s.send(kindData, 2, make([]byte, maxPayload+1)) },
	} {
		input := slices.Concat(frames(func(s *Session) { s.send(kindOpen, 2, nil) }), frames(send))
		session := start(bufio.NewReader(bytes.NewReader(input)), io.Discard, 1, func(*Stream, string) {})
		if err := session.Wait(); !errors.Is(err, ErrProtocol) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
