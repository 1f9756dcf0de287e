// Package export writes a whole session as one file, and verifies such a file with no server.
//
// The file is JSON, an object a line: a [Header], a [Job] for each job, a [Sandbox] for each live
// sandbox, and an [End]. The trails in it carry their own signatures. The dispatcher that made the
// file also signs each line, which covers the code and the output, and fixes what the file holds.
package export

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// Format is the version of the file.
	Format = 1
	// MediaType is that of the file.
	MediaType = "application/x-ndjson"
	// Start is what the file starts with.
	Start = `{"export":`

	// A line's last member is its signature, of all that precedes the member.
	signatureMember = `,"signature":"`
	// signingContext keeps the signature of a line from being taken for that of an event.
	signingContext = "mayfly export\n"
)

// Line is one line of the file. It has one of the first four members.
type Line struct {
	Header  *Header  `json:"export,omitzero"`
	Job     *Job     `json:"job,omitzero"`
	Sandbox *Sandbox `json:"sandbox,omitzero"`
	End     *End     `json:"end,omitzero"`
	Number  int      `json:"line"` // from 1
}

// Header says whose session it is, and who exported it.
type Header struct {
	Format  int         `json:"format"`
	Tenant  string      `json:"tenant"`
	Session string      `json:"session"`
	Time    time.Time   `json:"time"`
	Actor   string      `json:"actor"`
	Signer  audit.Key   `json:"signer"`
	Keys    []audit.Key `json:"keys"`
}

// Job is a job as it stood when it was read.
type Job struct {
	ID      string        `json:"id"`
	Request *jobs.Job     `json:"request,omitzero"` // nil if the retention has dropped it
	Result  *jobs.Result  `json:"result,omitzero"`  // nil if it is unfinished
	Trail   []audit.Entry `json:"trail"`

	PrunedBefore time.Time `json:"pruned_before,omitzero"` // if its trail lacks its start
	Unreadable   string    `json:"unreadable,omitempty"`   // what the store could not produce
}

// Sandbox is a live sandbox's own trail, or a part of a long one.
type Sandbox struct {
	ID    string        `json:"id"`
	Trail []audit.Entry `json:"trail"`
	More  bool          `json:"more,omitzero"` // the next line goes on with it

	Unreadable string `json:"unreadable,omitempty"` // why the store could not produce the rest
}

// End closes the file.
type End struct {
	Latest       []audit.Link `json:"latest"` // the ends of the session's chain
	PrunedBefore time.Time    `json:"pruned_before,omitzero"`
}

// Encoder signs the lines of one file, of which the header comes first.
type Encoder struct {
	Key ed25519.PrivateKey

	lines  int
	header []byte // its hash, which ties each later line to this file
}

// Encode returns the next line, with its line break.
func (e *Encoder) Encode(line Line) ([]byte, error) {
	e.lines++
	line.Number = e.lines
	data, err := json.Marshal(line, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, fmt.Errorf("encode line %d of an export: %w", line.Number, err)
	}
	signed := data[:len(data)-len("}")]
	signature := ed25519.Sign(e.Key, message(e.header, signed))
	if e.header == nil {
		e.header = digest(signed)
	}
	return append(base64.StdEncoding.AppendEncode(append(signed, signatureMember...), signature), "\"}\n"...), nil
}

// message returns what is signed for a line.
func message(header, signed []byte) []byte {
	return slices.Concat([]byte(signingContext), header, digest(signed))
}

func digest(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:]
}
