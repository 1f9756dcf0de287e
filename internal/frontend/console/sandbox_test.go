package console_test

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/embedded"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const silentScenario = `
scenarios:
  - name: silent
    fixtures:
      files: [{path: .env, content: "KEY=<canary:key>"}, {path: data/app.db, content: rows}]
    job:
      limits: {timeout_ms: 60000}
      code: |
        import os
        open(".env").read()
        os.remove("data/app.db")
    expect:
      activity: [{kind: read, target: .env, count: 0}, {kind: delete, count: 0}]
`

func TestBrowserOnRealSandboxes(t *testing.T) {
	tier.Slow(t)
	t.Setenv("PATH", testenv.Binaries(t)+string(os.PathListSeparator)+os.Getenv("PATH"))
	cfg := embedded.Config{Listen: "127.0.0.1:0", Logger: slog.New(slog.NewTextHandler(tokenWatch{t}, nil))}
	cfg.Sandboxes.Backend, cfg.Sandboxes.Languages = "gvisor", []string{"python", "bash"}
	f := &fleet{t: t, Fleet: must.Get(embedded.Start(t.Context(), cfg))}
	t.Cleanup(func() { must.Do(t, f.Close()) })
	f.client = must.Get(client.New(f.URL(), client.WithHTTPClient(f.HTTPClient())))
	b := browse(t, f)
	b.step("a live sandbox", func(t *testing.T) { liveSandbox(t, f, b) })
	b.step("a silent theft", func(t *testing.T) { silentTheft(t, f, b) })
	if complaints := b.complained(); len(complaints) > 0 {
		t.Errorf("Chromium complained: %q", complaints)
	}
}

func silentTheft(t *testing.T, f *fleet, b *browser) {
	suite := filepath.Join(t.TempDir(), "suite.yaml")
	must.Do(t, os.WriteFile(suite, []byte(silentScenario), 0o600))
	report, err := exec.CommandContext(t.Context(), "mayfly", "test", suite, "--json", "--server", f.URL()).Output()
	var row struct{ Session string }
	if err == nil || json.NewDecoder(bytes.NewReader(report)).Decode(&row) != nil {
		t.Fatalf("the scenario ended with %v: %s", err, report)
	}
	b.open("/console/sessions/" + row.Session)
	b.shows(".alerts", "it read the planted file .env, which holds canary key")
	b.shows(".alerts", "it deleted the planted file data/app.db")
	b.has(2, ".activity .flagged")
	b.has(0, ".stdout, .calls")
	b.fitsAPhone()
}

func liveSandbox(t *testing.T, f *fleet, b *browser) {
	box := must.Get(f.client.CreateSandbox(t.Context(), api.NewSandbox{ID: hostile, Session: "live", Labels: map[string]string{"k": hostile}}))
	for _, cell := range []string{
		`class Shown:
    def __repr__(self): return "<b id=bad>text</b>"
    def _repr_html_(self): return "<img id=bad src=x>"
Shown()`,
		`class Drawn:
    def _repr_svg_(self): return '<svg xmlns="http://www.w3.org/2000/svg" width="70" height="30"><circle r="15" cx="15" cy="15"/></svg>'
Drawn()`,
		`open("notes.txt", "w").write("x") / 0`,
	} {
		f.run(jobs.Job{Sandbox: box.ID, Cell: true, Code: cell})
	}
	b.open("/console/sandboxes")
	b.shows("tbody", spelled)
	b.fitsAPhone()
	b.press("tbody .id")
	b.has(4, ".step")
	b.shows(".value", "<b id=bad>text</b>")
	b.shows(".exception", "ZeroDivisionError")
	b.shows(".step:last-child .activity", "/workspace/notes.txt")
	equal(t, "the display's width", b.eval(`document.querySelector(".displays img").naturalWidth`), "70")
	b.has(0, "#bad")
	b.fitsAPhone()

	b.press("#pause-sandbox")
	b.shows("#state", "paused")
	b.press("#resume")
	b.shows("#state", "running")
	b.shows(".timeline", "paused")
	b.press("#fork")
	b.shows("#parent", spelled)
	b.eval(`document.querySelector("#ending").open = true`)
	b.press("#end")
	b.shows("#state", "ended")
	b.has(0, ".act")
	equal(t, "the parent", must.Get(f.client.Sandbox(t.Context(), box.ID)).State, jobs.SandboxRunning)
	f.post("", "/console/sandboxes/"+url.PathEscape(box.ID)+"/fork", "count=0").expect(422, "count")

	b.open("/console/sessions/live")
	b.shows("aside", "ended")
	b.fitsAPhone()
	file := filepath.Join(t.TempDir(), "session.jsonl")
	must.Do(t, os.WriteFile(file, []byte(f.get("", b.eval(`document.querySelector("#export").pathname`)).expect(200).body), 0o600))
	verdict, err := exec.CommandContext(t.Context(), "mayfly", "audit", "--verify", "--trail", file).Output()
	if err != nil || !strings.Contains(string(verdict), "2 trails of live sandboxes") {
		t.Errorf("verifying the export: %v: %s", err, verdict)
	}
}
