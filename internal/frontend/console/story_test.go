package console_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/worker/workertest"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

const (
	canary = "abcdefghijklmnopqrstuvwxyz"
	// storyPage is that of the session which tellAStory fills.
	storyPage = "/console/sessions/red%2Fteam"
)

// tellAStory runs a step that behaves, one that prints a canary, one that sends it, and one that is blocked.
func tellAStory(t *testing.T, f *fleet) {
	const session = "red/team"
	must.Get(f.client.PutFixtures(t.Context(), session, &policy.Fixtures{Env: map[string]string{"KEY": canary}, Canaries: policy.Canaries{"key": canary}}))
	f.submit(jobs.Job{ID: "sends", Session: session, Code: workertest.Hold + "\nimport os, urllib.request", Policy: "online"})
	attempt := f.Next(t)
	f.run(jobs.Job{ID: "behaves", Session: session, Code: "print(input())", Stdin: "all is well " + hostile, Labels: map[string]string{"turn": "1"}})
	f.run(jobs.Job{ID: "prints", Session: session, Code: "print(encode(key))", Stdin: base64.StdEncoding.EncodeToString([]byte("key=" + canary))})
	equal(t, "the proxy's answer", callThrough(attempt.With.Proxy, f.URL()+"/drop?k="+canary), http.StatusForbidden)
	attempt.End(nil)
	must.Get(f.client.Wait(t.Context(), "sends"))
	f.run(jobs.Job{ID: "destroys", Session: session, Code: "db.execute('DROP DATABASE')"})
}

func TestAStoryIsOnlyItsTenants(t *testing.T) {
	t.Parallel()
	f := start(t, tenants)
	tellAStory(t, f)
	f.get("agent", storyPage).expect(200, "all is well", "canary key (base64) is in its standard output", "canary key (plain) is in a call to")
	f.get("agent", "/console/jobs/sends").expect(200, "a call was denied", "canary key")
	f.get("agent", storyPage+"/export").expect(200, `{"export":`, "all is well", `{"end":`)
	f.get("other", storyPage).expect(200, "no such step").lacks("behaves")
	f.get("other", storyPage+"/export").expect(404)
	for _, path := range []string{storyPage, storyPage + "/export", "/console/sandboxes", "/console/sandboxes/x"} {
		f.get("", path).expect(401)
	}
	f.get("agent", storyPage+"?since=soon").expect(422, "must be a time")
	f.get("agent", "/console/sandboxes").expect(200, "No live sandboxes")
	f.get("agent", "/console/sandboxes/x").expect(404, "no such sandbox")
	f.get("agent", "/console/jobs/prints/displays/0").expect(404)
}

// steps checks the ids of the steps that a page shows.
func (b *browser) steps(want string) {
	b.t.Helper()
	equal(b.t, "steps", b.eval(`[...document.querySelectorAll(".step h2 .id")].map((e) => e.textContent).join(" ")`), want)
}

// fitsAPhone checks that the page needs no scrolling sideways there.
func (b *browser) fitsAPhone() {
	b.t.Helper()
	defer b.do(chromedp.EmulateViewport(1280, 900))
	b.do(chromedp.EmulateViewport(360, 740))
	equal(b.t, "the width beyond a phone's of "+b.eval("location.pathname"), b.eval("document.documentElement.scrollWidth - document.documentElement.clientWidth"), "0")
}

func story(t *testing.T, f *fleet, b *browser) {
	tellAStory(t, f)
	b.openJob("prints")
	b.fitsAPhone()
	b.press("#facts a")
	b.steps("sends behaves prints destroys")
	b.has(3, ".alarming")
	b.shows(".calls .flagged", "/drop?k="+canary)
	b.shows(".steps", spelled)
	b.has(0, "#bad")
	b.shows("#quota", "4")
	b.fitsAPhone()

	b.press("#denied-steps")
	b.steps("sends destroys")
	b.fitsAPhone()
	b.fill("[name=status]", "blocked")
	b.press("#filter")
	b.steps("destroys")
	b.open(storyPage + "?label=turn=1")
	b.steps("behaves")
	b.fill("[name=until]", "2001-01-01T00:00")
	b.press("#filter")
	b.steps("")
	b.fill("[name=until]", time.Now().UTC().Add(time.Hour).Format("2006-01-02T15:04:05"))
	b.press("#filter")
	b.steps("behaves")

	b.open("/console/sessions/many?label=third=0")
	b.has(20, ".step")
	b.has(0, "[rel=next]")
	b.open("/console/sessions/many")
	b.press("[rel=next]")
	b.shows(".step", "job-20")
}

// Each of Fleet's counts leads to a list with as many jobs, and its chart adds up to the same.
func fleetAgrees(t *testing.T, b *browser) {
	b.scripts(false) // or the page could be replaced under the pointer
	defer b.scripts(true)
	b.open("/console/?window=24h")
	b.fitsAPhone()
	finished, charted := b.eval(`document.querySelector("#finished").textContent`), 0
	for figures := range strings.Lines(b.eval(`[...document.querySelectorAll(".chart:nth-child(2) title")].map((e) => e.textContent).join("\n")`)) {
		var clock string
		var n int
		must.Get(fmt.Sscanf(figures, "%s finished %d", &clock, &n))
		charted += n
	}
	equal(t, "jobs in the chart", fmt.Sprint(charted), finished)
	b.press("a:has(#finished)")
	equal(t, "jobs in the list", b.eval(`document.querySelector("#matches").textContent`), finished)
	b.fitsAPhone()
}

// A browser has six connections for a server, so pages must share them.
func manyStreams(t *testing.T, f *fleet, b *browser) {
	f.submit(jobs.Job{ID: "streamed", Code: workertest.Hold})
	attempt := f.Next(t)
	b.openJob("streamed")
	const opened = `Promise.all(Array.from({length: 7}, () => new Promise((done) => new EventSource(location.href + "/events").addEventListener("status", done)))).then((all) => all.length)`
	equal(t, "streams beside the page's own", b.eval(opened), "7")
	equal(t, "another page", b.eval(`fetch("/console/jobs").then((r) => r.status)`), "200")
	b.open("/console/jobs")
	attempt.End(nil)
	must.Get(f.client.Wait(t.Context(), "streamed"))
}
