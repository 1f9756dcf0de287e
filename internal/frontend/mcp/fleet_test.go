package mcp_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"image"
	"image/png"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/embedded"
	"github.com/mayfly-fleet/mayfly/internal/frontend/mcp"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/worker/workertest"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fleet is a real one, with the test playing the sandbox.
type fleet struct {
	*embedded.Fleet
	*workertest.Runner
	t      *testing.T
	client *client.Client
}

func start(t *testing.T, config string) *fleet {
	f := &fleet{t: t, Runner: workertest.NewRunner()}
	cfg := embedded.Config{Listen: "127.0.0.1:0", Runner: f.Runner, Logger: slog.New(slog.DiscardHandler)}
	cfg.ConfigPath, cfg.Worker.Drain = filepath.Join(t.TempDir(), "mayfly.yaml"), time.Millisecond
	if err := os.WriteFile(cfg.ConfigPath, []byte(cmp.Or(config, "{}")), 0o600); err != nil {
		t.Fatal(err)
	}
	f.Fleet = must.Get(embedded.Start(t.Context(), cfg))
	t.Cleanup(func() {
		if err := f.Close(); err != nil {
			t.Error(err)
		}
	})
	f.client = must.Get(client.New(f.URL(), client.WithHTTPClient(f.HTTPClient()), client.WithPatience(mcp.Patience)))
	return f
}

// model is an MCP client.
type model struct {
	*sdk.ClientSession
	t *testing.T
}

func (f *fleet) connect(transport sdk.Transport) model {
	session := must.Get(sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(f.t.Context(), transport, nil))
	f.t.Cleanup(func() { session.Close() })
	return model{session, f.t}
}

func (f *fleet) overHTTP(query string) model {
	return f.connect(&sdk.StreamableClientTransport{Endpoint: f.URL() + "/mcp" + query, HTTPClient: f.HTTPClient()})
}

// overStdio also returns a function that closes the server's input, and waits for it to end.
func (f *fleet) overStdio(cfg mcp.Config) (m model, hangUp func()) {
	in, toServer := io.Pipe()
	fromServer, out := io.Pipe()
	cfg.Client = f.client
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer out.Close()
		if err := mcp.Serve(context.WithoutCancel(f.t.Context()), cfg, in, out); err != nil {
			f.t.Error(err)
		}
	}()
	hangUp = func() { toServer.Close(); <-ended }
	m = f.connect(&sdk.IOTransport{Reader: fromServer, Writer: toServer})
	f.t.Cleanup(hangUp)
	return m, hangUp
}

type input = map[string]any

// gets calls a tool, whose text must match a pattern.
func (m model) gets(tool string, in input, failed bool, pattern string) (groups []string, result *sdk.CallToolResult) {
	m.t.Helper()
	result = must.Get(m.CallTool(m.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: in}))
	text := result.Content[0].(*sdk.TextContent).Text
	if groups = regexp.MustCompile("(?s)" + pattern).FindStringSubmatch(text); groups == nil || result.IsError != failed {
		m.t.Errorf("%s gave %.500q (error: %t), want %q", tool, text, result.IsError, pattern)
	}
	return groups, result
}

// hold starts a call whose job runs until it is killed.
func (m model) hold(ctx context.Context) {
	done := make(chan struct{})
	m.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		_, _ = m.CallTool(ctx, &sdk.CallToolParams{Name: "run_code", Arguments: input{"code": workertest.Hold}})
	}()
}

