// Package bench measures Mayfly beside what people would use without it. Both are
// measured in one run on one machine, so their ratio means more than either figure.
package bench

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
)

// Metric is what a scenario measures, by its unit.
type Metric string

// More is better for Throughput, and less for the others.
const (
	Latency    Metric = "ms"
	Memory     Metric = "MiB"
	Throughput Metric = "jobs/s"
)

// Scenario is one kind of work, done by Mayfly and by a baseline.
type Scenario struct {
	Name         string
	Metric       Metric
	BaselineName string
	// Target is the worst acceptable ratio of Mayfly's figure to the baseline's, or
	// with no baseline the worst acceptable figure. Zero is none.
	Target           float64
	Mayfly, Baseline Measure
}

// Measure does some work and returns a figure. It fails if any output is wrong.
type Measure func(context.Context) (Figure, error)

// Figure is a measurement, and the number of runs behind it.
type Figure struct {
	Value float64 `json:"value"`
	Runs  int     `json:"runs"`
}

// Comparison is the outcome of a [Scenario].
type Comparison struct {
	Name         string  `json:"name"`
	Metric       Metric  `json:"unit"`
	Mayfly       Figure  `json:"mayfly"`
	BaselineName string  `json:"baseline_name,omitzero"`
	Baseline     Figure  `json:"baseline,omitzero"`
	Ratio        float64 `json:"ratio,omitzero"`
	Target       float64 `json:"target,omitzero"`
	Missed       bool    `json:"missed"`
}

// Compare measures Mayfly and then the baseline.
func (s Scenario) Compare(ctx context.Context) (c Comparison, err error) {
	c = Comparison{Name: s.Name, Metric: s.Metric, BaselineName: s.BaselineName, Target: s.Target}
	if c.Mayfly, err = s.Mayfly(ctx); err != nil {
		return c, fmt.Errorf("%s: %w", s.Name, err)
	}
	judged := c.Mayfly.Value
	if s.Baseline != nil {
		if c.Baseline, err = s.Baseline(ctx); err != nil {
			return c, fmt.Errorf("%s, with %s: %w", s.Name, s.BaselineName, err)
		}
		c.Ratio = c.Mayfly.Value / c.Baseline.Value
		judged = c.Ratio
	}
	if c.Missed = judged < c.Target; s.Metric != Throughput {
		c.Missed = c.Target > 0 && judged > c.Target
	}
	return c, nil
}

// Report is a whole run.
type Report struct {
	// Setup says what was measured on what, such as the interpreter's path.
	Setup       map[string]string `json:"setup"`
	Comparisons []Comparison      `json:"scenarios"`
}

// WriteTable writes the report for people to read.
func (r *Report) WriteTable(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, name := range slices.Sorted(maps.Keys(r.Setup)) {
		fmt.Fprintf(table, "%s: %s\n", name, r.Setup[name])
	}
	fmt.Fprintln(table, "\nSCENARIO\tRUNS\tMAYFLY\tBASELINE\tRATIO\tTARGET")
	for _, c := range r.Comparisons {
		baseline, ratio := "", ""
		if c.BaselineName != "" {
			baseline, ratio = fmt.Sprintf("%.4g %s (%s)", c.Baseline.Value, c.Metric, c.BaselineName), fmt.Sprintf("%.3g", c.Ratio)
		}
		fmt.Fprintf(table, "%s\t%d\t%.4g %s\t%s\t%s\t%s\n", c.Name, c.Mayfly.Runs, c.Mayfly.Value, c.Metric, baseline, ratio, c.verdict())
	}
	return table.Flush()
}

func (c Comparison) verdict() string {
	if c.Target == 0 {
		return "none"
	}
	bound, verdict := "at most", "met"
	if c.Metric == Throughput {
		bound = "at least"
	}
	if c.Missed {
		verdict = "missed"
	}
	return fmt.Sprintf("%s %g: %s", bound, c.Target, verdict)
}
