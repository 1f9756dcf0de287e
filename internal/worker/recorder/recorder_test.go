package recorder

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// trail keeps what a recorder stores. The recorder's own writer is stopped, so only Seal does.
type trail struct {
	events []audit.Entry
	err    error
}

func start() (*Recorder, *trail) {
	stored := &trail{events: []audit.Entry{{Event: audit.Event{Type: audit.Started}}}}
	r := New(func(seen audit.Observation) error {
		if stored.err == nil {
			stored.events = append(stored.events, audit.Entry{Event: audit.Event{Type: audit.Observed, Observation: seen}})
		}
		return stored.err
	})
	r.Stop()
	return r, stored
}

func read(target string) jobs.Activity { return jobs.Activity{Kind: jobs.Read, Target: target} }

func TestOnlyInstalledCodeAndRepeatsAreFolded(t *testing.T) {
	for path, want := range map[string]string{
		"/usr/lib/python3.12/json/__init__.py":                "/usr/lib/",
		"/usr/lib/x86_64-linux-gnu/libc.so.6":                 "/usr/lib/",
		"/usr/include/c++/12/vector":                          "/usr/include/",
		"/workspace/.venv/lib/python3.12/site-packages/a.pyc": "/workspace/.venv/lib/python3.12/",
		"/etc/ld.so.cache":                                    "nothing",

		"/etc/passwd": "", "/usr/lib/python3.12/key.pem": "", "/usr/lib/.env": "", "/usr/include/.aws/credentials": "",
		"/usr/src/app/settings.py": "", "/var/lib/app/settings.py": "", "/workspace/lib/settings.py": "",
	} {
		r, stored := start()
		r.Observe(read(path))
		r.Observe(read(path))
		must.Do(t, r.Seal())
		expected := []jobs.Activity{{Kind: jobs.Read, Target: want, Folded: true}}
		switch want {
		case "":
			expected[0] = read(path)
		case "nothing":
			expected = nil
		}
		if got, incomplete := audit.Activity(stored.events); !slices.Equal(got, expected) || incomplete != "" {
			t.Errorf("%s: got %v, incomplete because %q", path, got, incomplete)
		}
	}
}

func TestAFloodIsFlaggedAndCrowdsOutNoOtherKind(t *testing.T) {
	for _, name := range []string{"/tmp/%d", "/tmp/%d" + strings.Repeat("\x01é\xff", 1000)} {
		r, stored := start()
		for i := range 2 * jobs.MaxActivityEntries {
			r.Observe(jobs.Activity{Kind: jobs.Write, Target: fmt.Sprintf(name, i)})
		}
		r.Observe(read("/workspace/.env"))
		must.Do(t, r.Seal())
		got, incomplete := audit.Activity(stored.events)
		if !strings.Contains(incomplete, "full for write") || got[len(got)-1] != read("/workspace/.env") {
			t.Errorf("it ends with %v, and is incomplete because %q", got[len(got)-1], incomplete)
		}
		writes := got[:len(got)-1]
		if size := len(must.Get(json.Marshal(writes))); len(writes) > jobs.MaxActivityEntries || size > jobs.MaxActivityBytes+len("[]") {
			t.Errorf("it kept %d writes in %d bytes", len(writes), size)
		}
	}
}

func TestARecordIsWholeOnlyOnceItIsSealed(t *testing.T) {
	r, stored := start()
	r.Observe(read("/a"))
	stored.err = errors.New("the store is full")
	if _, incomplete := audit.Activity(stored.events); r.Seal() == nil || incomplete == "" {
		t.Error("a record that was not stored counts as whole")
	}
	stored.err = nil
	must.Do(t, errors.Join(r.Seal(), r.Seal()))
	r.Observe(read("/b"))
	must.Do(t, r.Seal())
	if got, incomplete := audit.Activity(stored.events); !slices.Equal(got, []jobs.Activity{read("/a"), read("/b")}) || incomplete != "" || len(stored.events) != 3 {
		t.Errorf("%d events hold %v, incomplete because %q", len(stored.events), got, incomplete)
	}
}
