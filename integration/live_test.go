package integration

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const liveConfig = `
policies:
  default: {}
  few: {quota: {sandboxes: 2, sandbox_memory_mb: 1500}}
  metered: {quota: {cpu_ms: 1500}}
  guarded: {block: [forbidden], approve: [send_email]}
  mocked: {mocks: [{host: tool.example, sequence: [{body: "mocked\n"}]}]}
  strict: {noexec: true}
  brief: {sandboxes: {max_lifetime: 1h}}
tenants:
  one:
    fixtures: true
    policies: [default, few, metered, guarded, mocked, strict, brief]
    tokens: [{name: a, token: the-token-of-tenant-one}, {name: boss, token: the-token-of-tenant-boss, role: approver}]
  two:
    tokens: [{name: a, token: the-token-of-tenant-two}]
`

// sleeper leaves a process in the background, and hasSleeper prints "alive" while that is there.
const (
	sleeper    = "sleep 1000 & echo $! >/tmp/sleeper\n"
	hasSleeper = "kill -0 $(cat /tmp/sleeper) && echo alive\n"
)

// liveServer is `mayfly serve` with its default backend.
type liveServer struct {
	*process
	url string
}

func serveLive(t *testing.T, data string, args ...string) liveServer {
	p := spawn(t, "mayfly", nil, append([]string{"serve", "--listen=127.0.0.1:0", "--data=" + data, "--languages=bash,python", "--warm=1",
		"--config=" + write(t, "mayfly.yaml", liveConfig)}, args...)...)
	return liveServer{p, p.logged("serving")["url"].(string)}
}

func (s liveServer) as(t *testing.T, name string) *client.Client {
	c := must.Get(client.New(s.url, client.WithToken("the-token-of-tenant-"+name)))
	t.Cleanup(c.Close)
	return c
}

// sandbox returns one of the first tenant's, in a session of the test's own.
func (s liveServer) sandbox(t *testing.T, spec api.NewSandbox) liveBox {
	t.Helper()
	spec.Session = t.Name()
	return newLiveBox(t, s.as(t, "one"), spec)
}

func TestLiveSandboxes(t *testing.T) {
	t.Parallel()
	s := serveLive(t, t.TempDir(), "--drain=1s")
	t.Run("a life", s.livesALife)
	t.Run("forks", s.forksAreIndependent)
	t.Run("cells", s.runsCells)
	t.Run("times", s.keepsItsTimes)
	t.Run("quotas", s.countsAgainstQuotas)
	t.Run("background CPU", s.chargesBackgroundProcesses)
	t.Run("policies", s.appliesPolicies)
	t.Run("bad requests", s.namesWhatIsWrong)
	t.Run("tenants", s.keepsTenantsApart)
}

func (s liveServer) livesALife(t *testing.T) {
	ctx, b := t.Context(), s.sandbox(t, api.NewSandbox{Env: map[string]string{"WHO": "agent"}, Labels: map[string]string{"task": "7"}})
	first := b.prints(sleeper+"echo $WHO | tee note", "agent\n")
	if first.Session != t.Name() || first.Sandbox.Isolation != jobs.GVisor {
		t.Errorf("the step ran in session %q, in %+v", first.Session, first.Sandbox)
	}
	cancelled := b.start("sleep 2000 & echo $! >/tmp/doomed; echo started; wait")
	must.Get(b.client.Cancel(ctx, cancelled))
	b.prints("while kill -0 $(cat /tmp/doomed) 2>/dev/null; do sleep 0.01; done\n"+hasSleeper, "alive\n")

	running := b.start("echo started; until [ -e go ]; do sleep 0.05; done; touch went")
	if paused := must.Get(b.client.PauseSandbox(ctx, b.id)); paused.State != jobs.SandboxPaused || paused.Worker != "" {
		t.Errorf("after a pause: %+v", paused)
	}
	b.ends(running, jobs.Cancelled, "its sandbox was paused")
	if files := archived(t, must.Get(b.client.OpenSandboxArchive(ctx, b.id))); files["workspace/note"] != "agent\n" {
		t.Errorf("the archive has %v", files)
	}
	b.prints("touch go; until [ -e went ]; do sleep 0.05; done; cat note; echo $WHO\n"+hasSleeper, "agent\nagent\nalive\n")

	listed := func(filter client.SandboxFilter) (n int) {
		for box, err := range b.client.Sandboxes(ctx, filter) {
			if must.Get(box, err).ID == b.id {
				n++
			}
		}
		return n
	}
	if n := listed(client.SandboxFilter{Session: t.Name(), State: jobs.SandboxRunning, Labels: map[string]string{"task": "7"}}); n != 1 {
		t.Errorf("it is listed %d times", n)
	}
	last := b.start("echo started; sleep 1000")
	must.Get(b.client.EndSandbox(ctx, b.id))
	b.ends(last, jobs.Cancelled, "its sandbox has ended")
	if listed(client.SandboxFilter{State: jobs.SandboxRunning}) != 0 || listed(client.SandboxFilter{State: jobs.SandboxEnded}) != 1 {
		t.Error("it is not listed as ended")
	}
	isRefused(t, errorOf(b.client.Run(ctx, b.job("true"))), http.StatusConflict, "has ended")
	isRefused(t, errorOf(b.client.ResumeSandbox(ctx, b.id)), http.StatusConflict, "has ended")
	again := b.job(sleeper + "echo $WHO | tee note")
	again.ID = first.ID
	if got := must.Get(b.client.Run(ctx, again)); got.Stdout != "agent\n" {
		t.Errorf("a step that is sent again gets %+v", got)
	}
	b.wentThrough("created resumed paused resumed ended")
}

