//go:build linux

package gvisor

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/conformance"
	"github.com/mayfly-fleet/mayfly/executor/gvisor/control"
	"github.com/mayfly-fleet/mayfly/executor/internal/jail"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv/executortest"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// shellNode runs live sandboxes that have bash, on a backend of its own.
type shellNode struct {
	*Backend
	exec *executor.Executor
}

// shell is a live sandbox whose steps are shell commands.
type shell struct{ *executor.Live }

var shellLimits = jobs.Limits{MemoryMB: 64, DiskMB: 8, Pids: 16, TimeoutMS: 120_000}.Or(jobs.DefaultSandboxLimits())

func startShellNode(t *testing.T, warm int, change func(*executor.Language)) shellNode {
	t.Helper()
	b, bash := open(t, Config{}), executor.DefaultLanguages()["bash"]
	if change != nil {
		change(&bash)
	}
	return shellNode{b, executortest.Start(t, executor.Config{Backend: b, Languages: map[string]executor.Language{"bash": bash}, Warm: warm, Logger: b.cfg.Logger})}
}

func (n shellNode) open(t *testing.T, checkpoint string) shell {
	t.Helper()
	live, err := n.exec.OpenLive(t.Context(), executor.LiveSpec{ID: jobs.NewID(), Limits: shellLimits}, checkpoint)
	must.Do(t, err)
	t.Cleanup(func() { must.Do(t, live.Destroy(context.Background())) })
	return shell{live}
}

func (s shell) run(t *testing.T, user, code string) *jobs.Result {
	t.Helper()
	job := jobs.Job{Sandbox: "box", Language: "bash", User: user, Code: code, Limits: shellLimits}
	result, err := s.Run(t.Context(), must.Get(jobs.Resolve(&job)), executor.StepOptions{})
	must.Do(t, err)
	return result
}

func (s shell) expect(t *testing.T, user, code, want string) {
	t.Helper()
	if got := s.run(t, user, code); got.Stdout != want {
		t.Errorf("%s\nis %s, and printed %q and %q; want %q", code, got.Status, got.Stdout, got.Stderr, want)
	}
}

// archived returns the content of each entry of a checkpoint's archive, or its link's target.
func archived(t *testing.T, checkpoint string) map[string]string {
	t.Helper()
	entries := map[string]string{}
	for archive := tar.NewReader(bytes.NewReader(must.Get(os.ReadFile(filepath.Join(checkpoint, executor.CheckpointFiles))))); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		must.Do(t, err)
		entries[header.Name] = header.Linkname + string(must.Get(io.ReadAll(archive)))
	}
}

