package embedded_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestABackendThatCannotRecordRefusesByName(t *testing.T) {
	t.Parallel()
	f := start(t, configured(t, "policies: {watched: {record: true}}"))
	for _, job := range []string{`{"code": "x", "record": true}`, `{"code": "x", "policy": "watched"}`} {
		if got := f.do(http.MethodPost, "/v1/jobs", job); got.status != http.StatusUnprocessableEntity || !strings.Contains(got.body, "--backend gvisor") {
			t.Errorf("%s: got %d %s", job, got.status, got.body)
		}
	}
}
