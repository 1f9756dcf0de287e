package config

import (
	"strings"
	"testing"
)

func TestABadMockNamesItsLine(t *testing.T) {
	const start = "policies:\n  p:\n    mocks:\n      - host: a.test\n      - host: b.test\n        respond:\n          "
	for response, want := range map[string]string{
		"status: 42":         "line 7: policies.p.mocks.1.respond.status",
		"body_file: missing": "line 7: policies.p.mocks.1.respond.body_file",
		"json: .nan":         "line 7",
		"bodi: a":            "line 7",
	} {
		if _, err := Parse([]byte(start + response)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", response, err, want)
		}
	}
}
