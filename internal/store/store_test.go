package store_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"go.uber.org/goleak"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/storetest"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestProvisionSaysWhatIsWrong(t *testing.T) {
	small := server.Options{JetStream: true, JetStreamMaxStore: 1 << 30}
	for _, c := range []struct {
		server server.Options
		layout store.Layout
		want   string
	}{
		{server.Options{}, store.Layout{}, "--jetstream"},
		{small, store.Layout{Replicas: 3}, "needs a NATS cluster"},
		{small, store.Layout{MaxBytes: 2 << 30}, "lower --max-storage"},
	} {
		err := storetest.Connect(t, storetest.Broker(t, c.server), "d", audit.Dispatcher).Provision(t.Context(), c.layout)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, want %s", c.layout, err, c.want)
		}
	}
}

func TestConnectErrorsKeepThePassword(t *testing.T) {
	for _, url := range []string{"nats://u:hunter2@127.0.0.1:1", "nats://u:hunter2%zz@127.0.0.1:1", "nats://hunter2@127.0.0.1:1,nats://hunter2@127.0.0.1:1"} {
		if _, err := store.Connect(store.Config{URL: url}); err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "--nats") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestEveryStreamTakesAProbe(t *testing.T) {
	d, _, _ := storetest.Fleet(t, store.Layout{}, func(conn *store.Conn) *store.Conn { return conn })
	streams := 0
	for stream := range d.JetStream.ListStreams(t.Context()).Info() {
		streams++
		for _, pattern := range stream.Config.Subjects {
			d.NoteUnanswered(strings.NewReplacer("*", "x", ">", "x.y").Replace(pattern))
		}
	}
	if len(d.Unanswered()) != streams {
		t.Errorf("the probes are %v, want one for each stream", d.Unanswered())
	}
	must.Do(t, d.ProbeWrites(t.Context()))
}
