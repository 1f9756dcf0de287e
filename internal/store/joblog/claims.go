package joblog

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/mayfly-fleet/mayfly/internal/store"
)

// Claims is a worker's knowledge of the jobs that it runs, by their origin.
type Claims interface {
	// Holds reports whether the job is being run here.
	Holds(origin uint64) bool
	// Recheck says that the claim on the job may have ended. It must not block.
	Recheck(origin uint64)
	// Output returns up to [MaxPiece] bytes of each stream that follow from, in whole
	// characters. While the run is here and has none, it waits until ctx ends.
	Output(ctx context.Context, origin uint64, from Position) Pieces
	// Printed is Output that never waits, and reads what had been written when it was last
	// asked from the start. Of a job with test cases, that is the latest case's output.
	Printed(origin uint64, from Position) Pieces
	// Halt stops a recorded run that is about to be cancelled, and waits until its record of
	// activity is stored, since nothing can follow a result.
	Halt(ctx context.Context, origin uint64, run int64)
}

const (
	verbHolds   = "holds"
	verbRecheck = "recheck"
	verbOutput  = "output"
)

// AnswerFor lets other nodes ask about this worker's claims until stop is called.
func (l *Log) AnswerFor(ctx context.Context, claims Claims) (stop func(), err error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	holds, output := nodeSubject(l.conn.Signer.Node, verbHolds), nodeSubject(l.conn.Signer.Node, verbOutput)
	questions := semaphore.NewWeighted(maxQuestions)
	sub, err := l.conn.NATS.Subscribe(nodeSubject(l.conn.Signer.Node, "*"), func(msg *nats.Msg) {
		origin, _ := binary.Uvarint(msg.Data)
		switch {
		case msg.Subject == output:
			if questions.TryAcquire(1) {
				go func() {
					defer questions.Release(1)
					answerOutput(ctx, claims, msg)
				}()
			}
		case msg.Subject != holds:
			claims.Recheck(origin)
		case claims.Holds(origin):
			_ = msg.Respond(msg.Data) // silence counts as no
		default:
			_ = msg.Respond(nil)
		}
	})
	if err != nil {
		cancel()
		return nil, fmt.Errorf("listen for questions: %w", err)
	}
	return func() {
		_ = sub.Unsubscribe() // fails only if the connection is closed
		cancel()
		_ = questions.Acquire(context.WithoutCancel(ctx), maxQuestions) // waits for those under way
	}, nil
}

// A worker gets askTimes chances to answer, which together outlast its wait to
// reconnect several times over.
const askEvery, askTimes = 250 * time.Millisecond, 6

// StillHeld asks the worker that claimed a running job whether it is still at
// it. Tickets are also delivered again when NATS itself stalls or restarts, and
// that should cost no attempt. So silence counts as no only once it has lasted,
// and only while this node could have heard. If ctx ends first, the answer is yes.
func (j *Job) StillHeld(ctx context.Context) bool {
	conn, replies := j.log.conn.NATS, make(chan *nats.Msg, 2*askTimes)
	sub, err := conn.ChanSubscribe(conn.NewInbox(), replies)
	if err != nil {
		return true
	}
	defer func() { _ = sub.Unsubscribe() }()
	ticker := time.NewTicker(askEvery)
	defer ticker.Stop()
	subject, question := nodeSubject(j.Last.Node, verbHolds), binary.AppendUvarint(nil, j.Last.Origin)
	asked := 0
	ask := func() {
		asked++
		if conn.PublishRequest(subject, sub.Subject, question) != nil {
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

func (l *Log) nudge(node string, origin uint64) {
	_ = l.conn.NATS.Publish(nodeSubject(node, verbRecheck), binary.AppendUvarint(nil, origin)) // the worker also checks by itself
}

func nodeSubject(node, verb string) string { return store.NodePrefix + store.Token(node) + "." + verb }
