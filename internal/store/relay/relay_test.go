package relay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/storetest"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// pair returns a dispatcher's relay and that of the worker "w".
func pair(t *testing.T) (dispatcher, worker *Relay) {
	t.Parallel()
	broker := storetest.Broker(t, natsserver.Options{})
	return New(storetest.Connect(t, broker, "d", audit.Dispatcher)), New(storetest.Connect(t, broker, "w", audit.Worker))
}

func serve(t *testing.T, worker *Relay, mux *Mux) (stop func()) {
	stop = must.Get(worker.Serve(t.Context(), mux))
	t.Cleanup(stop)
	return stop
}

func echo(_ context.Context, _ struct{}, caller io.ReadWriteCloser) error {
	_, err := io.Copy(caller, caller)
	return err
}

func TestCall(t *testing.T) {
	dispatcher, worker := pair(t)
	mux := NewMux()
	Handle(mux, "repeat", func(_ context.Context, count int) (string, error) {
		switch count {
		case -1:
			return "", &Error{Kind: "negative", Message: "too few"}
		case -2:
			return "", errors.New("plain")
		}
		return strings.Repeat("x", count), nil
	})
	serve(t, worker, mux)

	for _, count := range []int{0, 3, 5 * windowSize} {
		var got string
		must.Do(t, dispatcher.Call(t.Context(), "w", "repeat", count, &got))
		if len(got) != count {
			t.Errorf("got %d bytes of %d", len(got), count)
		}
	}
	must.Do(t, dispatcher.Call(t.Context(), "w", "repeat", 1, nil))
	for _, c := range []struct {
		verb string
		in   any
		kind Kind
		text string
	}{
		{"repeat", -1, "negative", "too few"},
		{"repeat", -2, Failed, "plain"},
		{"repeat", "text", Failed, "cannot unmarshal"},
		{"repeat", make([]byte, MaxInput), "", "over the limit"},
		{"other", 1, UnknownVerb, "upgrade it"},
	} {
		err := dispatcher.Call(t.Context(), "w", c.verb, c.in, nil)
		if err == nil || KindOf(err) != c.kind || !strings.Contains(err.Error(), c.text) {
			t.Errorf("got %v of kind %q, want %q of kind %q", err, KindOf(err), c.text, c.kind)
		}
	}
}

func TestStreamKeepsItsOrderThroughReconnections(t *testing.T) {
	dispatcher, worker := pair(t)
	dispatcher.patience, worker.patience = time.Minute, time.Minute
	var starts atomic.Int32
	mux := NewMux()
	HandleStream(mux, "echo", func(ctx context.Context, in struct{}, caller io.ReadWriteCloser) error {
		starts.Add(1)
		return echo(ctx, in, caller)
	})
	serve(t, worker, mux)
	stream := must.Get(dispatcher.Open(t.Context(), "w", "echo", struct{}{}))
	defer stream.Close()

	sent := storetest.Noise(1, 12*windowSize+1)
	var writing errgroup.Group
	writing.Go(func() error {
		_, err := io.Copy(stream, bytes.NewReader(sent))
		return errors.Join(err, stream.CloseWrite())
	})
	first := make([]byte, 2*windowSize)
	must.Get(io.ReadFull(stream, first))
	must.Do(t, worker.conn.NATS.ForceReconnect(), dispatcher.conn.NATS.ForceReconnect())
	got := slices.Concat(first, must.Get(io.ReadAll(stream)))
	must.Do(t, writing.Wait())
	if !bytes.Equal(got, sent) || starts.Load() != 1 {
		t.Errorf("got %d bytes of %d, from %d handlers", len(got), len(sent), starts.Load())
	}
}

func TestWindowIsBoundedAndIgnoresRepeats(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	var w window
	content := storetest.Noise(2, 2*windowSize)
	for range 2 {
		if next := w.put(ended, 0, content); next != windowSize {
			t.Fatalf("a window took %d bytes", next)
		}
	}
	w.peek(ended, 10)
	w.put(ended, 0, content)
	if got, last := w.peek(ended, 10); last || !bytes.Equal(got, content[10:10+windowSize]) {
		t.Error("a repeat changed the content")
	}
	if got, _ := w.peek(ended, 0); got != nil {
		t.Error("an overtaken read got bytes of another offset")
	}
}

