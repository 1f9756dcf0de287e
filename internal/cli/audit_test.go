package cli

import (
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func TestAuditTablesAreHarmless(t *testing.T) {
	text := hostile + "\nforged"
	event := audit.Event{Type: audit.Submitted, Job: text, Session: text, Tenant: text, Node: text, Actor: text, Reason: text}
	event.Request = &audit.Request{Language: text, Policy: text, Stdin: text, Labels: map[string]string{text: text}}
	event.Outcome = &audit.Outcome{Signal: &text, Sandbox: jobs.Sandbox{ID: text, Image: text}}
	job := &jobs.Job{
		Code: text + strings.Repeat("\nx", shownLines), Stdin: text + "\xff" + strings.Repeat("é", shownRunes), Args: []string{text},
		Env: map[string]string{text: "secret"}, Files: []jobs.File{{Path: text}},
	}
	report := jobReport([]audit.Entry{{Event: event}}, job)
	for _, table := range []string{report, sessionRow(event)} {
		wantHarmless(t, table)
		if strings.Contains(table, "\nforged") || strings.Contains(table, "secret") {
			t.Errorf("got\n%s", table)
		}
	}
	if !strings.Contains(report, "and 2 more lines") || !strings.Contains(report, "é…") {
		t.Errorf("what was left out is not marked:\n%s", report)
	}
}
