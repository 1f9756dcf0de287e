package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	soakCallers = 8
	soakCycle   = 100 // jobs in which every kind comes up
)

// soakJob is a job with the result that it must have.
type soakJob struct {
	jobs.Job
	status jobs.Status
	code   int
	stdout string // a job that is stopped may have printed less
	stderr string // how it ends
}

func newSoakJob(n int) soakJob {
	j := soakJob{status: jobs.OK, stdout: fmt.Sprintln(n * 7)}
	j.Limits.TimeoutMS = patience.Milliseconds()
	python, bash := fmt.Sprintf("print(%d * 7)\n", n), fmt.Sprintf("echo $((%d * 7))\n", n)
	switch kind := n % soakCycle; {
	case kind%10 == 1:
		j.Language, j.Code = "bash", bash
	case kind%20 == 2:
		j.Code = fmt.Sprintf("import numpy\nprint(numpy.full(7, %d).sum())", n)
	case kind%50 == 3:
		j.Code, j.status, j.code, j.stderr = python+"raise KeyError(3)", jobs.Failed, 1, "KeyError: 3\n"
	case kind%50 == 14:
		j.Code = python + "import os, time\nif os.fork() == 0:\n os.setsid(); os.fork(); time.sleep(1000)"
	case kind == 25:
		j.Language, j.Code = "bash", bash+"sleep 1000 & (setsid sleep 1000 &)"
	case kind == 46:
		j.Language, j.Code, j.status, j.code, j.stderr = "bash", bash+"echo no >&2; exit 9", jobs.Failed, 9, "no\n"
	case kind == 67:
		j.Code, j.status, j.Limits.TimeoutMS = python+"import time; time.sleep(1000)", jobs.Timeout, 50
	case kind == 88:
		j.Code, j.status = python+"import os, time; os.fork(); time.sleep(1000)", jobs.Cancelled
	default:
		j.Code = python
	}
	return j
}

func (j soakJob) check(ctx context.Context, c *client.Client) error {
	run := c.Run
	if j.status == jobs.Cancelled {
		run = func(ctx context.Context, job *jobs.Job) (*jobs.Result, error) { return cancelOnceRunning(ctx, c, job) }
	}
	got, err := run(ctx, &j.Job)
	if err != nil {
		return fmt.Errorf("%q: %w", j.Code, err)
	}
	right := got.Stdout == j.stdout && got.ExitCode != nil && *got.ExitCode == j.code && got.Attempts == 1
	if j.status == jobs.Timeout || j.status == jobs.Cancelled {
		right = strings.HasPrefix(j.stdout, got.Stdout)
	}
	if !right || got.Status != j.status || !strings.HasSuffix(got.Stderr, j.stderr) || j.stderr == "" && got.Stderr != "" {
		return fmt.Errorf("%q should be %s with %q, and is %+v", j.Code, j.status, j.stdout, got)
	}
	return nil
}

func submitUntilRunning(ctx context.Context, c *client.Client, job *jobs.Job) (*jobs.Result, error) {
	result, err := c.Submit(ctx, job)
	for tick := time.Tick(10 * time.Millisecond); err == nil && result.Status == jobs.Queued; {
		<-tick
		result, err = c.Get(ctx, result.ID)
	}
	return result, err
}

func cancelOnceRunning(ctx context.Context, c *client.Client, job *jobs.Job) (*jobs.Result, error) {
	result, err := submitUntilRunning(ctx, c, job)
	if err == nil {
		result, err = c.Cancel(ctx, result.ID)
	}
	if err != nil {
		return nil, err
	}
	return c.Wait(ctx, result.ID)
}

// soak runs count jobs, numbered on from next, until one goes wrong. It leaves no
// connection open.
func soak(ctx context.Context, c *client.Client, next *atomic.Int64, count int) error {
	defer c.Close()
	callers, running := errgroup.WithContext(ctx)
	callers.SetLimit(soakCallers)
	for i := 0; i < count && running.Err() == nil; i++ {
		callers.Go(func() error {
			ctx, cancel := context.WithTimeout(running, patience)
			defer cancel()
			return newSoakJob(int(next.Add(1))).check(ctx, c)
		})
	}
	return callers.Wait()
}

