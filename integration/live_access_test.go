package integration

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store/storetest"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func TestReachingIntoLiveSandboxes(t *testing.T) {
	t.Parallel()
	s := serveLive(t, t.TempDir(), "--drain=1s")
	t.Run("files", s.movesFiles)
	t.Run("watches", s.watchesFolders)
	t.Run("controls", s.controlsJobs)
	t.Run("guardrails", s.guardsFilesAndInput)
	t.Run("ports", s.opensPorts)
}

// call makes a request that no client has a method for, as the first tenant, and decodes its answer.
func (s liveServer) call(t *testing.T, method, path, body string, answer any) (status int) {
	t.Helper()
	request := must.Get(http.NewRequestWithContext(t.Context(), method, s.url+path, strings.NewReader(body)))
	request.Header = http.Header{"Authorization": {"Bearer the-token-of-tenant-one"}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(request)
	must.Do(t, err)
	defer response.Body.Close()
	must.Do(t, json.NewDecoder(response.Body).Decode(answer))
	return response.StatusCode
}

// accesses returns what the sandbox's trail says of its files and ports.
func (b liveBox) accesses() (noted []string) {
	for _, event := range b.trail() {
		if file := event.Sandbox.File; file != nil {
			noted = append(noted, strings.TrimSpace(fmt.Sprint(file.Op, " ", file.Path, " ", event.Reason)))
		} else if event.Type == audit.Accessed {
			noted = append(noted, fmt.Sprint("port ", event.Sandbox.Port))
		}
	}
	return noted
}

func (s liveServer) movesFiles(t *testing.T) {
	ctx, b := t.Context(), s.sandbox(t, api.NewSandbox{Limits: jobs.Limits{DiskMB: 8}})
	files, content := b.client.SandboxFiles(b.id, ""), storetest.Noise(1, 3<<20)
	must.Do(t, files.Put(ctx, "a/b", bytes.NewReader(content), 0o700), files.Mkdir(ctx, "c"), files.Rename(ctx, "a/b", "c/d"))
	must.Get(b.client.PauseSandbox(ctx, b.id))
	download := must.Get(files.Open(ctx, "c/d"))
	if got := must.Get(io.ReadAll(download)); !bytes.Equal(got, content) {
		t.Errorf("got back %d other bytes", len(got))
	}
	must.Do(t, download.Close(), files.Remove(ctx, "a"))
	listed := must.Get(files.List(ctx, "/workspace", 2))
	if len(listed) != 2 || listed[1].Path != "/workspace/c/d" || listed[1].Mode != "0700" || listed[1].Owner != jobs.DefaultUser {
		t.Errorf("the folder has %+v", listed)
	}
	want := []string{"write /workspace/a/b", "create /workspace/c", "rename /workspace/a/b to /workspace/c/d", "read /workspace/c/d", "remove /workspace/a"}
	if got := b.accesses(); !slices.Equal(got, want) {
		t.Errorf("the trail has %q", got)
	}

	isRefused(t, errorOf(files.Open(ctx, "a")), http.StatusNotFound, "no such file")
	isRefused(t, errorOf(files.Open(ctx, "c")), http.StatusUnprocessableEntity, "is a directory")
	isRefused(t, errorOf(files.List(ctx, "c", 65)), http.StatusUnprocessableEntity, "depth")
	isRefused(t, files.Mkdir(ctx, "c/d"), http.StatusConflict, "file exists")
	isRefused(t, files.Put(ctx, "/etc/passwd", strings.NewReader("x"), 0), http.StatusForbidden, "permission denied")
	isRefused(t, errorOf(b.client.SandboxFiles(b.id, "absent").Stat(ctx, "/")), http.StatusUnprocessableEntity, "no such user")
	isRefused(t, files.Put(ctx, "big", bytes.NewReader(make([]byte, 16<<20)), 0), http.StatusRequestEntityTooLarge, "no space left")
}

func (s liveServer) watchesFolders(t *testing.T) {
	b := s.sandbox(t, api.NewSandbox{})
	var watch api.Watch
	s.call(t, "POST", "/v1/sandboxes/"+b.id+"/watches", `{"path": "/tmp"}`, &watch)
	route := "/v1/sandboxes/" + b.id + "/watches/" + watch.ID
	b.prints("mkdir /tmp/new", "")
	must.Eventually(t, "the watch has the new folder", func() bool {
		var seen api.FileChanges
		s.call(t, "GET", route+"?wait=1s", "", &seen)
		return slices.Contains(seen.Changes, jobs.FileChange{Path: "/tmp/new", Op: jobs.FileCreated})
	})
	if ended, after := s.call(t, "DELETE", route, "", new(any)), s.call(t, "GET", route, "", new(any)); ended != http.StatusOK || after != http.StatusNotFound {
		t.Errorf("ending the watch gives %d, and reading it then %d", ended, after)
	}
}

// interactive submits a job whose input stays open, and does not wait for it to start.
func (b liveBox) interactive(script string, terminal *jobs.Terminal) string {
	job := b.job(script)
	job.Interactive, job.Terminal = true, terminal
	return must.Get(b.client.Submit(b.Context(), job)).ID
}

func (b liveBox) printed(id, want string) {
	b.Helper()
	if result := must.Get(b.client.Wait(b.Context(), id)); !strings.Contains(result.Stdout, want) {
		b.Errorf("the job is %s with %q, want %q", result.Status, result.Stdout, want)
	}
}

func (s liveServer) controlsJobs(t *testing.T) {
	ctx, b := t.Context(), s.sandbox(t, api.NewSandbox{})
	c, counter := b.client, b.interactive("wc -c", nil)
	isRefused(t, c.Resize(ctx, counter, jobs.Terminal{Cols: 1, Rows: 1}), http.StatusConflict, "no terminal")
	isRefused(t, c.Signal(ctx, counter, "SIGNAL"), http.StatusUnprocessableEntity, "SIGINT")
	must.Do(t, c.SendInput(ctx, counter, make([]byte, 1_500_000)), c.CloseInput(ctx, counter))
	b.printed(counter, "1500000\n")
	isRefused(t, c.SendInput(ctx, counter, []byte("late")), http.StatusConflict, "has ended")

	sizer := b.interactive("read; stty size", &jobs.Terminal{Cols: 80, Rows: 24})
	must.Do(t, c.Resize(ctx, sizer, jobs.Terminal{Cols: 90, Rows: 30}), c.SendInput(ctx, sizer, []byte("\n")))
	b.printed(sizer, "30 90")

	trapper := b.start("trap 'echo caught; exit' USR1; echo started; while :; do sleep 0.05; done")
	must.Do(t, c.Signal(ctx, trapper, "SIGUSR1"))
	b.printed(trapper, "caught")
}

func (s liveServer) guardsFilesAndInput(t *testing.T) {
	ctx, b := t.Context(), s.sandbox(t, api.NewSandbox{Policy: "guarded"})
	c, files := b.client, b.client.SandboxFiles(b.id, "")
	must.Do(t, files.Put(ctx, "plain", strings.NewReader("harmless"), 0))
	isRefused(t, files.Put(ctx, "a", strings.NewReader("it is forbidden"), 0), http.StatusForbidden, "blocks")
	isRefused(t, files.Put(ctx, "a", strings.NewReader("send_email"), 0), http.StatusForbidden, "cannot wait")
	isRefused(t, files.Put(ctx, "a", bytes.NewReader(make([]byte, jobs.MaxRequestBytes+1)), 0), http.StatusRequestEntityTooLarge, "guardrails")
	isRefused(t, files.Rename(ctx, "plain", "forbidden"), http.StatusForbidden, "blocks")
	b.prints("ls", "plain\n")

	cat := b.interactive("cat", nil)
	must.Do(t, c.SendInput(ctx, cat, []byte("for")))
	isRefused(t, c.SendInput(ctx, cat, []byte("bidden")), http.StatusForbidden, "blocks")
	isRefused(t, c.SendInput(ctx, cat, make([]byte, 1<<20)), http.StatusRequestEntityTooLarge, "guardrails")
	must.Do(t, c.SendInput(ctx, cat, []byte("ward")), c.CloseInput(ctx, cat))
	b.printed(cat, "forward")
	isRefused(t, c.SendInput(ctx, b.interactive("cat", &jobs.Terminal{Cols: 80, Rows: 24}), []byte("forx\x7fbidden")), http.StatusForbidden, "edits a line")
}

// echoServer answers with the request that it got, and after an upgrade with one more line.
const echoServer = `python3 -c '
import socket
listener = socket.create_server(("127.0.0.1", 8000))
print("listening", flush=True)
while True:
    with listener.accept()[0] as conn, conn.makefile("rb") as lines:
        head = b"".join(iter(lines.readline, b"\r\n"))
        if b"Upgrade: echo" in head:
            conn.sendall(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
            conn.sendall(lines.readline())
        else:
            conn.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\nSet-Cookie: e=f; Domain=localhost\r\nSet-Cookie: a=b\r\n\r\n" + head)
'`

func (s liveServer) opensPorts(t *testing.T) {
	b, other := s.sandbox(t, api.NewSandbox{}), s.sandbox(t, api.NewSandbox{})
	b.start(echoServer)
	var ports, others api.Ports
	s.call(t, "GET", "/v1/sandboxes/"+b.id+"/ports", "", &ports)
	s.call(t, "GET", "/v1/sandboxes/"+other.id+"/ports", "", &others)
	send := func(port, token string, ownHost bool, more http.Header) *http.Response {
		request := must.Get(http.NewRequestWithContext(t.Context(), http.MethodGet, s.url+"/console/", nil))
		request.Header = more
		request.Header.Set("E2B-Traffic-Access-Token", token)
		request.Header.Set("X-Access-Token", token)
		if ownHost {
			request.Host = port + "-" + b.id + "." + ports.Domain
		} else {
			request.Header.Set("E2b-Sandbox-Id", b.id)
			request.Header.Set("E2b-Sandbox-Port", port)
		}
		return must.Get(http.DefaultClient.Do(request))
	}

	for _, ownHost := range []bool{true, false} {
		response := send("8000", ports.Token, ownHost, http.Header{"Cookie": {"c=d"}})
		got := string(must.Get(io.ReadAll(response.Body)))
		response.Body.Close()
		if !strings.HasPrefix(got, "GET /console/ ") || strings.Contains(got, ports.Token) || strings.Contains(got, "c=d") != ownHost {
			t.Errorf("by its own host: %v, the server got %q", ownHost, got)
		}
		if h := response.Header; (h.Get("Set-Cookie") == "a=b") != ownHost || len(h["Set-Cookie"]) > 1 || strings.Contains(h.Get("Content-Security-Policy"), "sandbox") == ownHost {
			t.Errorf("by its own host: %v, the answer has %v", ownHost, h)
		}
	}
	upgraded := send("8000", ports.Token, true, http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}})
	defer upgraded.Body.Close()
	must.Get(io.WriteString(upgraded.Body.(io.Writer), "both ways\n"))
	if line := must.Get(bufio.NewReader(upgraded.Body).ReadString('\n')); line != "both ways\n" {
		t.Errorf("after an upgrade, got %q", line)
	}
	if got := b.accesses(); !slices.Equal(got, []string{"port 8000"}) {
		t.Errorf("the trail has %q", got)
	}

	for name, c := range map[string]struct {
		port, token string
		header      http.Header
		status      int
	}{
		"no token":                {"8000", "", http.Header{}, http.StatusUnauthorized},
		"another sandbox's token": {"8000", others.Token, http.Header{}, http.StatusUnauthorized},
		"commands by that token":  {"49983", ports.Token, http.Header{}, http.StatusUnauthorized},
		"a browser":               {"8000", ports.Token, http.Header{"Sec-Fetch-Site": {"same-origin"}}, http.StatusForbidden},
		"a closed port":           {"8001", ports.Token, http.Header{}, http.StatusBadGateway},
		"no port":                 {"x", ports.Token, http.Header{}, http.StatusUnprocessableEntity},
	} {
		response := send(c.port, c.token, false, c.header)
		response.Body.Close()
		if response.StatusCode != c.status {
			t.Errorf("%s gets %s", name, response.Status)
		}
	}
}