func archived(t *testing.T, archive io.ReadCloser) map[string]string {
	defer archive.Close()
	files, reader := map[string]string{}, tar.NewReader(archive)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must.Do(t, err)
		files[strings.TrimPrefix(header.Name, "./")] = string(must.Get(io.ReadAll(reader)))
	}
}

func (s liveServer) forksAreIndependent(t *testing.T) {
	ctx, parent := t.Context(), s.sandbox(t, api.NewSandbox{})
	parent.prints(sleeper+"echo parent >note", "")
	request := api.SandboxFork{Count: 2, ID: "once"}
	copies := must.Get(parent.client.ForkSandbox(ctx, parent.id, request))
	seen := map[string]bool{}
	for _, made := range copies {
		child := liveBox{t, parent.client, made.ID}
		child.prints("cat note; echo child >note\n"+hasSleeper, "parent\nalive\n")
		for line := range strings.Lines(must.Get(child.client.Run(ctx, child.job("echo $HOSTNAME; head -c 16 /dev/urandom | base64"))).Stdout) {
			seen[line] = true
		}
		if spec := child.trail()[0].Sandbox.Spec; made.Parent != parent.id || spec.Parent != parent.id || spec.ParentSnapshot != parent.get().Snapshot {
			t.Errorf("%+v does not name its parent", spec)
		}
	}
	if len(seen) != 4 {
		t.Errorf("the copies share a name or their randomness: %v", seen)
	}
	parent.prints("cat note", "parent\n")
	if again := must.Get(parent.client.ForkSandbox(ctx, parent.id, request)); again[0].ID != copies[0].ID || again[1].ID != copies[1].ID {
		t.Error("a repeated request made other copies")
	}
	must.Get(parent.client.EndSandbox(ctx, copies[0].ID))
	isRefused(t, errorOf(parent.client.ForkSandbox(ctx, parent.id, request)), http.StatusConflict, "has ended")
	liveBox{t, parent.client, copies[1].ID}.prints("cat note", "child\n")
	parent.wentThrough("created resumed snapshotted")
}

func (s liveServer) keepsItsTimes(t *testing.T) {
	b := s.sandbox(t, api.NewSandbox{Policy: "brief"})
	b.prints(sleeper, "")
	must.Get(b.client.UpdateSandbox(t.Context(), b.id, api.SandboxUpdate{IdleMS: 100}))
	b.becomes(jobs.SandboxPaused, "idle")
	b.prints("sleep 0.3\n"+hasSleeper, "alive\n")
	isRefused(t, errorOf(b.client.UpdateSandbox(t.Context(), b.id, api.SandboxUpdate{LifetimeMS: 3_600_000})), http.StatusUnprocessableEntity, "lifetime_ms")

	running := b.start("echo started; sleep 1000")
	must.Get(b.client.UpdateSandbox(t.Context(), b.id, api.SandboxUpdate{LifetimeMS: 100}))
	b.ends(running, jobs.Cancelled, "its lifetime ran out")
	b.becomes(jobs.SandboxEnded, "its lifetime ran out")
}

