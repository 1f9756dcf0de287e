package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// usageGap is how often a step's CPU time is looked at, if anything depends on it.
	usageGap = 50 * time.Millisecond
	// killTimeout is how long the agent has to kill a step before its sandbox is ended.
	killTimeout = 30 * time.Second
)

// Controls reach a step's program. Writing and closing are for its standard input, and a
// write waits while the program does not read.
type Controls interface {
	io.WriteCloser
	// Signal sends a signal, such as "SIGTERM", to the program's process group.
	Signal(name string) error
	Resize(jobs.Terminal) error
}

// Errors of [Controls].
var (
	ErrStepEnded   = errors.New("the program has ended")
	ErrInputClosed = errors.New("the program's input is closed")
	ErrNoTerminal  = errors.New("the program has no terminal")
)

// liveProcess is a command that runs in a step. It is the step's [Controls].
type liveProcess struct {
	step   *liveStep
	cmd    Command
	stream *exchange

	started     time.Time
	cpuBefore   time.Duration // the kernel's
	killsBefore int
	reportedCPU atomic.Int64 // a time.Duration

	input       sync.Mutex // held while the job's own input is written
	inputClosed atomic.Bool
	controlling sync.Mutex

	done chan struct{} // closed once exit and err are set
	exit Exit
	err  error
}

// execute runs the step's program, or else its compiler, and decides whether it exceeded a limit.
func (s *liveStep) execute(ctx context.Context, cmd Command, isProgram bool) (Outcome, error) {
	return s.monitored(cmd, ShapeOf(s.job.Limits), func(cmd Command) (Outcome, error) {
		exit, err := s.start(cmd, isProgram).supervise(ctx)
		if err != nil {
			return Outcome{Exit: exit}, asVerdict(err)
		}
		limit, err := exceededLimit(cmd, exit)
		return Outcome{Exit: exit, Exceeded: limit}, err
	})
}

func (s *liveStep) start(cmd Command, isProgram bool) *liveProcess {
	run := livewire.Run{
		Step: s.id, Args: cmd.Args, Dir: s.job.StartFolder(), Env: cmd.Env, SearchPath: cmd.Env["PATH"] + ":" + s.live.imageEnv["PATH"],
		StackBytes: cmd.StackBytes, OutputBytes: cmd.OutputBytes, Interactive: cmd.Interactive,
	}
	var onStart func(Controls)
	if isProgram {
		run.Terminal, onStart = s.job.Terminal, s.onStart
	} else if s.lang.movable() {
		run.Dir = s.id.Folder()
	}
	if s.job.Cell {
		s.asCell(&run)
	}
	if cmd.CPUTime > 0 || cmd.OnProgress != nil {
		run.ReportEvery = usageGap
	}
	p := &liveProcess{step: s, cmd: cmd, done: make(chan struct{}), killsBefore: s.live.kernel.MemoryKills()}
	p.started, p.cpuBefore = time.Now(), s.live.kernel.Usage().CPU // only now, since a kernel that is being saved answers late
	p.inputClosed.Store(!cmd.Interactive)
	p.input.Lock()
	p.stream = &exchange{Stream: s.live.session.Open(livewire.VerbRun), live: s.live, ctx: context.Background(), release: func() {}}
	go func() {
		defer close(p.done)
		var feeding sync.WaitGroup
		feeding.Go(func() { p.feed(run) })
		defer feeding.Wait()
		defer p.stream.Close()
		p.err = p.follow(onStart)
	}()
	return p
}

// feed sends the request and the job's own input. What goes wrong shows in the answer.
func (p *liveProcess) feed(run livewire.Run) {
	defer p.input.Unlock()
	_ = livewire.Send(p.stream, livewire.KindValue, run)
	_, _ = p.stream.Write(p.cmd.Stdin)
	if !p.cmd.Interactive {
		_ = p.stream.CloseWrite()
	}
}

// follow reads what the agent says of the command, up to its exit.
func (p *liveProcess) follow(onStart func(Controls)) error {
	m, err := p.stream.next()
	if err == nil {
		err = m.Decode(livewire.KindValue, new(livewire.Done))
	}
	if err == nil && onStart != nil {
		onStart(p)
	}
	for err == nil {
		if m, err = p.stream.next(); err != nil {
			break
		}
		switch m.Kind {
		case livewire.KindStdout:
			err = p.keep(Stdout, &p.exit.Stdout, m.Payload)
		case livewire.KindStderr:
			err = p.keep(Stderr, &p.exit.Stderr, m.Payload)
		case livewire.KindReport:
			err = p.step.cell.add(m.Payload, p.step.job.Limits)
		case livewire.KindUsage:
			var usage livewire.Usage
			err = m.Decode(livewire.KindUsage, &usage)
			p.reportedCPU.Store(int64(usage.CPU))
		default:
			return p.takeExit(m)
		}
	}
	return err
}

func (p *liveProcess) keep(stream Stream, output *Output, chunk []byte) error {
	if output.Truncated {
		return fmt.Errorf("%w: output beyond the limit", livewire.ErrMalformed)
	}
	p.cmd.Keep(stream, output, chunk)
	return nil
}

var signalName = regexp.MustCompile(`^(SIG[A-Z0-9]{1,8})?$`)

