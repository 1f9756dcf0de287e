package dispatcher_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
	"github.com/mayfly-fleet/mayfly/tracing/export"
)

// verdicts is what the verification of an export reports.
type verdicts []string

func (v *verdicts) Trail(trail []audit.Entry, findings []audit.Finding) error {
	*v = append(*v, fmt.Sprint(trail[0].Job, " from ", trail[0].Index))
	return v.Session(findings)
}

func (v *verdicts) Session(findings []audit.Finding) error {
	for _, finding := range findings {
		*v = append(*v, finding.String())
	}
	return nil
}

func TestAChainThatTheRetentionHasCutStillVerifies(t *testing.T) {
	p, ctx := newPipeline(t), t.Context()
	p.add("gone", "s", "x", jobs.Queued)
	must.Do(t, p.load("gone").Cancel(ctx, "tester"))
	p.add("cut", "s", "x", jobs.Queued)
	p.add("whole", "s", "x", jobs.Held)
	must.Do(t, p.load("cut").Cancel(ctx, "tester"), p.q.Log.Trim(ctx, p.load("whole").Last.Seq))

	response := p.send("GET", p.two+"/v1/sessions/s/export", "", "")
	defer response.Body.Close()
	var got verdicts
	must.Get(export.Verify(response.Body, nil, &got))
	same(t, fmt.Sprint(got), "[whole from 0 cut from 1]")
}

func TestAStreamGoesOnPastOutputThatIsGone(t *testing.T) {
	p, ctx := newPipeline(t), t.Context()
	p.add("large", "s", "x", jobs.Queued)
	job := p.load("large")
	must.Do(t, job.Start(ctx, ""), job.Finish(ctx, &jobs.Result{Status: jobs.OK, Stdout: strings.Repeat("x", 100_000)}))
	p.add("next", "s", "x", jobs.Queued)
	must.Do(t, p.q.Stream(store.LogStream).Purge(ctx, "", job.Last.Seq)) // which takes its chunks
	next := p.follow(p.one+"/v1/events?session=s", "")
	for _, want := range []string{"job large ok", "job next queued"} {
		_, event := next()
		same(t, event, want)
	}
}
