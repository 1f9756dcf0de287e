package worker

import (
	"context"
	"sync"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// output is a view of what one run's program has written so far. It copies nothing:
// the bytes are those that the executor keeps for the result.
type output struct {
	run  int64 // as in [joblog.Position]
	live bool  // false if it starts over with each test case

	mu       sync.Mutex
	kept     joblog.Pieces
	snapshot joblog.Pieces         // of kept, for a dispatcher that cancels the job
	grown    chan struct{}         // closed when kept grows; nil while nobody waits
	halt     func(context.Context) // nil unless the run is recorded
}

// tap is an [executor.Tap].
func (o *output) tap(stream executor.Stream, kept []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.kept[stream] = kept
	if o.grown != nil {
		close(o.grown)
		o.grown = nil
	}
}

// after returns the whole characters that follow offsets, or else a channel that is
// closed when there may be some.
func (o *output) after(offsets [2]uint64) (pieces joblog.Pieces, grown <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	pieces = piecesAfter(o.kept, offsets)
	if len(pieces[executor.Stdout])+len(pieces[executor.Stderr]) > 0 {
		return pieces, nil
	}
	if o.grown == nil {
		o.grown = make(chan struct{})
	}
	return pieces, o.grown
}

func piecesAfter(streams joblog.Pieces, offsets [2]uint64) (pieces joblog.Pieces) {
	for stream, kept := range streams {
		rest := kept[min(offsets[stream], uint64(len(kept))):]
		pieces[stream] = jobs.WholeCharacters(rest[:min(len(rest), joblog.MaxPiece)])
	}
	return pieces
}

// expose lets dispatchers read what the tap is shown of the run that a record started,
// until the delivery ends. Unless it is live, they can do so only to cancel it.
func (c *claims) expose(started *joblog.Record, live bool) executor.Tap {
	o := &output{run: started.Run(), live: live}
	c.outputs.Store(started.Origin, o)
	return o.tap
}

// outputOf returns nil unless the run is here.
func (c *claims) outputOf(origin uint64, run int64) *output {
	found, _ := c.outputs.Load(origin)
	if o, ok := found.(*output); ok && o.run == run {
		return o
	}
	return nil
}

// onHalt sets what [claims.Halt] does for a run that has been exposed.
func (c *claims) onHalt(started *joblog.Record, halt func(context.Context)) {
	if o := c.outputOf(started.Origin, started.Run()); o != nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.halt = halt
	}
}

func (c *claims) Halt(ctx context.Context, origin uint64, run int64) {
	o := c.outputOf(origin, run)
	if o == nil {
		return
	}
	o.mu.Lock()
	halt := o.halt
	o.mu.Unlock()
	if halt != nil {
		halt(ctx)
	}
}

func (c *claims) Printed(origin uint64, from joblog.Position) joblog.Pieces {
	o := c.outputOf(origin, from.Run)
	if o == nil {
		return joblog.Pieces{}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if from.Offsets == [2]uint64{} {
		o.snapshot = o.kept
	}
	return piecesAfter(o.snapshot, from.Offsets)
}

func (c *claims) Output(ctx context.Context, origin uint64, from joblog.Position) joblog.Pieces {
	o := c.outputOf(origin, from.Run)
	if o == nil || !o.live {
		return joblog.Pieces{}
	}
	for {
		pieces, grown := o.after(from.Offsets)
		if grown == nil {
			return pieces
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return pieces
		}
	}
}
