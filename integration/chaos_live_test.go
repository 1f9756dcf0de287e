package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// TestChaosInLiveSandboxes has agents step, pause and fork while workers and services fail. No
// step may run twice, no state may go back unasked, and nothing may be left behind.
func TestChaosInLiveSandboxes(t *testing.T) {
	tier.Slow(t)
	c := newChaos(t, chaosSeed(t), "--backend=gvisor", "--languages=bash", "--warm=1")
	ctx, abort := context.WithCancel(t.Context())
	var working sync.WaitGroup
	defer working.Wait()
	defer abort()
	agents := make([]*ledgerAgent, 3)
	for i := range agents {
		agents[i] = &ledgerAgent{chaos: c, dice: rand.New(rand.NewPCG(c.seed, uint64(i+1)))}
		working.Go(func() { agents[i].work(ctx) })
	}
	var kernels []int
	noteKernels := func() {
		for _, w := range c.workers {
			kernels = append(kernels, descendants(w.cmd.Process.Pid)...)
		}
	}
	for range 3 {
		c.liveRound(noteKernels)
	}
	// A sandbox can be paused or ended just as its worker is struck, or that can be back too soon.
	for tries := 0; tries < 10 && !slices.ContainsFunc(agents, func(a *ledgerAgent) bool { return a.sawLoss.Load() }); tries++ {
		noteKernels()
		heal := c.cutOffWorker(c.workerWithSandbox())
		heal()
		c.progress()
	}
	c.enough.Store(true)
	working.Wait()

	events := map[audit.Type]int{}
	for made, err := range c.front().client.Sandboxes(t.Context(), client.SandboxFilter{}) {
		box := liveBox{t, c.front().client, must.Get(made, err).ID}
		must.Get(box.client.EndSandbox(t.Context(), box.id))
		for _, event := range box.trail() {
			events[event.Type]++
		}
	}
	if t.Logf("%d steps through %d faults: %v", c.finished.Load(), c.faults, events); events[audit.Lost] == 0 {
		t.Error("no fault struck a running sandbox, so this run proves nothing")
	}
	must.Eventually(t, "no snapshot is left", func() bool { return len(c.subjects(store.BlobStream, store.BlobPrefix+"*.*.0")) == 0 })
	c.checkNothingIsLeft()
	must.Eventually(t, "no kernel is left", func() bool { return !slices.ContainsFunc(kernels, alive) })
}

// liveRound strikes workers that have a sandbox, each while a service fails. It calls before
// ahead of each fault.
func (c *chaos) liveRound(before func()) {
	ofWorkers := []func(i int) (heal func()){c.cutOffWorker, c.drainWorker, c.killWorker, c.pauseWorkerPastItsClaims}
	ofServices := []func(){
		func() { c.killDispatcher(c.leader) },
		func() {},
		func() { c.killNATS("sandboxes", c.streamGroup(store.SandboxStream)) },
		c.restartRedis,
	}
	order := c.dice.Perm(len(ofWorkers))
	for step, fault := range c.dice.Perm(len(ofWorkers)) {
		c.progress()
		before()
		heal := ofWorkers[fault](c.workerWithSandbox())
		ofServices[order[step]]()
		heal()
	}
}

func (c *chaos) workerWithSandbox() (i int) {
	must.Eventually(c.t, "a worker has a sandbox", func() bool {
		for box := range c.front().client.Sandboxes(c.t.Context(), client.SandboxFilter{State: jobs.SandboxRunning}) {
			if i = slices.IndexFunc(c.workers[:], func(w *node) bool { return w.name == box.Worker }); i >= 0 {
				return true
			}
		}
		return false
	})
	return i
}

// cutOffWorker leaves a worker running, until the fleet has given it up.
func (c *chaos) cutOffWorker(i int) func() {
	c.note("cut off worker %d", i)
	c.links[i].Cut()
	return func() {
		must.Eventually(c.t, "the worker is given up", func() bool { return !c.front().lists(c.workers[i].name) })
		c.progress()
		c.links[i].Mend()
	}
}

func (c *chaos) drainWorker(i int) func() {
	c.note("drain worker %d", i)
	c.workers[i].signal(syscall.SIGTERM)
	return func() {
		c.workers[i].wait()
		c.startWorker(i)
	}
}

// ledgerAgent has each step add its number to a list that a background process keeps in memory.
type ledgerAgent struct {
	*chaos
	dice    *rand.Rand
	sawLoss atomic.Bool

	box   string
	next  int
	known []int // the list as the latest step showed it
	saved []int // as it was, at the least, at the latest snapshot that the agent asked for
}

// ledgerKeeper starts the process that keeps the list.
const ledgerKeeper = `mkfifo add; (exec 3<>add; while read -r n <&3; do all+=" $n"; echo $all >new; mv new list-$n; done) &`

// ledgerStep prints the list with a number added.
const ledgerStep = `
echo %[1]d >add
until [ -e list-%[1]d ]; do sleep 0.01; done
cat list-%[1]d; rm list-%[1]d`

