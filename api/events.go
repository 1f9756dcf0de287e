package api

import "github.com/mayfly-fleet/mayfly/jobs"

// EventType names an event in a job's stream.
type EventType string

// The events, and what each one's data is. A reader ignores any other.
const (
	EventStatus EventType = "status" // a [Progress]
	EventStdout EventType = "stdout" // an [Output]
	EventStderr EventType = "stderr" // an [Output]
	EventResult EventType = "result" // the final [jobs.Result], and the last event
)

// Progress says where an unfinished job stands.
type Progress struct {
	Status   jobs.Status `json:"status" enum:"queued,held,running"`
	Reason   string      `json:"reason,omitempty" doc:"Why it waits, where the status alone does not say."`
	Attempts int         `json:"attempts"`
	Retry    bool        `json:"retry,omitzero" required:"false" doc:"The program has started again. Discard the output so far."`
}

// Output is the next piece of a stream. It never ends inside a character.
type Output struct {
	Text   string `json:"text" doc:"Always valid UTF-8."`
	Base64 []byte `json:"base64,omitempty" doc:"The exact bytes, when they were not UTF-8."`
}

// Bytes returns the piece exactly as the program wrote it.
func (o Output) Bytes() []byte {
	if len(o.Base64) > 0 {
		return o.Base64
	}
	return []byte(o.Text)
}
