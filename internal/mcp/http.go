package mcp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mayfly-fleet/mayfly/client"
)

const (
	connectionHeader = "Mcp-Session-Id"
	// callLabel ties a job to the call that made it, so that any dispatcher can find it.
	callLabel = "mcp_call"
	// A cancellation can overtake its call, so the job is looked for more than once.
	cancelLooks, betweenLooks = 4, 400 * time.Millisecond
)

// versionsWithSessions are those in which a client repeats an id that it was given.
// In later ones, nothing tells two connections apart.
var versionsWithSessions = []string{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

// envelope is what must be known of a message before the SDK sees it.
type envelope struct {
	ID     any    `json:"id"`
	Method string `json:"method"`
	Params struct {
		RequestID any `json:"requestId"`
	} `json:"params"`
}

// Handler answers one POST of streamable HTTP, whose body has been read and whose
// sender has been let in. It remembers nothing: the id that it gives a new connection
// is the name of that connection's session, so any dispatcher can take the next request.
func Handler(cfg Config, body []byte) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var message envelope
		_ = json.Unmarshal(body, &message) // the SDK says what is wrong with it
		connection := r.Header.Get(connectionHeader)
		if message.Method == "initialize" {
			connection = NewSession()
			w.Header().Set(connectionHeader, connection)
		}
		var versions []string
		if cfg.Session == "" {
			versions = versionsWithSessions
		}
		t := &tools{Config: cfg, alive: r.Context()}
		t.Session = cmp.Or(cfg.Session, connection)
		if connection != "" && message.ID != nil {
			t.labels = labelsOf(connection, message.ID)
		}
		if connection != "" && message.Method == "notifications/cancelled" {
			t.cancelCall(r.Context(), labelsOf(connection, message.Params.RequestID))
		}

		server := t.server(versions)
		r = r.WithContext(r.Context())
		r.Body = io.NopCloser(bytes.NewReader(body))
		sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &sdk.StreamableHTTPOptions{
			Stateless: true, MaxRequestBodyBytes: MaxMessageBytes,
			// The dispatcher checks Host unless it has tokens, and then a proxy on loopback is fine.
			DisableLocalhostProtection: true,
		}).ServeHTTP(w, r)
	})
}

func labelsOf(connection string, requestID any) map[string]string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %#v", connection, requestID))
	return map[string]string{callLabel: fmt.Sprintf("%x", digest[:16])}
}

// cancelCall cancels the job of a call that may be waiting at another dispatcher. A
// notification has no answer, so there is nobody to tell of a failure.
func (t *tools) cancelCall(ctx context.Context, labels map[string]string) {
	ctx, done := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer done()
	for range cancelLooks {
		for job, err := range t.Client.Jobs(ctx, client.Filter{Session: t.Session, Labels: labels, Limit: 1}) {
			if err == nil && !job.Status.Final() {
				t.abandon(ctx, job.ID)
			}
			return
		}
		time.Sleep(betweenLooks)
	}
}