func (s liveServer) countsAgainstQuotas(t *testing.T) {
	ctx, c := t.Context(), s.as(t, "one")
	spec := api.NewSandbox{Session: t.Name(), Policy: "few", Limits: jobs.Limits{MemoryMB: 512}}
	var racing sync.WaitGroup
	var made atomic.Int32
	for range 5 {
		racing.Go(func() {
			if _, err := c.CreateSandbox(ctx, spec); err != nil {
				isRefused(t, err, http.StatusTooManyRequests, "quota of 2 sandboxes")
			} else {
				made.Add(1)
			}
		})
	}
	racing.Wait()
	var ids []string
	for box, err := range c.Sandboxes(ctx, client.SandboxFilter{Session: t.Name(), State: jobs.SandboxRunning}) {
		ids = append(ids, must.Get(box, err).ID)
	}
	if used := must.Get(c.Session(ctx, t.Name())).Quota["sandboxes"].Used; made.Load() != 2 || len(ids) != 2 || used != 2 {
		t.Fatalf("%d were made, %d are running and %d are counted, on a quota of 2", made.Load(), len(ids), used)
	}
	must.Get(c.EndSandbox(ctx, ids[0]))
	isRefused(t, errorOf(c.ForkSandbox(ctx, ids[1], api.SandboxFork{Count: 2})), http.StatusTooManyRequests, "sandboxes")
	spec.Limits.MemoryMB = 1024
	isRefused(t, errorOf(c.CreateSandbox(ctx, spec)), http.StatusTooManyRequests, "1500 sandbox_memory_mb")
}

func (s liveServer) chargesBackgroundProcesses(t *testing.T) {
	b := s.sandbox(t, api.NewSandbox{Policy: "metered"})
	waiting := b.start("while :; do :; done & echo started; sleep 1000")
	b.ends(waiting, jobs.OverQuota, "cpu_ms")
	b.becomes(jobs.SandboxPaused, "spent its quota of 1500 cpu_ms")
	if used := must.Get(b.client.Session(t.Context(), t.Name())).Quota["cpu_ms"].Used; used < 1500 {
		t.Errorf("the session is charged %d ms", used)
	}
	isRefused(t, errorOf(b.client.ResumeSandbox(t.Context(), b.id)), http.StatusTooManyRequests, "cpu_ms")
}

func (s liveServer) appliesPolicies(t *testing.T) {
	ctx, b := t.Context(), s.sandbox(t, api.NewSandbox{Policy: "guarded"})
	b.ends(must.Get(b.client.Submit(ctx, b.job("touch forbidden"))).ID, jobs.Blocked, "")
	held := must.Get(b.client.Submit(ctx, b.job("touch send_email"))).ID
	b.prints("ls", "")
	must.Get(s.as(t, "boss").Approve(ctx, held, ""))
	b.ends(held, jobs.OK, "")
	held = must.Get(b.client.Submit(ctx, b.job("rm send_email"))).ID
	must.Get(b.client.EndSandbox(ctx, b.id))
	b.ends(held, jobs.Cancelled, "its sandbox has ended")

	b = s.sandbox(t, api.NewSandbox{})
	must.Get(b.client.PutFixtures(ctx, t.Name(), &policy.Fixtures{Files: []policy.FixtureFile{{Path: "planted", Content: "canary\n"}}}))
	nowhere := b.job("true")
	nowhere.Cwd = "/nowhere"
	b.ends(must.Get(b.client.Submit(ctx, nowhere)).ID, jobs.Failed, "/nowhere")
	b.prints("cat planted; rm planted", "canary\n")
	b.prints("ls", "")

	const fetch = `python3 -c 'import urllib.request as r; print(r.urlopen("http://tool.example/%s").read().decode(), end="")'`
	b = s.sandbox(t, api.NewSandbox{Policy: "mocked"})
	step := b.prints(strings.Replace(fetch, "%s", "step", 1)+"\n(until [ -e go ]; do sleep 0.05; done; "+strings.Replace(fetch, "%s", "later", 1)+" >got) &", "mocked\n")
	b.prints("touch go; until [ -s got ]; do sleep 0.05; done; cat got", "mocked\n")
	for path, trail := range map[string][]audit.Entry{"/step": must.Get(b.client.Audit(ctx, step.ID)), "/later": b.trail()} {
		calls := slices.DeleteFunc(trail, func(e audit.Entry) bool { return e.Type != audit.Called })
		if len(calls) != 1 || calls[0].Call.Path != path {
			t.Errorf("the trail that should have the call of %s has %+v", path, calls)
		}
	}
}

