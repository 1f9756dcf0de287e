package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// Config configures a [Tracer]. The exporter and the sampler are set by the
// standard OTEL_* variables.
type Config struct {
	Service string // unless OTEL_SERVICE_NAME names another
	Node    string
	Content bool // put code and output into spans
	Logger  *slog.Logger
}

// Tracer records the way of a job as one trace.
type Tracer struct {
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer
	content  bool
}

// New returns a tracer. Unless the environment names an OTLP endpoint or
// exporter it records nothing and sends nothing, but jobs still get trace ids.
func New(ctx context.Context, cfg Config) (*Tracer, error) {
	exporter, err := newExporter(ctx)
	if err != nil {
		return nil, fmt.Errorf("set up tracing: %w", err)
	}
	options := []sdktrace.TracerProviderOption{sdktrace.WithSampler(sdktrace.NeverSample())}
	if exporter != nil {
		self, err := resource.New(ctx,
			resource.WithAttributes(attribute.String("service.name", cfg.Service), attribute.String("service.instance.id", cfg.Node)),
			resource.WithTelemetrySDK(), resource.WithFromEnv())
		if err != nil {
			return nil, fmt.Errorf("set up tracing: %w", err)
		}
		otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { cfg.Logger.Warn("cannot export spans", "error", err) }))
		options = []sdktrace.TracerProviderOption{sdktrace.WithResource(self), sdktrace.WithBatcher(exporter)}
	}
	provider := sdktrace.NewTracerProvider(options...)
	return &Tracer{provider, provider.Tracer("github.com/mayfly-fleet/mayfly"), cfg.Content}, nil
}

// newExporter returns nil if the environment asks for none.
func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	kind := os.Getenv("OTEL_TRACES_EXPORTER")
	endpoint := cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT"))
	switch {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), kind == "none", kind == "" && endpoint == "":
		return nil, nil
	case kind != "" && kind != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q, and only otlp and none are supported", kind)
	}
	if err := checkEnvironment(); err != nil {
		return nil, err
	}
	switch protocol := cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), os.Getenv("OTEL_EXPORTER_OTLP_PROTOCOL")); protocol {
	case "", "http/protobuf":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("the OTLP protocol is %q, and only http/protobuf and grpc are supported", protocol)
	}
}

// Close sends the spans that are left, for a few seconds at most.
func (t *Tracer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
}
