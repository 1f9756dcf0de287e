//go:build linux

package agent

import (
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
)

// A cell that must stop is interrupted once a second. After interruptions, its interpreter is killed.
const interruptions = 5

// cell is a [program] that has no process of its own. For as long as it runs, its
// interpreter is in its step's group, which so has its CPU time and its children.
type cell struct {
	step    *step
	session *mux.Session // of the worker that sent it
	signals chan unix.Signal
	stop    chan struct{}
	stopped sync.Once
	done    chan struct{} // closed once exit and err are set
	exit    livewire.Exit
	err     error
}

// Signal implements [program]. SIGINT interrupts the cell.
func (c *cell) Signal(signal unix.Signal) {
	select {
	case c.signals <- signal:
	case <-c.done:
	}
}

// Kill returns once the interpreter has left the step's group, or has ended. It kills the cell's
// children without stopping them first, for which gVisor would send SIGHUP to the interpreter.
func (c *cell) Kill() {
	c.stopped.Do(func() { close(c.stop) })
	<-c.done
	const tries = 1000 // those that fork faster are left to [group.kill]
	for range tries {
		if !c.signalAll(unix.SIGKILL, 0) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// Wait implements [program].
func (c *cell) Wait() livewire.Exit {
	<-c.done
	return c.exit
}

// runCell is [agent.run] for a cell.
func (a *agent) runCell(stream *mux.Stream, s *step, run livewire.Run, usage func() livewire.Usage) error {
	c := &cell{step: s, session: a.session.Load(), signals: make(chan unix.Signal), stop: make(chan struct{}), done: make(chan struct{})}
	s.mu.Lock()
	s.program = c
	if s.killed { // that request has overtaken this one
		c.stopped.Do(func() { close(c.stop) })
	}
	s.mu.Unlock()
	_ = reply(stream, livewire.Done{})
	stopReports := report(stream, run.ReportEvery, usage)
	c.exit, c.err = a.takeTurn(stream, c, run)
	stopReports()
	a.relay.finish(s.id.Address(), func() bool { return false })
	c.exit.Usage = usage()
	close(c.done)
	if c.err != nil {
		return c.err
	}
	return reply(stream, c.exit)
}

// takeTurn runs a cell once those before it have ended.
func (a *agent) takeTurn(stream *mux.Stream, c *cell, run livewire.Run) (livewire.Exit, error) {
	context, done := a.contexts.use(fmt.Sprintf("%d:%d %s", c.step.user.Uid, c.step.user.Gid, run.Cell.Interpreter))
	defer done()
	select {
	case <-c.stop: // even if it could have its turn
		return a.giveUp(context, unix.SIGKILL), nil
	default:
	}
	select {
	case context.turn <- struct{}{}:
		defer func() { <-context.turn }()
	case signal := <-c.signals:
		return a.giveUp(context, signal), nil
	case <-c.stop:
		return a.giveUp(context, unix.SIGKILL), nil
	}
	context.current.Store(c)
	defer context.current.Store(nil)

	i, restarted := context.latest, false
	if i == nil || c.step.group.adopt(i.pid) != nil || i.hasEnded() {
		var err error
		if i, err = a.startInterpreter(c.step, run); err != nil {
			return livewire.Exit{}, err
		}
		context.latest, restarted = i, context.latest != nil
	}
	label(i.pid, c.step.id)
	defer func() { _ = a.groups.root.adopt(i.pid) }() // it may have ended
	detach, err := i.attach(stream, run)
	if err != nil {
		return livewire.Exit{}, err
	}
	defer detach()
	exit := c.follow(stream, i, run)
	exit.Cell.Restarted = restarted
	return exit, nil
}

// giveUp ends a cell that waits. If the one in its way was left behind by a restore, nothing
// else will ever stop that.
func (a *agent) giveUp(context *cellContext, signal unix.Signal) livewire.Exit {
	current := context.current.Load()
	if current != nil && current.session != a.session.Load() {
		if _, done, err := a.use(current.step.id); err == nil { // or another step may get its group meanwhile
			defer done()
			current.Kill()
		}
	}
	return livewire.Exit{Signal: unix.SignalName(signal), Cell: livewire.CellExit{Waiting: current != nil}}
}

// follow gives the cell to its interpreter, and returns once that has finished with it.
func (c *cell) follow(stream *mux.Stream, i *interpreter, run livewire.Run) (exit livewire.Exit) {
	started, finished := make(chan struct{}), make(chan error)
	go func(started chan struct{}) {
		var err error
		exit.Code, err = i.relayReplies(stream, run.Cell.DisplayBytes, started)
		finished <- err
	}(started)
	i.request(run)

	var seconds, wake <-chan time.Time
	stop, interrupt, tries := c.stop, false, 0
	for {
		select {
		case err := <-finished:
			if err != nil {
				i.killAlone()
				exit = i.Wait()
				exit.Cell.Ended = true
			}
			return exit
		case <-started:
			started = nil
		case signal := <-c.signals:
			if interrupt = interrupt || signal == unix.SIGINT; signal != unix.SIGINT {
				c.signalAll(signal, 0)
			}
		case <-stop:
			stop, seconds, interrupt = nil, time.Tick(time.Second), true
		case <-seconds:
			c.signalAll(unix.SIGKILL, i.pid) // it may be waiting for one of them
			tries, interrupt = tries+1, true
			if tries >= interruptions {
				i.killAlone()
			}
		case <-wake:
			i.wake()
		}
		if interrupt && started == nil {
			interrupt, wake = false, time.Tick(time.Second)
			i.send("interrupt")
			c.signalAll(unix.SIGINT, 0)
		}
	}
}

// signalAll signals the interpreter and what this cell has started, but for one process.
func (c *cell) signalAll(signal unix.Signal, except int) (found bool) {
	for _, pid := range c.step.group.processes() {
		if pid != except {
			_ = unix.Kill(pid, signal) // it may have ended
			found = true
		}
	}
	return found
}

// wake breaks off the system call that the interpreter waits in. Python runs a signal's handler only
// between instructions, so an interrupt that comes just before such a call would wait for it to return.
func (i *interpreter) wake() {
	if !i.hasEnded() {
		_ = unix.Kill(i.pid, unix.SIGURG) // it may have just ended
	}
}

// killAlone spares the processes that earlier cells have started.
func (i *interpreter) killAlone() {
	if !i.hasEnded() {
		_ = unix.Kill(i.pid, unix.SIGKILL) // it may have just ended
	}
}

// adopt moves a process into the group, with all its threads.
func (g group) adopt(pid int) error { return g.write("cgroup.procs", strconv.Itoa(pid)) }
