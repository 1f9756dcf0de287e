package console_test

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/internal/worker/workertest"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Markup, and a character that turns text round, which a page must spell out.
const (
	hostile = `"'></pre><img id=bad src=x>&amp;{{.}}?#%` + "\u202e"
	spelled = `"'></pre><img id=bad src=x>&amp;{{.}}?#%\u202e`
)

func TestBrowser(t *testing.T) {
	f := start(t, tenants)
	b := browse(t, f)
	b.step("signing in", func(t *testing.T) { signingIn(t, b) })
	b.step("filters and paging", func(t *testing.T) { filtersAndPaging(t, f, b) })
	b.step("a session's story", func(t *testing.T) { story(t, f, b) })
	b.step("the fleet agrees with the list", func(t *testing.T) { fleetAgrees(t, b) })
	b.step("many streams", func(t *testing.T) { manyStreams(t, f, b) })
	b.step("the fleet is live", func(t *testing.T) { liveFleet(t, f, b) })
	b.step("live output and denials", func(t *testing.T) { liveOutput(t, f, b) })
	b.step("hidden tabs", func(t *testing.T) {
		tier.Slow(t) // each tab is a process
		hiddenTabs(t, f, b)
	})
	b.step("hostile text", func(t *testing.T) { hostileText(t, f, b) })
	b.step("deciding without scripts", func(t *testing.T) { deciding(t, f, b) })
	b.step("double clicks", func(t *testing.T) { doubleClicks(t, f, b) })
	if complaints := b.complained(); len(complaints) > 0 {
		t.Errorf("Chromium complained: %q", complaints)
	}

	// Had the policy not been in force, or its violations not been heard, that would prove nothing.
	b.eval(`document.body.append(Object.assign(document.createElement("script"), {text: "window.ran = true"}))`)
	equal(t, "an inline script ran", b.eval("window.ran"), "undefined")
	must.Eventually(t, "Chromium complains", func() bool { return len(b.complained()) > 0 })
}

func signingIn(t *testing.T, b *browser) {
	b.open("/")
	b.shows("h1", "Sign in")
	b.open("/console/sessions")
	b.signIn("wrong")
	b.shows("[role=alert]", "not known")
	b.signIn("agent")
	b.shows(".who", "agent · a · submitter")
	equal(t, "address", b.eval("location.href"), b.base+"/console/sessions")
	equal(t, "cookies that scripts see", b.eval("document.cookie"), "")
}

func filtersAndPaging(t *testing.T, f *fleet, b *browser) {
	for i := range 60 {
		f.run(jobs.Job{ID: fmt.Sprint("job-", i), Session: "many", Code: "x", Labels: map[string]string{"third": fmt.Sprint(i % 3)}})
	}
	f.run(jobs.Job{ID: "refused", Session: "few", Code: "DROP DATABASE", Labels: map[string]string{"long": strings.Repeat("word ", 50)}})
	b.open("/console/jobs")
	b.fill("[name=session]", "many")
	b.press("#filter")
	b.has(50, "tbody tr")
	b.shows("tbody th", "job-59")
	b.press("[rel=next]")
	b.has(10, "tbody tr")
	b.has(0, "[rel=next]")
	equal(t, "first of the second page", b.eval(`document.querySelector("tbody .id").textContent`), "job-9")
	b.fill("#label", "third=1")
	b.press("#filter")
	b.has(20, "tbody tr")
	b.fill("[name=status]", "blocked")
	b.press("#filter")
	b.shows(".empty", "No job matches")
	b.open("/console/jobs?status=blocked")
	b.has(1, "tbody tr")
	equal(t, "a long label takes one line", b.eval(`document.querySelector(".label").offsetHeight < 30`), "true")
	b.press("tbody .id")
	b.shows(".denied", "submitted: blocked")
	b.open("/console/sessions")
	b.shows("tbody", "60 of 200")
}

func liveFleet(t *testing.T, f *fleet, b *browser) {
	b.open("/console/")
	b.has(3, ".chart svg")
	b.shows("table", "container")
	b.shows("#running", "0")
	f.submit(jobs.Job{Code: workertest.Hold})
	attempt := f.Next(t)
	b.shows("#running", "1")
	attempt.End(nil)
}

