//go:build linux

package agent

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
)

// program is what a step runs.
type program interface {
	Signal(unix.Signal)
	// Kill stops it. What it leaves in the step's group is killed next.
	Kill()
	// Wait returns how it ended, but for its CPU time.
	Wait() livewire.Exit
}

// run follows a program to its end, whether or not the worker still listens.
func (a *agent) run(stream *mux.Stream, run livewire.Run) error {
	s, done, err := a.use(run.Step)
	if err != nil {
		return err
	}
	defer done()
	before := s.group.cpu()
	usage := func() livewire.Usage { return livewire.Usage{CPU: s.group.cpu() - before} }
	if run.Cell != nil {
		return a.runCell(stream, s, run, usage)
	}
	streams, err := openStdio(run, s.user)
	if err != nil {
		return err
	}
	p, err := a.start(s, run, streams)
	streams.closeTheirs()
	if err != nil {
		streams.closeOurs()
		return err
	}
	_ = reply(stream, livewire.Done{})
	streams.relay(stream, run)
	stopReports := report(stream, run.ReportEvery, usage)

	exit := p.Wait()
	stopReports()
	streams.finish()
	a.relay.finish(s.id.Address(), func() bool { return len(s.group.processes()) == 0 })
	exit.Usage = usage()
	return reply(stream, exit)
}

func (a *agent) start(s *step, run livewire.Run, streams *stdio) (program, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.killed {
		return nil, errors.New("the step was stopped before its program started")
	}
	p, err := a.spawn(run, s.user, s.group, streams.theirs)
	if err != nil {
		return nil, err
	}
	s.program, s.master = p, streams.master
	return p, nil
}

// report sends the usage again and again, until stop is called.
func report(stream *mux.Stream, every time.Duration, usage func() livewire.Usage) (stop func()) {
	if every == 0 {
		return func() {}
	}
	stopped := make(chan struct{})
	go func() {
		ticks := time.NewTicker(every)
		defer ticks.Stop()
		for {
			select {
			case <-stopped:
				return
			case <-ticks.C:
			}
			if livewire.Send(stream, livewire.KindUsage, usage()) != nil {
				return
			}
		}
	}()
	return func() { close(stopped) }
}
