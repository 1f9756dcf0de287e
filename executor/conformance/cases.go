package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// moody does as its input says.
const moody = `
import os, subprocess, sys, time
word = sys.stdin.read().strip()
if word == "litter":
    for path in ("left", "/tmp/left", "/dev/shm/left", "given.txt"):
        open(path, "w").write("litter")
    subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
elif word == "look":
    sleepers = [p for p in os.listdir("/proc") if p.isdigit() and open(f"/proc/{p}/comm").read() == "sleep\n"]
    word = f"{sorted(os.listdir())} {os.listdir('/tmp')} {os.listdir('/dev/shm')} {open('given.txt').read()} {sleepers}"
elif word == "hoard":
    hoard = b"x" * (400 << 20)
elif word == "hang":
    time.sleep(600)
elif word == "crash":
    print(word)
    sys.exit("é" * 2000 + "the end")
elif word == "long":
    word = "a" * 300_000
elif word == "padded":
    word += " " * 100_000 + "and more"
print(word, *sys.argv[1:])
`

func echoes(word string) jobs.Test { return jobs.Test{Name: word, Stdin: word, Expected: word} }

func (s *suite) testCases(t *testing.T) {
	t.Parallel()
	hang := echoes("hang")
	hang.Limits.TimeoutMS = 300
	cases := []struct {
		test   jobs.Test
		status jobs.Status
		reason string // part of it; a case passes if it is ok with none
	}{
		{echoes("litter"), jobs.OK, ""},
		{jobs.Test{Stdin: "look", Expected: "['given.txt', 'main.py'] [] [] as given []"}, jobs.OK, ""},
		{jobs.Test{Stdin: "half", Expected: "half\nand the rest\n"}, jobs.OK, "the output ends before line 2"},
		{echoes("hoard"), jobs.OutOfMemory, "limits.memory_mb"},
		{jobs.Test{Stdin: "with", Args: []string{"a b"}, Expected: "with a b \r\n\r\n"}, jobs.OK, ""},
		{hang, jobs.Timeout, "300 ms"},
		{echoes("crash"), jobs.Failed, ""},
		{jobs.Test{Stdin: "long", Expected: strings.Repeat("a", 300_000)}, jobs.OK, ""},
		{echoes("padded"), jobs.OK, "the output is over"},
	}
	job := given([]jobs.File{{Path: "given.txt", Content: "as given"}}, python(moody))
	for _, c := range cases {
		job.Tests = append(job.Tests, c.test)
	}
	got := s.run(t, job)
	want{reason: "test 3 gave a wrong answer", stdout: "half\n"}.check(t, got)
	if *got.Passed || len(got.Tests) != len(cases) {
		t.Fatalf("passed %t after %d cases, want false after %d", *got.Passed, len(got.Tests), len(cases))
	}
	var wallMS int64
	for i, c := range cases {
		test := got.Tests[i]
		wallMS += test.Usage.WallMS
		if test.Name != c.test.Name || test.Status != c.status || !strings.Contains(test.Reason, c.reason) ||
			test.Passed != (c.status == jobs.OK && c.reason == "") {
			t.Errorf("case %s: %+v, want %s (%q)", c.test.Stdin, test, c.status, c.reason)
		}
	}
	if crash := got.Tests[6].Stderr; crash != strings.Repeat("é", 508)+"the end\n" {
		t.Errorf("the excerpt of stderr is %q, want its last %d bytes", crash, jobs.ExcerptBytes)
	}
	if hoard, next := got.Tests[3].Usage, got.Tests[4].Usage; next.MemoryPeakBytes > 128<<20 {
		t.Errorf("a small case used %+v after one that used %+v", next, hoard)
	}
	if got.Usage.WallMS != wallMS {
		t.Errorf("the job took %d ms, and its cases %d", got.Usage.WallMS, wallMS)
	}
}

func (s *suite) firstFailure(t *testing.T) {
	t.Parallel()
	job := bash(`read -r n; echo "$n.0000001"`)
	job.Compare, job.FailFast = jobs.CompareFloat, true
	job.Tests = []jobs.Test{{Stdin: "1", Expected: "1"}, {Stdin: "2", Expected: "2"}}
	if got := s.run(t, job); !*got.Passed || len(got.Tests) != 2 || got.Stdout != "2.0000001\n" {
		t.Errorf("right answers gave %+v", got)
	}
	job.Tolerance = new(0.0)
	if got := s.run(t, job); *got.Passed || len(got.Tests) != 1 {
		t.Errorf("wrong answers gave %+v", got)
	}
}

func (s *suite) collecting(t *testing.T) {
	t.Parallel()
	job := bash(`mkdir -p out/deep; printf '\377' >out/deep/a.bin; head -c 2000 /dev/zero >out/large.bin; ln -s /etc/passwd out/link.bin; exit 3`)
	job.Collect, job.Limits.CollectBytes = []string{"out/**/*.bin"}, 1000
	got := s.run(t, job)
	want{exit: 3}.check(t, got)
	if len(got.Files) != 1 || got.Files[0].Path != "out/deep/a.bin" || string(got.Files[0].Bytes()) != "\xff" {
		t.Errorf("collected %+v", got.Files)
	}
	if !slices.ContainsFunc(got.FilesOmitted, func(o jobs.Omission) bool { return o.Path == "out/large.bin" && o.Size == 2000 }) {
		t.Errorf("omitted %+v, want the large file named", got.FilesOmitted)
	}
}
