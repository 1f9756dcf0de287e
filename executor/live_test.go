package executor

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// scriptedKernel has an agent that says whatever a test likes, as one that root has replaced can.
type scriptedKernel struct {
	Kernel
	pipe    net.Conn
	done    chan struct{}
	destroy func()
}

func (k *scriptedKernel) ID() string               { return "kernel" }
func (k *scriptedKernel) Pipe() io.ReadWriteCloser { return k.pipe }
func (k *scriptedKernel) Env() map[string]string   { return nil }
func (k *scriptedKernel) Usage() LiveUsage         { return LiveUsage{} }
func (k *scriptedKernel) MemoryKills() int         { return 0 }
func (k *scriptedKernel) Activity() *ActivityFeed  { return nil }
func (k *scriptedKernel) Freeze() error            { return nil }
func (k *scriptedKernel) Done() <-chan struct{}    { return k.done }
func (k *scriptedKernel) Err() error               { return errors.New("destroyed") }

func (k *scriptedKernel) Destroy(context.Context) error {
	k.destroy()
	return nil
}

// said is a message of the agent's.
type said struct {
	kind  livewire.Kind
	value any // a string is sent as it is
}

var saidDone = said{livewire.KindValue, livewire.Done{}}

// attachScripted returns a sandbox whose agent answers each verb with its messages, and then is silent.
func attachScripted(t *testing.T, script map[string][]said) *Live {
	script[livewire.VerbSetup] = []said{{livewire.KindValue, livewire.Ready{Version: livewire.Version}}}
	script[livewire.VerbBegin] = []said{saidDone}
	ours, theirs := net.Pipe()
	k := &scriptedKernel{pipe: ours, done: make(chan struct{})}
	k.destroy = sync.OnceFunc(func() { close(k.done) })
	go func() {
		must.Get(mux.Answer(bufio.NewReader(theirs), theirs, func(stream *mux.Stream, verb string) {
			for _, m := range script[verb] {
				if text, ok := m.value.(string); ok {
					_ = livewire.Write(stream, m.kind, []byte(text))
				} else {
					_ = livewire.Send(stream, m.kind, m.value)
				}
			}
		}))
	}()
	e := &Executor{log: slog.Default(), languages: map[string]*languageEntry{"python": {Language: DefaultLanguages()["python"]}}}
	live := must.Get(e.attach(t.Context(), k, LiveSpec{}, Image{}, false))
	t.Cleanup(func() { must.Do(t, live.Destroy(context.Background())) })
	return live
}

func TestASandboxWhoseAgentDoesNotStopAStepIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		live := attachScripted(t, map[string][]said{livewire.VerbRun: {saidDone, {livewire.KindStdout, "so far"}}})
		result, err := live.Run(t.Context(), must.Get(jobs.Resolve(&jobs.Job{})), StepOptions{})
		if err != nil || result.Status != jobs.Timeout || result.Stdout != "so far" {
			t.Errorf("the step ended as %q with %q and %v", result.Status, result.Stdout, err)
		}
		<-live.Done()
		if !errors.Is(live.Err(), errSilent) {
			t.Errorf("the sandbox ended with %v", live.Err())
		}
	})
}

func TestCancellingAStepLeavesAFrozenSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		live := attachScripted(t, map[string][]said{livewire.VerbRun: {saidDone}})
		ctx, cancel := context.WithCancel(t.Context())
		_, err := live.Run(ctx, must.Get(jobs.Resolve(&jobs.Job{})), StepOptions{OnStart: func(Controls) {
			must.Do(t, live.Freeze())
			cancel()
		}})
		if !errors.Is(err, context.Canceled) || live.cause.Load() != nil {
			t.Errorf("the step ended with %v, and the sandbox with %v", err, live.Err())
		}
	})
}

func TestAnAgentIsHeldToEveryBound(t *testing.T) {
	run := func(live *Live) error {
		job := jobs.Job{Collect: []string{"*"}, Limits: jobs.Limits{OutputBytes: 2, CollectBytes: 2}}
		_, err := live.Run(context.Background(), must.Get(jobs.Resolve(&job)), StepOptions{})
		return err
	}
	list := func(live *Live) error {
		_, err := live.Files("").List(context.Background(), "/tmp", 1)
		return err
	}
	file := func(name string, size int64) said { return said{livewire.KindFile, wire.Entry{Path: name, Size: size}} }
	entry := func(name string) said {
		return said{livewire.KindFile, jobs.Entry{Path: name, Type: jobs.FileEntry, Mode: "0644"}}
	}
	for name, c := range map[string]struct {
		call func(*Live) error
		verb string
		says []said
	}{
		"endless output":      {run, livewire.VerbRun, []said{saidDone, {livewire.KindStdout, "abc"}, {livewire.KindStdout, "d"}}},
		"no signal's name":    {run, livewire.VerbRun, []said{saidDone, {livewire.KindValue, livewire.Exit{Signal: "\x1b[2J"}}}},
		"a file outside":      {run, livewire.VerbCollect, []said{file("../a", 0)}},
		"a file twice":        {run, livewire.VerbCollect, []said{file("a", 0), file("a", 0)}},
		"too much together":   {run, livewire.VerbCollect, []said{file("a", 2), file("b", 1)}},
		"more than its size":  {run, livewire.VerbCollect, []said{file("a", 1), {livewire.KindContent, "ab"}}},
		"content of no file":  {run, livewire.VerbCollect, []said{{livewire.KindContent, ""}}},
		"an entry elsewhere":  {list, livewire.VerbList, []said{entry("/tmp2/a")}},
		"an entry that rises": {list, livewire.VerbList, []said{entry("/tmp/../a")}},
	} {
		t.Run(name, func(t *testing.T) {
			script := map[string][]said{livewire.VerbRun: {saidDone, {livewire.KindValue, livewire.Exit{}}}, livewire.VerbControl: {saidDone}}
			script[c.verb] = c.says
			if err := c.call(attachScripted(t, script)); !errors.Is(err, livewire.ErrMalformed) {
				t.Errorf("the call ended with %v", err)
			}
		})
	}
}
