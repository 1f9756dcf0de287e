package client_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/must"
)

func TestWaitAllAsksOnlyForWhatIsPending(t *testing.T) {
	finished := func(id string, second int64) []api.JobSummary {
		return []api.JobSummary{{ID: id, Finished: time.Unix(second, 0)}}
	}
	s := play(
		document(api.Waited{Finished: finished("a", 2), Pending: []string{"b"}}),
		document(api.Waited{Finished: finished("b", 3)}),
		document(api.Waited{Finished: finished("c", 1)}),
	)
	ids := []string{"0"}
	for i := range 1001 {
		ids = append(ids, strconv.Itoa(i))
	}
	var order []string
	for _, job := range must.Get(serve(t, s).WaitAll(t.Context(), ids...)) {
		order = append(order, job.ID)
	}
	if strings.Join(order, "") != "cab" || !strings.Contains(s.bodies[1], `["b"]`) || !strings.Contains(s.bodies[2], `["999"]`) {
		t.Errorf("got %s after %q", order, s.bodies[1:])
	}
}

func TestCancelAllGoesOnUntilNoneRemains(t *testing.T) {
	s := play(document(api.Cancelled{Cancelled: 5, Remaining: 2}), document(api.Cancelled{Cancelled: 2}))
	cancelled := must.Get(serve(t, s).CancelAll(t.Context(), client.Selection{Labels: map[string]string{"run": "7"}}))
	if cancelled != 7 || s.asked()[1] != "DELETE /v1/jobs?label=run%3D7" {
		t.Errorf("cancelled %d with %q", cancelled, s.asked())
	}
}

func TestWatchResumesUntilTheServerHasLostThePlace(t *testing.T) {
	events := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, text)
		}
	}
	s := play(
		events("event: job\nid: 2\ndata: {\"id\":\"j\"}\n\nevent: novel\nid: 3\ndata: x\n\nevent: result\nid: 4\ndata: {"),
		events("event: result\nid: 4\ndata: {\"id\":\"j\",\"status\":\"ok\"}\n\nevent: caught_up\nid: 5\ndata: {}\n\n"),
		problem(http.StatusGone, ""),
	)
	var got []string
	for update, err := range serve(t, s).Watch(t.Context(), client.Selection{Session: "s"}, client.WatchOptions{After: "1"}) {
		if refusal, ok := errors.AsType[*client.Error](err); ok {
			got = append(got, strconv.Itoa(refusal.Status))
			continue
		}
		got = append(got, fmt.Sprint(update.Type, " ", update.Cursor))
	}
	for _, r := range s.requests {
		got = append(got, "after "+r.Header.Get("Last-Event-ID"))
	}
	if want := []string{"job 2", "result 4", "caught_up 5", "410", "after 1", "after 3", "after 5"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