func TestLiveKernel(t *testing.T) {
	private := must.Get(os.MkdirTemp("/var/tmp", "mayfly-test-")) //nolint:usetesting // a sandbox has its own /tmp
	defer os.RemoveAll(private)
	must.Do(t, errors.Join(os.Chmod(private, 0o755), os.WriteFile(private+"/secret", []byte("no"), 0o600), os.WriteFile(private+"/public", []byte("yes"), 0o644)))
	showPrivate := func(lang *executor.Language) { lang.HostPaths = []string{private} }
	node := startShellNode(t, -1, showPrivate)
	box := node.open(t, "")

	t.Run("root writes anywhere, and only there", func(t *testing.T) {
		box.expect(t, "root", `echo new >/usr/bin/added && chown 5:6 /usr/bin/added && rm /usr/bin/yes && echo changed >>`+private+`/public
			stat -c %u:%g /usr/bin/added /usr/bin/bash`, "5:6\n0:0\n")
		box.expect(t, "", `cat /usr/bin/added; touch /usr/bin/more || echo refused; touch /tmp/mine && echo allowed`, "new\nrefused\nallowed\n")
		if got := string(must.Get(os.ReadFile(private + "/public"))); got != "yes" {
			t.Errorf("the host's file holds %q", got)
		}
	})
	t.Run("root reads only what every user of the host may", func(t *testing.T) {
		box.expect(t, "root", `cd `+private+`; cat public; cat secret || echo refused`, "yeschanged\nrefused\n")
	})
	t.Run("disk", func(t *testing.T) {
		box.expect(t, "root", `head -c 9M /dev/zero 2>&1 >/tmp/big | grep -o 'No space'; rm /tmp/big; echo ok >/tmp/small && cat /tmp/small`, "No space\nok\n")
	})
	t.Run("pids, for root too", func(t *testing.T) {
		const code = `exec perl -e 'while (defined($pid = fork)) { $pid or sleep 999, exit; push @all, $pid } print @all + 1, " $!"; kill 9, @all; 1 while wait > 0'`
		box.expect(t, "root", code, "16 Resource temporarily unavailable")
	})
	t.Run("memory", func(t *testing.T) {
		box.expect(t, "", `sleep 9999 & echo $! >bystander`, "")
		if got := box.run(t, "root", `exec tail /dev/zero`); got.Status != jobs.OutOfMemory {
			t.Errorf("it is %s: %s", got.Status, got.Stderr)
		}
		box.expect(t, "", `kill $(<bystander) && echo alive`, "alive\n")
	})

	checkpoint := t.TempDir()
	t.Run("checkpoint", func(t *testing.T) {
		box.expect(t, "", `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 1); fork and exit;
				while ($c = $s->accept) { print $c ++$n, "\n"; close $c }'
			cat </dev/tcp/127.0.0.1/8000; echo text >file; ln file hard; ln -s file soft; truncate -s 1T sparse`, "1\n")
		must.Do(t, box.Checkpoint(t.Context(), checkpoint, false))
		box.expect(t, "", `cat </dev/tcp/127.0.0.1/8000; echo later >file`, "2\n")
		files := archived(t, checkpoint)
		for name, want := range map[string]string{
			"workspace/file": "text\n", "workspace/hard": "workspace/file", "workspace/soft": "file", "workspace/sparse": "",
			"usr/bin/added": "new\n", "usr/bin/.wh.yes": "", "tmp/small": "ok\n",
		} {
			if got, found := files[name]; !found || got != want {
				t.Errorf("%s in the archive: %q, %v", name, got, found)
			}
		}
	})
	t.Run("restore on another node", func(t *testing.T) {
		defer func(shared string) { imageCache = shared }(imageCache)
		imageCache = t.TempDir()
		must.Do(t, os.Chmod(imageCache, 0o700))
		other, seen := startShellNode(t, -1, showPrivate), map[string]bool{}
		for range 2 {
			restored := other.open(t, checkpoint)
			restored.expect(t, "", `cat </dev/tcp/127.0.0.1/8000; cat file; echo mine >file; stat -c %u:%g /usr/bin/added`, "2\ntext\n5:6\n")
			for fresh := range strings.FieldsSeq(restored.run(t, "", `hostname; od -An -N8 -tx8 /dev/urandom`).Stdout) {
				seen[fresh] = true
			}
		}
		if len(seen) != 4 {
			t.Errorf("two copies have these names and random bytes: %v", seen)
		}
	})
	t.Run("another root", func(t *testing.T) {
		file := filepath.Join(checkpoint, manifestFile)
		must.Do(t, os.WriteFile(file, bytes.Replace(must.Get(os.ReadFile(file)), []byte("host@"), []byte("other@"), 1), 0o600))
		_, err := node.exec.OpenLive(t.Context(), executor.LiveSpec{Limits: shellLimits}, checkpoint)
		if !errors.Is(err, executor.ErrIncompatible) || !strings.Contains(err.Error(), "root file system other@") {
			t.Errorf("got %v", err)
		}
	})
	t.Run("frozen, nothing runs", func(t *testing.T) {
		box.expect(t, "", `while :; do echo $((++n)) >>count; done & until [ -s count ]; do :; done`, "")
		first, second := t.TempDir(), t.TempDir()
		must.Do(t, box.Checkpoint(t.Context(), first, true))
		must.Do(t, box.Freeze())
		must.Do(t, box.Checkpoint(t.Context(), second, true))
		if a, b := archived(t, first)["workspace/count"], archived(t, second)["workspace/count"]; a == "" || a != b {
			t.Errorf("it had written %d bytes, and then %d", len(a), len(b))
		}
		must.Do(t, box.Thaw())
		box.expect(t, "", `rm count; until [ -s count ]; do :; done; echo runs`, "runs\n")
	})
	t.Run("its end", func(t *testing.T) {
		before := box.Usage()
		must.Do(t, unix.Kill(node.kernelOf(t, box.Describe().Kernel), unix.SIGKILL))
		<-box.Done()
		if box.Err() == nil || box.Checkpoint(t.Context(), t.TempDir(), false) == nil {
			t.Errorf("a dead sandbox was saved, or has no error: %v", box.Err())
		}
		must.Do(t, box.Destroy(t.Context()))
		if after := box.Usage(); before.CPU <= 0 || before.MemoryBytes <= 0 || after.CPU < before.CPU || after.MemoryBytes != 0 {
			t.Errorf("it used %+v, and then %+v", before, after)
		}
	})
}

