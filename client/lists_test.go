package client_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func jobPage(next string, ids ...string) http.HandlerFunc {
	list := api.JobList{Next: next}
	for _, id := range ids {
		list.Jobs = append(list.Jobs, api.JobSummary{ID: id})
	}
	return document(list)
}

func TestJobsFollowsPagesUpToTheLimit(t *testing.T) {
	s := play(jobPage("9", "a"), jobPage("5"), jobPage("2", "b", "c"))
	var ids []string
	for job, err := range serve(t, s).Jobs(t.Context(), client.Filter{Session: "a&b", Status: jobs.OK, Labels: map[string]string{"k": "v=w"}, Limit: 3}) {
		if err != nil {
			t.Fatal(err)
		}
		ids = append(ids, job.ID)
	}
	want := []string{
		"GET /v1/jobs?label=k%3Dv%3Dw&limit=3&session=a%26b&status=ok",
		"GET /v1/jobs?cursor=9&label=k%3Dv%3Dw&limit=2&session=a%26b&status=ok",
		"GET /v1/jobs?cursor=5&label=k%3Dv%3Dw&limit=2&session=a%26b&status=ok",
	}
	if !slices.Equal(ids, []string{"a", "b", "c"}) || !slices.Equal(s.asked(), want) {
		t.Errorf("got %q from %q", ids, s.asked())
	}
}

func TestJobsEndsWhenTheCursorStands(t *testing.T) {
	var last error
	for _, err := range serve(t, play(jobPage("9"))).Jobs(t.Context(), client.Filter{}) {
		last = err
	}
	if last == nil {
		t.Error("the list passed for complete")
	}
}
