package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// shellCode starts the best shell that an image has.
const shellCode = "command -v bash >/dev/null && exec bash\nexec sh"

// execCommand is `mayfly sandbox exec` or `shell`. Either ends as `mayfly run` does.
type execCommand struct {
	runCommand
	step jobs.Job
	tty  bool
}

func newSandboxExec() *cobra.Command {
	var e execCommand
	cmd := &cobra.Command{
		Use:   "exec ID -- COMMAND [ARGS]",
		Short: "Run a command in a sandbox",
		Long: `Run a command in a live sandbox, passing its input, output and exit code through.

No shell sees the arguments; for one, run sh -c. What the command leaves in the
background goes on. Ctrl-C or a timeout kills all that it started, and leaves the
sandbox. The exit codes are those of "mayfly run".`,
		Example: `  mayfly sandbox exec demo -- ls -l
  mayfly sandbox exec demo --user root --timeout 10m -- apt-get install -y jq
  mayfly sandbox exec demo -- sh -c 'python3 -m http.server &'
  mayfly sandbox exec demo -- wc -l < book.txt`,
		RunE: action(func(cmd *cobra.Command, msg *messenger, args []string) error {
			if len(args) < 2 {
				return &exitError{exitRefused, errors.New("name a sandbox and a command, as in: mayfly sandbox exec demo -- ls -l")}
			}
			return e.run(cmd, msg, args[0], "exec "+shellJoin(args[1:]))
		}),
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		err = fmt.Errorf("%w; see mayfly sandbox exec --help, and put the command after --", err)
		return exit(cmd.Context(), newMessenger(cmd.ErrOrStderr()), &exitError{exitRefused, err})
	})
	flags := cmd.Flags()
	flags.BoolVarP(&e.tty, "tty", "t", false, "give the command a terminal, and as much time and output as the policy allows")
	flags.BoolVarP(&e.noStdin, "no-stdin", "n", false, "give the command no input")
	flags.StringVar(&e.step.ID, "id", "", "the job's `id`; the same job under the same id runs only once")
	flags.BoolVar(&e.json, "json", false, "print the result as JSON instead of the command's output")
	cmd.MarkFlagsMutuallyExclusive("tty", "json")
	cmd.MarkFlagsMutuallyExclusive("tty", "no-stdin")
	e.register(cmd, "the sandbox's")
	return cmd
}

func newSandboxShell() *cobra.Command {
	var e execCommand
	cmd := &cobra.Command{
		Use:   "shell ID",
		Short: "Open a shell in a sandbox",
		Long: `Open bash, or else sh, on a terminal in a live sandbox. Leaving it leaves the sandbox.

If standard input is no terminal, the shell reads its commands from there. The exit
codes are those of "mayfly run".`,
		Example: "  mayfly sandbox shell demo\n  mayfly sandbox shell demo --user root",
		Args:    cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, msg *messenger, args []string) error {
			_, e.tty = terminal(cmd.InOrStdin())
			return e.run(cmd, msg, args[0], shellCode)
		}),
	}
	e.register(cmd, "on a terminal, the most that the policy allows")
	return cmd
}

func (e *execCommand) register(cmd *cobra.Command, usual string) {
	flags, limits := cmd.Flags(), &e.step.Limits
	flags.SortFlags = false
	userFlag(flags, &e.step.User)
	cwdFlag(flags, &e.step.Cwd)
	flags.FuncP("env", "e", "environment variable as `NAME=VALUE`; repeatable", pair(&e.step.Env))
	flags.Func("label", "label as `NAME=VALUE`, copied to the result; repeatable", pair(&e.step.Labels))
	flags.Func("timeout", "limit on wall `time` (default: "+usual+")", milliseconds(&limits.TimeoutMS))
	flags.Func("max-output", "`size` kept of each output stream (default: "+usual+")", size(&limits.OutputBytes, 1))
	flags.Func("cpu-time", "limit on CPU `time`", milliseconds(&limits.CPUMS))
	e.target.registerSandboxes(flags)
}

// run puts the command in the job's code, which is what guardrails read and the trail shows.
func (e *execCommand) run(cmd *cobra.Command, msg *messenger, sandbox, code string) error {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	job := &e.step
	job.ID, job.Sandbox, job.Language, job.Code = cmp.Or(job.ID, jobs.NewID()), sandbox, "bash", code
	if sandbox == "" {
		return &exitError{exitRefused, errors.New("the sandbox's id is empty")}
	}
	if err := cmp.Or(e.chooseInput(ctx, cmd, msg), job.Validate()); err != nil {
		return withExitCode(ctx, exitRefused, err)
	}
	e.target.useForSandboxes()
	return withRunExitCode(ctx, job, e.target.use(ctx, msg, func(ctx context.Context, conn connection) error {
		if e.tty {
			sandbox, err := conn.Sandbox(ctx, job.Sandbox)
			if err != nil {
				return err
			}
			job.Limits = job.Limits.Or(jobs.Limits{TimeoutMS: sandbox.Ceilings.TimeoutMS, OutputBytes: sandbox.Ceilings.OutputBytes})
		}
		return e.execute(ctx, cmd, msg, conn, job)
	}))
}

// chooseInput has standard input follow the job as it comes. With --json nothing follows
// the job, so its input goes with it.
func (e *execCommand) chooseInput(ctx context.Context, cmd *cobra.Command, msg *messenger) (err error) {
	job := &e.step
	switch _, typed := terminal(cmd.InOrStdin()); {
	case e.tty:
		job.Interactive, job.Terminal = true, new(terminalSize(cmd.InOrStdin()))
		job.Env = overlay(map[string]string{"TERM": cmp.Or(os.Getenv("TERM"), "xterm")}, job.Env)
	case typed, e.noStdin:
	case e.json:
		left := byteBudget(jobs.MaxRequestBytes - len(job.Code))
		if job.Stdin, job.StdinBase64, err = left.read(awaitStdin(ctx, cmd, msg)); err != nil {
			return fmt.Errorf("standard input: %w", err)
		}
	default:
		job.Interactive = true
	}
	return nil
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellJoin returns text that a POSIX shell reads as exactly these words.
func shellJoin(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
