package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// script is a server that gives its answers in turn, repeats the last, and
// remembers what it was asked.
type script struct {
	answers []http.HandlerFunc

	mu       sync.Mutex
	requests []*http.Request
	bodies   []string
}

func (s *script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	answer := s.answers[min(len(s.requests), len(s.answers)-1)]
	s.requests, s.bodies = append(s.requests, r), append(s.bodies, string(body))
	s.mu.Unlock()
	answer(w, r)
}

func (s *script) asked() (lines []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.requests {
		lines = append(lines, r.Method+" "+r.RequestURI)
	}
	return lines
}

func play(answers ...http.HandlerFunc) *script { return &script{answers: answers} }

func serve(t *testing.T, h http.Handler, options ...client.Option) *client.Client {
	t.Helper()
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return connect(t, server.URL, options...)
}

func connect(t *testing.T, url string, options ...client.Option) *client.Client {
	t.Helper()
	c, err := client.New(url, options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func document(v any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _ = json.MarshalWrite(w, v) }
}

func result(status jobs.Status) http.HandlerFunc {
	return document(jobs.Result{ID: "j", Status: status})
}

func problem(status int, retryAfter string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if retryAfter != "" {
			w.Header().Set("Retry-After", retryAfter)
		}
		w.WriteHeader(status)
		document(api.Problem{Status: status, Title: http.StatusText(status), Detail: "the cause"})(w, r)
	}
}

func page(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<html>", status) }
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func halfAnswer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Length", "100")
	_, _ = io.WriteString(w, `{"id":`)
	_ = http.NewResponseController(w).Flush()
	hangUp(w, r)
}

var hello = &jobs.Job{Code: "print(1)"}

func TestPassingFailuresAreRetriedWithTheSameJob(t *testing.T) {
	for name, failure := range map[string]http.HandlerFunc{
		"hang-up":            hangUp,
		"half an answer":     halfAnswer,
		"rate":               problem(429, "0"),
		"queue full":         problem(503, "0"),
		"date in the past":   problem(503, "Mon, 02 Jan 2006 15:04:05 GMT"),
		"proxy has no peer":  page(502),
		"proxy is not ready": page(503),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := play(failure, failure, result(jobs.OK))
			got, err := serve(t, s).Run(t.Context(), hello)
			if err != nil || got.Status != jobs.OK || len(s.asked()) != 3 {
				t.Fatalf("got %+v, %v after %q", got, err, s.asked())
			}
			sent, err := jobs.Decode([]byte(s.bodies[0]))
			if err != nil || sent.ID == "" || s.bodies[1] != s.bodies[0] || s.bodies[2] != s.bodies[0] {
				t.Errorf("want one job with an id three times, got %q (%v)", s.bodies, err)
			}
		})
	}
}

func TestLastingFailuresAreReturnedAtOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		answer     http.HandlerFunc
		status     int
		retryAfter time.Duration
		spent      bool
	}{
		"spent quota":         {problem(429, ""), 429, 0, true},
		"waiting cannot help": {problem(503, ""), 503, 0, false},
		"beyond patience":     {problem(429, "3600"), 429, time.Hour, false},
		"invalid":             {problem(422, ""), 422, 0, false},
		"server's bug":        {problem(500, ""), 500, 0, false},
		"another server":      {page(404), 404, 0, false},
		"redirect":            {http.RedirectHandler("/elsewhere", http.StatusMovedPermanently).ServeHTTP, 301, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := play(tc.answer, result(jobs.OK))
			_, err := serve(t, s).Run(t.Context(), hello)
			e, ok := errors.AsType[*client.Error](err)
			if !ok || e.Status != tc.status || e.RetryAfter != tc.retryAfter || e.QuotaSpent() != tc.spent || len(s.asked()) != 1 {
				t.Errorf("got %#v after %q", err, s.asked())
			}
		})
	}
}

func TestRetryAfterIsObeyedUntilTheContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var delay time.Duration
	c := serve(t, problem(429, "40"), client.WithRetryNotice(func(_ error, d time.Duration) { delay = d; cancel() }))
	_, err := c.Submit(ctx, hello)
	if !errors.Is(err, context.Canceled) || delay < 40*time.Second || delay > 41*time.Second {
		t.Errorf("got %v with a delay of %v", err, delay)
	}
}

func TestPatienceRunsOut(t *testing.T) {
	s := play(hangUp)
	_, err := serve(t, s, client.WithPatience(300*time.Millisecond)).Submit(t.Context(), hello)
	// The shortest delays are 25, 50, 100 and 200 ms, and the fourth is too late.
	if _, ok := errors.AsType[*client.UnreachableError](err); !ok || len(s.asked()) < 2 || len(s.asked()) > 4 {
		t.Errorf("got %v after %d tries", err, len(s.asked()))
	}
}

func TestAServerThatWasNeverThereIsNotWaitedFor(t *testing.T) {
	gone := httptest.NewServer(result(jobs.OK))
	gone.Close()
	plain := httptest.NewServer(result(jobs.OK))
	defer plain.Close()
	for _, url := range []string{gone.URL, strings.Replace(plain.URL, "http", "https", 1)} {
		c := connect(t, url, client.WithRetryNotice(func(err error, _ time.Duration) { t.Fatalf("retried after %v", err) }))
		_, err := c.Run(t.Context(), hello)
		if e, ok := errors.AsType[*client.UnreachableError](err); !ok || e.Server != url {
			t.Errorf("%s: got %v", url, err)
		}
	}
}

func TestARestartIsRiddenOut(t *testing.T) {
	first := httptest.NewServer(result(jobs.Queued))
	second := httptest.NewUnstartedServer(result(jobs.OK))
	defer second.Close()
	failures := 0
	c := connect(t, first.URL, client.WithRetryNotice(func(error, time.Duration) {
		if failures++; failures != 3 {
			return
		}
		listener, err := net.Listen("tcp", first.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		second.Listener.Close()
		second.Listener = listener
		second.Start()
	}))
	if _, err := c.Submit(t.Context(), hello); err != nil {
		t.Fatal(err)
	}
	first.Close()
	if got, err := c.Wait(t.Context(), "j"); err != nil || got.Status != jobs.OK || failures != 3 {
		t.Errorf("got %+v, %v after %d failures", got, err, failures)
	}
}

func TestAForeignSuccessIsAnError(t *testing.T) {
	for _, answer := range []http.HandlerFunc{page(200), document(map[string]int{"hello": 1})} {
		if got, err := serve(t, answer).Run(t.Context(), hello); err == nil {
			t.Errorf("got %+v", got)
		}
	}
}

func TestConnectionsAreReused(t *testing.T) {
	const callers = 100
	var all sync.WaitGroup
	var opened atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		all.Done()
		all.Wait()
		result(jobs.OK)(w, r)
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			opened.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	c := connect(t, server.URL)
	for range 3 {
		all.Add(callers)
		var round sync.WaitGroup
		for range callers {
			round.Go(func() {
				if _, err := c.Run(t.Context(), hello); err != nil {
					t.Error(err)
				}
			})
		}
		round.Wait()
	}
	if opened.Load() != callers {
		t.Errorf("three rounds of %d calls opened %d connections", callers, opened.Load())
	}
}

func TestNewRefusesWhatCannotWork(t *testing.T) {
	for _, url := range []string{"", "127.0.0.1:7070", "localhost:7070", "nats://localhost", "http://", "http://u:secret@localhost", "http://localhost/?secret"} {
		if _, err := client.New(url); err == nil || strings.Contains(fmt.Sprint(err), "secret") {
			t.Errorf("%q: got %v", url, err)
		}
	}
	if _, err := client.New("http://localhost", client.WithToken("secret\nsecret")); err == nil || strings.Contains(fmt.Sprint(err), "secret") {
		t.Errorf("a token of two lines: got %v", err)
	}
}
