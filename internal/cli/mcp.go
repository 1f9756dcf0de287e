package cli

import (
	"cmp"
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/frontend/mcp"
)

func newMCP() *cobra.Command {
	var cfg mcp.Config
	to := target{options: []client.Option{client.WithPatience(mcp.Patience)}}
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve the Model Context Protocol on standard input and output",
		Long: `Serve the Model Context Protocol on standard input and output, until the input ends.

Its tools run code and shell commands in one session's live sandbox, and read, write,
edit and list the files of its workspace.
A server offers the same tools over HTTP, at /mcp.`,
		Example: `  mayfly mcp
  mayfly mcp --server https://mayfly.example.org --session analysis --policy research`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, msg *messenger, _ []string) error {
			to.fleet.Expect(cfg.Policy, "")
			return to.use(cmd.Context(), msg, func(ctx context.Context, conn connection) error {
				cfg.Disposable = cfg.Session == ""
				cfg.Client, cfg.Unattended, cfg.Session = conn.Client, to.server == "", cmp.Or(cfg.Session, mcp.NewSession())
				// A wrong address, token or name is for the user to see, and not for the model.
				policy, err := conn.Policy(ctx, cfg.Policy, cfg.Session)
				if err != nil {
					return err
				}
				msg.sayf("serving MCP in session %s, under policy %s", cfg.Session, policy.Name)
				return writeError(mcp.Serve(ctx, cfg, io.NopCloser(cmd.InOrStdin()), cmd.OutOrStdout()))
			})
		}),
	}
	cmd.Flags().StringVarP(&cfg.Session, "session", "s", "", "`name` of the session whose workspace and quota the tools use (default: a new one)")
	cmd.Flags().StringVar(&cfg.Policy, "policy", "", "`name` of the operator's policy to run under")
	to.register(cmd.Flags())
	return cmd
}
