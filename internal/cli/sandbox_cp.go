package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	copyConcurrency = 8 // files in flight
	defaultMaxCopy  = 4 << 30
)

type copyOptions struct {
	user     string
	force    bool
	maxBytes int64
}

func newSandboxCopy() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy a file or a folder into or out of a sandbox",
		Long: `Copy a file or a folder into or out of a live sandbox. Write the side that is in
the sandbox as ID:PATH, where a relative PATH starts in /workspace. The other can
be - for standard input or output.

The copy goes inside a DESTINATION that is a folder or ends in /. A SOURCE that
ends in /. stands for what is in that folder.

A copy out of a sandbox writes nothing outside its destination, replaces nothing
without --force, and leaves out devices, pipes and links that lead outside it.`,
		Example: `  mayfly sandbox cp ./repo demo:.
  mayfly sandbox cp demo:repo/report.xml .
  mayfly sandbox cp demo:/var/log/app.log - | tail`,
		Args: cobra.ExactArgs(2),
	}
}

func (o *copyOptions) register(flags *pflag.FlagSet) {
	o.maxBytes = defaultMaxCopy
	userFlag(flags, &o.user)
	flags.BoolVar(&o.force, "force", false, "replace local files that are there")
	flags.Func("max-size", "most that is written to local files, a `size` (default 4GiB)", size(&o.maxBytes, 1))
}

// splitRemote reads ID:PATH. A local name with a colon is told apart by a slash before it.
func splitRemote(arg string) (sandbox, name string) {
	sandbox, name, found := strings.Cut(arg, ":")
	if !found || sandbox == "" || strings.Contains(sandbox, "/") {
		return "", arg
	}
	return sandbox, cmp.Or(name, ".")
}

func (s *sandboxCommand) transfer(ctx context.Context, args []string) error {
	from, source := splitRemote(args[0])
	to, destination := splitRemote(args[1])
	switch {
	case (from == "") == (to == ""):
		return errors.New("write exactly one side as ID:PATH, and a local name that holds a colon as ./NAME")
	case source == "" || destination == "":
		return errors.New("the local path is empty")
	case from != "":
		d := download{files: s.SandboxFiles(from, s.copy.user), options: s.copy, msg: s.msg}
		if destination == "-" {
			return d.print(ctx, source, s.out)
		}
		return d.run(ctx, source, destination)
	case source == "-":
		return s.SandboxFiles(to, s.copy.user).Put(ctx, destination, interruptible(ctx, s.in), 0)
	default:
		u := upload{conn: s.connection, sandbox: to, user: s.copy.user, files: s.SandboxFiles(to, s.copy.user), msg: s.msg}
		return u.run(ctx, source, destination)
	}
}

// placed returns where a copy of source goes, as cp decides it.
func placed(source, destination string, isFolder bool) string {
	name := path.Base(source)
	if (isFolder || strings.HasSuffix(destination, "/")) && name != ".." { // "." and "/" join to nothing
		return path.Join(destination, name)
	}
	return destination
}

// upload copies local files into a sandbox.
type upload struct {
	conn          connection
	sandbox, user string
	files         client.SandboxFiles
	msg           *messenger
	links         []string // the commands that make them
}

func (u *upload) run(ctx context.Context, source, destination string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	there, err := u.files.Stat(ctx, destination)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	destination = placed(source, destination, there != nil && there.Type == jobs.FolderEntry)
	if !info.IsDir() {
		return u.file(ctx, source, destination)
	}
	if err := u.folder(ctx, source, destination); err != nil {
		return err
	}
	return u.link(ctx)
}

func (u *upload) folder(ctx context.Context, source, destination string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(1 + copyConcurrency)
	group.Go(func() error {
		// With the slash, a source that is a link to a folder is followed.
		return filepath.WalkDir(source+"/", func(local string, entry fs.DirEntry, err error) error {
			name, relErr := filepath.Rel(source, local)
			if err := cmp.Or(err, relErr, ctx.Err()); err != nil {
				return err
			}
			remote := path.Join(destination, name)
			switch entry.Type() {
			case fs.ModeDir:
				return u.files.Mkdir(ctx, remote)
			case fs.ModeSymlink:
				target, err := os.Readlink(local)
				u.links = append(u.links, shellJoin([]string{"ln", "-sfn", "--", target, remote}))
				return err
			case 0:
				group.Go(func() error { return u.file(ctx, local, remote) })
			default:
				u.msg.sayf("left out %s, which is no file, folder or link", local)
			}
			return nil
		})
	})
	return group.Wait()
}

func (u *upload) file(ctx context.Context, local, remote string) error {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	var mode fs.FileMode
	if info := regularFile(file); info != nil {
		mode = info.Mode()
	}
	return u.files.Put(ctx, remote, file, mode)
}

// link makes the links with a job, since no route does.
func (u *upload) link(ctx context.Context) error {
	if len(u.links) == 0 {
		return nil
	}
	code := "set -e\n" + strings.Join(u.links, "\n")
	result, err := u.conn.Run(ctx, &jobs.Job{ID: jobs.NewID(), Sandbox: u.sandbox, User: u.user, Language: "bash", Code: code})
	if err != nil {
		return fmt.Errorf("make the links: %w", err)
	}
	if result.Status != jobs.OK {
		return fmt.Errorf("make the links: %s", list([]string{string(result.Status), result.Reason, strings.TrimSpace(result.Stderr)}))
	}
	return nil
}
