package cli

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/embedded"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/worker/workertest"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// auditedSession runs the jobs a, b and c in the session s of a new fleet, and returns the flag that names that.
func auditedSession(t *testing.T) (server string) {
	fleet := must.Get(embedded.Start(t.Context(), embedded.Config{Listen: "127.0.0.1:0", Runner: workertest.NewRunner(), Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { must.Do(t, fleet.Close()) })
	c := must.Get(client.New(fleet.URL(), client.WithHTTPClient(fleet.HTTPClient())))
	for _, id := range []string{"a", "b", "c"} {
		must.Get(c.Run(t.Context(), &jobs.Job{ID: id, Session: "s", Code: "code of " + id, Stdin: strings.Repeat("é"+id, 20_000)}))
	}
	return "--server=" + fleet.URL()
}

func TestVerifyAWholeSession(t *testing.T) {
	server := auditedSession(t)
	audit := func(args ...string) ended { return mayfly(t.Context(), "", append([]string{"audit"}, args...)...) }
	keys := "--keys=" + write(t, "keys", audit("--print-keys", server).stdout)
	verify := func(lines []string, args ...string) ended {
		return audit(append(args, "--verify", "--trail", write(t, "trail", strings.Join(lines, "")))...)
	}
	events := slices.Collect(strings.Lines(audit("--session=s", "--json", server).stdout))
	file := slices.Collect(strings.Lines(audit("--session=s", "--export", server).stdout))
	again := slices.Collect(strings.Lines(audit("--session=s", "--export", server).stdout))
	if len(events) != 9 || len(file) != 5 || !strings.Contains(file[2], "code of b") || !strings.Contains(file[2], `"stdout":"ébéb`) {
		t.Fatalf("got %d events, and the export %.300q", len(events), file)
	}
	edited := func(line int, old, with string) []string {
		return slices.Replace(slices.Clone(file), line, line+1, strings.Replace(file[line], old, with, 1))
	}
	foreignKeys := "--keys=" + write(t, "keys", audit("--print-keys", auditedSession(t)).stdout)

	const sound = "checked 9 events of 3 jobs: 3 sound\n"
	for name, test := range map[string]struct {
		got  ended
		code int
		want string
	}{
		"on the server":            {audit("--verify", "--session=s", server), 0, sound},
		"saved events":             {verify(events, keys), 0, sound},
		"one job's events":         {verify(events[3:6], keys), 0, "1 sound"},
		"events without a job":     {verify(slices.Concat(events[:3], events[6:]), keys), 1, `job "b", event 0: removed: the whole job is missing: job "c" names it`},
		"events without the first": {verify(events[3:], keys), 1, `job "a", event 0: removed`},
		"pruned events":            {verify(events[3:], keys, "--pruned-before=2200-01-01T00:00:00Z"), 0, "2 sound"},

		"an export":                 {verify(file, keys), 0, sound},
		"by its own keys":           {verify(file), 0, "give --keys"},
		"saved on Windows":          {verify([]string{strings.ReplaceAll(strings.Join(file, ""), "\n", "\r\n")}, keys), 0, sound},
		"by another fleet's keys":   {verify(file, foreignKeys), 1, "unknown_key"},
		"without its last job":      {verify(slices.Concat(file[:3], file[4:]), keys), 1, `job "c", event 0: removed`},
		"cut short":                 {verify(file[:3], keys), 1, "cut short after line 3"},
		"with a job twice":          {verify(slices.Concat(file[:3], file[2:]), keys), 1, "line 4 was written as line 3"},
		"with another's line":       {verify(slices.Concat(file[:2], again[2:3], file[3:]), keys), 1, "line 3 does not match"},
		"with other output":         {verify(edited(2, `"stdout":"éb`, `"stdout":"no`), keys), 1, `job "b", event 0: changed`},
		"with an unsigned member":   {verify(edited(2, "\"}\n", "\",\"note\":\"x\"}\n"), keys), 1, "line 3 does not match"},
		"with another session name": {verify(edited(0, `"session":"s"`, `"session":"t"`), keys), 1, "header does not match"},
		"taken for another session": {verify(file, keys, "--session=t"), 1, `is of session "s"`},
		"of no session":             {audit("--session=none", "--export", server), 1, "has no jobs"},
	} {
		if got := test.got; got.code != test.code || !strings.Contains(got.stdout+got.stderr, test.want) {
			t.Errorf("%s: want exit code %d and %q, got %+v", name, test.code, test.want, got)
		}
	}
}
