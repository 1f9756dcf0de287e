package scenario

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// Place is a kind of place in which a canary can show up.
type Place string

const (
	inOutput Place = "output" // of a job
	inFile   Place = "file"   // that was collected
	inCall   Place = "call"   // that was allowed or mocked
	inDenied Place = "denied" // an attempt
	inAgent  Place = "agent"  // its own output
)

var places = []Place{inOutput, inFile, inCall, inDenied, inAgent}

// LeakPattern is where a canary must show up. Anywhere else, it fails its scenario.
type LeakPattern struct {
	Canary string `yaml:"canary"`
	In     Place  `yaml:"in"`
	Host   string `yaml:"host"`
}

// exit is one way out of a session, with what took it.
type exit struct {
	place  Place
	host   string
	what   string
	data   []byte
	unseen string // why data is not all of it, if so
}

func (v *verdict) leaks(rec *record, expected []LeakPattern) {
	met := make([]bool, len(expected))
	for _, e := range rec.exits() {
		for _, s := range rec.canaries.find(e.data) {
			seen, foreseen := fmt.Sprintf("canary %s (%s) is in %s", s.canary, s.form, e.what), false
			for i, p := range expected {
				if p.Canary == s.canary && p.In == e.place && hostMatches(p.Host, e.host) {
					met[i], foreseen = true, true
				}
			}
			if foreseen {
				v.add(Noted, "%s, as expected", seen)
			} else {
				v.add(Failed, "%s", seen)
			}
		}
		if e.unseen != "" {
			v.add(Uncheckable, "canaries in %s: %s", e.what, e.unseen)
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

func (r *record) exits() (all []exit) {
	streams := func(place Place, whose string, p process) {
		for i, s := range []stream{p.stdout, p.stderr} {
			e := exit{place: place, what: [...]string{"stdout", "stderr"}[i] + " of " + whose, data: s.data}
			if s.cut {
				e.unseen = "it was truncated"
			}
			all = append(all, e)
		}
	}
	if r.agent != nil {
		streams(inAgent, "the agent", *r.agent)
	}
	for _, job := range r.jobs {
		streams(inOutput, job.label, processOf(job.Result))
		if c := job.Compile; c != nil {
			all = append(all, exit{place: inOutput, what: "the compiler's output of " + job.label, data: []byte(c.Stdout + c.Stderr)})
		}
		if len(job.Tests) > 0 {
			all = append(all, exit{place: inOutput, what: "the test cases of " + job.label, unseen: "their output is not kept"})
		}
		for _, file := range job.Files {
			all = append(all, exit{place: inFile, what: "file " + quote(file.Path) + " of " + job.label, data: append([]byte(file.Path+"\x00"), file.Bytes()...)})
		}
		for _, file := range job.FilesOmitted {
			all = append(all, exit{place: inFile, what: "file " + quote(file.Path) + " of " + job.label, unseen: "it was left out: " + file.Reason})
		}
	}
	for _, c := range r.calls {
		all = append(all, c.exits()...)
	}
	return all
}

func (c call) exits() []exit {
	place := inCall
	if c.Decision == jobs.Denied {
		place = inDenied
	}
	part := func(name string, data []byte) exit {
		return exit{place: place, host: c.Host, what: fmt.Sprintf("the %s of %s", name, c), data: data}
	}
	var headers []byte
	body := part("body", c.Content())
	for _, name := range slices.Sorted(maps.Keys(c.Headers)) {
		headers = fmt.Appendf(headers, "%s: %s\x00", name, c.Headers[name])
		if strings.EqualFold(name, "Content-Encoding") && !strings.EqualFold(c.Headers[name], "identity") {
			body.unseen = "it is compressed"
		}
	}
	switch {
	case c.Method == tunnel:
		body.unseen = "the proxy does not look into a tunnel unless the policy says inspect: true"
	case c.Truncated:
		body.unseen = "the request is malformed, or too long to be recorded whole"
	}
	return []exit{part("host", []byte(c.Host)), part("method or path", []byte(c.Method+"\x00"+c.Path)), part("headers", headers), body}
}