func TestThePolicyKeepsItsSecrets(t *testing.T) {
	f := start(t, `
credentials:
  search: {host: api.example.org, file: /private/key}
  maps: {host: api.example.org, file: /private/key, header: X-Key, inject: true}
  unused: {host: private.example.org, file: /private/key}
policies:
  bare: {writable: [], workspace: {disabled: true}, isolation: gvisor}
  research:
    limits: {timeout_ms: 5000, memory_mb: 4096}
    quota: {jobs: 50, jobs_per_minute: 20}
    writable: [/workspace]
    noexec: true
    block: [private-word]
    approve: [private-deed]
    egress: [{host: api.example.org}]
    credentials: [search, maps]
    mocks: [{host: crm.example.org, respond: {body: private-body}}]
`)
	for query, wanted := range map[string][]string{
		"": {"Languages: bash, python.", `"enum":["bash","python"]`, "Network: none", "/workspace, /tmp, /dev/shm", "up to 1 GiB"},
		"?policy=research": {
			"timeout_ms 5000 (at most 5000)", "memory_mb 256 (at most 1024)", `"maximum":1024`, "Writable folders: /workspace. Files that",
			"Allowed hosts: api.example.org.", "answers for: crm.example.org.", "GET http://mayfly.internal/tokens/search",
			"their X-Key header set for you", "50 runs in all, 20 runs a minute", "approval", "wait_for_job", `"openWorldHint":true`,
		},
		"?policy=bare": {"Nothing is kept", "No folder is writable", "Languages: none"},
	} {
		listed := string(must.Get(json.Marshal(must.Get(f.overHTTP(query).ListTools(t.Context(), nil)).Tools)))
		for _, want := range wanted {
			if !strings.Contains(listed, want) {
				t.Errorf("no %q in %s", want, listed)
			}
		}
		if strings.Contains(listed, "private") || strings.Contains(listed, "read_file") == (query == "?policy=bare") ||
			strings.Contains(listed, `"openWorldHint":true`) != (query == "?policy=research") {
			t.Errorf("%q lists %s", query, listed)
		}
	}
	if document := must.Get(json.Marshal(must.Get(f.client.Policy(t.Context(), "research", "")))); bytes.Contains(document, []byte("private")) {
		t.Errorf("the policy is %s", document)
	}
}

func TestFilesBelongToTheSession(t *testing.T) {
	f := start(t, "")
	m := f.overHTTP("")
	var picture bytes.Buffer
	if err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 2, 2))); err != nil {
		t.Fatal(err)
	}
	m.gets("write_file", input{"path": "/workspace/d/long.txt", "content": strings.Repeat("line\n", 20_000) + "last"}, false, "^Wrote d/long.txt")
	m.gets("write_file", input{"path": "a.png", "content_base64": picture.Bytes()}, false, "^Wrote")
	m.gets("write_file", input{"path": "blob", "content_base64": []byte{0, 1}}, false, "^Wrote")
	m.gets("write_file", input{"path": "empty", "content": ""}, false, "^Wrote")
	m.gets("write_file", input{"path": "a.png"}, true, "content: is missing")
	m.gets("write_file", input{"path": "../x", "content": ""}, true, "^Invalid input.*path")
	m.gets("read_file", input{"path": "d/long.txt"}, false, `line\n\n\[Bytes 0 to 16380 of 100004. Go on with offset=16380.\]$`)
	m.gets("read_file", input{"path": "d/long.txt", "offset": -9}, false, `^line\nlast\n\[Bytes 99995 to 100004, the end`)
	m.gets("read_file", input{"path": "d/long.txt", "offset": 100004}, true, "is past")
	m.gets("read_file", input{"path": "d"}, true, "is a folder")
	m.gets("read_file", input{"path": "blob"}, true, "is not text")
	m.gets("read_file", input{"path": "empty"}, false, "is empty")
	m.gets("read_file", input{"path": "/tmp/x"}, true, "only folder that is kept")
	if _, result := m.gets("read_file", input{"path": "a.png"}, false, "^a.png"); !bytes.Equal(result.Content[1].(*sdk.ImageContent).Data, picture.Bytes()) {
		t.Error("the image has changed")
	}
	m.gets("list_files", input{"path": "d/"}, false, `^d/\nd/long.txt \(97.66 KiB\)$`)

	f.overHTTP("").gets("list_files", nil, false, "is empty")
	f.overHTTP("?session="+m.ID()).gets("list_files", nil, false, "^a.png")
	named, _ := f.overStdio(mcp.Config{Session: m.ID()})
	named.gets("list_files", nil, false, "^a.png")
}

