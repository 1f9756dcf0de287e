package service

import (
	"context"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func TestAGuardThatRunsOutOfTimeGivesNoVerdict(t *testing.T) {
	rules := must.Get(config.Parse([]byte("policies: {default: {block: [wipe]}, watched: {block: [wipe], monitor: true}}")))
	ctx, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	s, c := new(Service), Caller{rules: rules}

	_, jobErr := s.resolve(ctx, c, &jobs.Job{Language: "python", Code: "pass"}, nil)
	for _, err := range []error{jobErr, screenFile(ctx, rules.Policies["default"].Guard, "a", nil)} {
		if e := classify(err); e.Kind != Unavailable || e.RetryAfter == 0 {
			t.Errorf("got %v, want an error that invites another try", err)
		}
	}
	if _, err := s.resolve(ctx, c, &jobs.Job{Language: "python", Code: "pass", Policy: "watched"}, nil); err != nil {
		t.Errorf("a guard that only monitors refused a job: %v", err)
	}
}
