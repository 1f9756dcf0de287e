package service

import (
	"fmt"
	"hash/crc32"
	"time"
	"unicode/utf8"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// keepAliveEvery is well under the minute after which proxies drop a silent answer.
const keepAliveEvery = 15 * time.Second

// KeepAlive is the type of an [Event] that says only that its feed is still open.
const KeepAlive api.EventType = ""

// Event is one thing that has happened to a job. Type says which field after At is set.
type Event struct {
	Type     api.EventType
	At       Bookmark
	Progress api.Progress
	Output   api.Output
	Result   *jobs.Result
}

// Bookmark is all that a reader has been told, which is how any dispatcher can go on where
// another stopped. The zero value is the start.
type Bookmark struct {
	joblog.Position
	Status uint32 // a checksum of the last one
	End    bool   // the reader has the result
}

const (
	bookmarkFormat = "%x-%d-%d-%08x"
	// endID is the id of the result, after which there is nothing.
	endID = "end"
)

// String returns the id of the event that takes a reader to b.
func (b Bookmark) String() string {
	if b.End {
		return endID
	}
	return fmt.Sprintf(bookmarkFormat, b.Run, b.Offsets[0], b.Offsets[1], b.Status)
}

// ParseBookmark reads a Last-Event-ID, which may be empty.
func ParseBookmark(id string) (b Bookmark, err error) {
	if id == "" || id == endID {
		return Bookmark{End: id == endID}, nil
	}
	_, err = fmt.Sscanf(id, bookmarkFormat, &b.Run, &b.Offsets[0], &b.Offsets[1], &b.Status)
	if err != nil || b.String() != id {
		return b, jobs.Invalid("Last-Event-ID", "is not the id of an event")
	}
	return b, nil
}

// emitter sends one reader the events that it lacks, until send returns false.
type emitter struct {
	send    func(Event) bool
	at      Bookmark
	sent    time.Time
	stopped bool
}

func (e *emitter) emit(event Event) {
	if e.stopped {
		return
	}
	event.At = e.at
	e.stopped = !e.send(event)
	e.sent = time.Now()
}

// status sends p unless the reader has it. A run other than the reader's, and than
// zero, starts its output afresh.
func (e *emitter) status(p api.Progress, run int64) {
	sum := crc32.ChecksumIEEE(fmt.Append(nil, p.Status, "\n", p.Attempts, "\n", p.Reason))
	switch {
	case run != 0 && run != e.at.Run:
		p.Retry = e.at.Run != 0
		e.at.Position = joblog.Position{Run: run}
	case sum == e.at.Status:
		return
	}
	e.at.Status = sum
	e.emit(Event{Type: api.EventStatus, Progress: p})
}

// output sends what follows the reader's offsets, in pieces that end with a character.
func (e *emitter) output(next joblog.Pieces) {
	for stream, name := range [...]api.EventType{api.EventStdout, api.EventStderr} {
		for rest := next[stream]; len(rest) > 0 && !e.stopped; {
			piece := rest
			if len(piece) > joblog.MaxPiece {
				piece = jobs.WholeCharacters(piece[:joblog.MaxPiece])
			}
			rest = rest[len(piece):]
			data := api.Output{Text: jobs.Text(piece, false)}
			if !utf8.Valid(piece) {
				data.Base64 = piece
			}
			e.at.Offsets[stream] += uint64(len(piece))
			e.emit(Event{Type: name, Output: data})
		}
	}
}

// result sends the output that the reader lacks, and then the result.
func (e *emitter) result(result *jobs.Result) {
	rest := joblog.Pieces{result.StdoutBytes(), result.StderrBytes()}
	for stream, all := range rest {
		rest[stream] = all[min(e.at.Offsets[stream], uint64(len(all))):]
	}
	e.output(rest)
	e.at.End = true
	e.emit(Event{Type: api.EventResult, Result: result})
}

// keepAlive sends one if it is due, and reports whether it was.
func (e *emitter) keepAlive() bool {
	due := time.Since(e.sent) >= keepAliveEvery
	if due {
		e.emit(Event{Type: KeepAlive})
	}
	return due
}