func TestAnEditReplacesExactlyWhatItNames(t *testing.T) {
	f := start(t, "")
	m := f.overHTTP("")
	edit := func(old, replacement string) input {
		return input{"path": "f", "old_string": old, "new_string": replacement}
	}
	m.gets("edit_file", edit("a", "b"), true, "there is no file")
	m.gets("write_file", input{"path": "f", "content": "aaa\r\none\r\ntwo\r\ntwo\r\n"}, false, "^Wrote")
	m.gets("edit_file", edit("", "b"), true, "old_string: is required")
	m.gets("edit_file", input{"path": "f", "old_string": "one"}, true, "new_string: is required")
	m.gets("edit_file", edit("three", ""), true, "is not in")
	m.gets("edit_file", edit("aa", ""), true, "more than once")
	m.gets("edit_file", edit("one", strings.Repeat("x", 2<<20)), true, "would be, over 2 MiB")
	m.gets("edit_file", edit("one\ntwo", "1\n2\ntwo"), false, "^Edited f at line 2")
	m.gets("edit_file", input{"path": "f", "old_string": "two", "new_string": "3", "replace_all": true}, false, "in 2 places, the first at line 4")

	stdio, _ := f.overStdio(mcp.Config{Session: m.ID()})
	var editing sync.WaitGroup
	for old, by := range map[string]model{"aaa": m, "1": m, "2": stdio} {
		editing.Go(func() { by.gets("edit_file", edit(old, "-"), false, "^Edited") })
	}
	editing.Wait()
	m.gets("read_file", input{"path": "f"}, false, "^-\r\n-\r\n-\r\n3\r\n3\r\n$")
}

func TestARunReportsItsEndAndItsRefusals(t *testing.T) {
	m := start(t, `policies: {default: {quota: {jobs: 2}, block: [{regex: "wi+pe", reason: keep the data}]}}`).overHTTP("")
	m.gets("run_code", input{"code": "-", "stdin": strings.Repeat("x\n", 1<<19) + "the end"}, false, "left out.*the end$")
	m.gets("run_shell", nil, true, "^Invalid input.* command: ")
	m.gets("run_code", nil, true, "^Invalid input.* code: ")
	m.gets("run_code", input{"code": "-", "session": "other"}, true, "^Invalid input.* session: ")
	m.gets("run_code", input{"code": "-", "timeout_ms": 1e9}, true, "done: timeout_ms: .* over the ceiling of 300000")
	m.gets("run_code", input{"code": "wipe"}, true, "^blocked: the policy blocks something in code: keep the data. Nothing ran")
	m.gets("run_code", input{"code": "-"}, true, "^over_quota: .* 2 jobs. Trying again will not help")
}

func TestAFileIsWrittenUnderTheConnectionsPolicy(t *testing.T) {
	f, script := start(t, `policies: {strict: {block: [wipe]}}`), input{"path": "a.sh", "content": "wipe"}
	f.overHTTP("?policy=strict").gets("write_file", script, true, "^Not allowed: the policy blocks something in ")
	f.overHTTP("").gets("write_file", script, false, "^Wrote")
}

func TestAHeldJobIsPickedUpOrDropped(t *testing.T) {
	const token = "the-token-of-an-approver"
	f := start(t, "policies: {default: {approve: [send_email]}}\napprovers: [{name: ada, token: "+token+"}]")
	approver := must.Get(client.New(f.URL(), client.WithHTTPClient(f.HTTPClient()), client.WithToken(token)))
	m, mail := f.overHTTP(""), input{"code": "send_email", "stdin": "sent"}
	const held = `^held: .*the policy asks for approval of something in code.*mayfly approve (\w+)`
	id, _ := m.gets("run_code", mail, true, held)
	f.overHTTP("").gets("cancel_job", input{"id": id[1]}, true, "this session has no such job")
	if _, err := f.client.Approve(t.Context(), id[1], ""); err == nil {
		t.Error("the model's own access approved its job")
	}
	must.Get(approver.Approve(t.Context(), id[1], ""))
	m.gets("wait_for_job", input{"id": id[1]}, false, "^ok.*sent$")
	m.gets("cancel_job", input{"id": id[1]}, true, "^Nothing was cancelled.*ended as ok")

	id, _ = m.gets("run_code", mail, true, held)
	m.gets("cancel_job", input{"id": id[1]}, false, "is cancelled")
	m.gets("cancel_job", input{"id": id[1]}, true, "^Nothing was cancelled.*ended as cancelled")
	m.gets("wait_for_job", input{"id": id[1]}, true, "^cancelled")

	alone, _ := f.overStdio(mcp.Config{Unattended: true})
	alone.gets("run_code", mail, true, "nobody can here")
	alone.gets("run_code", input{"code": "-"}, false, "^ok")
}

