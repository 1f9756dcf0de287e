//go:build linux

// Package agent is PID 1 of a live sandbox. It stays root, and runs steps, reads and writes
// files and carries connections for the worker, as package livewire describes.
//
// It keeps no time: the worker holds steps to their limits. So an idle agent uses no CPU,
// and a step that was running at a checkpoint simply goes on in the restored copy.
package agent

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
)

// Command is the argument with which mayfly-guest becomes the agent.
const Command = "live"

type agent struct {
	session  atomic.Pointer[mux.Session] // the latest
	groups   *groups
	relay    relay
	contexts contexts

	spawning sync.Mutex // held while a child is started or reaped, and guards children
	children map[int]*process

	mu        sync.Mutex
	steps     map[livewire.Step]*step // those that a call still uses
	lingering []*step                 // the others that still have processes
	lastStep  livewire.Step
	mark      string // of the session's files, as the worker last said
}

// Main serves one worker after another, until the pipe closes.
func Main() error {
	// The agent mounts file systems and edits /etc.
	if os.Getpid() != 1 {
		return errors.New("this program runs only as PID 1 of a sandbox, where a worker starts it")
	}
	// A stray kill must not end the sandbox. Signals that are ignored would stay so in children.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGTSTP)
	a := &agent{children: map[int]*process{}, steps: map[livewire.Step]*step{}}
	a.contexts.byName = map[string]*cellContext{}
	if err := a.prepare(); err != nil {
		return err
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go a.reap(exits)

	pipeIn, err := sandboxenv.Pollable(unix.Stdin)
	if err != nil {
		return err
	}
	pipeOut, err := sandboxenv.Pollable(unix.Stdout)
	if err != nil {
		return err
	}
	return a.serve(bufio.NewReaderSize(pipeIn, mux.Window), pipeOut)
}

func (a *agent) serve(in *bufio.Reader, out io.Writer) error {
	for {
		session, err := mux.Answer(in, out, func(stream *mux.Stream, verb string) { go a.answer(stream, verb) })
		if err == nil {
			a.session.Store(session)
			err = session.Wait()
		}
		switch {
		case errors.Is(err, mux.ErrSuperseded):
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return nil
		default:
			return fmt.Errorf("talk to the worker: %w", err)
		}
	}
}

func (a *agent) answer(stream *mux.Stream, verb string) {
	defer stream.Close()
	err := a.dispatch(stream, verb)
	if err == nil {
		return
	}
	failure := livewire.Failure{Message: fmt.Sprintf("%.2000s", err), UnknownUser: errors.Is(err, errUnknownUser)}
	failure.Errno, _ = errors.AsType[unix.Errno](err)
	_ = livewire.Send(stream, livewire.KindFailure, failure) // the worker may have left
}

func (a *agent) dispatch(stream *mux.Stream, verb string) error {
	switch verb {
	case livewire.VerbSetup:
		return handle(stream, a.setUp)
	case livewire.VerbTrust:
		return handle(stream, a.trust)
	case livewire.VerbBegin:
		return handle(stream, a.begin)
	case livewire.VerbRun:
		return handle(stream, a.run)
	case livewire.VerbControl:
		return handle(stream, a.control)
	case livewire.VerbCollect:
		return handle(stream, a.collect)
	case livewire.VerbMark:
		return handle(stream, a.noteMark)
	case livewire.VerbRestore:
		return handle(stream, restore)
	case livewire.VerbSave:
		return handle(stream, save)
	case livewire.VerbDial:
		return handle(stream, dial)
	default:
		return handle(stream, func(stream *mux.Stream, request livewire.FileRequest) error { return serveFiles(stream, verb, request) })
	}
}

func handle[Request any](stream *mux.Stream, handler func(*mux.Stream, Request) error) error {
	var request Request
	if err := livewire.Receive(stream, livewire.MaxRequest, &request); err != nil {
		return err
	}
	return handler(stream, request)
}

func reply(stream io.Writer, answer any) error {
	return livewire.Send(stream, livewire.KindValue, answer)
}
