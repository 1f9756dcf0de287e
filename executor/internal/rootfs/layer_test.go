//go:build linux

package rootfs

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/must"
)

func flattened(entry string, limit budget, layers [][]string) (string, error) {
	return filepath.Join(entry, rootName), writeRoot(entry, limit, func(t *tree) error {
		for _, entries := range layers {
			if err := t.apply(bytes.NewReader(layer(entries...))); err != nil {
				return err
			}
		}
		return nil
	})
}

var ample = budget{1 << 20, 1000}

func TestLayers(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	for name, c := range map[string]struct {
		layers [][]string
		want   string
	}{
		"a later file wins":        {[][]string{{"a=1", "d/x=1"}, {"a=2", "d/"}}, "a=2 d/ d/x=1"},
		"kinds replace each other": {[][]string{{"a=1", "b/x=1", "c->b"}, {"a/", "b=2", "c=3"}}, "a/ b=2 c=3"},
		"whiteouts":                {[][]string{{"a=1", "d/x=1", "k=1"}, {".wh.a", ".wh.d", ".wh.none", "no/.wh.x", ".wh..", ".wh..."}}, "k=1"},
		"a whiteout spares its own layer": {
			[][]string{{"d/old=1", "d/s/old=1"}, {"d/s/new=2", "d/.wh..wh..opq", "d/late=2", "f=2", ".wh.f"}}, "d/ d/late=2 d/s/ d/s/new=2 f=2"},
		"a whiteout of a link spares its target": {[][]string{{"d/x=1", "l->d"}, {".wh.l"}}, "d/ d/x=1"},
		"a hard link outlives its file":          {[][]string{{"a=1", "b=>a", "c=>/a", "c=>c"}, {"a=2", ".wh.c"}}, "a=2 b=1"},
		"links resolve inside":                   {[][]string{{"u/b/", "b->/u/b", "up->../../.."}, {"b/x=1", "up/y=2"}}, "b->/u/b u/ u/b/ u/b/x=1 up->../../.. y=2"},
		"devices are left out":                   {[][]string{{"a=1"}, {"a!", "b!"}}, ""},
		"mount points are real and empty":        {[][]string{{"k/", "tmp->k", "proc=1", "dev/x=1", "workspace->/"}}, "k/"},
		"etc is not written through a link":      {[][]string{{"k/passwd=1", "etc->k"}}, "k/ k/passwd=1"},
		"nor are its files":                      {[][]string{{"k=1", "etc/passwd->/k", "etc/group=>k", "etc/hosts/x=1"}}, "k=1"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := strings.Join(list(t, must.Get(flattened(t.TempDir(), ample, c.layers))), " "); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestBadLayersAreRefused(t *testing.T) {
	for _, entries := range [][]string{{"../x=1"}, {"a/../../x/"}, {"a=>../x"}, {"a=>none"}, {"d/", "a=>d"}, {"a->a", "a/x=1"}, {"a=1", "a/x=1"}} {
		if _, err := flattened(t.TempDir(), ample, [][]string{entries}); err == nil {
			t.Errorf("%q was accepted", entries)
		}
	}
	for _, entry := range []string{"big=" + strings.Repeat("x", 1<<20+1), strings.Repeat("d/", maxDepth+2)} {
		if _, err := flattened(t.TempDir(), ample, [][]string{{entry}}); !errors.Is(err, errTooLarge) {
			t.Errorf("%.20q: %v", entry, err)
		}
	}
	if _, err := flattened(t.TempDir(), ample, [][]string{slices.Repeat([]string{"a"}, 1001)}); !errors.Is(err, errTooLarge) {
		t.Errorf("too many files: %v", err)
	}
}

// Whatever the layers hold, a root keeps its promises or is refused, and the folder
// around it is untouched.
func TestHostileLayers(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(4, 1)), 0
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 200 {
		outer := t.TempDir()
		canary := filepath.Join(outer, "passwd")
		check(os.WriteFile(canary, []byte("mine"), 0o600))
		name := func() string {
			return pick("", "", "", "", "", "/", "a/", "a/", "b/", "etc/", "a/b/", "b/../", outer+"/") +
				pick("a", "a", "b", "b", "etc", "tmp", "proc", "passwd", "passwd", ".wh.a", ".wh.passwd", ".wh...", opaqueWhiteout, "..")
		}
		layers := make([][]string, 1+random.IntN(3))
		for i := range layers {
			for range 1 + random.IntN(4) {
				target := pick(name(), name(), "..", "../..", "../passwd", outer, canary, "/")
				layers[i] = append(layers[i], name()+pick("/", "/", "=x", "=x", "!", "->"+target, "->"+target, "->"+target, "=>"+target))
			}
		}
		if dir, err := flattened(outer, ample, layers); err == nil {
			accepted++
			list(t, dir)
		}
		info := must.Get(os.Lstat(canary))
		originals := Root{Dir: filepath.Join(outer, rootName)}.Originals()
		if len(must.Get(os.ReadDir(outer))) != 2+len(originals) || string(must.Get(os.ReadFile(canary))) != "mine" || info.Mode() != 0o600 || info.Sys().(*syscall.Stat_t).Nlink != 1 {
			t.Error("something outside the root changed")
		}
		if t.Failed() {
			t.Fatalf("layers: %q", layers)
		}
	}
	if accepted < 50 {
		t.Errorf("only %d roots were accepted, too few to show much", accepted)
	}
}
