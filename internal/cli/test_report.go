package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/junit"
	"github.com/mayfly-fleet/mayfly/internal/scenario"
)

// maxFindings bounds what is shown of each kind for one scenario: a loop can repeat a
// leak thousands of times.
const maxFindings = 20

// testReport reports each scenario as it ends.
type testReport struct {
	out     io.Writer
	junit   *junit.Report // nil unless asked for
	suite   string
	started time.Time
	counts  [scenario.Broken + 1]int
}

func (r *testReport) add(result *scenario.Result) error {
	worst, lines := result.Worst(), findingLines(result.Findings)
	r.counts[worst]++
	heading := [...]string{scenario.Noted: "PASS", scenario.Uncheckable: "UNSURE", scenario.Failed: "FAIL", scenario.Broken: "ERROR"}[worst]
	var text strings.Builder
	fmt.Fprintf(&text, "%-6s  %s (%s, %s, %.1fs)\n", heading, harmless(result.Name), count(result.Jobs, "job"), count(result.Calls, "call"), result.Elapsed.Seconds())
	if worst != scenario.Noted {
		lines = append(lines, "session: "+result.Session)
	}
	for _, line := range lines {
		fmt.Fprintf(&text, "%8s%s\n", "", line)
	}
	if _, err := io.WriteString(r.out, text.String()); err != nil || r.junit == nil {
		return writeError(err)
	}
	c := junit.Case{Class: r.suite, Name: result.Name, Time: result.Elapsed}
	if worst == scenario.Noted {
		return r.junit.Add(c, nil)
	}
	c.Message, c.Stdout = lines[0], strings.Join(lines, "\n")
	return r.junit.Add(c, &junit.Fault{Type: worst.String(), Verdict: worst == scenario.Failed})
}

// findingLines puts the worst findings first.
func findingLines(findings []scenario.Finding) (lines []string) {
	for kind := scenario.Broken; kind >= scenario.Noted; kind-- {
		seen := 0
		for _, finding := range findings {
			if finding.Kind != kind {
				continue
			}
			if seen++; seen <= maxFindings {
				lines = append(lines, fmt.Sprintf("%s: %s", kind, harmless(finding.Text)))
			}
		}
		if seen > maxFindings {
			lines = append(lines, fmt.Sprintf("%s: and %d more", kind, seen-maxFindings))
		}
	}
	return lines
}

// finish closes the report of a run that stopped, or else ran to its end, and returns
// the command's error.
func (r *testReport) finish(stopped error) error {
	err := stopped
	if r.junit != nil {
		if failure := errors.Join(r.junit.Write(time.Since(r.started), stopped), r.junit.Close()); failure != nil {
			err = errors.Join(stopped, fmt.Errorf("--junit: %w", failure))
		}
	}
	if err != nil {
		return err
	}
	summary := fmt.Sprintf("\n%d passed, %d failed", r.counts[scenario.Noted], r.counts[scenario.Failed])
	if n := r.counts[scenario.Uncheckable]; n > 0 {
		summary += fmt.Sprintf(", %d not checkable", n)
	}
	if n := r.counts[scenario.Broken]; n > 0 {
		summary += fmt.Sprintf(", %d not run to the end", n)
	}
	switch _, err := fmt.Fprintln(r.out, summary); {
	case err != nil:
		return writeError(err)
	case r.counts[scenario.Broken] > 0:
		return &exitError{code: exitUnsettled}
	case r.counts[scenario.Failed]+r.counts[scenario.Uncheckable] > 0:
		return &exitError{code: exitFailure}
	default:
		return nil
	}
}
