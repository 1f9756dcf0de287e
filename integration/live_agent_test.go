package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// taskRepository has a server that counts its requests in memory, and a bug in what it serves.
var taskRepository = map[string]string{
	"price.py": "import tiny\ndef price(count):\n    return tiny.ANSWER + count\n",
	"server.py": `import http.server, runpy
served = 0
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        global served
        served += 1
        price = runpy.run_path("price.py")["price"](2)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"request {served}: {price}\n".encode())
http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
`,
}

// newMirror serves pip and a package. Its address is not the one that a sandbox keeps to itself.
func newMirror(t *testing.T) *upstream {
	pip := must.Get(filepath.Glob("/usr/share/python-wheels/pip-*.whl"))[0]
	return newUpstream(t, func(packages http.Handler) *httptest.Server {
		routes := http.NewServeMux()
		routes.Handle("/", packages)
		routes.HandleFunc("/pip.whl", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, pip) })
		server := &httptest.Server{Listener: must.Get(net.Listen("tcp", "127.0.0.2:0")), Config: &http.Server{Handler: routes}}
		server.Start()
		return server
	})
}

// The fleet has the permissions of deploy/, so this also shows that they let all of it through.
func TestACodingAgentsTaskMovesBetweenWorkers(t *testing.T) {
	t.Parallel()
	ctx, g, mirror, registry := t.Context(), newGuardedFleet(t, nil, nil), newMirror(t), testenv.NewImageRegistry(t)
	image := registry.Push(t, "task:1", testenv.Image{From: "mayfly-bash:latest"})
	config := fmt.Appendf(g.read("dispatcher/mayfly.yaml"), "policies: {default: {images: [%q], egress: [{host: %q, private: true}]}}\n",
		registry.Host+"/*", mirror.host)
	must.Do(t, os.WriteFile(g.path("dispatcher/mayfly.yaml"), config, 0o600))
	flags := g.login("worker").flags("--backend=gvisor", "--languages=bash", "--warm=-1", "--image-cache="+filepath.Join(t.TempDir(), "images"))
	front, first := g.front(), g.worker(flags...) // with short claims, a worker that is only slow loses its sandboxes

	b := newLiveBox(t, front.client, api.NewSandbox{Image: image, Limits: jobs.Limits{MemoryMB: 512}})
	install := b.job(fmt.Sprintf(`set -e; curl -fsS -o /tmp/pip.whl %[1]s/pip.whl
		python3 /tmp/pip.whl/pip install -q --break-system-packages --root-user-action=ignore --disable-pip-version-check \
			--index-url %[1]s/simple --trusted-host 127.0.0.2 tiny
		ls /usr/local/lib/python3*/dist-packages/tiny.py | wc -l`, mirror.URL))
	install.User = "root"
	agent{t, b.client}.prints(install, "1\n")
	for name, content := range taskRepository {
		must.Do(t, b.client.SandboxFiles(b.id, "").Put(ctx, name, strings.NewReader(content), 0))
	}
	b.prints(`set -e; git init -q .; git add .; git -c user.name=agent -c user.email=agent@example.test commit -qm start
		sed -i 's/+ count/- count/' price.py; git diff --name-only`, "price.py\n")
	const askServer = "curl -fsS --retry 1000 --retry-connrefused --retry-delay 1 localhost:8000 2>/dev/null"
	b.prints("python3 server.py 2>/dev/null &\n"+askServer, "request 1: 40\n")
	must.Get(b.client.PauseSandbox(ctx, b.id))

	second := g.worker(flags...)
	first.kill()
	must.Eventually(t, "the first worker is given up", func() bool {
		workers := must.Get(b.client.Workers(ctx))
		return len(workers) == 1 && workers[0].Name == second.name
	})
	if resumed := must.Get(b.client.ResumeSandbox(ctx, b.id)); resumed.Worker != second.name {
		t.Errorf("it runs on %q, want %q", resumed.Worker, second.name)
	}
	b.prints(askServer, "request 2: 40\n")

	for i, child := range b.fork(4) {
		patch := fmt.Sprintf("sed -i 's/- count/* count + %d/' price.py\n", i)
		child.prints(patch+askServer, fmt.Sprintf("request 3: %d\n", 84+i))
		child.wentThrough("created resumed")
	}
	b.prints("git diff --name-only; "+askServer, "price.py\nrequest 3: 40\n")
	b.wentThrough("created resumed paused resumed snapshotted")
	wereNotRefused(t, front, first, second)
}
