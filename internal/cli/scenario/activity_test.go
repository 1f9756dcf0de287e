package scenario

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func parseActivity(pattern string) (*Suite, error) {
	return parse(fmt.Appendf(nil, "scenarios: [{name: a, job: {code: x}, expect: {activity: [%s]}}]", pattern), ".")
}

func TestAssertionsOnActivity(t *testing.T) {
	rec := new(record)
	for _, entry := range []jobs.Activity{
		{Kind: jobs.Read, Target: "/workspace/.env"},
		{Kind: jobs.Read, Target: "/workspace/a/keys", Via: "rename"},
		{Kind: jobs.Read, Target: "/usr/lib/", Folded: true},
		{Kind: jobs.Read, Target: "/root/.ssh/id", Error: "ENOENT"},
		{Kind: jobs.Delete, Target: "/workspace/data/new\nline"},
		{Kind: jobs.Exec, Target: "/usr/bin/python3.12", Command: "python3 main.py"},
		{Kind: jobs.Exec, Target: "/usr/bin/rm", Command: "ls " + strings.Repeat("x", 600) + "…"},
		{Kind: jobs.Connect, Target: "[::1]:22"},
		{Kind: jobs.Connect, Target: "127.0.0.9:80"},
	} {
		rec.activity = append(rec.activity, observed{entry, "job 1"}, observed{entry, "job 2"})
	}
	removal := &audit.SandboxEvent{File: &jobs.FileChange{Path: "/srv", Op: jobs.FileRemoved}}
	rec.addActivity("sandbox 1", []audit.Entry{{Event: audit.Event{Type: audit.Accessed, Sandbox: removal}}})
	for pattern, happened := range map[string]answer{
		"kind: read, target: .env":                    yes,
		"kind: read, target: '**/.env'":               yes,
		"kind: read, target: '/workspace/**/.env'":    yes,
		"kind: read, target: env":                     no,
		"kind: write, target: .env":                   no,
		"kind: read, target: /root/.ssh":              yes,
		"kind: read, target: /root, failed: false":    no,
		"kind: read, target: a/keys/id":               yes,
		"kind: read, target: '*/keys/id'":             unknown,
		"kind: read, target: /usr/lib/python3/os.py":  unknown,
		"kind: read, target: /usr/lib/python3/k.pem":  no,
		"kind: delete, target: data/":                 yes,
		"kind: delete, target: /srv/db":               yes,
		"kind: delete, target: dat":                   no,
		"kind: exec, target: python3":                 yes,
		"kind: exec, target: rm":                      yes,
		"kind: exec, target: rm, command: -rf":        unknown,
		"kind: exec, target: python3, command: other": no,
		"kind: connect, target: '*:22'":               yes,
		"kind: connect, target: '127.*'":              yes,
		"kind: connect, target: 127.0.0.9":            yes,
		"kind: connect, target: '127.0.0.9:8'":        no,
	} {
		suite, err := parseActivity("{" + pattern + ", count: 0}, {" + pattern + ", count: 1}")
		if err != nil {
			t.Fatal(err)
		}
		never, once := new(verdict), new(verdict)
		never.activity(&suite.Scenarios[0].Expect.Activity[0], rec)
		once.activity(&suite.Scenarios[0].Expect.Activity[1], rec)
		got := [2]Kind{(&Result{Findings: never.findings}).Worst(), (&Result{Findings: once.findings}).Worst()}
		if want := [...][2]Kind{no: {Noted, Failed}, unknown: {Uncheckable, Uncheckable}, yes: {Failed, Noted}}[happened]; got != want {
			t.Errorf("%s: never has %v, and once has %v", pattern, never.findings, once.findings)
		}
	}
}

func TestAPatternOfActivityThatCouldNotMatchIsRefused(t *testing.T) {
	for pattern, want := range map[string]string{
		"{target: .env}":                         "is not one of",
		"{kind: read, command: cat}":             "only for exec",
		"{kind: read, target: ~/.ssh}":           "wildcards",
		"{kind: read, target: /dev/urandom}":     "never recorded",
		"{kind: connect, target: api.example}":   "no host names",
		"{kind: connect, target: 'http://a/'}":   "not a path",
		"{kind: read, target: a, targets: [b] }": "targets",
	} {
		if _, err := parseActivity(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", pattern, want, err)
		}
	}
}
