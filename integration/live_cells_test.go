package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func (s liveServer) runsCells(t *testing.T) {
	box := s.sandbox(t, api.NewSandbox{Policy: "mocked", Limits: jobs.Limits{MemoryMB: 128}})
	ctx, c := t.Context(), box.client
	defer func() { must.Get(c.EndSandbox(ctx, box.id)) }()
	cell := func(code string) *jobs.Job { return &jobs.Job{Sandbox: box.id, Cell: true, Code: code} }
	gives := func(result *jobs.Result, want string) {
		t.Helper()
		if result.Value == nil || *result.Value != want {
			t.Errorf("the cell gave %+v, want the value %s", result, want)
		}
	}

	asking := cell("from urllib.request import urlopen; seen = [input()]")
	asking.Interactive = true
	first, second := must.Get(c.Submit(ctx, asking)), must.Get(c.Submit(ctx, cell("seen")))
	must.Eventually(t, "the second cell waits for the first", func() bool { return strings.Contains(must.Get(c.Get(ctx, second.ID)).Reason, first.ID) })
	gives(must.Get(c.Run(ctx, &jobs.Job{Sandbox: box.id, Cell: true, Context: "other", Code: "1"})), "1")
	must.Do(t, c.SendInput(ctx, first.ID, []byte("go\n")))
	gives(must.Get(c.Wait(ctx, second.ID)), "['go']")

	// One interpreter serves them all, and each has its own calls and activity.
	for _, name := range []string{"one", "two"} {
		result := must.Get(c.Run(ctx, cell("open('"+name+"', 'w').close(); urlopen('http://tool.example/').read()")))
		gives(result, `b'mocked\n'`)
		activity, _ := audit.Activity(must.Get(c.Audit(ctx, result.ID)))
		wrote := slices.ContainsFunc(activity, func(a jobs.Activity) bool { return a.Target == "/workspace/"+name })
		if !wrote || result.Network == nil || result.Network.Mocked != 1 {
			t.Errorf("cell %s has the calls %+v and the activity %v", name, result.Network, activity)
		}
	}

	box.ends(must.Get(c.Submit(ctx, cell("hoard = []\nwhile True: hoard.append(b'x' * 2**20)"))).ID, jobs.OutOfMemory, "its variables are gone")
	gives(must.Get(c.Run(ctx, &jobs.Job{Cell: true, Code: "'alone'"})), "'alone'")
	isRefused(t, errorOf(c.Run(ctx, &jobs.Job{Sandbox: box.id, Cell: true, Language: "bash"})), 422, "bash has no cells")
}
