package policy

import (
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/jobs"
)

var someDigest = "@sha256:" + strings.Repeat("ab", 32)

func TestImagePatterns(t *testing.T) {
	for pattern, c := range map[string]struct{ allowed, refused []string }{
		"python": {
			[]string{"python", "python:3.13", "docker.io/library/python:3", "index.docker.io/python", "python" + someDigest},
			[]string{"python2", "acme/python", "ghcr.io/library/python", "localhost/python", "Python/python"},
		},
		"python:3.*": {
			[]string{"python:3.13-slim"},
			[]string{"python", "python:2.7", "python:3.13" + someDigest, "python:3/x"},
		},
		"python" + someDigest: {[]string{"python:any" + someDigest}, []string{"python", "python@sha256:" + strings.Repeat("cd", 32)}},
		"py*":                 {[]string{"pypy:3"}, []string{"py.test/x", "pyth:5000/x", "pypa/build"}},
		"docker.io/*":         {[]string{"debian", "acme/a/b:1"}, []string{"docker.io.test/x", "ghcr.io/x", "docker.io:5000/x"}},
		"docker.io/library/*": {[]string{"debian"}, []string{"acme/debian"}},
		"ghcr.io/acme/*": {
			[]string{"ghcr.io/acme/a", "ghcr.io/acme/a/b:1"},
			[]string{"ghcr.io/acme", "ghcr.io/acme2/a", "ghcr.io/acme/../other/a", "ghcr.io/acme/a?b", "x.test/ghcr.io/acme/a", "ghcr.io@x.test/acme/a"},
		},
		"127.0.0.1:5000/*": {[]string{"127.0.0.1:5000/a"}, []string{"127.0.0.1:50001/a", "127.0.0.1/a", "http://127.0.0.1:5000/a"}},
		"[::1]:5000/a":     {[]string{"[::1]:5000/a:1"}, []string{"1:5000/a"}},
	} {
		p := Policy{Images: []string{pattern}}
		if err := p.Validate(); err != nil {
			t.Errorf("%s: %v", pattern, err)
		}
		for _, name := range c.allowed {
			if err := p.AllowsImage(name); err != nil {
				t.Errorf("%s refuses %s: %v", pattern, name, err)
			}
		}
		for _, name := range append(c.refused, "/tmp/image.tar", "./python", "../python", strings.Repeat("ab", 32)) {
			if p.AllowsImage(name) == nil {
				t.Errorf("%s allows %s", pattern, name)
			}
		}
	}
}

func TestAnImagePatternSpellsOutItsRegistry(t *testing.T) {
	for _, pattern := range []string{"*", "*:latest", "*/python", "*.test/a", "ghcr.*/a", "localhost:*/a", "", "/srv/*", "a@sha256:*", "a?"} {
		if err := (Policy{Images: []string{pattern}}).Validate(); err == nil || !strings.Contains(err.Error(), "images[0]") {
			t.Errorf("%q: %v", pattern, err)
		}
	}
}

func TestByDefaultAJobCanPinItsImageAndNameNone(t *testing.T) {
	if _, err := (Policy{}).Apply(jobs.Job{Image: someDigest[1:]}); err != nil {
		t.Error(err)
	}
	if _, err := (Policy{}).Apply(jobs.Job{Image: "python"}); err == nil || !strings.Contains(err.Error(), "docker.io/library/python:latest") {
		t.Errorf("a named image: %v", err)
	}
}
