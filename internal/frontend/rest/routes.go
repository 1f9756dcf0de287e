package rest

import (
	"context"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// route is one operation of the API. The router and the OpenAPI document are
// both made from it.
type route struct {
	method, path, id, summary string

	query   []parameter
	in, out reflect.Type // the bodies, where they are JSON
	public  bool         // needs no token
	trainer bool         // for clients that can send no header, and that retry only a 504
	// sandboxToken is for a public route whose handler checks a sandbox's own token, on every fleet.
	sandboxToken bool
	handle       func(*call) (any, error)
}

type parameter struct{ name, doc string }

// on returns a route whose answer has the type that its handler returns.
func on[Out any](pattern, id, summary string, handle func(*call) (Out, error), query ...parameter) route {
	method, path, _ := strings.Cut(pattern, " ")
	return route{
		method: method, path: path, id: id, summary: summary, query: query, out: reflect.TypeFor[Out](),
		handle: func(c *call) (any, error) { return handle(c) },
	}
}

// byID returns the handler of a call that takes only the job or the session in the path.
func byID[Out any](method func(context.Context, service.Caller, string) (Out, error)) func(*call) (Out, error) {
	return func(c *call) (Out, error) { return method(c.Context(), c.caller, c.id()) }
}

func (r route) withBody(body any) route {
	r.in = reflect.TypeOf(body)
	return r
}

func (r route) withoutToken() route {
	r.public = true
	return r
}

func (r route) forTrainers() route {
	r.trainer = true
	return r
}

func (s *server) routes() []route {
	wait := parameter{"wait", "How long to wait for a final result, such as 30s. At most 300s."}
	cursor := parameter{"cursor", "The next of the page before."}
	limit := parameter{"limit", "The most on a page: 100 by default, and at most 1000."}
	snapshot := parameter{"snapshot", "One that the session has or had; its latest when left out."}
	runCode := func(pattern, id string, query ...parameter) route {
		query = append(query, parameter{"session", "Scope of quotas and audit."}, parameter{"policy", "The operator's policy to run under."})
		return on(pattern, id, "Run code, as SandboxFusion does", s.runCode, query...).withBody(api.RunCode{}).forTrainers()
	}
	document := sync.OnceValue(func() any { return describe(s.routes()) })
	return append([]route{
		on("POST /v1/jobs", "submitJob", "Submit a job", s.submitJob, wait).withBody(jobs.Job{}),
		on("POST /v1/batch", "submitBatch", "Submit many jobs, and stream their results", s.submitBatch, wait).withBody(jobLines{}),
		on("GET /v1/jobs", "listJobs", "List jobs", s.listJobs, filterAnd(cursor, limit)...),
		on("DELETE /v1/jobs", "cancelJobs", "Cancel the jobs of a session or a label", s.cancelJobs, ofSession, withLabel),
		on("POST /v1/wait", "waitForJobs", "Wait for the first or all of many jobs", s.waitForJobs, wait).withBody(api.Wait{}),
		on("GET /v1/events", "getEvents", "Stream the statuses and results of many jobs", s.getEvents, ofSession, withLabel,
			parameter{"from", "now leaves out what has already happened."}),
		on("GET /v1/usage", "getUsage", "Add up jobs and their CPU time", s.getUsage,
			filterAnd(parameter{"by", "session, or label:NAME, for a sum of each."})...),
		on("GET /v1/jobs/{id}", "getJob", "Get a job's result so far", s.getJob, wait),
		on("GET /v1/jobs/{id}/events", "getJobEvents", "Stream a job's status and output", s.getJobEvents),
		on("DELETE /v1/jobs/{id}", "cancelJob", "Cancel a job", byID(s.service.Cancel)),
		on("POST /v1/jobs/{id}/approve", "approveJob", "Let a held job run", s.approveJob).withBody(api.Decision{}),
		on("POST /v1/jobs/{id}/reject", "rejectJob", "End a held job as blocked", s.rejectJob).withBody(api.Decision{}),
		on("GET /v1/jobs/{id}/files/{path...}", "getJobFile", "Get a file of a job's result", s.getJobFile),
		on("GET /v1/jobs/{id}/delivery", "getJobDelivery", "Get what has become of a job's callback", byID(s.service.Delivery)),
		on("GET /v1/jobs/{id}/request", "getJobRequest", "Get a job as it was accepted", byID(s.service.Request)),
		on("GET /v1/jobs/{id}/fixtures", "getJobFixtures", "Get the fixtures that a job was given", byID(s.service.JobFixtures)),
		on("GET /v1/jobs/{id}/audit", "getJobAudit", "Get a job's audit trail", byID(s.service.JobAudit)),
		on("POST /v1/test-sets", "putTestSet", "Store test cases for many jobs", s.putTestSet).withBody(api.TestSet{}),
		on("GET /v1/sessions", "listSessions", "List sessions with their quotas", s.listSessions, cursor, limit),
		on("GET /v1/sessions/{id}", "getSession", "Get a session's quota used and left", byID(s.service.Session)),
		on("GET /v1/sessions/{id}/audit", "getSessionAudit", "Get the audit trails of a session's jobs", s.getSessionAudit, cursor),
		on("GET /v1/sessions/{id}/export", "exportSession", "Download a session as one file that verifies offline", s.exportSession),
		on("PUT /v1/sessions/{id}/fixtures", "putFixtures", "Give a session mocks, files and variables", s.putFixtures).withBody(policy.Fixtures{}),
		on("GET /v1/sessions/{id}/fixtures", "getFixtures", "Get a session's fixtures", byID(s.service.Fixtures)),
		on("DELETE /v1/sessions/{id}/fixtures", "deleteFixtures", "Remove a session's fixtures", byID(s.service.DeleteFixtures)),
		on("GET /v1/sessions/{id}/workspace", "getWorkspace", "List a session's files", s.getWorkspace, snapshot),
		on("POST /v1/sessions/{id}/workspace", "forkWorkspace", "Give a session a snapshot of another", s.forkWorkspace).withBody(api.Fork{}),
		on("DELETE /v1/sessions/{id}/workspace", "deleteWorkspace", "Remove all of a session's files", byID(s.service.DeleteWorkspace)),
		on("GET /v1/sessions/{id}/snapshots", "listSnapshots", "List the states that a session's files have had", byID(s.service.Snapshots)),
		on("GET /v1/sessions/{id}/archive", "getArchive", "Download a session's files as a tar archive", s.getArchive, snapshot,
			parameter{"since", "Another. Leaves out the entries that have the same content there."}),
		on("GET /v1/sessions/{id}/files/{path...}", "getFile", "Download a session's file", s.getFile, snapshot),
		on("PUT /v1/sessions/{id}/files/{path...}", "putFile", "Upload a file to a session", s.putFile,
			parameter{"policy", "Whose guardrails and quota apply; that of the session's latest job when left out."},
			parameter{"replaces", "The SHA-256, in hex, that the file must have now. With any other it is a 409."},
			parameter{"mode", "Permissions in octal. When left out, those of the file that it replaces, or 0644."}).withBody(rawBody{}),
		on("DELETE /v1/sessions/{id}/files/{path...}", "deleteFile", "Remove a session's file, link or folder", s.deleteFile),
		on("GET /v1/audit/keys", "listAuditKeys", "List the keys that sign audit events", s.listAuditKeys),
		on("GET /v1/policy", "getPolicy", "Get what a job can do under a policy", s.getPolicy,
			parameter{"name", "The policy; the caller's default when left out."}, parameter{"session", "Adds the hosts that this session's fixtures mock."}),
		on("POST /mcp", "mcp", "The Model Context Protocol, over streamable HTTP", s.serveMCP,
			parameter{"session", "Whose workspace the tools use; a new one for each connection when left out."}, parameter{"policy", "The operator's policy to run under."}),
		on("GET /v1/caller", "getCaller", "Get the token's name, tenant and role", getCaller),
		on("GET /v1/stats", "getStats", "Get the tenant's queue depth, throughput and latency over time", s.getStats,
			parameter{"window", "How far back, from 1m to 24h; 15m when left out."}),
		on("GET /v1/workers", "listWorkers", "List the live workers", s.listWorkers),
		on("GET /v1/services", "getServices", "Get whether NATS and Redis answer", s.getServices),
		runCode("POST /run_code", "runCode", parameter{"token", "In place of the Authorization header."}),
		runCode("POST /t/{token}/run_code", "runCodeWithToken"),
		on("GET /v1/ping", "ping", "Is the process alive, as SandboxFusion says it", pong).withoutToken(),
		on("GET /t/{token}/v1/ping", "pingWithToken", "Is the process alive, as SandboxFusion says it", pong).withoutToken(),
		on("GET /healthz", "health", "Is the process alive", healthy).withoutToken(),
		on("GET /readyz", "ready", "Can a job be accepted", s.ready).withoutToken(),
		on("GET /metrics", "metrics", "Prometheus metrics", s.getMetrics).withoutToken(),
		on("GET /openapi.json", "openapi", "This document", func(*call) (any, error) { return document(), nil }).withoutToken(),
	}, append(s.sandboxRoutes(cursor, limit), s.accessRoutes()...)...)
}

func (s *server) router() *http.ServeMux {
	mux := http.NewServeMux()
	allowed := map[string][]string{}
	for _, route := range s.routes() {
		mux.Handle(route.method+" "+route.path, s.serve(route))
		allowed[route.path] = append(allowed[route.path], route.method)
	}
	for path, methods := range allowed {
		mux.Handle(path, s.serve(route{public: true, handle: func(c *call) (any, error) {
			c.writer.Header().Set("Allow", strings.Join(methods, ", "))
			return nil, problem.New(http.StatusMethodNotAllowed, "this route takes %s", strings.Join(methods, " or "))
		}}))
	}
	mux.Handle("/", s.serve(route{public: true, handle: noRoute}))
	return mux
}

// checkQuery refuses a parameter that the route would otherwise ignore, such as
// a misspelt filter.
func (r route) checkQuery(request *http.Request) error {
	if request.URL.RawQuery == "" || r.public {
		return nil
	}
	query, err := url.ParseQuery(request.URL.RawQuery)
	if err != nil {
		err = problem.New(http.StatusBadRequest, "query: %v", err)
	}
	for name := range query {
		if !slices.ContainsFunc(r.query, func(p parameter) bool { return p.name == name }) {
			err = jobs.Invalid(name, "is not a parameter of this route")
		}
	}
	if err != nil && r.trainer { // what is at fault may be a token
		return problem.New(http.StatusBadRequest, "query: takes only token, session and policy, each percent-encoded")
	}
	return err
}
