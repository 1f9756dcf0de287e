package joblog

import (
	"context"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// maxReadingBytes bounds the output that a node holds of the jobs that it is cancelling.
const maxReadingBytes = 128 << 20

// Cancel ends the job wherever it stands, unless it has ended. The result of one that
// is running has what its program has printed so far, if its worker answers in time.
func (j *Job) Cancel(ctx context.Context, actor string) error {
	for !j.Final() {
		if err := j.cancelRun(ctx, actor); !errors.Is(err, store.ErrSuperseded) {
			return err
		}
	}
	return nil
}

// cancelRun fails with [store.ErrSuperseded] if the job moves on, other than within its attempt.
func (j *Job) cancelRun(ctx context.Context, actor string) error {
	result := &jobs.Result{Status: jobs.Cancelled, Reason: "cancelled by " + actor}
	if !j.Running() {
		return j.finish(ctx, result, actor)
	}
	release := j.readOutput(ctx, result)
	defer release()
	err := j.finishRun(ctx, result, actor)
	if errors.Is(err, store.ErrFull) && j.Running() { // stopping the program matters more than its output
		return j.finishRun(ctx, &jobs.Result{Status: jobs.Cancelled, Reason: result.Reason + "; the store had no room for its output"}, actor)
	}
	return err
}

// finishRun stores the result once, and appends its record after whatever calls the
// running program makes meanwhile.
func (j *Job) finishRun(ctx context.Context, result *jobs.Result, actor string) error {
	event, data, err := j.finalEvent(ctx, result, actor)
	if err != nil {
		return err
	}
	for run := j.Last.Run(); ; {
		err := j.advance(ctx, event, data)
		if !errors.Is(err, store.ErrSuperseded) || !j.Running() || j.Last.Run() != run {
			return err
		}
	}
}

// readOutput gives result the output of the running program. It leaves half of ctx's time
// to the caller, who calls release when the result has been stored.
func (j *Job) readOutput(ctx context.Context, result *jobs.Result) (release func()) {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	var (
		streams Pieces
		held    int64
		limit   = j.Request.Limits.OutputBytes
		more    = [2]bool{true, true}
	)
	for more[0] || more[1] {
		from := Position{Run: j.Last.Run(), Offsets: [2]uint64{uint64(len(streams[0])), uint64(len(streams[1]))}}
		pieces, err := j.ask(ctx, outputQuestion{Origin: j.Last.Origin, From: from, Snapshot: true, Halt: j.Request.Record})
		if err != nil {
			break
		}
		for i, piece := range pieces {
			streams[i] = append(streams[i], piece[:min(int64(len(piece)), limit-int64(len(streams[i])))]...)
			more[i] = len(piece) > MaxPiece-utf8.UTFMax && int64(len(streams[i])) < limit
		}
		if held == 0 && (more[0] || more[1]) {
			size := min(2*limit, maxReadingBytes)
			if j.log.reading.Acquire(ctx, size) != nil {
				break
			}
			held = size
		}
	}
	if more[0] || more[1] {
		result.Reason += "; its output could not be read in full from worker " + j.Last.Node
	}
	// Of a stream that fills its limit, the worker has dropped the rest.
	full := func(kept []byte) bool { return len(kept) > 0 && int64(len(kept)) > limit-utf8.UTFMax }
	result.SetStdout(streams[0], full(streams[0]))
	result.SetStderr(streams[1], full(streams[1]))
	return func() { j.log.reading.Release(held) }
}
