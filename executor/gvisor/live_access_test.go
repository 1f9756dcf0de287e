//go:build linux

package gvisor

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func testLiveFiles(t *testing.T, box stepBox) {
	ctx, files, content := t.Context(), box.Files(""), make([]byte, 3<<20)
	rand.Read(content)
	entry := must.Get(files.Create(ctx, "tree/deep/data", 0o600, bytes.NewReader(content)))
	if want := (jobs.Entry{Path: "/workspace/tree/deep/data", Type: jobs.FileEntry, Size: 3 << 20, Mode: "0600", Owner: "user", Group: "user", Modified: entry.Modified}); entry != want {
		t.Errorf("created %+v, want %+v", entry, want)
	}
	must.Get(files.Rename(ctx, "tree/deep/data", "tree/deep/moved"))
	download, _, err := files.Open(ctx, "/workspace/tree/deep/moved")
	must.Do(t, err)
	defer download.Close()
	if got := must.Get(io.ReadAll(download)); !bytes.Equal(got, content) {
		t.Errorf("read %d other bytes", len(got))
	}

	box.expect(t, jobs.Job{Code: `cd tree; ln -s deep link; mkfifo pipe`}, "ok: ")
	for depth, want := range map[int]string{1: "dir deep,link linkdeep,other pipe", 2: "dir deep,file deep/moved,link linkdeep,other pipe"} {
		var got []string
		for _, e := range must.Get(files.List(ctx, "tree", depth)) {
			got = append(got, fmt.Sprint(e.Type, " ", strings.TrimPrefix(e.Path, "/workspace/tree/"), e.Target))
		}
		if strings.Join(got, ",") != want {
			t.Errorf("depth %d has %q, want %q", depth, got, want)
		}
	}

	read := func(user, name string) error {
		_, _, err := box.Files(user).Open(ctx, name)
		return err
	}
	failure := func(_ any, err error) error { return err }
	for i, c := range []struct{ got, want error }{
		{read("", "missing"), syscall.ENOENT},
		{read("", "tree"), syscall.EISDIR},
		{read("", "tree/pipe"), syscall.EINVAL},
		{read("4321", "tree/deep/moved"), syscall.EACCES},
		{read("nemo", "tree"), executor.ErrUnknownUser},
		{failure(files.Create(ctx, "/etc/f", 0, bytes.NewReader(content))), syscall.EACCES},
		{failure(box.Files("root").Create(ctx, "/etc/by-root", 0, strings.NewReader(""))), nil},
		{failure(files.Mkdir(ctx, "tree")), syscall.EEXIST},
		{failure(files.List(ctx, "tree/deep/moved", 1)), syscall.ENOTDIR},
		{files.Remove(ctx, "tree"), nil},
		{files.Remove(ctx, "tree"), syscall.ENOENT},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("call %d: %v, want %v", i, c.got, c.want)
		}
	}
}

func testLiveWatch(t *testing.T, box stepBox) {
	must.Get(box.Files("").Mkdir(t.Context(), "watched/old"))
	watch := must.Get(box.Files("").Watch(t.Context(), "watched", true))
	defer watch.Close()
	for _, c := range []struct {
		code string
		want []string
	}{
		{"echo >old/a", []string{"create old/a", "write old/a"}},
		{"mkdir -p new/deep; : >new/deep/b", []string{"create new", "create new/deep/b"}},
		{"chmod 600 new/deep/b", []string{"chmod new/deep/b"}},
		{"mv new newer", []string{"rename new", "create newer"}},
		{"rm newer/deep/b", []string{"remove newer/deep/b"}},
	} {
		box.expect(t, jobs.Job{Code: c.code, Cwd: "watched"}, "ok: ")
		for want := c.want; len(want) > 0; {
			change := must.Get(watch.Next())
			got := fmt.Sprint(change.Op, " ", strings.TrimPrefix(change.Path, "/workspace/watched/"))
			t.Log(got)
			want = slices.DeleteFunc(want, func(w string) bool { return w == got })
		}
	}
}

// serveUpper leaves a server in the background, which answers in capitals once it has all the input.
var serveUpper = jobs.Job{Language: "python", Code: `
import os, socket
server = socket.create_server(("127.0.0.1", 8000))
if not os.fork():
    while True:
        with server.accept()[0] as c:
            c.sendall(c.makefile("rb").read().upper())
`}

