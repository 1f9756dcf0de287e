// Package mcp offers a fleet to a model as tools of the Model Context Protocol.
//
// On stdio the tools call the Go client, and in a dispatcher they call the service. Either
// way they can do nothing that their caller's token cannot.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/sanitize"
	"github.com/mayfly-fleet/mayfly/internal/version"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// Patience is how long a [Config.Client] should retry. A longer wait is the model's
	// to decide on.
	Patience = 10 * time.Second
	// MaxMessageBytes bounds one message from an MCP client.
	MaxMessageBytes = 8 << 20
)

// Client is what the tools need of a fleet. The methods are those of [client.Client], and
// a refusal is a [*client.Error].
type Client interface {
	Policy(ctx context.Context, name, session string) (*api.Policy, error)

	Submit(ctx context.Context, job *jobs.Job) (*jobs.Result, error)
	Get(ctx context.Context, id string) (*jobs.Result, error)
	Wait(ctx context.Context, id string) (*jobs.Result, error)
	Cancel(ctx context.Context, id string) (*jobs.Result, error)
	Jobs(ctx context.Context, filter client.Filter) iter.Seq2[api.JobSummary, error]
	File(ctx context.Context, id string, file jobs.ResultFile) ([]byte, error)

	CreateSandbox(ctx context.Context, spec api.NewSandbox) (*api.Sandbox, error)
	Sandboxes(ctx context.Context, filter client.SandboxFilter) iter.Seq2[api.Sandbox, error]
	EndSandbox(ctx context.Context, id string) (*api.Sandbox, error)

	Workspace(ctx context.Context, session string) (*api.Workspace, error)
	GetFileRange(ctx context.Context, session, path string, offset, length int64) ([]byte, error)
	PutFile(ctx context.Context, session, path string, content []byte, options client.PutOptions) (*api.Workspace, error)
}

// Config says where the tools work.
type Config struct {
	Client Client
	// Session is a new one for each connection if it is empty.
	Session string
	// Policy is the caller's default if it is empty.
	Policy string
	// Unattended says that nobody can approve a held job.
	Unattended bool
	// Disposable says that nobody will come back to the session, so that its sandbox ends with the connection.
	Disposable bool
}

// NewSession returns the name of a session for one connection.
func NewSession() string { return "mcp-" + jobs.NewID() }

// Serve speaks MCP on in and out until in or ctx ends. The jobs of calls that are
// then under way are cancelled before it returns.
func Serve(ctx context.Context, cfg Config, in io.ReadCloser, out io.Writer) error {
	cfg.Session = cmp.Or(cfg.Session, NewSession())
	t := &tools{Config: cfg, alive: ctx}
	err := t.server(nil).Run(ctx, newStdio(in, sanitize.JSONWriter{To: out}))
	if cfg.Disposable {
		t.endSandbox(ctx)
	}
	if ctx.Err() != nil || errors.Is(err, io.EOF) {
		return nil //nolint:nilerr // both are how a host says goodbye
	}
	return err
}

// tools serves one connection on stdio, or one request over HTTP.
type tools struct {
	Config
	// alive ends when no answer can be delivered any more. The SDK does not pass that
	// on to a handler.
	alive  context.Context
	labels map[string]string // for each job
}

// handler answers one call of a tool. Its error is put into words for the model.
type handler func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error)

// server speaks the given versions of the protocol, or all if there are none.
func (t *tools) server(versions []string) *sdk.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "mayfly", Title: "Mayfly", Version: version.String()}, &sdk.ServerOptions{
		Capabilities:              &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
		SupportedProtocolVersions: versions,
	})
	for name, handle := range map[string]handler{
		runCode: withInput(t.runCode), runShell: withInput(t.runShell), waitForJob: withInput(t.wait), cancelJob: withInput(t.cancel),
		readFile: withInput(t.read), writeFile: withInput(t.write), editFile: withInput(t.edit), listFiles: withInput(t.list),
	} {
		server.AddTool(&sdk.Tool{Name: name, InputSchema: object(nil)}, t.toolHandler(handle))
	}
	server.AddReceivingMiddleware(t.describeTools)
	return server
}

// describeTools fills each list of tools in from the policy as it then stands.
func (t *tools) describeTools(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		result, err := next(ctx, method, request)
		list, listing := result.(*sdk.ListToolsResult)
		if err != nil || !listing {
			return result, err
		}
		policy, err := t.Client.Policy(ctx, t.Policy, t.Session)
		if err != nil {
			return nil, errors.New(explain(err))
		}
		list.Tools, list.CacheScope = describe(policy, t.Unattended), "private"
		return list, nil
	}
}

// toolHandler makes every failure a result, which a host shows to the model. It may not
// do so with an error of the protocol.
func (t *tools) toolHandler(handle handler) sdk.ToolHandler {
	return func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		if t.Session == "" {
			return failure("Not done: the request has no Mcp-Session-Id. The client must initialize first, or have ?session=NAME in its URL."), nil
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(t.alive, cancel)()
		result, err := handle(ctx, request)
		if err != nil {
			return failure(explain(err)), nil
		}
		return result, nil
	}
}

// withInput decodes a tool's arguments as strictly as a job, and with the same errors.
func withInput[In any](handle func(context.Context, *sdk.CallToolRequest, In) (*sdk.CallToolResult, error)) handler {
	return func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		var in In
		if arguments := request.Params.Arguments; len(arguments) > 0 && string(arguments) != "null" {
			if err := jobs.Unmarshal(arguments, &in); err != nil {
				return nil, err
			}
		}
		return handle(ctx, request, in)
	}
}

func success(text string) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}
}

func failure(text string) *sdk.CallToolResult {
	result := success(text)
	result.IsError = true
	return result
}