func (s liveServer) namesWhatIsWrong(t *testing.T) {
	const invalid = http.StatusUnprocessableEntity
	ctx, b := t.Context(), s.sandbox(t, api.NewSandbox{ID: "named"})
	for detail, c := range map[string]struct {
		spec   api.NewSandbox
		status int
	}{
		"writable or noexec": {api.NewSandbox{Policy: "strict"}, http.StatusForbidden},
		"blocks":             {api.NewSandbox{Policy: "guarded", Env: map[string]string{"A": "forbidden"}}, http.StatusForbidden},
		"a different":        {api.NewSandbox{ID: "named"}, http.StatusConflict},
		"image":              {api.NewSandbox{Image: "python:3"}, invalid},
		"needs vm":           {api.NewSandbox{Isolation: jobs.VM}, invalid},
		"limits.memory_mb":   {api.NewSandbox{Limits: jobs.Limits{MemoryMB: 1 << 20}}, invalid},
		"idle_ms":            {api.NewSandbox{IdleMS: -1}, invalid},
		"lifetime_ms":        {api.NewSandbox{Policy: "brief", LifetimeMS: 3_600_001}, invalid},
	} {
		isRefused(t, errorOf(b.client.CreateSandbox(ctx, c.spec)), c.status, detail)
	}
	for detail, job := range map[string]jobs.Job{
		"belongs to session": {Session: "other"},
		"is under policy":    {Policy: "guarded"},
		"limits.memory_mb":   {Limits: jobs.Limits{MemoryMB: 64}},
		"isolation":          {Isolation: jobs.VM},
		"egress":             {Egress: []string{}},
		"max_attempts":       {MaxAttempts: 2},
	} {
		job.Sandbox = b.id
		isRefused(t, errorOf(b.client.Run(ctx, &job)), invalid, detail)
	}
	isRefused(t, errorOf(b.client.ForkSandbox(ctx, b.id, api.SandboxFork{Count: jobs.MaxForks + 1})), invalid, "count")
	isRefused(t, errorOf(b.client.OpenSandboxArchive(ctx, b.id)), http.StatusConflict, "pause it first")
}

// keepsTenantsApart tries every route that the server says it has for a sandbox or a job.
func (s liveServer) keepsTenantsApart(t *testing.T) {
	b, stranger := s.sandbox(t, api.NewSandbox{}), s.as(t, "two")
	b.prints("echo secret >/tmp/x", "")
	b.fork(1)
	step := b.start("echo started; sleep 1000")
	ask := func(method, path, body string) *http.Response {
		request := must.Get(http.NewRequestWithContext(t.Context(), method, s.url+path, strings.NewReader(body)))
		request.Header = http.Header{"Authorization": {"Bearer the-token-of-tenant-two"}, "Content-Type": {"application/json"}}
		return must.Get(http.DefaultClient.Do(request))
	}
	var document struct{ Paths map[string]map[string]any }
	described := ask("GET", "/openapi.json", "")
	must.Do(t, json.NewDecoder(described.Body).Decode(&document), described.Body.Close())
	bodies := map[string]string{
		"signal": `{"signal": "SIGKILL"}`, "resize": `{"cols": 1, "rows": 1}`, "watches": `{"path": "/tmp"}`, "{path}": `{"type": "dir"}`,
	}
	fill, tried := strings.NewReplacer("sandboxes/{id}", "sandboxes/"+b.id, "jobs/{id}", "jobs/"+step, "{path}", "tmp/x", "{port}", "80"), 0
	for path, methods := range document.Paths {
		if !regexp.MustCompile(`^/v1/(sandboxes|jobs)/\{id\}`).MatchString(path) || strings.HasSuffix(path, "approve") || strings.HasSuffix(path, "reject") {
			continue
		}
		for method := range methods {
			response := ask(strings.ToUpper(method), fill.Replace(path), bodies[path[strings.LastIndex(path, "/")+1:]])
			response.Body.Close()
			if tried++; response.StatusCode != http.StatusNotFound && response.StatusCode != http.StatusForbidden {
				t.Errorf("%s %s answers another tenant with %s", method, path, response.Status)
			}
		}
	}
	if tried < 15 {
		t.Errorf("only %d routes were tried", tried)
	}
	isRefused(t, errorOf(stranger.Run(t.Context(), b.job("cat /tmp/x"))), http.StatusNotFound, "no such sandbox")
	for box := range stranger.Sandboxes(t.Context(), client.SandboxFilter{}) {
		t.Errorf("another tenant lists %+v", box)
	}
	newLiveBox(t, stranger, api.NewSandbox{ID: b.id}).prints("ls /tmp/x 2>/dev/null; true", "")
	b.prints("cat /tmp/x", "secret\n")
	if status := must.Get(b.client.Get(t.Context(), step)).Status; status != jobs.Running {
		t.Errorf("the owner's job is %s", status)
	}
}