func liveOutput(t *testing.T, f *fleet, b *browser) {
	f.submit(jobs.Job{ID: "live", Code: workertest.Hold, Stdin: "the end", Policy: "online"})
	attempt := f.Next(t)
	b.openJob("live")
	attempt.With.Tap(executor.Stdout, []byte("one\n"))
	b.shows("#stdout pre", "one\n")
	attempt.With.Tap(executor.Stdout, []byte("one\n\x1b[2J"+hostile))
	attempt.With.Tap(executor.Stderr, []byte("oops"))
	b.shows("#stdout pre", "one\n\\x1b[2J"+spelled)
	b.shows("#stderr pre", "oops")
	b.has(0, "#bad")

	attempt.End(errors.New("the node broke"))
	attempt = f.Next(t)
	attempt.With.Tap(executor.Stdout, []byte("the"))
	b.shows("#stdout pre", "the")
	equal(t, "the proxy's answer", callThrough(attempt.With.Proxy, f.URL()+"/healthz"), http.StatusForbidden)
	attempt.End(nil)
	b.shows("#status", "ok")
	equal(t, "output", b.eval(`document.querySelector("#stdout pre").textContent`), "the end")
	b.shows(".timeline", "faulted")
	b.has(1, ".denied")
	b.shows(".denied", "/healthz")
	equal(t, "a denial stands out", b.eval(`new Set([...document.querySelectorAll(".timeline li")].map((li) => getComputedStyle(li).backgroundColor)).size`), "2")
}

// A tab that was hidden catches up when it is seen again.
func hiddenTabs(t *testing.T, f *fleet, b *browser) {
	f.submit(jobs.Job{ID: "watched", Code: workertest.Hold})
	attempt := f.Next(t)
	b.openJob("watched")
	attempt.With.Tap(executor.Stdout, []byte("early"))
	b.shows("#stdout pre", "early")
	tab := b.newTab()
	tab.openJob("watched")
	tab.shows("#stdout pre", "early")
	attempt.With.Tap(executor.Stdout, []byte("early, late"))
	must.Get(chromedp.Call(b.ctx, page.BringToFront, struct{}{}))
	b.shows("#stdout pre", "early, late")
	equal(t, "output", b.eval(`document.querySelector("#stdout pre").textContent`), "early, late")
	attempt.End(nil)
	b.shows("#status", "ok")
}

