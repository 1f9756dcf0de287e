package scheduler

import (
	"context"
	"crypto/ed25519"
	"log/slog"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"go.uber.org/goleak"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/queue"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func broker(t *testing.T, dir string, port int) *server.Server {
	s := must.Get(server.NewServer(&server.Options{Host: "127.0.0.1", Port: port, NoSigs: true, JetStream: true, StoreDir: dir}))
	s.Start()
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	return s
}

// rig is a scheduler that has a minute, and does nothing until it is started.
type rig struct {
	*Scheduler
	log     *joblog.Log
	t       *testing.T
	ctx     context.Context
	running sync.WaitGroup
}

func newRig(t *testing.T, nats *server.Server) *rig {
	logger := slog.New(slog.DiscardHandler)
	_, key, _ := ed25519.GenerateKey(nil)
	q := must.Get(queue.Connect(store.Config{URL: nats.ClientURL(), Signer: audit.Signer{Node: "d", Role: audit.Dispatcher, Key: key}, Logger: logger}))
	t.Cleanup(q.Close)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	must.Do(t, q.Provision(ctx, store.Layout{MaxBytes: 1 << 20}))
	parts := Store{Conn: q.Conn, Log: q.Log, Lanes: q.Lanes, Members: q.Members, Blobs: q.Blobs, Sandboxes: q.Sandboxes}
	return &rig{Scheduler: New(Config{Store: parts, Sandboxes: q.Sandboxes.NewView(), Node: "d", Logger: logger}), log: q.Log, t: t, ctx: ctx}
}

func (r *rig) start() {
	r.running.Go(func() {
		if err := r.Run(r.ctx); err != nil {
			r.t.Error(err)
		}
	})
	r.t.Cleanup(r.running.Wait)
}

func (r *rig) submit(request *audit.Request) *joblog.Job {
	request.Time, request.MaxAttempts = time.Now(), 1
	submission := must.Get(joblog.NewSubmission("t", "tester", &jobs.Job{ID: jobs.NewID(), Code: "x"}, request))
	return must.Get(r.log.Submit(r.ctx, submission))
}

// A server that loses power forgets its latest writes, and gives their sequences
// to new ones.
func TestTheViewFollowsALogThatLostItsEnd(t *testing.T) {
	dir, synced := t.TempDir(), t.TempDir()
	nats := broker(t, dir, server.RANDOM_PORT)
	port, s := nats.Addr().(*net.TCPAddr).Port, newRig(t, nats)
	submit := func(language string) { s.submit(&audit.Request{Language: language}) }
	await := func(languages ...string) {
		t.Helper()
		for poll := time.Tick(10 * time.Millisecond); s.ctx.Err() == nil; <-poll {
			depths := s.Depths()
			if len(depths) == len(languages) && depths[Kind{Language: languages[0]}].Queued == 1 && depths[Kind{Language: languages[1]}].Queued == 1 {
				return
			}
		}
		t.Fatalf("the view has %v, want %v", s.Depths(), languages)
	}

	submit("kept")
	nats.Shutdown()
	if err := os.CopyFS(synced, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	nats = broker(t, dir, port)
	s.start()
	submit("lost")
	await("kept", "lost")

	nats.Shutdown()
	broker(t, synced, port)
	submit("new")
	await("kept", "new")
}

func TestTrimKeepsWhatIsUnfinishedOrRecent(t *testing.T) {
	r := newRig(t, broker(t, t.TempDir(), server.RANDOM_PORT))
	r.cfg.KeepRecords = 2
	var all []*joblog.Job
	for range 4 {
		job := r.submit(new(audit.Request))
		must.Do(t, job.Cancel(r.ctx, "tester"))
		all = append(all, job)
	}
	r.position = all[3].Last.Seq
	for _, step := range []struct {
		why        string
		checkpoint uint64
		kept       int
	}{
		{"all are new since the last trim", r.position + 1, 4},
		{"the second counts as unfinished", all[1].Last.Origin, 3},
		{"the last has the latest records", r.position + 1, 1},
	} {
		must.Do(t, r.trim(r.ctx, step.checkpoint))
		for i, job := range all {
			if _, err := r.log.Load(r.ctx, job.Last.Key()); (err == nil) != (i >= len(all)-step.kept) {
				t.Errorf("%s: job %d: %v", step.why, i, err)
			}
		}
	}
}
