package integration

import (
	"context"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/must"
)

const (
	e2bKey, strangerKey = "e2b_0123456789abcdef", "e2b_fedcba9876543210"
	e2bConfig           = `
policies:
  default: {block: [forbidden], quota: {sandboxes: 2}, mocks: [{host: tool.example, sequence: [{body: mocked}]}]}
tenants:
  lab: {tokens: [{name: agent, token: ` + e2bKey + `}]}
  other: {tokens: [{name: agent, token: ` + strangerKey + `}]}
`
)

// TestE2B has E2B's stock SDKs run e2bclient/drive.mjs, with each call going to the other of two dispatchers.
func TestE2B(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2bConfig)
	dispatchers := []*node{f.dispatcher(), f.dispatcher()}
	f.worker("--backend=gvisor", "--languages=bash,python,javascript", "--warm=-1")
	for _, d := range dispatchers {
		must.Eventually(t, "the dispatcher has heard of the worker", func() bool {
			return strings.Contains(d.mayfly("workers", "--token", e2bKey), "python")
		})
	}
	var turn atomic.Int64
	balancer := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(must.Get(url.Parse(dispatchers[turn.Add(1)%2].url)))
	}})
	defer balancer.Close()

	for _, version := range []string{"current", "older"} {
		t.Run(version, func(t *testing.T) {
			installed := tool(t, nil, "../scripts/e2b-client.sh", version)
			ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
			defer cancel()
			node := exec.CommandContext(ctx, filepath.Join(installed, "node"), filepath.Join(installed, "drive.mjs"), version)
			node.Env = []string{
				"E2B_API_URL=" + balancer.URL, "E2B_SANDBOX_URL=" + balancer.URL, "E2B_DOMAIN=e2b.invalid",
				"E2B_API_KEY=" + e2bKey, "STRANGER_KEY=" + strangerKey,
			}
			if out, err := node.CombinedOutput(); err != nil || !strings.Contains(string(out), "all is well") {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}
