package dispatcher

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/mayfly-fleet/mayfly/internal/dispatcher/scheduler"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// metrics are taken from the log, so each dispatcher reports the whole fleet and
// workers need not be scraped. No label holds a tenant's text.
type metrics struct {
	registry *prometheus.Registry

	finished, retries, sandboxes, calls *prometheus.CounterVec
	decisions                           *prometheus.CounterVec
	submitted                           prometheus.Counter
	queued, ran, latency                prometheus.Histogram
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	seconds := func(name, help string) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 2.5, 17)})
	}
	m := &metrics{
		registry:  registry,
		submitted: counter("mayfly_jobs_submitted_total", "Jobs accepted.").WithLabelValues(),
		finished:  counter("mayfly_jobs_finished_total", "Final results.", "status"),
		retries:   counter("mayfly_retries_total", "Attempts after which the job waited again.", "cause"),
		sandboxes: counter("mayfly_sandboxes_total", "Jobs by whether the pool had a sandbox ready.", "pool"),
		calls:     counter("mayfly_calls_total", "Connections and requests that programs made through the proxy.", "decision"),
		decisions: counter("mayfly_guard_decisions_total", "What policies' patterns and approvers made of jobs.", "decision"),
		queued:    seconds("mayfly_job_queued_seconds", "Time from submission to the last attempt."),
		ran:       seconds("mayfly_job_run_seconds", "Wall time of programs."),
		latency:   seconds("mayfly_job_latency_seconds", "Time from submission to the final result."),
	}
	// A series that starts at zero shows its first increase.
	for _, status := range jobs.Statuses() {
		if status.Final() {
			m.finished.WithLabelValues(string(status))
		}
	}
	for _, decision := range jobs.Decisions() {
		m.calls.WithLabelValues(string(decision))
	}
	for _, decision := range audit.Decisions() {
		m.decisions.WithLabelValues(string(decision))
	}
	m.retries.WithLabelValues(string(audit.Faulted))
	m.retries.WithLabelValues(string(audit.Interrupted))
	m.sandboxes.WithLabelValues("hit")
	m.sandboxes.WithLabelValues("miss")
	return m
}

func (m *metrics) observe(record *joblog.Record) {
	if decision := record.Decision(); decision != "" {
		m.decisions.WithLabelValues(string(decision)).Inc()
	}
	switch record.Type {
	case audit.Submitted:
		m.submitted.Inc()
	case audit.Called:
		if record.Call != nil && slices.Contains(jobs.Decisions(), record.Call.Decision) {
			m.calls.WithLabelValues(string(record.Call.Decision)).Inc()
		}
	case audit.Faulted, audit.Interrupted:
		m.retries.WithLabelValues(string(record.Type)).Inc()
	case audit.Finished:
		outcome := record.Outcome
		if slices.Contains(jobs.Statuses(), outcome.Status) {
			m.finished.WithLabelValues(string(outcome.Status)).Inc()
		}
		m.latency.Observe(max(0, record.Time.Sub(record.Request.Time).Seconds()))
		if outcome.Sandbox.ID == "" {
			return
		}
		m.queued.Observe(float64(outcome.Usage.QueuedMS) / 1000)
		m.ran.Observe(float64(outcome.Usage.WallMS) / 1000)
		pool := "miss"
		if outcome.Sandbox.Warm {
			pool = "hit"
		}
		m.sandboxes.WithLabelValues(pool).Inc()
	}
}

// gauges reads the scheduler's view at each scrape.
type gauges struct{ view *scheduler.Scheduler }

var (
	kindLabels   = []string{"language", "isolation", "priority"}
	depthGauge   = prometheus.NewDesc("mayfly_queue_depth", "Jobs that wait.", kindLabels, nil)
	ageGauge     = prometheus.NewDesc("mayfly_queue_oldest_seconds", "Age of the oldest job that waits.", kindLabels, nil)
	runningGauge = prometheus.NewDesc("mayfly_jobs_running", "Jobs that a worker has claimed.", kindLabels, nil)
	heldGauge    = prometheus.NewDesc("mayfly_jobs_held", "Jobs that wait for approval.", kindLabels, nil)
	workersGauge = prometheus.NewDesc("mayfly_workers", "Live workers.", []string{"state"}, nil)
	slotsGauge   = prometheus.NewDesc("mayfly_slots", "Slots of ready workers.", nil, nil)
	warmGauge    = prometheus.NewDesc("mayfly_warm_sandboxes", "Sandboxes that are ready.", nil, nil)
	liveGauge    = prometheus.NewDesc("mayfly_live_sandboxes", "Live sandboxes that have not ended.", []string{"state"}, nil)
	storageGauge = prometheus.NewDesc("mayfly_storage_bytes", "The job store: used, reserved for results, and the limit of both.", []string{"kind"}, nil)
	leaderGauge  = prometheus.NewDesc("mayfly_leader", "1 on the dispatcher that releases jobs.", nil, nil)
)

// Describe sends nothing, which makes this an unchecked collector.
func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	depths := g.view.Depths()
	usual := scheduler.Kind{Language: jobs.DefaultLanguage, Isolation: jobs.Container, Priority: jobs.Interactive}
	if _, present := depths[usual]; !present { // so that an empty queue sums to zero, not to nothing
		depths[usual] = scheduler.Depth{}
	}
	for kind, depth := range depths {
		labels := []string{kind.Language, string(kind.Isolation), string(kind.Priority)}
		var age time.Duration
		if depth.Queued > 0 {
			age = max(0, time.Since(depth.Oldest))
		}
		set(depthGauge, float64(depth.Queued), labels...)
		set(runningGauge, float64(depth.Running), labels...)
		set(heldGauge, float64(depth.Held), labels...)
		set(ageGauge, age.Seconds(), labels...)
	}

	states, slots, warm := map[string]float64{"ready": 0, "draining": 0, "unhealthy": 0}, 0, 0
	for _, node := range g.view.Workers() {
		states[service.WorkerState(node.Worker)]++
		warm += node.Worker.Warm
		if node.Worker.Ready() {
			slots += node.Worker.Slots
		}
	}
	for state, count := range states {
		set(workersGauge, count, state)
	}
	set(slotsGauge, float64(slots))
	set(warmGauge, float64(warm))

	live := map[jobs.SandboxState]float64{jobs.SandboxRunning: 0, jobs.SandboxPaused: 0, jobs.SandboxLost: 0}
	for _, box := range g.view.Sandboxes().Open() {
		live[box.State]++
	}
	for state, count := range live {
		set(liveGauge, count, string(state))
	}

	space := g.view.Space()
	set(storageGauge, float64(space.Used), "used")
	set(storageGauge, float64(space.Reserved), "reserved")
	set(storageGauge, float64(space.Limit), "limit")
	var leads float64
	if g.view.Leads() {
		leads = 1
	}
	set(leaderGauge, leads)
}
