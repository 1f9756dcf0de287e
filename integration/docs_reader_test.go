package integration

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
)

// reader follows one page as a user would: in one shell, in a folder that has
// examples/ and bin/mayfly, on a machine with no Docker engine. The manual's
// server, at 127.0.0.1:7070, moves to a free port. If the page starts none, the
// reader has one running.
type reader struct {
	t       *testing.T
	private string // the reader's own files
	address string
	steps   []step
	live    bool // an example makes a live sandbox, which the native backend cannot
}

// readerTools are all that an example finds on its PATH besides mayfly, so that
// one that was left unmarked cannot install, start or stop anything.
var readerTools = strings.Fields("cat cp curl cut diff grep head ls mkdir openssl python3 sed seq sha256sum sort tail tr wc")

var (
	manualsServer = regexp.MustCompile(`(127\.0\.0\.1|localhost):7070`)
	anyAddress    = regexp.MustCompile(`\w+://[^/\s'"]+|(localhost|\d+\.\d+\.\d+\.\d+):\d+`)
	writesOutside = regexp.MustCompile(`> *(/[^d]|\.\./)`)
	startsServer  = regexp.MustCompile(`(?m)^[^#\n]*mayfly serve\b[^#\n]*&( *#.*)?$`)
)

// prelude stops a page at its first failure, and then its server.
const prelude = `set -eo pipefail
trap 'set +e; kill $(jobs -p) 2>/dev/null; wait' EXIT
await_server() { until curl -sf "http://$MAYFLY_LISTEN/readyz" >/dev/null; do kill -0 $!; /bin/sleep 0.05; done; }
`

func newReader(t *testing.T) *reader {
	tier.Needs(t, "the built programs")
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return &reader{t: t, private: t.TempDir(), address: listener.Addr().String()}
}

func (r *reader) readdress(text string) string {
	return manualsServer.ReplaceAllString(text, r.address)
}

// add makes a program the next of the steps.
func (r *reader) add(b block) error {
	for _, address := range anyAddress.FindAllString(b.text, -1) {
		if !manualsServer.MatchString(address) {
			return fmt.Errorf("an example that is run may reach only 127.0.0.1:7070, not %s", address)
		}
	}
	server := "MAYFLY_SERVER=http://" + r.address
	switch b.language {
	case "python":
		r.steps = append(r.steps, step{b.line, fmt.Sprintf("%s python3 %q", server, r.keep(b, "py")), b.output})
	case "go":
		source := r.keep(b, "go")
		if out, err := exec.Command("go", "build", "-o", source+".bin", source).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		r.steps = append(r.steps, step{b.line, fmt.Sprintf("%s %q", server, source+".bin"), b.output})
	default:
		if writesOutside.MatchString(b.text) {
			return fmt.Errorf("an example that is run may write only in its folder: %s", b.text)
		}
		r.steps = append(r.steps, b.steps()...)
	}
	return nil
}

// script returns the steps as one program, which puts each one's output into files of its own.
func (r *reader) script() string {
	var script strings.Builder
	script.WriteString(prelude)
	ownServer := slices.ContainsFunc(r.steps, func(s step) bool { return startsServer.MatchString(s.command) })
	if !ownServer {
		backend := "native"
		if r.live {
			backend = "gvisor"
		}
		fmt.Fprintf(&script, "mayfly serve --backend %s --data %q &\nawait_server\n", backend, filepath.Join(r.private, "data"))
	}
	for _, s := range r.steps {
		command := startsServer.ReplaceAllString(r.readdress(s.command), "$0\nawait_server")
		fmt.Fprintf(&script, "{\n%s\n} >%q 2>%q\n: >%q\n", command, r.fileOf(s, "out"), r.fileOf(s, "err"), r.fileOf(s, "done"))
	}
	return script.String()
}

func (r *reader) fileOf(s step, kind string) string {
	return filepath.Join(r.private, fmt.Sprintf("step%d.%s", s.line, kind))
}

// shell returns the command that runs the steps.
func (r *reader) shell(ctx context.Context) *exec.Cmd {
	home, tools := r.t.TempDir(), r.t.TempDir()
	mayfly := filepath.Join(testenv.Binaries(r.t), "mayfly")
	must.Do(r.t, os.CopyFS(filepath.Join(home, "examples"), os.DirFS("../examples")), os.Mkdir(filepath.Join(home, "bin"), 0o755),
		os.Symlink(mayfly, filepath.Join(home, "bin", "mayfly")), os.Symlink(mayfly, filepath.Join(tools, "mayfly")))
	for _, name := range readerTools {
		must.Do(r.t, os.Symlink(must.Get(exec.LookPath("/usr/bin/"+name)), filepath.Join(tools, name)))
	}
	cmd := exec.CommandContext(ctx, "bash", "-c", r.script())
	cmd.Dir, cmd.Env = home, []string{
		"HOME=" + home, "PATH=" + tools, "DOCKER_HOST=unix://" + filepath.Join(r.private, "no-engine"), "MAYFLY_LISTEN=" + r.address,
		"PYTHONPATH=" + must.Get(filepath.Abs("../clients/python/src")), "PYTHONDONTWRITEBYTECODE=1",
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// run runs the steps, and compares what each prints with what the page shows.
func (r *reader) run(page string) {
	if len(r.steps) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*patience)
	defer cancel()
	log, failure := r.shell(ctx).CombinedOutput()
	for _, s := range r.steps {
		stdout, _ := os.ReadFile(r.fileOf(s, "out")) // both are missing if the server did not start
		stderr, _ := os.ReadFile(r.fileOf(s, "err"))
		if _, err := os.Stat(r.fileOf(s, "done")); err != nil {
			r.t.Fatalf("%s:%d: %v\n%s\n%s%s\n%s", page, s.line, failure, s.command, stdout, stderr, log)
		}
		if s.shown != nil && !shows(r.readdress(*s.shown), string(stdout)) {
			r.t.Errorf("%s:%d: %s\nis shown to print\n%s\nbut prints\n%s\nand on standard error\n%s", page, s.line, s.command, *s.shown, stdout, stderr)
		}
	}
}
