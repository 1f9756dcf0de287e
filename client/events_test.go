package client_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/client"
)

// eventsFrom reads from a server that sends one text for each Last-Event-ID, and hangs up.
func eventsFrom(t *testing.T, patience time.Duration, after map[string]string) (got []string, err error) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text, known := after[r.Header.Get("Last-Event-ID")]
		if !known {
			http.NotFound(w, r)
			return
		}
		if !strings.HasPrefix(text, "<html>") {
			w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		}
		_, _ = io.WriteString(w, text)
	}))
	defer server.Close()
	c, err := client.New(server.URL, client.WithPatience(patience))
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	for event, err := range c.Events(t.Context(), "j") {
		if err != nil {
			return got, err
		}
		got = append(got, string(event.Type)+" "+string(event.Output.Bytes()))
	}
	return got, nil
}

func TestEventsResumeAfterTheLastWholeOne(t *testing.T) {
	got, err := eventsFrom(t, time.Minute, map[string]string{
		"":  "event: stdout\nid: 1\ndata: {\"text\":\"a\"}\n\nevent: stderr\nid: 2\ndata: {\"te",
		"1": "event: stderr\nid: 2\ndata: {\"text\":\"?\",\"base64\":\"/w==\"}\n\nevent: novel\nid: 3\ndata: x\n\n",
		"3": "event: result\nid: end\ndata: {\"id\":\"j\",\"status\":\"ok\"}\n\n",
	})
	if want := []string{"stdout a", "stderr \xff", "result "}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestEventsNeverEndQuietlyWithoutAResult(t *testing.T) {
	for text, says := range map[string]string{
		"<html>":                     "not a stream",
		"event: stdout\ndata: {\n\n": "event stdout",
		"event: result\ndata: {\"status\":\"running\"}\n\n": "not final",
		"event: stdout\nid: 1\ndata: {}\n\n":                "404",
	} {
		if _, err := eventsFrom(t, time.Minute, map[string]string{"": text}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want an error that says %q", text, err, says)
		}
	}
	_, err := eventsFrom(t, 100*time.Millisecond, map[string]string{"": ""})
	if _, ok := errors.AsType[*client.UnreachableError](err); !ok {
		t.Errorf("streams that bring nothing gave %v", err)
	}
}
