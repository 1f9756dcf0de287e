//go:build linux

package conformance

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mayfly-fleet/mayfly/executor/internal/cgroup"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// AsNobody runs the tests that match a pattern again, as a plain user with a cgroup of its own
// and with copies of some programs beside the test's. The test named witness must pass.
func AsNobody(t *testing.T, pattern, witness string, programs ...string) {
	const nobody = 65534
	dir, err := os.MkdirTemp("", "mayfly-test-") //nolint:usetesting // nobody has no way into the test's own
	must.Do(t, err)
	defer os.RemoveAll(dir)
	must.Do(t, os.Chown(dir, nobody, nobody))
	for _, from := range append(programs, "/proc/self/exe") {
		program, err := os.ReadFile(from)
		must.Do(t, err)
		must.Do(t, os.WriteFile(filepath.Join(dir, filepath.Base(from)), program, 0o755))
	}
	tree, err := cgroup.Open("test-" + jobs.NewID())
	must.Do(t, err)
	defer func() { must.Do(t, tree.Close()) }()
	group, err := tree.New("user", cgroup.Limits{})
	must.Do(t, err)
	defer func() { must.Do(t, group.Remove(t.Context())) }()

	cmd := exec.Command("/bin/sh")
	var script strings.Builder
	for i, joinFD := range group.JoinFDs() {
		file, err := os.Readlink(fmt.Sprint("/proc/self/fd/", joinFD))
		must.Do(t, err)
		must.Do(t, exec.Command("chown", "-R", "65534", filepath.Dir(file)).Run())
		joinFile, err := os.OpenFile(file, os.O_WRONLY, 0)
		must.Do(t, err)
		defer joinFile.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, joinFile)
		fmt.Fprintf(&script, "echo 0 >&%d; ", 3+i)
	}
	cmd.Args = []string{"sh", "-ec", script.String() + `exec ./exe -test.v -test.run "$1"`, "sh", pattern}
	cmd.Dir, cmd.Env = dir, []string{"TMPDIR=" + dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: "+witness)) {
		t.Errorf("%v\n%s", err, regexp.MustCompile(`(?m)^ *(===|--- PASS).*\n`).ReplaceAll(out, nil))
	}
}
