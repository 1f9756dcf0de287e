package integration

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/must"
)

// These are subtests of TestPythonClient, whose environment they share.

func (py *python) agentLoop(t *testing.T) {
	const want = `[the model is a scripted stand-in]
[failed]
rows dropped: 1
[ok]
south 340
[ok]
The south sold the most: 340.
`
	if got := py.run(t, must.Get(filepath.Abs("../examples/agent-loop/agent.py"))); got != want {
		t.Errorf("the agent printed:\n%s", got)
	}
}

func (py *python) pipeline(t *testing.T) {
	const want = `[the model is a scripted stand-in]
crash: failed, not passed
endless: timeout, not passed
formula: ok, passed
loop: ok, passed
off-by-one: ok, not passed
`
	// The server has to be told the receiver's port, which is held until the example takes it.
	held := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer held.Close()
	port := strings.TrimPrefix(held.Addr().String(), "127.0.0.1:")
	config, script := string(must.Get(os.ReadFile("../examples/pipeline/mayfly.yaml"))), must.Get(filepath.Abs("../examples/pipeline/pipeline.py"))

	own := &python{dir: py.dir}
	own.serve(t, "native", strings.ReplaceAll(config, ":8787", ":"+port), "")
	own.env = append(own.env, string(regexp.MustCompile(`WEBHOOK_SECRET=\S+`).Find(must.Get(os.ReadFile(script)))))
	held.Close()
	if got := own.run(t, script, port); got != want {
		t.Errorf("the pipeline printed:\n%s", got)
	}
}