func TestALiveSandboxOutlastsItsServer(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	s := serveLive(t, data, "--drain=1s")
	b := s.sandbox(t, api.NewSandbox{})
	b.prints(sleeper+"echo before >note", "")
	running := b.start("echo started; sleep 1000")
	restart := func(signal syscall.Signal) {
		s.signal(signal)
		s.wait()
		s = serveLive(t, data, "--drain=1s")
		b.client = s.as(t, "one")
	}
	restart(syscall.SIGTERM)
	b.becomes(jobs.SandboxPaused, "shut down")
	if status := must.Get(b.client.Wait(t.Context(), running)).Status; status != jobs.Cancelled && status != jobs.FleetError {
		t.Errorf("the job that was running is %s", status) // which of the two depends on how long the pause takes
	}
	b.prints("cat note; echo after >note\n"+hasSleeper, "before\nalive\n")

	running = b.start("echo started; sleep 1000")
	restart(syscall.SIGKILL)
	b.becomes(jobs.SandboxLost, "was lost")
	b.ends(running, jobs.FleetError, "lost")
	isRefused(t, errorOf(b.client.Run(t.Context(), b.job("true"))), http.StatusConflict, "resume it to go back to its snapshot")
	isRefused(t, errorOf(b.client.ForkSandbox(t.Context(), b.id, api.SandboxFork{})), http.StatusConflict, "is lost")
	must.Get(b.client.ResumeSandbox(t.Context(), b.id))
	b.prints("cat note\n"+hasSleeper, "before\nalive\n")
	b.wentThrough("created resumed paused resumed lost rolled_back resumed")
}

func TestANodeThatIsFullPausesItsIdlestSandbox(t *testing.T) {
	t.Parallel()
	s := serveLive(t, t.TempDir(), "--drain=1s", "--max-memory=400MiB")
	idle := s.sandbox(t, api.NewSandbox{Limits: jobs.Limits{MemoryMB: 256}})
	idle.prints(`python3 -c 'import time; held = b"x" * (100 << 20); print("held", flush=True); time.sleep(1000)' >out & echo $! >/tmp/sleeper
		until [ -s out ]; do sleep 0.05; done`, "")
	agent{t, idle.client}.prints(&jobs.Job{Language: "bash", Code: "echo fits", Limits: jobs.Limits{MemoryMB: 340}}, "fits\n")
	idle.becomes(jobs.SandboxPaused, "needed the memory")
}

func TestABackendWithoutLiveSandboxesSaysSo(t *testing.T) {
	t.Parallel()
	c := serveLive(t, t.TempDir(), "--backend=native").as(t, "one")
	const cause = "the native backend has no live sandboxes"
	isRefused(t, errorOf(c.CreateSandbox(t.Context(), api.NewSandbox{})), http.StatusUnprocessableEntity, cause)
	isRefused(t, errorOf(c.Run(t.Context(), &jobs.Job{Code: "1", Cell: true})), http.StatusUnprocessableEntity, cause)
}