func TestLiveKernelWithoutRoot(t *testing.T) {
	tier.Slow(t)
	dir := programs(t)
	conformance.AsNobody(t, "^TestLiveKernel$", "TestLiveKernel/restore", filepath.Join(dir, "mayfly-guest"), filepath.Join(dir, runtimeName))
}

func TestLiveKernelsComeFromThePoolAndLeaveNoOrphan(t *testing.T) {
	must.Do(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	defer func() { must.Do(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)) }()
	t.Run("pool", func(t *testing.T) {
		node := startShellNode(t, 1, nil)
		first := node.open(t, "")
		must.Eventually(t, "a kernel of each kind waits", func() bool { return node.exec.Stats().Warm == 2 })
		if second := node.open(t, ""); first.Describe().Warm || !second.Describe().Warm {
			t.Errorf("got %+v, and then %+v", first.Describe(), second.Describe())
		}
	})
	must.Eventually(t, "this process has no child", func() bool { return len(jail.Children(os.Getpid())) == 0 })
}

func TestLiveKernelShowsAnImageAsItWasBuilt(t *testing.T) {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	add := func(header tar.Header, content []byte) {
		header.Size, header.Mode = int64(len(content)), cmp.Or(header.Mode, 0o755)
		must.Do(t, archive.WriteHeader(&header))
		must.Get(archive.Write(content))
	}
	for _, program := range []string{"/bin/bash", "/usr/bin/stat"} {
		libraries := regexp.MustCompile(`/\S+`).FindAllString(string(must.Get(exec.Command("ldd", program).Output())), -1)
		for _, name := range append(libraries, program) {
			add(tar.Header{Name: name}, must.Get(os.ReadFile(name)))
		}
	}
	add(tar.Header{Name: "etc/passwd", Mode: 0o644}, []byte("root:x:0:0::/root:/bin/bash\nnode:x:1500:1500::/home/node:/bin/bash\n"))
	add(tar.Header{Name: "home/node/", Typeflag: tar.TypeDir, Uid: 1500, Gid: 1500, Mode: 0o700}, nil)
	add(tar.Header{Name: "workspace/task", Mode: 0o640, Gid: 1500}, []byte("solve it"))
	must.Do(t, archive.Close())
	image := must.Get(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH}))
	image = must.Get(mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer)))
	file := filepath.Join(t.TempDir(), "image.tar")
	must.Do(t, tarball.WriteToFile(file, name.MustParseReference("test"), image))

	box := startShellNode(t, -1, func(lang *executor.Language) { lang.Image = file }).open(t, "")
	box.expect(t, "node", `stat -c '%U %a' ~; echo "$(</workspace/task)"; : >~/mine && echo wrote`, "node 700\nsolve it\nwrote\n")
	box.expect(t, "", `cd /home/node || echo refused`, "refused\n")
}

func TestManifestNamesWhatDiffers(t *testing.T) {
	node := manifest{Format: 1, Runtime: control.Runtime{GVisor: "v2", Arch: "amd64", CPUFeatures: []string{"sse", "avx"}}, Platform: "systrap", Root: "a"}
	for want, change := range map[string]func(*manifest){
		"":                                func(m *manifest) { m.CPUFeatures = []string{"sse"} },
		"CPU lacks avx512f":               func(m *manifest) { m.CPUFeatures = []string{"sse", "avx512f"} },
		"gVisor v1, and this node has v2": func(m *manifest) { m.GVisor = "v1" },
		"snapshot format 2":               func(m *manifest) { m.Format = 2 },
		"platform kvm":                    func(m *manifest) { m.Platform = "kvm" },
	} {
		saved := node
		change(&saved)
		if err := saved.restorableOn(node); errors.Is(err, executor.ErrIncompatible) != (want != "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
