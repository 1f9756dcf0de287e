package integration

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// liveBox is a live sandbox as its owner uses it.
type liveBox struct {
	*testing.T
	client *client.Client
	id     string
}

func newLiveBox(t *testing.T, c *client.Client, spec api.NewSandbox) liveBox {
	t.Helper()
	spec.Limits.TimeoutMS = patience.Milliseconds()
	created, err := c.CreateSandbox(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	return liveBox{t, c, created.ID}
}

func (b liveBox) job(script string) *jobs.Job {
	return &jobs.Job{Sandbox: b.id, Language: "bash", Code: script}
}

// prints runs a script that must succeed with an output.
func (b liveBox) prints(script, want string) *jobs.Result {
	b.Helper()
	return agent{b.T, b.client}.prints(b.job(script), want)
}

// start returns the id of a script's job once that has printed something.
func (b liveBox) start(script string) string {
	b.Helper()
	id := must.Get(b.client.Submit(b.Context(), b.job(script))).ID
	for event, err := range b.client.Events(b.Context(), id) {
		if must.Get(event, err).Output.Text != "" {
			return id
		}
	}
	b.Fatalf("the job ended without output: %+v", must.Get(b.client.Get(b.Context(), id)))
	return ""
}

// ends checks how a job ends, and that its trail is sound.
func (b liveBox) ends(id string, status jobs.Status, reason string) {
	b.Helper()
	if result := must.Get(b.client.Wait(b.Context(), id)); result.Status != status || !strings.Contains(result.Reason, reason) {
		b.Errorf("the job is %s (%s), want %s (%s)", result.Status, result.Reason, status, reason)
	}
	b.verify(must.Get(b.client.Audit(b.Context(), id)))
}

func (b liveBox) verify(trail []audit.Entry) {
	b.Helper()
	if findings := audit.Verify(trail, must.Get(b.client.AuditKeys(b.Context())), time.Time{}); len(findings) > 0 {
		b.Errorf("the trail is not sound: %v", findings)
	}
}

func (b liveBox) get() *api.Sandbox { return must.Get(b.client.Sandbox(b.Context(), b.id)) }

// becomes waits for a state, and checks its reason.
func (b liveBox) becomes(state jobs.SandboxState, reason string) {
	b.Helper()
	var now *api.Sandbox
	must.Eventually(b.T, "the sandbox is "+string(state), func() bool {
		now = b.get()
		return now.State == state
	})
	if !strings.Contains(now.Reason, reason) {
		b.Errorf("the sandbox is %s because %q, want %q", state, now.Reason, reason)
	}
}

func (b liveBox) fork(count int) (copies []liveBox) {
	b.Helper()
	for _, made := range must.Get(b.client.ForkSandbox(b.Context(), b.id, api.SandboxFork{Count: count})) {
		copies = append(copies, liveBox{b.T, b.client, made.ID})
	}
	return copies
}

// trail returns the sandbox's own trail, which must be sound.
func (b liveBox) trail() []audit.Entry {
	b.Helper()
	trail := must.Get(b.client.SandboxTrail(b.Context(), b.id)).Events
	b.verify(trail)
	return trail
}

// wentThrough checks the changes in the sandbox's trail.
func (b liveBox) wentThrough(want string) {
	b.Helper()
	var types []string
	for _, event := range b.trail() {
		if event.Sandbox.Standing != nil {
			types = append(types, string(event.Type))
		}
	}
	if got := strings.Join(types, " "); got != want {
		b.Errorf("the sandbox went through %q, want %q", got, want)
	}
}

// isRefused checks that an error is the server's answer with a status.
func isRefused(t *testing.T, err error, status int, detail string) {
	t.Helper()
	if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.Status != status || !strings.Contains(refusal.Error(), detail) {
		t.Errorf("got %v, want %s with %q", err, http.StatusText(status), detail)
	}
}

func errorOf[T any](_ T, err error) error { return err }
