package integration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// typeScriptDocuments are what the TypeScript client sends and gets. It also has the types of their fields.
var typeScriptDocuments = []any{
	jobs.Job{}, jobs.Result{}, jobs.Entry{}, policy.Fixtures{}, audit.Entry{}, audit.Key{},
	api.AttachedFixtures{}, api.BatchAnswer{}, api.Caller{}, api.Cancelled{}, api.Decision{}, api.Delivery{}, api.Fork{},
	api.NewSandbox{}, api.Output{}, api.Policy{}, api.Progress{}, api.SandboxList{}, api.SandboxUpdate{}, api.Services{},
	api.Session{}, api.SessionSummary{}, api.Snapshots{}, api.Stats{}, api.StoredTestSet{}, api.UsageReport{}, api.Wait{},
	api.Waited{}, api.Worker{}, api.Workspace{},
}

// typeScriptNames renames the types whose own name another type, or a class of the client, has.
var typeScriptNames = map[string]string{
	"jobs.Sandbox": "SandboxIdentity", "jobs.Entry": "SandboxEntry", "api.Sandbox": "SandboxInfo", "api.Session": "SessionQuota",
	"policy.Response": "MockResponse", "audit.Key": "Key",
}

// TestDocsGeneratedTypeScript fails if the TypeScript client's types differ from the server's.
func TestDocsGeneratedTypeScript(t *testing.T) {
	const file = "clients/typescript/src/api.ts"
	module := typeScriptModule{t, map[string]reflect.Type{}, map[string]string{}}
	for _, document := range typeScriptDocuments {
		module.typeOf(reflect.TypeOf(document))
	}
	var want strings.Builder
	want.WriteString("// The documents of the HTTP API. Generated from the code by: " + updateCommand + "\n\n")
	want.WriteString("export type Status = " + union(jobs.Statuses()) + ";\n")
	for _, name := range slices.Sorted(maps.Keys(module.bodies)) {
		fmt.Fprintf(&want, "\nexport interface %s {\n%s}\n", name, module.bodies[name])
	}
	if *updateDocs {
		must.Do(t, os.WriteFile("../"+file, []byte(want.String()), 0o644))
	} else if repositoryFile(file) != want.String() {
		t.Errorf("%s is stale; run: %s", file, updateCommand)
	}
}

// typeScriptModule collects interfaces by name.
type typeScriptModule struct {
	t      *testing.T
	types  map[string]reflect.Type
	bodies map[string]string
}

func (m typeScriptModule) typeOf(of reflect.Type) string {
	switch of {
	case reflect.TypeFor[jobs.Status]():
		return "Status"
	case reflect.TypeFor[time.Time](), reflect.TypeFor[[]byte]():
		return "string"
	case reflect.TypeFor[json.RawMessage](), reflect.TypeFor[policy.JSON]():
		return "unknown"
	}
	switch of.Kind() {
	case reflect.Pointer:
		return m.typeOf(of.Elem())
	case reflect.Slice:
		return m.typeOf(of.Elem()) + "[]"
	case reflect.Map:
		return "Record<string, " + m.typeOf(of.Elem()) + ">"
	case reflect.Struct:
		return m.declare(of)
	case reflect.String:
		return "string"
	case reflect.Bool:
		return "boolean"
	default:
		return "number"
	}
}

func (m typeScriptModule) declare(of reflect.Type) (name string) {
	name = of.Name()
	if strings.HasPrefix(of.String(), "audit.") {
		name = "Audit" + name
	}
	name = cmp.Or(typeScriptNames[of.String()], name)
	if known, ok := m.types[name]; !ok {
		m.types[name] = of
		m.bodies[name] = m.fields(of)
	} else if known != of {
		m.t.Errorf("%v and %v are both %s: add one to typeScriptNames", known, of, name)
	}
	return name
}

func (m typeScriptModule) fields(of reflect.Type) string {
	var body strings.Builder
	for field := range of.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" {
			body.WriteString(m.fields(field.Type))
		}
		if name == "" || name == "-" {
			continue
		}
		kind := m.typeOf(field.Type)
		if enum := field.Tag.Get("enum"); enum != "" && kind == "string" {
			kind = union(strings.Split(enum, ","))
		}
		if strings.Contains(options, "omit") || field.Tag.Get("required") == "false" {
			name += "?"
		} else if field.Type.Kind() == reflect.Pointer {
			kind += " | null"
		}
		if doc := field.Tag.Get("doc"); doc != "" {
			fmt.Fprintf(&body, "  /** %s */\n", strings.ReplaceAll(doc, "*/", `*\/`))
		}
		fmt.Fprintf(&body, "  %s: %s;\n", name, kind)
	}
	return body.String()
}

func union[S ~string](values []S) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = fmt.Sprintf("%q", value)
	}
	return strings.Join(quoted, " | ")
}
