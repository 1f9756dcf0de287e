package cli

import (
	"crypto/ed25519"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// prunedTrail returns the one event that is left of a job, and its key.
func prunedTrail(t *testing.T, job string) (api.Trail, api.KeyList) {
	t.Helper()
	signer := audit.Signer{Node: "n", Role: audit.Worker, Key: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))}
	submitted := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	entry, err := signer.Sign(audit.Event{
		Type: audit.Finished, Index: 2, Job: job, Request: &audit.Request{Time: submitted}, Outcome: &audit.Outcome{Status: jobs.OK},
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return api.Trail{Events: []audit.Entry{entry}, PrunedBefore: submitted.Add(time.Hour)}, api.KeyList{Keys: []audit.Key{signer.Public()}}
}

func TestVerifyOnAServer(t *testing.T) {
	trail, keys := prunedTrail(t, "j")
	mux := http.NewServeMux()
	mux.Handle("/v1/audit/keys", inTurn(api.KeyList{}, keys)) // the node joins during the first command
	mux.Handle("/v1/jobs/{id}/audit", inTurn(trail))
	mux.Handle("/v1/jobs/{id}", inTurn(jobs.Result{ID: "j", Status: jobs.OK}))
	server := serving(t, mux)
	if got := mayfly(t.Context(), "", "audit", "--verify", "j", server); got.code != 0 || !strings.Contains(got.stdout, "1 sound (1 without first events") {
		t.Errorf("got %+v", got)
	}
	if got := mayfly(t.Context(), "", "audit", "--verify", "k", server); got.code != 1 || !strings.Contains(got.stdout, `job "k", event 2: foreign`) {
		t.Errorf("another job's trail: got %+v", got)
	}
}

func TestVerifyASavedTrail(t *testing.T) {
	trail, list := prunedTrail(t, hostile)
	event, _ := jsonLine(trail.Events[0])
	printed, _ := jsonLine(list)
	verify := func(trail, keys string, args ...string) ended {
		return mayfly(t.Context(), "", append([]string{"audit", "--verify", "--trail", write(t, "trail", trail), "--keys", write(t, "keys", keys)}, args...)...)
	}
	saved, keys := string(event), string(printed)
	if got := verify("\r\n"+strings.TrimSpace(saved), keys, "--pruned-before=2030-01-02T00:00:00Z"); got.code != 0 {
		t.Errorf("got %+v", got)
	}
	wantHarmless(t, verify(saved, keys).stdout)
	for want, got := range map[string]ended{
		"events 0 to 1 are missing": verify(saved, keys),
		"holds no event":            verify(saved, keys, "another"),
		"line 2 is not an event":    verify(saved+`{"approved":true,`+saved[1:], keys),
		"line 1 is over 1 MiB":      verify(strings.Repeat("x", maxEventBytes), keys),
		"lists no key":              verify(saved, "{}"),
		"revokd":                    verify(saved, strings.Replace(keys, `"node"`, `"revokd":true,"node"`, 1)),
		"key 1 needs":               verify(saved, strings.Replace(keys, "worker", "admin", 1)),
		"need --verify":             verify(saved, keys, "--verify=false"),
		"need the name of a file":   verify(saved, keys, "--keys="),
	} {
		if got.code != 1 || !strings.Contains(got.stdout+got.stderr, want) {
			t.Errorf("want %q, got %+v", want, got)
		}
	}
}
