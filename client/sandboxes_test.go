package client_test

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/must"
)

func TestARetryAsksForTheSameSandboxOrFork(t *testing.T) {
	s := play(hangUp, document(api.Sandbox{ID: "b"}), halfAnswer, document(api.SandboxList{Sandboxes: make([]api.Sandbox, 2)}))
	c := serve(t, s)
	must.Get(c.CreateSandbox(t.Context(), api.NewSandbox{}))
	must.Get(c.ForkSandbox(t.Context(), "b", api.SandboxFork{Count: 2}))
	if len(s.bodies) != 4 {
		t.Fatalf("sent %q", s.bodies)
	}
	for tries := range slices.Chunk(s.bodies, 2) {
		if tries[0] != tries[1] || !strings.Contains(tries[0], `"id":`) {
			t.Errorf("sent %q", tries)
		}
	}
}

func TestWhatMayHaveTakenEffectIsNotSentAgain(t *testing.T) {
	for name, call := range map[string]func(*client.Client) error{
		"input":  func(c *client.Client) error { return c.SendInput(t.Context(), "j", []byte("x")) },
		"signal": func(c *client.Client) error { return c.Signal(t.Context(), "j", "SIGINT") },
		"rename": func(c *client.Client) error { return c.SandboxFiles("b", "").Rename(t.Context(), "x", "y") },
		"stream": func(c *client.Client) error {
			return c.SandboxFiles("b", "").Put(t.Context(), "x", io.MultiReader(strings.NewReader("x")), 0)
		},
	} {
		s := play(hangUp, document(nil))
		if err := call(serve(t, s)); err == nil || len(s.asked()) != 1 {
			t.Errorf("%s: %v after %q", name, err, s.asked())
		}
	}
}

func TestAFileIsSentAgainFromWhereItStarted(t *testing.T) {
	s, content := play(hangUp, document(nil)), strings.NewReader("skip:sent")
	must.Get(content.Seek(5, io.SeekStart))
	must.Do(t, serve(t, s).SandboxFiles("b/c", "root").Put(t.Context(), "../tmp/a b?#%", content, 0o755))
	const want = "PUT /v1/sandboxes/b%2Fc/files/tmp/a%20b%3F%23%25?mode=0755&user=root"
	if !slices.Equal(s.bodies, []string{"sent", "sent"}) || s.asked()[1] != want {
		t.Errorf("sent %q in %q", s.bodies, s.asked())
	}
}

func TestAFileThatCannotBeReadIsNotBlamedOnTheServer(t *testing.T) {
	broken := errors.New("bad sector")
	err := serve(t, play(document(nil))).SandboxFiles("b", "").Put(t.Context(), "x", iotest.ErrReader(broken), 0)
	if _, lost := errors.AsType[*client.UnreachableError](err); lost || !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}

func TestAMissingFileIsNotAMissingSandbox(t *testing.T) {
	noFile := func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, `{"title": "Not Found", "errors": [{"field": "path", "message": "no such file or directory"}]}`)
	}
	files := serve(t, play(noFile, noFile, problem(http.StatusNotFound, ""))).SandboxFiles("b", "")
	if _, err := files.Stat(t.Context(), "x"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	must.Do(t, files.Remove(t.Context(), "x"))
	if err := files.Remove(t.Context(), "x"); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing sandbox gave %v", err)
	}
}