func (a *ledgerAgent) work(ctx context.Context) {
	for !a.enough.Load() && ctx.Err() == nil && !a.t.Failed() {
		var err error
		switch dice := a.dice.IntN(24); {
		case a.box == "":
			err = a.create(ctx)
		case dice == 0:
			err = a.pause(ctx)
		case dice == 1:
			err = a.moveToFork(ctx)
		default:
			err = a.step(ctx)
		}
		if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status == http.StatusConflict {
			a.recover(ctx)
		} else if ok && refusal.Status != http.StatusServiceUnavailable {
			a.t.Errorf("sandbox %s: %v", a.box, err)
		}
	}
}

// ask repeats a request on whichever dispatcher is up, until one answers it.
func ask[T any](ctx context.Context, a *ledgerAgent, request func(context.Context, *client.Client) (T, error)) (T, error) {
	for {
		c := must.Get(client.New(a.dispatchers[a.dice.IntN(2)].Load().url, client.WithPatience(0)))
		answer, err := request(ctx, c)
		c.Close()
		if _, answered := errors.AsType[*client.Error](err); err == nil || answered || ctx.Err() != nil {
			return answer, err
		}
	}
}

func (a *ledgerAgent) create(ctx context.Context) error {
	spec := api.NewSandbox{ID: jobs.NewID(), Limits: jobs.Limits{MemoryMB: 128, TimeoutMS: patience.Milliseconds()}}
	_, err := ask(ctx, a, func(ctx context.Context, c *client.Client) (*api.Sandbox, error) { return c.CreateSandbox(ctx, spec) })
	if err != nil {
		return err
	}
	job := &jobs.Job{ID: jobs.NewID(), Sandbox: spec.ID, Language: "bash", Code: ledgerKeeper}
	result, err := ask(ctx, a, func(ctx context.Context, c *client.Client) (*jobs.Result, error) { return c.Run(ctx, job) })
	if err == nil && result.Status == jobs.OK {
		a.box, a.known, a.saved = spec.ID, nil, nil
	}
	return err
}

func (a *ledgerAgent) step(ctx context.Context) error {
	a.next++
	job := &jobs.Job{ID: jobs.NewID(), Sandbox: a.box, Language: "bash", Code: fmt.Sprintf(ledgerStep, a.next)}
	result, err := ask(ctx, a, func(ctx context.Context, c *client.Client) (*jobs.Result, error) { return c.Run(ctx, job) })
	if err != nil || result.Status == jobs.FleetError || result.Status == jobs.Cancelled {
		return err // it may or may not have run, and a later list says which
	}
	var list []int
	for field := range strings.FieldsSeq(result.Stdout) {
		list = append(list, must.Get(strconv.Atoi(field)))
	}
	switch {
	case result.Status != jobs.OK || !slices.Contains(list, a.next):
		a.t.Errorf("step %d in %s: %+v", a.next, a.box, result)
	case len(slices.Compact(slices.Sorted(slices.Values(list)))) != len(list):
		a.t.Errorf("a step ran twice in %s: %v", a.box, list)
	case len(list) < len(a.known) || !slices.Equal(list[:len(a.known)], a.known):
		a.t.Errorf("%s went back unasked, from %v to %v", a.box, a.known, list)
	}
	a.known = list
	a.finished.Add(1)
	return nil
}

func (a *ledgerAgent) pause(ctx context.Context) error {
	_, err := ask(ctx, a, func(ctx context.Context, c *client.Client) (*api.Sandbox, error) { return c.PauseSandbox(ctx, a.box) })
	if err == nil {
		a.saved = a.known
	}
	return err
}

func (a *ledgerAgent) moveToFork(ctx context.Context) error {
	fork := api.SandboxFork{ID: jobs.NewID()}
	copies, err := ask(ctx, a, func(ctx context.Context, c *client.Client) ([]api.Sandbox, error) {
		return c.ForkSandbox(ctx, a.box, fork)
	})
	if err == nil {
		_, err = ask(ctx, a, func(ctx context.Context, c *client.Client) (*api.Sandbox, error) { return c.EndSandbox(ctx, a.box) })
		a.box, a.saved = copies[0].ID, a.known
	}
	return err
}

// recover asks for a lost sandbox's last snapshot, or gives up one that has none.
func (a *ledgerAgent) recover(ctx context.Context) {
	if a.box == "" {
		return
	}
	box, err := ask(ctx, a, func(ctx context.Context, c *client.Client) (*api.Sandbox, error) { return c.Sandbox(ctx, a.box) })
	if err != nil || box.State != jobs.SandboxLost {
		return
	}
	a.sawLoss.Store(true)
	switch {
	case box.Snapshot != "":
		a.known = a.saved
		_, _ = ask(ctx, a, func(ctx context.Context, c *client.Client) (*api.Sandbox, error) { return c.ResumeSandbox(ctx, a.box) }) // or the next step finds it lost
	case a.saved != nil:
		a.t.Errorf("%s has lost its snapshot", a.box)
	default:
		a.box = ""
	}
}
