package joblog

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// printing is a worker whose program has printed stdout.
type printing struct {
	stdout []byte
	asked  func()
}

func (printing) Holds(uint64) bool                               { return true }
func (printing) Recheck(uint64)                                  {}
func (printing) Output(context.Context, uint64, Position) Pieces { return Pieces{} }

func (printing) Halt(context.Context, uint64, int64) {}

func (p printing) Printed(_ uint64, from Position) Pieces {
	p.asked()
	rest := p.stdout[from.Offsets[0]:]
	return Pieces{rest[:min(len(rest), MaxPiece)]}
}

// startJob returns a running job, as its worker and as the dispatcher see it.
func startJob(t *testing.T, d, worker *Log, limit int64) (running, seen *Job) {
	t.Helper()
	request := &audit.Request{Time: time.Now(), MaxAttempts: 1, Limits: jobs.Limits{OutputBytes: limit}}
	key := must.Get(d.Submit(t.Context(), must.Get(NewSubmission("t", "tester", &jobs.Job{ID: "j", Session: "s"}, request)))).Last.Key()
	running = must.Get(worker.Load(t.Context(), key))
	must.Do(t, running.Start(t.Context(), ""))
	return running, must.Get(d.Load(t.Context(), key))
}

func TestCancellingAProgramThatMakesCallsStoresItsOutputOnce(t *testing.T) {
	const limit = 4 * MaxPiece
	d, a, _ := fleet(t, store.Layout{})
	running, job := startJob(t, d, a, limit)
	worker := printing{bytes.Repeat([]byte("x"), 2*limit), func() {
		if err := running.RecordCall(t.Context(), jobs.Call{}); err != nil {
			t.Error(err)
		}
	}}
	defer must.Get(a.AnswerFor(t.Context(), worker))()
	must.Do(t, a.conn.NATS.Flush())

	must.Do(t, job.Cancel(t.Context(), "ada"))
	result := must.Get(job.Result(t.Context()))
	if len(result.Stdout) != limit || !result.StdoutTruncated || result.Reason != "cancelled by ada" {
		t.Errorf("%s, with %d bytes", result.Reason, len(result.Stdout))
	}
	if stored := must.Get(d.stream.Info(t.Context())).State.Bytes; stored >= 2*limit {
		t.Errorf("the log holds %d bytes", stored)
	}
}

func TestAJobIsCancelledThoughItsWorkerIsGone(t *testing.T) {
	d, a, _ := fleet(t, store.Layout{})
	_, job := startJob(t, d, a, 100)
	must.Do(t, job.Cancel(t.Context(), "ada"))
	if result := job.Summary(); result.Status != jobs.Cancelled || !strings.Contains(result.Reason, "output could not be read") {
		t.Errorf("got %+v", result)
	}
}
