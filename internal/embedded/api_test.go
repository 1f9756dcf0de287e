package embedded_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/embedded"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func TestTheLifeOfAJob(t *testing.T) {
	t.Parallel()
	f := start(t, embedded.Config{})
	const trace = "0af7651916cd43dd8448eb211c80319c"
	job := `{"id": "a/b", "code": "hold", "stdin": "hi", "labels": {"k": "<v>"}}`
	accepted := f.do("POST", "/v1/jobs", job, "traceparent", "00-"+trace+"-b7ad6b7169203331-01").expect(t, 202, `"status":"queued"`)
	equal(t, "Location", accepted.header.Get("Location"), "/v1/jobs/a%2Fb")

	attempt := f.Next(t)
	equal(t, "limits", attempt.Job.Limits, jobs.DefaultLimits())
	f.get("/v1/jobs/a%2Fb?wait=1ms").expect(t, 200, `"status":"running","exit_code":null,"signal":null`)
	attempt.End(nil)

	result := f.ends("a/b", jobs.OK, 1)
	equal(t, "result", fmt.Sprint(result.Stdout, result.Session, result.TraceID, result.Labels), "hidefault"+trace+"map[k:<v>]")
	f.post(job).expect(t, 200, `"stdout":"hi"`)
	f.post(`{"id": "a/b", "code": "other"}`).expect(t, 409, "id:")
	f.post(`{"id": "a/b", "code": "hold", "session": "other"}`).expect(t, 409, "id:")
	f.do("DELETE", "/v1/jobs/a%2Fb", "").expect(t, 200, `"status":"ok"`)
	equal(t, "jobs counted", f.used("default", "jobs")+f.used("other", "jobs"), 1)

	trail := must.Get(f.client.Audit(t.Context(), "a/b"))
	equal(t, "trail", f.trail("a/b"), "submitted started finished")
	equal(t, "actor", trail[0].Actor, "anonymous from 127.0.0.1")
	equal(t, "code digest", trail[0].Request.Code, audit.Digest([]byte(hold)))
	equal(t, "sandbox", trail[2].Outcome.Sandbox, result.Sandbox)
	equal(t, "stored input", must.Get(f.client.Request(t.Context(), "a/b")).Stdin, "hi")
}

func TestBadRequestsQueueNothing(t *testing.T) {
	t.Parallel()
	f := start(t, embedded.Config{})
	for job, want := range map[string]string{
		`{"code": `:                                       "invalid JSON",
		`{"code": "x", "timeout": 1}`:                     `"field":"timeout"`,
		`{"code": "(module)", "language": "wasm"}`:        "main.wasm in base64",
		`{"code": "x", "language": "cobol"}`:              "choose from bash, c, cpp, csharp, go, java, javascript,",
		`{"code": "x", "probe": true, "stdin": "y"}`:      `"field":"probe"`,
		`{"code": "x", "policy": "lax"}`:                  `"field":"policy"`,
		`{"code": "x", "isolation": "vm"}`:                `"field":"isolation"`,
		`{"code": "x", "limits": {"pids": 513}}`:          `"field":"limits.pids"`,
		`{"code": "x", "limits": {"cpus": 3}}`:            `"field":"limits.cpus"`,
		`{"code": "x", "limits": {"memory_mb": 2000}}`:    `"field":"limits.memory_mb"`,
		`{"code": "x", "files": [{"path": "a/../../b"}]}`: `"field":"files[0].path"`,
	} {
		f.post(job).expect(t, 422, want)
	}
	job := `{"code": "x"}`
	f.post(`{"code": "`+strings.Repeat("x", jobs.MaxRequestBytes)+`"}`).expect(t, 413, "body:")
	f.do("POST", "/v1/jobs?wait=30", job).expect(t, 422, `"field":"wait"`)
	f.do("POST", "/v1/jobs?wiat=30s", job).expect(t, 422, `"field":"wiat"`)
	f.do("PUT", "/v1/jobs", job).expect(t, 405, "POST or GET")
	f.get("/v2").expect(t, 404, "openapi")
	f.get("/v1/jobs/unknown").expect(t, 404, "no such job")
	f.get("/v1/jobs/unknown/audit").expect(t, 404, "no such job")
	f.get("/v1/jobs/"+strings.Repeat("x", 200)).expect(t, 422, `"field":"id"`)

	// What a web page could send.
	f.do("POST", "/v1/jobs", job, "Content-Type", "text/plain").expect(t, 415, "Content-Type")
	f.do("POST", "/v1/jobs", job, "Content-Type", "application/x-www-form-urlencoded").expect(t, 415, "Content-Type")
	f.do("POST", "/v1/jobs", job, "Origin", "http://page.example").expect(t, 403, "Origin")
	f.do("POST", "/v1/jobs", job, "Origin", "null").expect(t, 403, "Origin")
	f.do("POST", "/v1/jobs", job, "Host", "localhost.page.example").expect(t, 403, "Host")
	f.do("GET", "/metrics", "", "Host", "page.example:7070").expect(t, 403, "Host")
	f.do("GET", "/v1/jobs", "", "Sec-Fetch-Site", "cross-site").expect(t, 403, "web pages")

	f.do("GET", "/v1/jobs", "", "Host", "[::1]:7070").expect(t, 200, `{"jobs":[]}`)
	equal(t, "jobs counted", f.used("default", "jobs"), 0)
}

func TestWithoutTokensOnlyLoopbackIsOpened(t *testing.T) {
	t.Parallel()
	if _, err := embedded.Start(t.Context(), embedded.Config{Listen: "0.0.0.0:0"}); err == nil || !strings.Contains(err.Error(), "add tenants with tokens") {
		t.Errorf("got %v", err)
	}
}

