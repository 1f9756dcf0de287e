package integration

import (
	"context"
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// otlpCollector receives spans on loopback, over both HTTP and gRPC.
type otlpCollector struct {
	collectorpb.UnimplementedTraceServiceServer
	url string

	mu    sync.Mutex
	spans []otlpSpan
}

// otlpSpan is a span as it arrived. Its attributes include its resource's.
type otlpSpan struct {
	*tracepb.Span
	attributes              map[string]string
	protocol, authorization string
}

func newOTLPCollector(t *testing.T) *otlpCollector {
	t.Helper()
	c, rpc := new(otlpCollector), grpc.NewServer()
	collectorpb.RegisterTraceServiceServer(rpc, c)
	mux := http.NewServeMux()
	mux.Handle("POST /opentelemetry.proto.collector.trace.v1.TraceService/Export", rpc)
	mux.HandleFunc("POST /v1/traces", func(w http.ResponseWriter, r *http.Request) {
		request := new(collectorpb.ExportTraceServiceRequest)
		body, err := io.ReadAll(r.Body)
		if err != nil || proto.Unmarshal(body, request) != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		c.add(request, "http/protobuf", r.Header.Get("Authorization"))
	})
	server := httptest.NewUnstartedServer(mux)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

func (c *otlpCollector) Export(ctx context.Context, request *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	c.add(request, "grpc", strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ","))
	return new(collectorpb.ExportTraceServiceResponse), nil
}

func (c *otlpCollector) add(request *collectorpb.ExportTraceServiceRequest, protocol, authorization string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range request.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				attributes := map[string]string{}
				for _, pair := range append(span.GetAttributes(), resource.GetResource().GetAttributes()...) {
					attributes[pair.GetKey()] = pair.GetValue().GetStringValue()
					if number, ok := pair.GetValue().GetValue().(*commonpb.AnyValue_IntValue); ok {
						attributes[pair.GetKey()] = strconv.FormatInt(number.IntValue, 10)
					}
				}
				c.spans = append(c.spans, otlpSpan{span, attributes, protocol, authorization})
			}
		}
	}
}

// trace returns the spans of one trace.
func (c *otlpCollector) trace(id string) (spans []otlpSpan) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, span := range c.spans {
		if hex.EncodeToString(span.GetTraceId()) == id {
			spans = append(spans, span)
		}
	}
	return spans
}

func (c *otlpCollector) all() (spans []*tracepb.Span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, span := range c.spans {
		spans = append(spans, span.Span)
	}
	return spans
}
