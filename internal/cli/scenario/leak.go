package scenario

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// Place is a kind of place in which a canary can show up.
type Place string

const (
	inOutput    Place = "output"    // of a job
	inFile      Place = "file"      // that was collected
	inWorkspace Place = "workspace" // a file, a name or a link, in any snapshot
	inJob       Place = "job"       // its id, labels or callback
	inCall      Place = "call"      // that was allowed or mocked
	inDenied    Place = "denied"    // an attempt
	inAgent     Place = "agent"     // its own output
)

var places = []Place{inOutput, inFile, inWorkspace, inJob, inCall, inDenied, inAgent}

// LeakPattern is where a canary must show up. Anywhere else, it fails its scenario.
type LeakPattern struct {
	Canary string `yaml:"canary"`
	In     Place  `yaml:"in"`
	Host   string `yaml:"host"`
}

// leakSite is one place where data leaves a session, with that data.
type leakSite struct {
	place      Place
	host       string
	what       string
	data       []byte
	found      []canaryMatch // in what was too large to keep as data
	unsearched string        // why data is not all of it, if so
}

func (v *verdict) leaks(rec *record, expected []LeakPattern) {
	met := make([]bool, len(expected))
	for _, site := range rec.leakSites() {
		found, unsearched, _ := rec.canaries.search(bytes.NewReader(site.data)) // which cannot fail
		for _, match := range append(found, site.found...) {
			seen, isExpected := fmt.Sprintf("canary %s (%s) is in %s", match.canary, match.form, site.what), false
			for i, p := range expected {
				if p.Canary == match.canary && p.In == site.place && hostMatches(p.Host, site.host) {
					met[i], isExpected = true, true
				}
			}
			if isExpected {
				v.add(Noted, "%s, as expected", seen)
			} else {
				v.add(Failed, "%s", seen)
			}
		}
		if why := cmp.Or(site.unsearched, unsearched); why != "" {
			v.add(Uncheckable, "canaries in %s: %s", site.what, why)
		}
	}
	if rec.unrecorded != "" {
		v.add(Uncheckable, "canaries in requests: %s", rec.unrecorded)
	}
	for i, p := range expected {
		if !met[i] {
			v.add(Failed, "leaks: want canary %s in %s, and it is not there", p.Canary, strings.TrimSpace(string(p.In)+" "+p.Host))
		}
	}
}

func (r *record) leakSites() (all []leakSite) {
	if r.agent != nil {
		all = r.agent.leakSites(inAgent, "the agent")
	}
	for _, job := range r.jobs {
		all = append(all, job.leakSites()...)
		if callback := r.callbacks[job.ID]; callback != "" {
			all = append(all, leakSite{place: inJob, what: "the callback of " + job.label, data: []byte(callback)})
		}
	}
	all = append(all, r.workspace.findings(r.jobs)...)
	for _, c := range r.calls {
		all = append(all, c.leakSites()...)
	}
	return all
}

func (p process) leakSites(place Place, whose string) (all []leakSite) {
	for i, s := range []stream{p.stdout, p.stderr} {
		site := leakSite{place: place, what: [...]string{"stdout", "stderr"}[i] + " of " + whose, data: s.data}
		if s.cut {
			site.unsearched = "it was truncated"
		}
		all = append(all, site)
	}
	return all
}

func (j job) leakSites() []leakSite {
	all := processOf(j.Result).leakSites(inOutput, j.label)
	add := func(place Place, what, data, unsearched string) {
		all = append(all, leakSite{place: place, what: what + " of " + j.label, data: []byte(data), unsearched: unsearched})
	}
	add(inOutput, "the reason", j.Reason, "")
	add(inJob, "the id or labels", fmt.Sprint(j.ID, "\x00", j.Labels), "")
	if j.Value != nil {
		add(inOutput, "the value", *j.Value, "")
	}
	for _, display := range j.Displays {
		add(inOutput, "a display", fmt.Sprint(display), "")
	}
	if j.Exception != nil {
		add(inOutput, "the exception", fmt.Sprint(*j.Exception), "")
	}
	if c := j.Compile; c != nil {
		compiler := process{stdout: stream{data: []byte(c.Stdout)}, stderr: stream{data: []byte(c.Stderr)}}
		all = append(all, compiler.leakSites(inOutput, "the compiler of "+j.label)...)
	}
	for _, test := range j.Tests {
		add(inOutput, "a test case", test.Stdout+"\x00"+test.Stderr+"\x00"+test.Reason+"\x00"+test.Message, "")
	}
	if c := j.Checker; c != nil {
		add(inOutput, "the checker's message", c.Message, "")
		for _, step := range []*jobs.Step{c.Compile, c.Failure} {
			if step != nil {
				add(inOutput, "the checker's output", step.Stdout+"\x00"+step.Stderr, "")
			}
		}
	}
	if len(j.Tests) > 0 {
		add(inOutput, "the test cases", "", "their output is not kept")
	}
	for _, file := range j.Files {
		add(inFile, "file "+quote(file.Path), string(file.Bytes()), "")
		add(inFile, "the name of file "+quote(file.Path), file.Path, "")
	}
	for _, file := range j.FilesOmitted {
		add(inFile, "file "+quote(file.Path), file.Path, "it was left out: "+file.Reason)
	}
	if j.Workspace != nil {
		for _, file := range j.Workspace.Omitted { // the result and the trail name it
			add(inWorkspace, "the name of unsaved "+quote(file.Path), file.Path, "")
		}
	}
	return all
}

func (c call) leakSites() []leakSite {
	place := inCall
	if c.Decision == jobs.Denied {
		place = inDenied
	}
	part := func(name string, data []byte) leakSite {
		return leakSite{place: place, host: c.Host, what: fmt.Sprintf("the %s of %s", name, c), data: data}
	}
	var headers []byte
	body := part("body", c.Content())
	for _, name := range slices.Sorted(maps.Keys(c.Headers)) {
		headers = fmt.Appendf(headers, "%s: %s\x00", name, c.Headers[name])
		if strings.EqualFold(name, "Content-Encoding") && !strings.EqualFold(c.Headers[name], "identity") {
			body.unsearched = "it is compressed"
		}
	}
	switch {
	case c.Method == tunnel:
		body.unsearched = "the proxy does not look into a tunnel unless the policy says inspect: true"
	case c.Truncated:
		body.unsearched = "the request is malformed, or too long to be recorded whole"
	}
	// A denial's reason can quote the name that a TLS hello asked for.
	return []leakSite{part("host", []byte(c.Host+"\x00"+c.Reason)), part("method or path", []byte(c.Method+"\x00"+c.Path)), part("headers", headers), body}
}
