package integration

import (
	"regexp"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// mcpModel is an MCP client.
type mcpModel struct {
	*testing.T
	session *sdk.ClientSession
}

func connectMCP(t *testing.T, transport sdk.Transport) mcpModel {
	session := must.Get(sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil))
	t.Cleanup(func() { session.Close() })
	return mcpModel{t, session}
}

// gets calls a tool with names and values in turn. Its text must match a pattern.
func (m mcpModel) gets(pattern, tool string, arguments ...any) *sdk.CallToolResult {
	m.Helper()
	named := map[string]any{}
	for i := 0; i < len(arguments); i += 2 {
		named[arguments[i].(string)] = arguments[i+1]
	}
	result := must.Get(m.session.CallTool(m.Context(), &sdk.CallToolParams{Name: tool, Arguments: named}))
	if text := result.Content[0].(*sdk.TextContent).Text; !regexp.MustCompile("(?s)" + pattern).MatchString(text) {
		m.Errorf("%s %v gave %.1000q, want %q", tool, arguments, text, pattern)
	}
	return result
}

func TestMCPKeepsState(t *testing.T) {
	t.Parallel()
	server := spawn(t, "mayfly", nil, "serve", "--listen=127.0.0.1:0", "--data="+t.TempDir(), "--languages=bash,python", "--warm=1", "--drain=1s",
		"--config="+write(t, "mayfly.yaml", "policies: {default: {}, one: {quota: {sandboxes: 1}}}"))
	url := server.logged("serving")["url"].(string)
	c := must.Get(client.New(url))
	t.Cleanup(c.Close)
	latest := func(session string) api.Sandbox {
		for box, err := range c.Sandboxes(t.Context(), client.SandboxFilter{Session: session}) {
			return must.Get(box, err)
		}
		return api.Sandbox{}
	}

	t.Run("variables and files", func(t *testing.T) {
		const session = "notes"
		m := connectMCP(t, &sdk.StreamableClientTransport{Endpoint: url + "/mcp?session=" + session})
		m.gets("^Wrote", "write_file", "path", "lib/calc.py", "content", "n = 20")
		m.gets(`^ok[^\n]*\nvalue:\n20$`, "run_code", "code", "from lib.calc import n; open('out', 'w').write('made'); n")
		m.gets("^Edited", "edit_file", "path", "lib/calc.py", "old_string", "20", "new_string", "22")
		m.gets("stdout:\n22$", "run_shell", "command", sleeper+"ln -s out link; touch lib/own; python3 -c 'from lib.calc import n; print(n)'")
		m.gets(`^lib/\nlib/calc.py \(6 bytes\)\nlib/own \(0 bytes\)\nlink -> out\nout \(4 bytes\)$`, "list_files")

		must.Get(c.PauseSandbox(t.Context(), latest(session).ID))
		must.Get(c.DeleteFile(t.Context(), session, "out"))
		agent{t, c}.prints(&jobs.Job{Session: session, Workspace: true, Language: "bash", Code: "rm -r lib; echo file >lib; mkdir new; echo -n x >new/f"}, "")
		m.gets("stdout:\nalive\nfile\nxy\nlib link new$", "run_shell", "command", hasSleeper+"echo y >>new/f; cat lib new/f; echo *")
		const pixel = "R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs="
		if shown := m.gets("displayed:\n'text'\nvalue:\n42$", "run_code", "code", "display({'image/gif': '"+pixel+"'}, raw=True); display('text'); n + 22"); len(shown.Content) != 2 {
			t.Errorf("the answer has %d parts, want the image too", len(shown.Content))
		}
		must.Do(t, c.DeleteWorkspace(t.Context(), session))
		m.gets(`was emptied.*value:\n\(20, \[\]\)$`, "run_code", "code", "import os; n, os.listdir()")

		m.gets("^Invalid input.*memory_mb", "run_code", "code", "n", "memory_mb", 1<<30)
		m.gets("value:\n20$", "run_code", "code", "open('kept', 'w').close(); n")
		m.gets("^failed.*\nThe earlier sandbox is gone.*another size.*NameError", "run_code", "code", "n", "memory_mb", 300)
		must.Get(c.EndSandbox(t.Context(), latest(session).ID))
		m.gets("^ok.*\nThe earlier sandbox is gone.*ended by.*\nkept$", "run_shell", "command", "ls")
		if box := latest(session); box.Limits.MemoryMB != 300 {
			t.Errorf("the new sandbox has %+v", box.Limits)
		}
	})
	t.Run("with no room for a sandbox", func(t *testing.T) {
		must.Get(c.CreateSandbox(t.Context(), api.NewSandbox{Session: "full", Policy: "one"}))
		m := connectMCP(t, &sdk.StreamableClientTransport{Endpoint: url + "/mcp?session=full&policy=one"})
		m.gets("^ok.*\nThis call has a sandbox of its own.*quota.*\nstdout:\n1$", "run_code", "code", "print(1)")
	})
	t.Run("a connection's own sandbox ends with it", func(t *testing.T) {
		m := connectMCP(t, &sdk.CommandTransport{Command: program(t, "mayfly", "mcp", "--server", url), TerminateDuration: patience})
		m.gets("^ok", "run_shell", "command", sleeper)
		m.gets("^failed.*asked for a restart", "run_shell", "command", hasSleeper, "restart", true)
		must.Do(t, m.session.Close())
		if box := latest(""); box.State != jobs.SandboxEnded {
			t.Errorf("it is %s", box.State)
		}
	})
}