func TestACancelledCallCancelsItsJob(t *testing.T) {
	f := start(t, "")
	stdio, hangUp := f.overStdio(mcp.Config{})
	for _, m := range []model{stdio, f.overHTTP(""), f.overHTTP("?session=named")} {
		ctx, cancel := context.WithCancel(t.Context())
		m.hold(ctx)
		attempt := f.Next(t)
		cancel()
		<-attempt.Killed
	}

	stdio.hold(t.Context())
	attempt := f.Next(t)
	hangUp()
	if result := must.Get(f.client.Get(t.Context(), attempt.Job.ID)); result.Status != jobs.Cancelled {
		t.Errorf("the server ended, and left its job %s", result.Status)
	}
}

// post sends one message. headers are names and values in turn.
func (f *fleet) post(query, message string, headers ...string) (status int, body string) {
	request := must.Get(http.NewRequestWithContext(f.t.Context(), http.MethodPost, f.URL()+"/mcp"+query, strings.NewReader(message)))
	headers = append([]string{"Content-Type", "application/json", "Accept", "application/json, text/event-stream"}, headers...)
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	response, err := f.HTTPClient().Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
}

func runs(code string) string {
	return `{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": "run_code", "arguments": {"code": "` + code + `"}}}`
}

// A client may leave the call's own request open, at any dispatcher.
func TestANotificationAloneCancelsAJob(t *testing.T) {
	f, answer := start(t, ""), make(chan string)
	go func() {
		_, body := f.post("", runs(workertest.Hold), "Mcp-Session-Id", "c")
		answer <- body
	}()
	f.Next(t)
	f.post("", `{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}`, "Mcp-Session-Id", "c")
	if body := <-answer; !strings.Contains(body, "cancelled: ") {
		t.Errorf("the call ended with %s", body)
	}
}

func TestMCPIsGuardedLikeTheAPI(t *testing.T) {
	const a, b = "Bearer aaaaaaaaaaaaaaaaaaaaaaaa", "Bearer bbbbbbbbbbbbbbbbbbbbbbbb"
	open, guarded := start(t, ""), start(t, `
policies: {other: {}}
tenants:
  a: {policies: [default], tokens: [{name: ada, token: `+a[7:]+`}]}
  b: {tokens: [{name: bob, token: `+b[7:]+`}]}`)
	tool := func(name, arguments string) string {
		return `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "` + name + `", "arguments": ` + arguments + `}}`
	}
	for _, c := range []struct {
		f              *fleet
		query, message string
		headers        []string
		status         int
		want           string
	}{
		{open, "?session=s", runs("-"), []string{"Origin", "https://page.example"}, 403, "web pages"},
		{open, "?session=s", runs("-"), []string{"Host", "page.example"}, 403, "Host"},
		{open, "?session=s", runs("-"), []string{"Content-Type", "text/plain"}, 415, "Content-Type"},
		{open, "?session=..", runs("-"), nil, 422, "session"},
		{open, "?policy=none", runs("-"), nil, 422, "no policy"},
		{open, "?session=s", runs(strings.Repeat("-", mcp.MaxMessageBytes)), nil, 200, "limit"},
		{open, "?session=s", "{", nil, 400, ""},
		{open, "", runs("-"), nil, 200, "must initialize first"},
		{guarded, "?session=s", runs("-"), nil, 401, "needs a token"},
		{guarded, "?policy=other", runs("-"), []string{"Authorization", a}, 403, "may use"},
		{guarded, "?session=s", tool("write_file", `{"path": "mine", "content": ""}`), []string{"Authorization", a, "Host", "proxy.example"}, 200, "Wrote"},
		{guarded, "?session=s", tool("list_files", "{}"), []string{"Authorization", a}, 200, "mine"},
		{guarded, "?session=s", tool("list_files", "{}"), []string{"Authorization", b}, 200, "is empty"},
	} {
		if status, body := c.f.post(c.query, c.message, c.headers...); status != c.status || !strings.Contains(body, c.want) {
			t.Errorf("%s %q: got %d %s, want %d with %q", c.query, c.headers, status, body, c.status, c.want)
		}
	}
}
