// Package bench measures Mayfly beside what people would use without it. Both are
// measured in one run on one machine, so their ratio means more than either figure.
package bench

import (
	"context"
	"fmt"
	"io"
	"text/tabwriter"
)

// Metric is what a scenario measures, by its unit.
type Metric string

// Less is better for Latency, and more for Throughput.
const (
	Latency    Metric = "ms"
	Throughput Metric = "jobs/s"
)

// Scenario is one kind of work, done by Mayfly and by a baseline.
type Scenario struct {
	Name         string
	Metric       Metric
	BaselineName string
	// Target is the worst acceptable ratio of Mayfly's figure to the baseline's.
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
	BaselineName string  `json:"baseline_name"`
	Baseline     Figure  `json:"baseline"`
	Ratio        float64 `json:"ratio"`
	Target       float64 `json:"target"`
	Met          bool    `json:"met"`
}

// Compare measures Mayfly and then the baseline.
func (s Scenario) Compare(ctx context.Context) (c Comparison, err error) {
	c = Comparison{Name: s.Name, Metric: s.Metric, BaselineName: s.BaselineName, Target: s.Target}
	if c.Mayfly, err = s.Mayfly(ctx); err != nil {
		return c, fmt.Errorf("%s: %w", s.Name, err)
	}
	if c.Baseline, err = s.Baseline(ctx); err != nil {
		return c, fmt.Errorf("%s, with %s: %w", s.Name, s.BaselineName, err)
	}
	c.Ratio = c.Mayfly.Value / c.Baseline.Value
	c.Met = c.Ratio >= c.Target
	if s.Metric == Latency {
		c.Met = c.Ratio <= c.Target
	}
	return c, nil
}

// Report is a whole run.
type Report struct {
	Backend     string       `json:"backend"`
	Runtime     string       `json:"runtime"`
	Image       string       `json:"image"`
	CPUs        float64      `json:"cpus"`
	Parallel    int          `json:"parallel"`
	Comparisons []Comparison `json:"scenarios"`
}

// WriteTable writes the comparisons for people to read.
func (r *Report) WriteTable(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SCENARIO\tRUNS\tMAYFLY\tBASELINE\tRATIO\tTARGET")
	for _, c := range r.Comparisons {
		bound, verdict := "at least", "missed"
		if c.Metric == Latency {
			bound = "at most"
		}
		if c.Met {
			verdict = "met"
		}
		fmt.Fprintf(table, "%s\t%d\t%.1f %s\t%.1f %s (%s)\t%.3f\t%s %g: %s\n", c.Name, c.Mayfly.Runs,
			c.Mayfly.Value, c.Metric, c.Baseline.Value, c.Metric, c.BaselineName, c.Ratio, bound, c.Target, verdict)
	}
	return table.Flush()
}
