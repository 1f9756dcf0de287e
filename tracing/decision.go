package tracing

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Decision adds a span to a job's trace if event records an [audit.Decision]. It
// lasts from the submission to the event, which for an approval is the time held.
func (t *Tracer) Decision(ctx context.Context, event *audit.Event) {
	decision, request := event.Decision(), event.Request
	if decision == "" {
		return
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": request.TraceParent, "tracestate": request.TraceState})
	_, span := t.start(ctx, "guard "+string(decision), trace.WithTimestamp(request.Time))
	span.identify(event)
	span.span.SetAttributes(
		attribute.String("mayfly.decision", string(decision)),
		attribute.String("mayfly.policy", request.Policy),
		attribute.String("mayfly.rule", request.Guard.Rule),
	)
	if event.Actor != "" {
		span.span.SetAttributes(attribute.String("mayfly.actor", event.Actor))
	}
	span.span.End(trace.WithTimestamp(event.Time))
}