func (p *liveProcess) takeExit(m livewire.Message) error {
	var exit livewire.Exit
	if err := m.Decode(livewire.KindValue, &exit); err != nil {
		return err
	}
	if exit.Code < 0 || exit.Code > 255 || !signalName.MatchString(exit.Signal) {
		return fmt.Errorf("%w: an impossible exit", livewire.ErrMalformed)
	}
	p.reportedCPU.Store(int64(exit.CPU))
	p.step.cell.CellExit = exit.Cell
	p.exit.ExitCode, p.exit.Signal, p.exit.Wall = exit.Code, exit.Signal, time.Since(p.started)
	p.exit.PeakMemory = min(max(exit.PeakMemory, 0), p.step.job.Limits.MemoryMB<<20)
	return nil
}

// cpu holds the agent's figure to what the host has given the whole kernel. gVisor counts the
// time that a process is runnable, even while the host holds it back.
func (p *liveProcess) cpu() time.Duration {
	cpu := max(time.Duration(p.reportedCPU.Load()), 0)
	host := p.step.live.kernel.Usage().CPU - p.cpuBefore
	if p.step.alone { // a fifth of the time may have gone into watching
		cpu = max(cpu, host-time.Since(p.started)/5)
	}
	return min(cpu, max(host, 0))
}

// supervise holds the command to its limits, and returns once it has ended.
func (p *liveProcess) supervise(ctx context.Context) (Exit, error) {
	limit, ended := p.await(ctx)
	var err error
	if !ended || p.err != nil && !isRefusal(p.err) {
		err = p.kill(ctx)
	}
	p.stream.Close()
	<-p.done
	exit := p.exit
	exit.StoppedFor, exit.CPU, exit.Wall = limit, p.cpu(), cmp.Or(exit.Wall, time.Since(p.started))
	// The kernel's victim may have been another step's, so this one must look as if it lost a process.
	if _, lost := suspectKill(Command{}, Outcome{Exit: exit}); limit == "" && (lost || p.step.alone) {
		exit.OutOfMemory = p.step.live.kernel.MemoryKills() > p.killsBefore
	}
	switch {
	case ended:
		return exit, p.err
	case limit == "":
		return exit, ctx.Err()
	default:
		return exit, err
	}
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*livewire.Failure](err)
	return ok
}

// await returns when the command ends, reaches a limit, or is cancelled.
func (p *liveProcess) await(ctx context.Context) (limit Limit, ended bool) {
	timeout := time.NewTimer(p.cmd.Timeout)
	defer timeout.Stop()
	var looks <-chan time.Time
	if p.cmd.CPUTime > 0 || p.cmd.OnProgress != nil {
		looks = time.Tick(usageGap)
	}
	for {
		select {
		case <-p.done:
			return "", true
		case <-ctx.Done():
			return "", false
		case <-timeout.C:
			return WallLimit, false
		case <-looks:
		}
		cpu := p.cpu()
		p.cmd.Report(Progress{Wall: time.Since(p.started), CPU: cpu, Memory: p.step.live.kernel.Usage().MemoryBytes})
		if p.cmd.CPUTime > 0 && cpu > p.cmd.CPUTime {
			return CPULimit, false
		}
	}
}

// kill ends all that the step has started, or else the sandbox. A cancelled step does not
// wait for a sandbox that is frozen, which finds the request if it is ever thawed.
func (p *liveProcess) kill(ctx context.Context) error {
	l := p.step.live
	x := l.open(context.Background(), livewire.VerbControl, livewire.Control{Step: p.step.id, Kill: true})
	answered := make(chan error, 1)
	go func() {
		_, err := x.next()
		<-p.done
		answered <- err
	}()
	defer x.Close()
	const gap = 20 * time.Millisecond
	for waited := time.Duration(0); waited < killTimeout; {
		if !l.still.Load() {
			waited += gap
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
		select {
		case err := <-answered:
			if err != nil {
				l.abort(fmt.Errorf("the sandbox's agent did not stop a job: %w", err))
			}
			return err
		case <-time.After(gap):
		}
	}
	l.abort(errSilent)
	return nil // the limit was reached all the same
}

func (p *liveProcess) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *liveProcess) Write(data []byte) (int, error) {
	p.input.Lock()
	defer p.input.Unlock()
	n, err := 0, ErrInputClosed
	if !p.inputClosed.Load() {
		n, err = p.stream.Write(data)
	}
	switch {
	case p.ended(), err != nil && !p.inputClosed.Load():
		return n, ErrStepEnded
	case err != nil:
		return n, ErrInputClosed
	default:
		return n, nil
	}
}

// Close ends the input, after all that has been written. A terminal is sent Ctrl-D.
func (p *liveProcess) Close() error {
	p.input.Lock()
	defer p.input.Unlock()
	p.inputClosed.Store(true)
	return p.stream.CloseWrite()
}

func (p *liveProcess) Signal(name string) error {
	if unix.SignalNum(name) == 0 {
		return fmt.Errorf("there is no signal %q", name)
	}
	return p.control(livewire.Control{Signal: name})
}

func (p *liveProcess) Resize(size jobs.Terminal) error {
	if p.step.job.Terminal == nil {
		return ErrNoTerminal
	}
	if err := size.Validate(); err != nil {
		return err
	}
	return p.control(livewire.Control{Resize: &size})
}

func (p *liveProcess) control(control livewire.Control) error {
	p.controlling.Lock()
	defer p.controlling.Unlock()
	if p.ended() {
		return ErrStepEnded
	}
	control.Step = p.step.id
	err := p.step.live.call(context.Background(), livewire.VerbControl, control, new(livewire.Done))
	if isRefusal(err) {
		return ErrStepEnded
	}
	return err
}