func TestNativeSoakLeaksNothing(t *testing.T) {
	t.Parallel()
	total := tier.Size(t, 400, 50_000)
	e := newEnclosure(t)
	server := e.serve("native", "--slots=4", "--warm=2") // any load fills such a pool, so idle counts compare
	var next atomic.Int64
	run := func(count int) {
		if err := soak(t.Context(), server.client, &next, count); err != nil {
			t.Fatal(err)
		}
	}
	run(soakCycle)
	warm := e.settled()
	if t.Logf("after warming up: %+v", warm); warm.Processes < 2 || warm.Descriptors == 0 || warm.Cgroups == 0 {
		t.Fatal("the census misses the warm sandboxes")
	}
	// Go's poller and the reaper open a few once, when they first need them. Every
	// kind of job runs more often than that.
	warm.Descriptors += 3
	for tenth := range 10 {
		start := time.Now()
		run(total / 10)
		t.Logf("tenth %d of %d jobs: %.1f jobs/s", tenth+1, total, float64(total/10)/time.Since(start).Seconds())
	}
	if !e.settled().within(warm) {
		// A template that has just been replaced stays until its warm sandboxes are used.
		run(soakCycle)
		e.settled()
	}
	e.fallsTo(warm, "when idle again")

	server.signal(syscall.SIGTERM)
	if code := server.wait(); code != 0 {
		t.Errorf("the server exited with %d", code)
	}
	e.fallsTo(census{}, "after the exit")
}

// How many kernels a session keeps, and what they hold, varies. So this counts when it has none.
func TestGVisorSoakLeaksNothing(t *testing.T) {
	t.Parallel()
	total := tier.Size(t, soakCycle, 50_000)
	e := newEnclosure(t)
	server := e.serve("gvisor", "--slots=2", "--warm=-1", "--languages=python,bash")
	parents := len(e.sandboxCgroups())
	dropKernels := func() {
		must.Eventually(t, "no kernel is left", func() bool {
			for language, code := range map[string]string{"python": "import time; time.sleep(1000)", "bash": "sleep 1000"} {
				// A kernel is not kept after a timeout.
				must.Get(server.client.Run(t.Context(), &jobs.Job{Language: language, Code: code, Limits: jobs.Limits{TimeoutMS: 50}}))
			}
			server.client.Close()
			return e.settled().Cgroups == parents
		})
	}
	dropKernels()
	before := e.census()
	before.Descriptors += 3 // as in TestNativeSoakLeaksNothing

	if err := soak(t.Context(), server.client, new(atomic.Int64), total); err != nil {
		t.Fatal(err)
	}
	dropKernels()
	e.fallsTo(before, "when idle again")

	stop(server.process)
	e.fallsTo(census{}, "after the exit")
}

func TestNativeSoakKilledLeavesNoProcess(t *testing.T) {
	t.Parallel()
	e := newEnclosure(t)
	server := e.serve("native", "--slots=4")
	sleeper := must.Get(submitUntilRunning(t.Context(), server.client, &jobs.Job{
		Language: "bash", Code: "setsid sleep 1001 & sleep 1001", Limits: jobs.Limits{TimeoutMS: 300_000},
	}))
	forker := must.Get(submitUntilRunning(t.Context(), server.client, &jobs.Job{
		Code: "import os\nif os.fork() == 0: os.execlp('sleep', 'sleep', '1001')\nos.wait()", Limits: jobs.Limits{TimeoutMS: 300_000},
	}))

	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	var next atomic.Int64
	load.Go(func() {
		// It stops short of the jobs that never end, which would hold up the next server.
		for ctx.Err() == nil {
			next.Store(0)
			if err := soak(ctx, server.client, &next, soakCycle/2); err != nil && ctx.Err() == nil {
				t.Error(err)
				return
			}
		}
	})
	must.Eventually(t, "the server is in mid-load", func() bool { return next.Load() > 2*soakCallers && e.running("sleep", "1001") == 3 })
	stop() // the server runs on with the jobs that it has accepted
	server.kill()
	load.Wait()

	left := e.sandboxCgroups()
	if len(left) == 0 {
		t.Fatal("the census misses the killed server's cgroups")
	}
	e.fallsTo(census{Cgroups: len(left)}, "after SIGKILL")

	left = e.sandboxCgroups()
	server = e.serve("native", "--slots=4")
	must.Eventually(t, "the next server removes the old cgroups", func() bool {
		return !slices.ContainsFunc(e.sandboxCgroups(), func(dir string) bool { return slices.Contains(left, dir) })
	})
	must.Get(server.client.Cancel(t.Context(), sleeper.ID))
	must.Get(server.client.Cancel(t.Context(), forker.ID))
	if err := newSoakJob(0).check(t.Context(), server.client); err != nil {
		t.Error(err)
	}
	server.signal(syscall.SIGTERM)
	server.wait()
	e.fallsTo(census{}, "after the next server's exit")
}

// running counts the processes that have a command line.
func (e *enclosure) running(args ...string) (count int) {
	for _, p := range e.processes() {
		if line, _ := p.CmdLine(); slices.Equal(line, args) {
			count++
		}
	}
	return count
}
