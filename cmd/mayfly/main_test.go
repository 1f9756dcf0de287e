package main

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// ended is how a command ended.
type ended struct {
	code           int
	stdout, stderr string
}

// process is the mayfly program, running.
type process struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

func prepare(t *testing.T, stdin io.Reader, args ...string) *process {
	t.Helper()
	p := &process{Cmd: exec.CommandContext(t.Context(), filepath.Join(testenv.Binaries(t), "mayfly"), args...)}
	p.Stdin, p.Stdout, p.Stderr = stdin, &p.stdout, &p.stderr
	p.Cancel = func() error { return p.Process.Signal(os.Interrupt) }
	return p
}

func (p *process) start(t *testing.T) *process {
	t.Helper()
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.wait() })
	return p
}

func (p *process) wait() ended {
	_ = p.Wait() // the exit code says it all
	return ended{p.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

func (p *process) interrupt() ended {
	_ = p.Process.Signal(os.Interrupt)
	return p.wait()
}

func mayfly(t *testing.T, stdin string, args ...string) ended {
	t.Helper()
	return prepare(t, strings.NewReader(stdin), args...).start(t).wait()
}

// server is `mayfly serve` on a free port.
type server struct {
	*process
	url, flag string
}

func startServer(t *testing.T, args ...string) *server {
	t.Helper()
	p := prepare(t, nil, append([]string{"serve", "--listen=127.0.0.1:0", "--runtime=runc"}, args...)...)
	logs, sink, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	p.Stderr = sink
	p.start(t)
	sink.Close()
	for lines := bufio.NewScanner(logs); lines.Scan(); {
		t.Log(lines.Text())
		var record map[string]any
		if json.Unmarshal(lines.Bytes(), &record) == nil && record["msg"] == "serving" {
			drained := make(chan struct{})
			go func() {
				defer close(drained)
				_, _ = io.Copy(t.Output(), logs)
			}()
			t.Cleanup(func() { <-drained })
			url := record["url"].(string)
			return &server{p, url, "--server=" + url}
		}
	}
	t.Fatalf("the server ended: %+v", p.wait())
	return nil
}

// await returns once a job has a status.
func (s *server) await(t *testing.T, id string, status jobs.Status) {
	t.Helper()
	c, err := client.New(s.url)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	for tick, late := time.Tick(20*time.Millisecond), time.After(2*time.Minute); ; {
		result, err := c.Get(t.Context(), id)
		if err == nil && result.Status == status {
			return
		}
		select {
		case <-tick:
		case <-late:
			t.Fatalf("job %s never became %s: %+v, %v", id, status, result, err)
		}
	}
}

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

type row struct {
	Line int `json:"line"`
	jobs.Result
}

func decodeLines[T any](t *testing.T, output string) (values []T) {
	t.Helper()
	for line := range strings.Lines(output) {
		var v T
		if err := json.Unmarshal([]byte(line), &v); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		values = append(values, v)
	}
	return values
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}
