package joblog

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// MaxPiece bounds each stream in one answer about a running job's output.
	MaxPiece = 64 << 10
	// outputWait is how long a worker holds a question to which it has no answer yet.
	outputWait = 2 * time.Second
	// maxQuestions bounds the questions that a worker holds. It ignores any more, and
	// they are asked again.
	maxQuestions = 4096
)

// Position is a place in the output of one run of a job's program.
type Position struct {
	// Run is when the run started, in Unix nanoseconds, or zero before any. An
	// attempt's number would not do: one that is handed back leaves it to the next.
	Run int64 `cbor:"1,keyasint"`
	// Offsets counts the bytes of standard output, and of standard error.
	Offsets [2]uint64 `cbor:"2,keyasint"`
}

// Pieces is some standard output, and some standard error.
type Pieces [2][]byte

type outputQuestion struct {
	Origin uint64   `cbor:"1,keyasint"`
	From   Position `cbor:"2,keyasint"`
	// Snapshot asks for [Claims.Printed], in place of [Claims.Output].
	Snapshot bool `cbor:"3,keyasint,omitempty"`
	// Halt asks for [Claims.Halt] first.
	Halt bool `cbor:"4,keyasint,omitempty"`
}

// Run returns the [Position.Run] of a record that claims its job.
func (r *Record) Run() int64 { return r.AttemptStart().UnixNano() }

// LastStart returns the record with which the job's latest run began, or [store.ErrNotFound].
func (j *Job) LastStart(ctx context.Context) (*Record, error) { return j.lastOf(ctx, audit.Started) }

// Output asks the worker of a running job what the program has written after from.
// The worker waits a little for something, and then answers with nothing.
func (j *Job) Output(ctx context.Context, from Position) (Pieces, error) {
	return j.ask(ctx, outputQuestion{Origin: j.Last.Origin, From: from})
}

func (j *Job) ask(ctx context.Context, asked outputQuestion) (Pieces, error) {
	question, err := store.Encode(asked)
	if err != nil {
		return Pieces{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*outputWait)
	defer cancel()
	answer, err := j.log.conn.NATS.RequestWithContext(ctx, nodeSubject(j.Last.Node, verbOutput), question)
	if err != nil {
		return Pieces{}, fmt.Errorf("ask worker %s for output: %w", j.Last.Node, err)
	}
	var pieces Pieces
	if err := store.Decode(answer.Data, &pieces); err != nil {
		return Pieces{}, err
	}
	if max(len(pieces[0]), len(pieces[1])) > MaxPiece {
		return Pieces{}, fmt.Errorf("%w: worker %s sent over %d bytes of output at once", store.ErrCorrupt, j.Last.Node, MaxPiece)
	}
	return pieces, nil
}

// answerOutput is silent on any failure, since the asker tries again.
func answerOutput(ctx context.Context, claims Claims, msg *nats.Msg) {
	var question outputQuestion
	if store.Decode(msg.Data, &question) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, outputWait)
	defer cancel()
	if question.Halt {
		claims.Halt(ctx, question.Origin, question.From.Run)
	}
	var pieces Pieces
	if question.Snapshot {
		pieces = claims.Printed(question.Origin, question.From)
	} else {
		pieces = claims.Output(ctx, question.Origin, question.From)
	}
	if answer, err := store.Encode(pieces); err == nil {
		_ = msg.Respond(answer)
	}
}
