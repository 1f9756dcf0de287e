package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// This file is the worker's end of the pipe to a live sandbox's agent. Root in the sandbox can
// replace the agent, so all that it says is bounded, and every wait has the worker's own clock.

const (
	// answerTimeout bounds a call that waits for no program. It allows for a sandbox whose
	// processes take all its CPU time.
	answerTimeout = time.Minute
	// maxStreams bounds the files, watches and ports that are open in one sandbox.
	maxStreams = 512
)

var (
	// ErrBusy is wrapped by the error for a call that a live sandbox has no room for now.
	ErrBusy = errors.New("the sandbox is busy")

	errSilent = errors.New("the sandbox's agent stopped answering")
)

// LiveSpec describes a live sandbox.
type LiveSpec struct {
	ID     string
	Image  string // a name, or "" for the node's default
	Limits jobs.Limits
	Env    map[string]string // for every step
	// Proxy takes the calls of processes whose steps have ended. Without one they have no network.
	Proxy Proxy
	// Observer is shown what background processes do. Without one nothing can be recorded.
	Observer Observer
}

// Live is a sandbox whose files and processes last from step to step. It is safe for concurrent use.
type Live struct {
	executor *Executor
	kernel   Kernel
	spec     LiveSpec
	about    jobs.Sandbox
	imageEnv map[string]string

	session  *mux.Session
	watcher  sync.WaitGroup
	cause    atomic.Pointer[error] // why the worker ended it, if it did
	still    atomic.Bool           // it is frozen, or being saved
	streams  chan struct{}         // a token for each of maxStreams that is open
	steps    chan struct{}         // and for each of [jobs.MaxSteps]
	lending  chan struct{}         // and while a setup is copied in
	lastStep atomic.Uint32
	proxies  proxies
}

// attach greets the agent in a kernel that has just been started or restored.
func (e *Executor) attach(ctx context.Context, k Kernel, spec LiveSpec, image Image, warm bool) (*Live, error) {
	spec.Limits = spec.Limits.Or(jobs.DefaultSandboxLimits())
	l := &Live{
		executor: e, kernel: k, spec: spec, imageEnv: maps.Clone(k.Env()),
		streams: make(chan struct{}, maxStreams), steps: make(chan struct{}, jobs.MaxSteps), lending: make(chan struct{}, 1),
		proxies: proxies{background: spec.Proxy, routes: map[string]*route{}},
		about: jobs.Sandbox{
			ID: spec.ID, Backend: e.node.Backend, Runtime: e.node.Runtime, Isolation: e.node.Isolation,
			Image: image.Digest, Kernel: k.ID(), Warm: warm,
		},
	}
	delete(l.imageEnv, "HOME") // each step's account has its own
	delete(l.imageEnv, "USER")
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errSilent)
	defer cancel()
	var err error
	if l.session, err = mux.Connect(ctx, k.Pipe(), l.proxies.accept); err != nil {
		return nil, fmt.Errorf("greet the sandbox's agent: %w", l.explain(ctx, err))
	}
	l.watcher.Go(l.watch)
	if err := l.setUp(ctx); err != nil {
		l.abort(err)
		l.detach()
		return nil, fmt.Errorf("set the sandbox up: %w", err)
	}
	return l, nil
}

func (l *Live) setUp(ctx context.Context) error {
	var ready livewire.Ready
	if err := l.call(ctx, livewire.VerbSetup, livewire.Setup{Hostname: l.hostname()}, &ready); err != nil {
		return err
	}
	if ready.Version != livewire.Version {
		return fmt.Errorf("%w: its agent speaks protocol %d, and this worker %d", ErrIncompatible, ready.Version, livewire.Version)
	}
	l.lastStep.Store(uint32(ready.LastStep))
	if !ready.Proxied { // the first step that has a proxy sets it up
		return nil
	}
	return l.trust(ctx, l.spec.Proxy)
}

var hostnamePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,62}$`)

// hostname is the sandbox's id, if that can be one.
func (l *Live) hostname() string {
	if hostnamePattern.MatchString(l.spec.ID) {
		return l.spec.ID
	}
	return l.kernel.ID()
}

// watch ends a sandbox whose agent can no longer be reached.
func (l *Live) watch() {
	select {
	case <-l.kernel.Done():
	case <-l.session.Done():
		if err := l.session.Err(); errors.Is(err, mux.ErrProtocol) || errors.Is(err, mux.ErrSuperseded) || !l.awaitDeath() {
			l.abort(fmt.Errorf("lost the sandbox's agent: %w", err))
		}
	}
	l.kernel.Pipe().Close()
	_ = l.session.Wait() // [Live.Err] has the cause
}

// awaitDeath gives a kernel whose pipe has broken the time to end, and so to say why.
func (l *Live) awaitDeath() (dead bool) {
	select {
	case <-l.kernel.Done():
		return true
	case <-time.After(10 * time.Second):
		return false
	}
}

// abort ends the sandbox.
func (l *Live) abort(cause error) {
	select {
	case <-l.kernel.Done(): // it has a cause of its own
	default:
		l.cause.CompareAndSwap(nil, &cause)
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	if err := l.kernel.Destroy(ctx); err != nil {
		l.executor.log.Warn("cannot destroy a live sandbox", "sandbox", l.spec.ID, "err", err)
	}
	l.kernel.Pipe().Close()
}

// detach returns once the pipe of a kernel that has been destroyed is no longer in use.
func (l *Live) detach() { l.watcher.Wait() }

// setStill says whether the sandbox is frozen or being saved, when its silence is no fault.
func (l *Live) setStill(still bool) { l.still.Store(still) }

// Describe returns what a result says of the sandbox.
func (l *Live) Describe() jobs.Sandbox { return l.about }

// Done is closed once the sandbox has died or been destroyed.
func (l *Live) Done() <-chan struct{} { return l.kernel.Done() }

// Err returns why, once Done is closed.
func (l *Live) Err() error {
	if cause := l.cause.Load(); cause != nil {
		return *cause
	}
	return l.kernel.Err()
}

// exchange is a call to the agent. Its stream closes when its context ends.
type exchange struct {
	*mux.Stream
	live    *Live
	ctx     context.Context
	release func()
}

// open sends a request. Whatever goes wrong shows when the answer is read.
func (l *Live) open(ctx context.Context, verb string, request any) *exchange {
	x := &exchange{Stream: l.session.Open(verb), live: l, ctx: ctx}
	stop := context.AfterFunc(ctx, func() { x.Stream.Close() })
	x.release = func() { stop() }
	_ = livewire.Send(x, livewire.KindValue, request)
	return x
}

// openCounted is open for a call of which the caller may make any number.
func (l *Live) openCounted(ctx context.Context, verb string, request any) (*exchange, error) {
	select {
	case l.streams <- struct{}{}:
	default:
		return nil, fmt.Errorf("%w: %d files, watches and connections are open", ErrBusy, maxStreams)
	}
	x := l.open(ctx, verb, request)
	free := sync.OnceFunc(func() { <-l.streams })
	stop, release := context.AfterFunc(ctx, free), x.release
	x.release = func() {
		stop()
		release()
		free()
	}
	return x, nil
}

func (x *exchange) Close() error {
	x.release()
	return x.Stream.Close()
}

// next returns the agent's next message, however long that takes.
func (x *exchange) next() (livewire.Message, error) {
	m, err := livewire.Read(x, livewire.MaxAnswer)
	return m, x.live.explain(x.ctx, err)
}

// prompt is next for a message that waits for no program.
func (x *exchange) prompt() (livewire.Message, error) {
	x.setPatience(answerTimeout)
	defer x.setPatience(0)
	return x.next()
}

// setPatience bounds the reads and writes from now on, or with zero lifts the bound.
func (x *exchange) setPatience(patience time.Duration) {
	var at time.Time
	if patience > 0 {
		at = time.Now().Add(patience)
	}
	_ = x.SetDeadline(at) // it never fails
}

// answer reads the value that the verb has for an answer.
func (x *exchange) answer(value any) error {
	m, err := x.prompt()
	if err != nil {
		return err
	}
	return m.Decode(livewire.KindValue, value)
}

// call makes a request that has one answer.
func (l *Live) call(ctx context.Context, verb string, request, answer any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errSilent)
	defer cancel()
	x := l.open(ctx, verb, request)
	defer x.Close()
	return x.answer(answer)
}

// explain returns the real cause of an error on a stream. If that is the sandbox's end,
// Done is closed by then.
func (l *Live) explain(ctx context.Context, err error) error {
	failure, refused := errors.AsType[*livewire.Failure](err)
	switch {
	case err == nil:
		return nil
	case refused:
		failure.Message = printable(failure.Message, 2000)
		return failure
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errSilent
	case (l.session == nil || l.session.Err() != nil) && l.awaitDeath():
		return fmt.Errorf("the sandbox has ended: %w", l.Err())
	default:
		return err
	}
}

// printable returns the start of a text from the agent, without control characters.
func printable(text string, most int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return -1
		}
		return r
	}, text[:min(len(text), most)])
}