func TestJobsAndResultsLargerThanAMessage(t *testing.T) {
	t.Parallel()
	f := start(t, embedded.Config{})
	text := strings.Repeat("\x01é", 1<<20)
	result := f.run(jobs.Job{Code: "x", Stdin: text, Limits: jobs.Limits{OutputBytes: 4 << 20}})
	if result.Stdout != text {
		t.Errorf("%d bytes came back as %d", len(text), len(result.Stdout))
	}
}

func TestListsArePagedAndFiltered(t *testing.T) {
	t.Parallel()
	f := start(t, embedded.Config{})
	var finished []string
	for i := range 400 { // more records than one window, and than one page of a trail
		finished = append(finished, f.run(jobs.Job{Code: "x", Session: "s.*", Labels: map[string]string{"n": fmt.Sprint(i % 100)}}).ID)
	}
	slices.Reverse(finished)
	running := f.submit(jobs.Job{Code: hold})
	f.Next(t)
	list := func(query string) (ids []string) {
		for cursor := ""; ; {
			page := decode[api.JobList](f.get("/v1/jobs?"+query+"&cursor="+cursor).expect(t, 200, ""))
			for _, job := range page.Jobs {
				ids = append(ids, job.ID)
			}
			if cursor = page.Next; cursor == "" {
				return ids
			}
		}
	}
	must.Eventually(t, "the job is listed as running", func() bool { return len(list("status=running")) == 1 })
	for query, want := range map[string][]string{
		"limit=171":                         slices.Concat([]string{running}, finished),
		"session=" + url.QueryEscape("s.*"): finished,
		"status=ok&label=n=99":              {finished[0], finished[100], finished[200], finished[300]},
		"status=failed":                     nil,
		"session=s.x":                       nil,
	} {
		if got := list(query); !slices.Equal(got, want) {
			t.Errorf("%s: got %d jobs, want %d in order", query, len(got), len(want))
		}
	}
	f.get("/v1/jobs?status=done").expect(t, 422, `"field":"status"`)

	events := 0
	for _, err := range f.client.SessionAudit(t.Context(), "s.*") {
		if events++; err != nil {
			t.Fatal(err)
		}
	}
	equal(t, "events of the session", events, 3*len(finished))
}

func TestTheAPIDescribesItself(t *testing.T) {
	t.Parallel()
	f := start(t, embedded.Config{})
	type schema struct {
		Required   []string
		Properties map[string]any
	}
	doc := decode[struct {
		Paths      map[string]map[string]any
		Components struct{ Schemas map[string]schema }
	}](f.get("/openapi.json"))
	equal(t, "required of a job", fmt.Sprint(doc.Components.Schemas["Job"].Required), "[code]")
	equal(t, "operations on a job", len(doc.Paths["/v1/jobs/{id}"]), 2)

	id := f.run(jobs.Job{Code: "x", StdinBase64: []byte{0xff}}).ID
	for field := range decode[map[string]any](f.get("/v1/jobs/" + id)) {
		if doc.Components.Schemas["Result"].Properties[field] == nil {
			t.Errorf("a result has %s, and its schema has not", field)
		}
	}
	lacking := map[string]string{ // what a plain job and its session do not have
		"/v1/jobs/{id}/delivery": "no callback", "/v1/jobs/{id}/files/{path}": "no such file", "/v1/jobs/{id}/fixtures": "no fixtures",
		"/v1/sessions/{id}/files/{path}": "no file", "/v1/sessions/{id}/fixtures": "no fixtures", "/v1/sessions/{id}/export": "no jobs",
	}
	for path, operations := range doc.Paths {
		if operations["get"] == nil || path == "/v1/events" { // which has no end
			continue
		}
		if strings.HasPrefix(path, "/v1/sandboxes/") {
			lacking[path] = "no such sandbox"
		}
		if answer := f.get(strings.Replace(path, "{id}", id, 1)); lacking[path] != "" {
			answer.expect(t, 404, lacking[path])
		} else {
			answer.expect(t, 200, "")
		}
	}
}

func TestMetricsFollowTheJobs(t *testing.T) {
	t.Parallel()
	f := start(t, embedded.Config{})
	f.run(jobs.Job{Code: "x"})
	for range 5 {
		f.submit(jobs.Job{Code: hold, Priority: jobs.Batch})
	}
	f.Next(t).End(errSandbox)
	for _, line := range []string{
		`mayfly_jobs_submitted_total 6`, `mayfly_jobs_finished_total{status="ok"} 1`, `mayfly_retries_total{cause="faulted"} 1`,
		`mayfly_queue_depth{isolation="container",language="python",priority="batch"} 3`,
		`mayfly_jobs_running{isolation="container",language="python",priority="batch"} 2`,
		`mayfly_sandboxes_total{pool="miss"} 1`, `mayfly_job_latency_seconds_count 1`, `mayfly_slots 2`, `mayfly_leader 1`,
	} {
		must.Eventually(t, line, func() bool { return strings.Contains(f.get("/metrics").body, "\n"+line+"\n") })
	}
}

func TestTheTrailSaysThatAProbeTookThePlaceOfTheCode(t *testing.T) {
	t.Parallel()
	f := start(t, configured(t, ""))
	for _, probe := range []bool{false, true} {
		trail := must.Get(f.client.Audit(t.Context(), f.submit(jobs.Job{Code: "x", Probe: probe})))
		equal(t, "probe", trail[0].Request.Probe, probe)
	}
}