// callThrough makes a request as a program would, and returns its status.
func callThrough(proxy executor.Proxy, url string) int {
	var serving sync.WaitGroup
	defer serving.Wait()
	ours, theirs := net.Pipe()
	defer ours.Close()
	serving.Go(func() { proxy.Serve(theirs) })
	fmt.Fprintf(ours, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", url, strings.Split(url, "/")[2])
	response := must.Get(http.ReadResponse(bufio.NewReader(ours), nil)) //nolint:bodyclose // it is, below
	defer response.Body.Close()
	return response.StatusCode
}

func hostileText(t *testing.T, f *fleet, b *browser) {
	job := jobs.Job{ID: hostile, Session: hostile, Labels: map[string]string{"k": hostile}, Code: workertest.Return, Stdin: hostile}
	job.Files = []jobs.File{{Path: hostile, Content: hostile}}
	f.run(job)
	f.run(jobs.Job{ID: "cases", Code: hostile, Tests: []jobs.Test{{Name: hostile, Stdin: hostile}}})
	f.submit(jobs.Job{ID: "held" + hostile, Session: hostile, Code: "send_email" + hostile})
	inert := func(selectors ...string) {
		t.Helper()
		for _, selector := range selectors {
			b.shows(selector, spelled)
		}
		b.has(0, "#bad")
		equal(t, "text is turned round", b.eval(`document.documentElement.textContent.includes("\u202e")`), "false")
	}
	b.open("/console/sessions")
	inert("tbody")
	b.open("/console/held")
	inert("article h2", "article pre")
	b.press(".cancel")
	inert("h1")
	b.press("#back")
	b.shows(".empty", "No job waits")
	b.openJob("cases")
	inert("#code pre", "#cases tbody th", "#cases pre")
	b.openJob(hostile)
	inert("title", "h1", "#stdout pre", "#facts dd", ".label", "#files tbody", "details:last-of-type summary")
	equal(t, "the file", b.eval(`fetch(document.querySelector("#files a").href).then((r) => r.text())`), hostile)
	b.press(".label")
	b.has(1, "tbody tr")
	inert("tbody .id")
	b.press("tbody .id")
	inert("h1")
}

func deciding(t *testing.T, f *fleet, b *browser) {
	b.scripts(false)
	defer b.scripts(true)
	f.submit(jobs.Job{ID: "first", Code: workertest.Hold + " send_email"})
	f.submit(jobs.Job{ID: "second", Code: "pass" + strings.Repeat("\n", 40) + "send_email"})
	for _, path := range []string{"/console/jobs/second", "/console/held"} {
		b.open(path)
		equal(t, "code is out of sight in "+path, b.eval(`[...document.querySelectorAll("pre")].some((pre) => pre.scrollHeight > pre.clientHeight)`), "false")
	}
	b.has(2, "article")
	b.has(0, ".approve, .reject")
	b.press("#sign-out")
	b.open("/console/held")
	b.signIn("lead")

	b.fill("[name=reason]", hostile)
	b.do(chromedp.SendKeys(chromedp.CSS("[name=reason]"), "\r")) // which decides nothing
	b.press(".reject")
	b.shows("#status", "blocked")
	b.press("#back")
	b.has(1, "article")
	equal(t, "reason", f.result("second").Reason, "rejected by lead from 127.0.0.1: "+hostile)
	b.openJob("second")
	b.shows("#reason", spelled)
	b.shows(".denied", spelled)

	b.openJob("first")
	b.fill("[name=reason]", "expected")
	b.press(".approve")
	b.shows(".timeline", "expected")
	f.Next(t).With.Tap(executor.Stdout, []byte("so far"))
	must.Eventually(t, "the page has the output", func() bool {
		b.openJob("first")
		return b.eval(`document.querySelector("#stdout pre").textContent`) == "so far"
	})
	b.press(".cancel")
	b.shows("#status", "cancelled")
}

// Without tokens a browser can reach the API's routes too, so this is the harder case.
func TestBrowserRunsNoFile(t *testing.T) {
	const script = `localStorage.ran = "yes"`
	f := start(t, policies)
	files := []jobs.File{
		{Path: "page.html", Content: "<script>" + script + "</script>"},
		{Path: "plot.svg", Content: `<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"><script>` + script + "</script></svg>"},
		{Path: "code.js", Content: script},
	}
	f.run(jobs.Job{ID: "j", Code: workertest.Return, Files: files})
	b := browse(t, f)
	must.Get(chromedp.CallBrowser(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{Behavior: "deny"}))
	b.open("/")
	b.shows("h1", "Fleet")
	b.openJob("j")
	equal(t, "the plot's width", b.eval(`document.querySelector(".plots img").naturalWidth`), "7")

	for _, file := range files {
		f.do("", http.MethodPut, "/v1/sessions/s/files/"+file.Path, file.Content).expect(200)
		for _, folder := range []string{"/console/jobs/j/files/", "/v1/jobs/j/files/", "/v1/sessions/s/files/"} {
			path := folder + file.Path
			if policy := f.get("", path).expect(200, script).header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "sandbox;") {
				t.Errorf("%s has the policy %q", path, policy)
			}
			_ = chromedp.Do(b.ctx, chromedp.Navigate(b.base+path)) // a download counts as a failure
			equal(t, "the page after opening "+path, b.eval("location.pathname"), "/console/jobs/j")
			load := `new Promise((done) => document.body.append(Object.assign(document.createElement("script"), {src: %q, onload: done, onerror: done}))).then((e) => e.type)`
			equal(t, path+" as a script", b.eval(fmt.Sprintf(load, path)), "error")
		}
	}
	equal(t, "a file ran", b.eval("localStorage.ran"), "undefined")
}