func (b stepBox) expectUpper(t *testing.T) {
	t.Helper()
	conn := must.Get(b.Dial(t.Context(), 8000))
	defer conn.Close()
	text := strings.Repeat("abc", 200_000)
	must.Get(io.WriteString(conn, text))
	must.Do(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	if got := string(must.Get(io.ReadAll(conn))); got != strings.ToUpper(text) {
		t.Errorf("the server answered %d bytes: %.20q", len(got), got)
	}
}

func testLivePorts(t *testing.T, box stepBox) {
	if _, err := box.Dial(t.Context(), 8000); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("dialling a closed port: %v", err)
	}
	box.expect(t, serveUpper, "ok: ")
	box.expectUpper(t)
}

// namingProxy answers every request with its name, and keeps their paths.
type namingProxy struct {
	name  string
	paths chan string
}

func newNamingProxy(name string) *namingProxy {
	return &namingProxy{name: name, paths: make(chan string, 16)}
}

func (p *namingProxy) Trust() []byte { return []byte("trust " + p.name) }

func (p *namingProxy) Serve(conn net.Conn) {
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return
	}
	p.paths <- request.URL.Path
	fmt.Fprintf(conn, "HTTP/1.0 200 OK\r\n\r\n%s\n", p.name)
}

// viaProxy defines send, which writes a request to the step's proxy, and call, which prints its answer too.
const viaProxy = `at=${http_proxy#http://}
send() { exec 3<>/dev/tcp/${at/://}; printf 'GET http://example.test/%s HTTP/1.0\r\n\r\n' $1 >&3; }
call() { send $1; tail -n 1 <&3; }
`

func TestLiveCallsGoToTheirStepsProxyAndSurviveARestore(t *testing.T) {
	e, background := stepExecutor(t), newNamingProxy("background")
	box := openStepBox(t, e, executor.LiveSpec{Proxy: background}, "")
	box.expect(t, serveUpper, "ok: ")
	first, second := newNamingProxy("first"), newNamingProxy("second")
	waiting := box.start(t, jobs.Job{Interactive: true, Code: viaProxy + `
		mkfifo ask answer; while read <ask; do call late >answer; done &
		echo ready; read; call one`}, first)
	waiting.await(t, "ready")
	box.start(t, jobs.Job{Code: viaProxy + `call two; echo ${no_proxy%%,*}; send unread`}, second).expect(t, "ok: second\nlocalhost\n")
	must.Do(t, waiting.controls().Close())
	waiting.expect(t, "ok: ready\nfirst\n")
	if paths := []string{<-second.paths, <-second.paths}; !slices.Equal(paths, []string{"/two", "/unread"}) {
		t.Errorf("the second step's proxy had %q", paths)
	}
	ask := jobs.Job{Code: `echo >ask; cat answer`}
	box.start(t, ask, second).expect(t, "ok: background\n")

	// It is saved while a step prints and an upload is under way.
	running := box.start(t, jobs.Job{Code: `echo ready; until [[ -e stop ]]; do echo more; done; echo $HOSTNAME >done`,
		Limits: jobs.Limits{OutputBytes: 64 << 20}}, nil)
	running.await(t, "ready")
	upload, feed := io.Pipe()
	var uploading sync.WaitGroup
	uploading.Go(func() {
		_, err := box.Files("").Create(t.Context(), "/tmp/upload", 0, upload)
		if err != nil {
			t.Errorf("the upload to the original failed: %v", err)
		}
	})
	must.Get(feed.Write(make([]byte, 1<<20)))
	saved := t.TempDir()
	must.Do(t, box.Checkpoint(t.Context(), saved, false))
	feed.Close()
	uploading.Wait()
	running.cancel()
	running.expect(t, "error: context canceled")

	restored := openStepBox(t, e, executor.LiveSpec{ID: "copy", Proxy: newNamingProxy("other")}, saved)
	restored.expect(t, jobs.Job{Code: `: >stop; until [[ -s done ]]; do :; done; cat ` + executor.TrustFile + `; echo; getent hosts $HOSTNAME >/dev/null && echo $HOSTNAME`}, "ok: trust other\ncopy\n")
	restored.expect(t, ask, "ok: other\n")
	restored.expectUpper(t)
	restored.expect(t, jobs.Job{Code: `sleep 7000`, Limits: jobs.Limits{TimeoutMS: 50}}, "timeout: the program ran for more than 50 ms (limits.timeout_ms)")
}
