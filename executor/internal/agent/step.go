//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/executor/internal/workspace"
)

// maxMirrored bounds the links in a compiler's folder.
const maxMirrored = 1000

// step is one job, with all the processes that it starts.
type step struct {
	id        livewire.Step
	user      *account
	group     group
	leftovers []string
	calls     int // that use it, guarded by the agent's mu

	mu      sync.Mutex
	program program  // the latest, or nil
	master  *os.File // of its terminal, or nil
	killed  bool
}

// begin keeps a step until the worker ends it, or is replaced.
func (a *agent) begin(stream *mux.Stream, begin livewire.Begin) error {
	user, err := lookUp(begin.User)
	if err != nil {
		return err
	}
	if _, err := os.Stat(begin.Cwd + "/."); err != nil {
		return fmt.Errorf("cannot start in %s (cwd): %w", begin.Cwd, errors.Unwrap(err))
	}
	s := &step{id: begin.Step, user: user, calls: 1, leftovers: append(begin.Leftovers, begin.Step.Folder())}
	if s.group, err = a.groups.take(); err != nil {
		return err
	}
	a.mu.Lock()
	a.steps[s.id], a.lastStep = s, max(a.lastStep, s.id)
	a.mu.Unlock()
	defer a.release(s)
	if err := s.writeFiles(begin, stream); err != nil {
		return err
	}
	if err := reply(stream, livewire.Done{}); err != nil {
		return err
	}
	stream.AwaitClose()
	return nil
}

func (s *step) writeFiles(begin livewire.Begin, content io.Reader) error {
	folder := s.id.Folder()
	if err := os.Mkdir(folder, 0o700); err != nil {
		return err
	}
	for _, file := range begin.Files {
		if err := s.writeFile(file, content); err != nil {
			return fmt.Errorf("write the job's files: %w", err)
		}
	}
	if begin.Mirror {
		mirror(begin.Cwd, folder, begin.Unmirrored)
	}
	return s.user.own(folder) // only now, so that the user cannot lead root astray in it
}

func (s *step) writeFile(file livewire.File, content io.Reader) (err error) {
	var opened *os.File
	if file.Temporary {
		opened, err = s.createTemporary(file.Path, file.Mode)
	} else {
		opened, err = create(s.user, file.Path, file.Mode)
	}
	if err != nil {
		return err
	}
	defer opened.Close()
	_, err = io.CopyN(struct{ io.Writer }{opened}, content, file.Size) // hiding ReadFrom sizes the buffer to the file
	return err
}

func (s *step) createTemporary(name string, mode fs.FileMode) (*os.File, error) {
	if folder := path.Dir(name); strings.HasPrefix(folder, s.id.Folder()+"/") {
		if err := errors.Join(os.MkdirAll(folder, 0o755), s.user.own(folder)); err != nil {
			return nil, err
		}
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode|0o644)
	if err == nil && !strings.HasPrefix(name, s.id.Folder()+"/") {
		s.leftovers = append(s.leftovers, name)
	}
	return file, err
}

// mirror links what it can, and the compiler reports what it misses.
func mirror(from, to string, except []string) {
	folder, err := os.Open(from)
	if err != nil {
		return
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(maxMirrored)
	for _, name := range names {
		if !slices.Contains(except, name) {
			_ = os.Symlink(path.Join(from, name), path.Join(to, name))
		}
	}
}

// use returns a step, which lasts until done is called.
func (a *agent) use(id livewire.Step) (s *step, done func(), err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s = a.steps[id]; s == nil {
		return nil, nil, errors.New("the step has ended")
	}
	s.calls++
	return s, func() { a.release(s) }, nil
}

// release ends a step with its last call, and leaves its processes to run in the background.
func (a *agent) release(s *step) {
	a.mu.Lock()
	s.calls--
	ended := s.calls == 0
	if ended {
		delete(a.steps, s.id)
		a.lingering = append(a.lingering, s)
	}
	a.mu.Unlock()
	if ended {
		a.sweep()
	}
}

// sweep removes what is left of the ended steps that have no process.
func (a *agent) sweep() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lingering = slices.DeleteFunc(a.lingering, func(s *step) bool {
		if len(s.group.processes()) > 0 {
			return false
		}
		for _, name := range s.leftovers {
			if name == s.id.Folder() {
				os.RemoveAll(name)
			} else {
				os.Remove(name)
			}
		}
		s.master.Close()
		a.groups.give(s.group)
		return true
	})
}

func (a *agent) control(stream *mux.Stream, control livewire.Control) error {
	s, done, err := a.use(control.Step)
	if err != nil {
		return err
	}
	defer done()
	s.mu.Lock()
	program, master := s.program, s.master
	s.killed = s.killed || control.Kill
	s.mu.Unlock()
	switch {
	case program == nil:
	case control.Kill:
		program.Kill()
		s.group.kill()
	case control.Resize != nil && master != nil:
		resize(master, *control.Resize)
		notifyResize(s.group, program.(*process).pid) // only a process has a terminal
	case control.Signal != "":
		program.Signal(unix.SignalNum(control.Signal))
	}
	return reply(stream, livewire.Done{})
}

func (a *agent) collect(stream *mux.Stream, collect livewire.Collect) error {
	s, done, err := a.use(collect.Step)
	if err != nil {
		return err
	}
	defer done()
	err = s.user.do(func() error { return workspace.Walk(context.Background(), collect.Root, collect.Want, sink{stream}) })
	if err != nil {
		return err
	}
	return reply(stream, livewire.Done{})
}

// sink sends what a walk finds.
type sink struct{ stream io.Writer }

// File sends less than the entry's size if a process has cut the file short meanwhile.
func (s sink) File(entry wire.Entry, content io.Reader) error {
	if isTemporary(path.Base(entry.Path)) {
		return nil
	}
	if err := livewire.Send(s.stream, livewire.KindFile, entry); err != nil {
		return err
	}
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	_, err := io.CopyBuffer(s, content, chunk[:])
	return err
}

// Write sends more of the latest file.
func (s sink) Write(data []byte) (int, error) {
	return len(data), livewire.Write(s.stream, livewire.KindContent, data)
}

func (s sink) Omit(omission wire.Omission) error {
	return livewire.Send(s.stream, livewire.KindOmitted, omission)
}
