package tracing_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/tracing"
)

func TestBadSettingsAreRefusedWithoutTheirSecrets(t *testing.T) {
	for _, tc := range []struct{ name, value, want string }{
		{"OTEL_EXPORTER_OTLP_HEADERS", "a=b,Authorization: Basic secret==", "OTLP_HEADERS: header 2"},
		{"OTEL_EXPORTER_OTLP_HEADERS", "secret", "OTLP_HEADERS: header 1"},
		{"OTEL_EXPORTER_OTLP_TRACES_HEADERS", "a=secret%", "TRACES_HEADERS: header 1"},
		{"OTEL_EXPORTER_OTLP_ENDPOINT", "localhost:4318", "OTLP_ENDPOINT"},
		{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://me:secret@127.0.0.1:port", "TRACES_ENDPOINT"},
		{"OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "http/protobuf and grpc"},
		{"OTEL_TRACES_EXPORTER", "zipkin", "otlp and none"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Setenv("OTEL_TRACES_EXPORTER", "otlp")
			t.Setenv(tc.name, tc.value)
			_, err := tracing.New(t.Context(), tracing.Config{Logger: slog.New(slog.DiscardHandler)})
			if err == nil {
				t.Fatal("it was accepted")
			}
			if message := err.Error(); !strings.Contains(message, tc.want) || strings.Contains(message, "secret") {
				t.Errorf("got %q", message)
			}
		})
	}
}
