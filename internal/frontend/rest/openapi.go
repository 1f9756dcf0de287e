package rest

import (
	"encoding/json"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// describe generates the OpenAPI document from the routes and their types.
func describe(routes []route) *huma.OpenAPI {
	schemas := huma.NewMapRegistry("#/components/schemas/", schemaName)
	schemas.RegisterTypeAlias(reflect.TypeFor[policy.JSON](), reflect.TypeFor[json.RawMessage]())
	doc := &huma.OpenAPI{
		OpenAPI: "3.1.0",
		Info:    &huma.Info{Title: "Mayfly", Version: "1", Description: "Runs untrusted code, each job in a sandbox of its own."},
		Components: &huma.Components{
			Schemas:         schemas,
			SecuritySchemes: map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}},
		},
	}
	for _, route := range routes {
		doc.AddOperation(route.operation(schemas))
	}
	return doc
}

// schemaName is a type's own name, unless another package's type could have that.
func schemaName(t reflect.Type, hint string) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch t {
	case reflect.TypeFor[audit.Entry](), reflect.TypeFor[audit.Checker]():
		return "Audit" + t.Name()
	case reflect.TypeFor[api.Sandbox]():
		return "LiveSandbox"
	case reflect.TypeFor[jobs.Entry]():
		return "SandboxEntry"
	default:
		return huma.DefaultSchemaNamer(t, hint)
	}
}

func isEventStream(t reflect.Type) bool {
	return t == reflect.TypeFor[*eventStream]() || t == reflect.TypeFor[*changeStream]()
}

// eventsSchema describes a stream as an array, since OpenAPI 3.1 has no other way.
func eventsSchema(schemas huma.Registry, stream reflect.Type) *huma.Schema {
	event := func(data any, names ...any) *huma.Schema {
		return &huma.Schema{Type: huma.TypeObject, Required: []string{"event", "id", "data"}, Properties: map[string]*huma.Schema{
			"event": {Type: huma.TypeString, Enum: names},
			"id":    {Type: huma.TypeString},
			"data":  schemas.Schema(reflect.TypeOf(data), true, ""),
		}}
	}
	if stream == reflect.TypeFor[*changeStream]() {
		return &huma.Schema{Type: huma.TypeArray, Description: "Server-sent events, without end.", Items: &huma.Schema{OneOf: []*huma.Schema{
			event(api.JobSummary{}, api.EventJob), event(jobs.Result{}, api.EventResult), event(map[string]string{}, api.EventCaughtUp),
		}}}
	}
	return &huma.Schema{Type: huma.TypeArray, Description: "Server-sent events. The result is the last.", Items: &huma.Schema{OneOf: []*huma.Schema{
		event(api.Progress{}, api.EventStatus), event(api.Output{}, api.EventStdout, api.EventStderr), event(jobs.Result{}, api.EventResult),
	}}}
}

func (r route) operation(schemas huma.Registry) *huma.Operation {
	content := func(mediaType string, t reflect.Type) map[string]*huma.MediaType {
		if isEventStream(t) {
			return map[string]*huma.MediaType{"text/event-stream": {Schema: eventsSchema(schemas, t)}}
		}
		if t == reflect.TypeFor[*batchStream]() {
			t = reflect.TypeFor[[]api.BatchAnswer]()
		}
		if t == reflect.TypeFor[jobLines]() || t == reflect.TypeFor[[]api.BatchAnswer]() { // an item a line
			mediaType = api.BatchMediaType
		}
		if t.Kind() == reflect.Interface { // not a document of ours
			return nil
		}
		return map[string]*huma.MediaType{mediaType: {Schema: schemas.Schema(t, true, "")}}
	}
	text := &huma.Schema{Type: huma.TypeString}
	op := &huma.Operation{
		Method: r.method, Path: strings.ReplaceAll(r.path, "...}", "}"), OperationID: r.id, Summary: r.summary,
		Responses: map[string]*huma.Response{
			"200": {Description: "OK", Content: content("application/json", r.out)},
			"default": {
				Description: "A problem. 429 and 503 carry Retry-After when waiting would help.",
				Content:     content("application/problem+json", reflect.TypeFor[api.Problem]()),
			},
		},
	}
	if r.in == reflect.TypeFor[rawBody]() {
		op.RequestBody = &huma.RequestBody{Content: map[string]*huma.MediaType{"application/octet-stream": {}}}
	} else if r.in != nil {
		op.RequestBody = &huma.RequestBody{Required: r.in != reflect.TypeFor[api.Decision](), Content: content("application/json", r.in)}
	}
	if r.in == reflect.TypeFor[jobs.Job]() {
		op.Responses["202"] = &huma.Response{Description: "Stored, and not final yet", Content: content("application/json", r.out)}
	}
	if isEventStream(r.out) {
		op.Parameters = append(op.Parameters, &huma.Param{Name: "Last-Event-ID", In: "header", Description: "Go on after this event.", Schema: text})
	}
	if r.out == reflect.TypeFor[*eventStream]() {
		op.Responses["204"] = &huma.Response{Description: "Last-Event-ID is that of the result"}
	}
	if r.trainer {
		op.Responses["504"] = &huma.Response{Description: "No verdict, through overload or a fault of the fleet. Try again.", Content: op.Responses["default"].Content}
	}
	for _, name := range []string{"id", "token", "path", "watch"} {
		if strings.Contains(op.Path, "{"+name+"}") {
			op.Parameters = append(op.Parameters, &huma.Param{Name: name, In: "path", Required: true, Schema: text})
		}
	}
	for _, p := range r.query {
		op.Parameters = append(op.Parameters, &huma.Param{Name: p.name, In: "query", Description: p.doc, Schema: text})
	}
	if !r.public {
		op.Security = []map[string][]string{{"token": {}}, {}}
	}
	return op
}
