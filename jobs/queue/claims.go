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

// A worker gets askTimes chances to answer, which together outlast its wait to
// reconnect several times over.
const askEvery, askTimes = 250 * time.Millisecond, 6

// StillHeld asks the worker that claimed a running job whether it is still at
// it. Tickets are also delivered again when NATS itself stalls or restarts, and
// that should cost no attempt. So silence counts as no only once it has lasted,
// and only while this node could have heard. If ctx ends first, the answer is yes.
func (j *Job) StillHeld(ctx context.Context) bool {
	conn, replies := j.q.conn, make(chan *nats.Msg, 2*askTimes)
	sub, err := conn.ChanSubscribe(conn.NewInbox(), replies)
	if err != nil {
		return true
	}
	defer unsubscribe(sub)
	ticker := time.NewTicker(askEvery)
	defer ticker.Stop()
	subject, question := nodeSubject(j.Last.Node, verbHolds), binary.AppendUvarint(nil, j.Last.Origin)
	asked := 0
	ask := func() {
		if asked++; conn.PublishRequest(subject, sub.Subject, question) != nil {
			asked = 0
		}
	}
	for ask(); ; {
		select {
		case <-ctx.Done():
			return true
		case reply := <-replies:
			if reply.Header.Get("Status") == "" { // else it is NATS, saying that nobody listens
				return len(reply.Data) > 0
			}
		case <-ticker.C:
			if asked == askTimes {
				return false
			}
			ask()
		}
	}
}

func (q *Queue) nudge(node string, origin uint64) {
	_ = q.conn.Publish(nodeSubject(node, verbRecheck), binary.AppendUvarint(nil, origin)) // the worker also checks by itself
}
