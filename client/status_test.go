package client_test

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func TestSession(t *testing.T) {
	s := play(document(api.Session{ID: "a/b", Quota: map[string]api.Meter{"jobs": {Used: 2, Left: new(int64(3))}}}))
	got, err := serve(t, s).Session(t.Context(), "a/b")
	if err != nil || got.Quota["jobs"].Used != 2 || *got.Quota["jobs"].Left != 3 || !slices.Equal(s.asked(), []string{"GET /v1/sessions/a%2Fb"}) {
		t.Errorf("got %+v (%v) from %q", got, err, s.asked())
	}
}

func TestReadyAsksOnce(t *testing.T) {
	c := serve(t, play(problem(http.StatusServiceUnavailable, "1"), document(api.Health{Status: "ready"})))
	if e, ok := errors.AsType[*client.Error](c.Ready(t.Context())); !ok || e.Status != http.StatusServiceUnavailable {
		t.Errorf("got %v, want the 503", e)
	}
	if err := c.Ready(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestRetryAfterIsWaitedOut(t *testing.T) {
	c, began := serve(t, play(problem(http.StatusTooManyRequests, "1"), result(jobs.OK))), time.Now()
	if _, err := c.Run(t.Context(), hello); err != nil || time.Since(began) < time.Second {
		t.Errorf("got %v after %v", err, time.Since(began))
	}
}
