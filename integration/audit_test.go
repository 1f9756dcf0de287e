package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// wantFindings runs `mayfly audit --verify`. Each finding is wanted as "JOB INDEX KIND".
func wantFindings(t *testing.T, args []string, code int, want ...string) {
	t.Helper()
	cmd := program(t, "mayfly", append([]string{"audit", "--verify", "--json"}, args...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, _ := cmd.Output() // the exit code is checked below
	var got []string
	for line := range bytes.Lines(out) {
		var f audit.Finding
		if err := json.Unmarshal(line, &f); err != nil {
			t.Fatal(err)
		}
		got = append(got, fmt.Sprint(f.Job, " ", f.Index, " ", f.Kind))
	}
	slices.Sort(got)
	slices.Sort(want)
	if cmd.ProcessState.ExitCode() != code || !slices.Equal(got, want) || !strings.Contains(stderr.String(), "checked") {
		t.Errorf("%v: want exit code %d and %q, got %v and\n%s%s", args, code, want, cmd.ProcessState, out, &stderr)
	}
}

// storedTrails is the records of the log, by job. Editing a message in place
// keeps every other at its sequence.
type storedTrails map[string][]*nats.Msg

// rewriteLog does what the owner of the NATS server can: it deletes the log, and
// writes it again as edit has left it.
func rewriteLog(t *testing.T, url string, edit func(storedTrails)) {
	t.Helper()
	conn := must.Get(nats.Connect(url))
	defer conn.Close()
	ctx, js := t.Context(), must.Get(jetstream.New(conn, jetstream.WithDefaultTimeout(patience)))
	stream := must.Get(js.Stream(ctx, store.LogStream))
	var messages []*nats.Msg
	trails := storedTrails{}
	for seq := uint64(1); seq <= stream.CachedInfo().State.LastSeq; seq++ {
		raw := must.Get(stream.GetMsg(ctx, seq))
		msg := &nats.Msg{Subject: raw.Subject, Data: raw.Data}
		messages = append(messages, msg)
		if _, rest, isRecord := bytes.Cut(raw.Data, []byte(`"job":"`)); isRecord {
			job, _, _ := strings.Cut(string(rest), `"`)
			trails[job] = append(trails[job], msg)
		}
	}
	edit(trails)
	if err := js.DeleteStream(ctx, store.LogStream); err != nil {
		t.Fatal(err)
	}
	must.Get(js.CreateStream(ctx, stream.CachedInfo().Config))
	for _, msg := range messages {
		must.Get(js.PublishMsg(ctx, msg))
	}
}

func TestAuditVerify(t *testing.T) {
	f := newFleet(t, "{}")
	front, worker := f.dispatcher(), f.worker("--languages=bash")
	ids := []string{"sound", "changed", "removed", "swapped", "output", "code", "garbled", "whole"} // only a sound job, the next, can name one that is gone
	for _, id := range ids {
		job := &jobs.Job{ID: id, Session: "s", Language: "bash", Code: "echo answer=$((6 * 7))", Limits: jobs.Limits{TimeoutMS: 60_000}}
		if result := must.Get(front.client.Run(t.Context(), job)); result.Stdout != "answer=42\n" || result.Attempts != 1 {
			t.Fatalf("got %+v", result)
		}
	}
	must.Get(front.client.Submit(t.Context(), &jobs.Job{ID: "waiting", Session: "s", Code: "pass"}))
	const waiting = "waiting 0 unfinished"
	session := func(n *node) []string { return []string{"--session=s", "--server", n.url} }

	printed, saved := front.mayfly("audit", "--print-keys"), front.mayfly("audit", "--session=s", "--json")
	keysFile := write(t, "keys.json", printed)
	var list api.KeyList
	if err := json.Unmarshal([]byte(printed), &list); err != nil || len(list.Keys) != 2 || list.Keys[1].Node != worker.name {
		t.Fatalf("got the keys %s (%v)", printed, err)
	}
	frontOnly := string(must.Get(json.Marshal(api.KeyList{Keys: list.Keys[:1]})))

	t.Run("an honest log is sound", func(t *testing.T) {
		wantFindings(t, session(front), 0, waiting)
		wantFindings(t, append(session(front), "--keys", keysFile), 0, waiting)
		if got := front.mayfly("audit", "--verify", "sound"); got != "checked 3 events of 1 job: 1 sound\n" {
			t.Errorf("got %q", got)
		}
	})
	t.Run("a saved trail needs no server", func(t *testing.T) {
		wantFindings(t, []string{"--trail", write(t, "trail", saved), "--keys", keysFile}, 0, waiting)
		edited := write(t, "trail", strings.Replace(saved, `"status":"ok"`, `"status":"failed"`, 1))
		wantFindings(t, []string{"--trail", edited, "--keys", keysFile}, 1, "sound 2 misreported", waiting)
		wantFindings(t, []string{"--trail", edited, "--server", front.url, "code"}, 0)
	})
	t.Run("only trusted keys count", func(t *testing.T) {
		wantFindings(t, []string{"sound", "--server", front.url, "--keys", write(t, "keys", frontOnly)}, 1, "sound 1 unknown_key", "sound 2 unknown_key")
		pinned := f.dispatcher("--config", write(t, "pinned.yaml", "audit: "+frontOnly))
		wantFindings(t, []string{"sound", "--server", pinned.url}, 1, "sound 1 unknown_key", "sound 2 unknown_key")
		revoked := f.dispatcher("--config", write(t, "revoked.yaml", fmt.Sprintf("audit: {revoked: [%q]}", list.Keys[1].Key)))
		wantFindings(t, []string{"sound", "--server", revoked.url}, 1, "sound 1 revoked_key", "sound 2 revoked_key")
		for _, n := range []*node{pinned, revoked, worker, front} {
			n.signal(syscall.SIGTERM)
			n.wait()
		}
	})
	t.Run("tampering in JetStream is named", func(t *testing.T) {
		rewriteLog(t, f.nats.URL, func(log storedTrails) {
			replace := func(msg *nats.Msg, old, with string) {
				msg.Data = bytes.Replace(msg.Data, []byte(old), []byte(with), 1)
			}
			replace(log["changed"][2], `"exit_code":0`, `"exit_code":1`)
			replace(log["output"][2], "answer=42", "answer=41")
			replace(log["code"][0], "6 * 7", "7 * 6")
			log["garbled"][1].Data = []byte("garbage")
			*log["removed"][1] = nats.Msg{Subject: "mayfly.chunk.worker"}
			for _, msg := range log["whole"] {
				*msg = nats.Msg{Subject: "mayfly.chunk.worker"}
			}
			*log["swapped"][0], *log["swapped"][1] = *log["swapped"][1], *log["swapped"][0]
		})
		front := f.dispatcher()
		wantFindings(t, session(front), 1, waiting, "changed 2 changed", "removed 1 removed", "swapped 0 reordered",
			"output 2 unreadable", "code 0 unreadable", "garbled 0 unreadable", "whole 0 removed")
		wantFindings(t, []string{"removed", "--server", front.url}, 1, "removed 1 removed")
		wantFindings(t, []string{"sound", "--server", front.url}, 0)
	})
}
