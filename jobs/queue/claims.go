package queue

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// Claims is a worker's knowledge of the jobs that it runs, by their origin.
type Claims interface {
	// Holds reports whether the job is being run here.
	Holds(origin uint64) bool
	// Recheck says that the claim on the job may have ended. It must not block.
	Recheck(origin uint64)
}

const (
	verbHolds   = "holds"
	verbRecheck = "recheck"
)

// AnswerFor lets other nodes ask about this worker's claims until stop is called.
func (q *Queue) AnswerFor(claims Claims) (stop func(), err error) {
	holds := nodeSubject(q.signer.Node, verbHolds)
	sub, err := q.conn.Subscribe(nodeSubject(q.signer.Node, "*"), func(msg *nats.Msg) {
		origin, _ := binary.Uvarint(msg.Data)
		switch {
		case msg.Subject != holds:
			claims.Recheck(origin)
		case claims.Holds(origin):
			_ = msg.Respond(msg.Data) // silence counts as no
		default:
			_ = msg.Respond(nil)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("listen for questions: %w", err)
	}
	return func() { unsubscribe(sub) }, nil
}

// StillHeld asks the worker that claimed a running job whether it is still at
// it. Tickets are also delivered again when NATS itself stalls, and that should
// cost no attempt.
func (j *Job) StillHeld(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	reply, err := j.q.conn.RequestWithContext(ctx, nodeSubject(j.Last.Node, verbHolds), binary.AppendUvarint(nil, j.Last.Origin))
	return err == nil && len(reply.Data) > 0
}

func (q *Queue) nudge(node string, origin uint64) {
	_ = q.conn.Publish(nodeSubject(node, verbRecheck), binary.AppendUvarint(nil, origin)) // the worker also checks by itself
}