func TestWriterLearnsOfTheHandlersError(t *testing.T) {
	dispatcher, worker := pair(t)
	mux := NewMux()
	HandleStream(mux, "refuse", func(context.Context, struct{}, io.ReadWriteCloser) error { return &Error{Kind: "full"} })
	serve(t, worker, mux)
	stream := must.Get(dispatcher.Open(t.Context(), "w", "refuse", struct{}{}))
	defer stream.Close()
	if _, err := stream.Write(make([]byte, 2*windowSize)); KindOf(err) != "full" {
		t.Errorf("got %v", err)
	}
}

func TestHandlerEndsWithItsCaller(t *testing.T) {
	for name, leave := range map[string]func(*Stream){
		"closed": func(s *Stream) { s.Close() },
		"died":   func(s *Stream) { s.relay.conn.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			dispatcher, worker := pair(t)
			worker.patience = time.Second
			ended := make(chan error, 1)
			mux := NewMux()
			HandleStream(mux, "drain", func(_ context.Context, _ struct{}, caller io.ReadWriteCloser) error {
				_, err := io.Copy(io.Discard, caller)
				ended <- err
				return err
			})
			serve(t, worker, mux)
			stream := must.Get(dispatcher.Open(t.Context(), "w", "drain", struct{}{}))
			defer stream.Close()
			leave(stream)
			if err := <-ended; !errors.Is(err, ErrBroken) {
				t.Errorf("the handler took %v for the end of its input", err)
			}
		})
	}
}

func TestStreamEndsWithItsWorker(t *testing.T) {
	dispatcher, worker := pair(t)
	mux := NewMux()
	HandleStream(mux, "echo", echo)
	stop := serve(t, worker, mux)
	stream := must.Get(dispatcher.Open(t.Context(), "w", "echo", struct{}{}))
	defer stream.Close()

	stop()
	serve(t, worker, mux)
	must.Do(t, worker.conn.NATS.Flush())
	if _, err := io.ReadAll(stream); !errors.Is(err, ErrBroken) {
		t.Errorf("after a restart, got %v", err)
	}
	impatient := &Relay{conn: dispatcher.conn, patience: 50 * time.Millisecond}
	if err := impatient.Call(t.Context(), "nobody", "echo", nil, nil); !errors.Is(err, ErrUnreachable) {
		t.Errorf("with no worker, got %v", err)
	}
}

func TestDeployedWorkersAnswerAndCannotAsk(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must.Do(t, os.CopyFS(dir, fstest.MapFS{
		"nats.conf":          {Data: must.Get(os.ReadFile("../../../deploy/nats.conf"))},
		"secrets/users.conf": {Data: []byte("dispatchers: [{user: d, password: d}]\nworkers: [{user: w, password: w}]\n")},
	}))
	options := must.Get(natsserver.ProcessConfigFile(filepath.Join(dir, "nats.conf")))
	options.HTTPPort, options.JetStreamMaxStore = 0, 1<<20
	broker := storetest.Broker(t, *options)
	connect := func(name string, role audit.Role) *Relay {
		conn := must.Get(store.Connect(store.Config{
			Signer: audit.Signer{Node: name, Role: role}, Logger: slog.New(slog.DiscardHandler),
			Options: []nats.Option{nats.InProcessServer(broker), nats.UserInfo(name, name)},
		}))
		t.Cleanup(conn.Close)
		return New(conn)
	}
	dispatcher, worker := connect("d", audit.Dispatcher), connect("w", audit.Worker)
	mux := NewMux()
	Handle(mux, "double", func(_ context.Context, n int) (int, error) { return 2 * n, nil })
	serve(t, worker, mux)

	var got int
	if err := dispatcher.Call(t.Context(), "w", "double", 21, &got); err != nil || got != 42 {
		t.Errorf("a dispatcher got %d, %v", got, err)
	}
	must.Do(t, worker.conn.NATS.Publish(subjectOf("w"), nil), worker.conn.NATS.Flush())
	must.Fail(t, "a worker's request", worker.conn.NATS.LastError(), nats.ErrPermissionViolation)
}
