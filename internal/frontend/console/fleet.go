package console

import (
	"cmp"
	"net/http"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
)

// maxWorkers bounds the rows of the table of workers.
const maxWorkers = 1000

type fleetPage struct {
	*api.Stats
	Span  string
	Spans []string
	Since string // the start of the window, for the list's filter

	Charts   []chart
	Workers  []api.Worker
	Unlisted int // workers
	Slots    int // of those that are ready
}

func (v *visit) fleet() error {
	p := fleetPage{Span: cmp.Or(v.URL.Query().Get("window"), "5m"), Spans: []string{"1m", "5m", "1h", "24h"}}
	window, _ := time.ParseDuration(p.Span) // a malformed one is zero, which is refused
	stats, err := v.Service.Stats(v.Context(), v.caller, window)
	if err != nil {
		return err
	}
	p.Stats, p.Since = stats, stats.Window.Start.Format(localTime)
	list := v.Service.Workers(v.caller)
	for _, worker := range list.Workers {
		if worker.State == "ready" {
			p.Slots += worker.Slots
		}
	}
	p.Charts = charts(p.Steps)
	p.Workers, p.Unlisted = head(list.Workers, maxWorkers)
	return v.render(http.StatusOK, "fleet", "Fleet", p)
}

// charts draws whole jobs, as the list counts them. A mean or a rate over a long step would round a burst to nothing.
func charts(steps []api.Period) []chart {
	step := span(steps[0].End.Sub(steps[0].Start).Milliseconds())
	return []chart{
		draw("Queue depth", "the most jobs in each "+step, steps, decimal,
			series{"queued or held", "first", func(p api.Period) (float64, bool) { return float64(p.PeakWaiting), true }},
			series{"running", "second", func(p api.Period) (float64, bool) { return float64(p.PeakRunning), true }}),
		draw("Throughput", "jobs in each "+step, steps, decimal,
			series{"finished", "first", func(p api.Period) (float64, bool) { return float64(p.Finished), true }},
			series{"not ok", "alarm", func(p api.Period) (float64, bool) { return float64(p.Finished - p.OK), true }}),
		draw("Latency", "submission to result", steps, func(ms float64) string { return span(int64(ms)) },
			series{"median", "first", func(p api.Period) (float64, bool) { return float64(p.LatencyP50MS), p.Finished > 0 }},
			series{"p95", "second", func(p api.Period) (float64, bool) { return float64(p.LatencyP95MS), p.Finished > 0 }}),
	}
}

// head returns the first n items, and how many that leaves out.
func head[T any](items []T, n int) (first []T, omitted int) {
	n = min(n, len(items))
	return items[:n], len(items) - n
}
