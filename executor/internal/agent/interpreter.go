//go:build linux

package agent

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// maxContexts bounds the names that are remembered, so that a cell can be told of a loss.
	maxContexts = 1024
	// lastWords is how long the replies of an interpreter that has ended are still read. Its
	// children can keep their pipe open.
	lastWords = 200 * time.Millisecond
)

// contexts holds a sandbox's interpreters by name.
type contexts struct {
	running atomic.Int32 // interpreters

	mu     sync.Mutex
	byName map[string]*cellContext
}

// cellContext is one name's interpreter, and the cells that wait for it.
type cellContext struct {
	users   int           // guarded by the mutex of contexts
	turn    chan struct{} // holds a token while a cell runs; waiters get it in order
	current atomic.Pointer[cell]
	latest  *interpreter // or nil; guarded by turn
}

// use returns a context, which is remembered at least until done is called.
func (cs *contexts) use(name string) (c *cellContext, done func()) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c = cs.byName[name]; c == nil {
		cs.makeRoom()
		c = &cellContext{turn: make(chan struct{}, 1)}
		cs.byName[name] = c
	}
	c.users++
	return c, func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		c.users--
	}
}

func (cs *contexts) makeRoom() {
	for name, c := range cs.byName {
		if len(cs.byName) < maxContexts {
			return
		}
		if c.users == 0 && (c.latest == nil || c.latest.hasEnded()) {
			delete(cs.byName, name)
		}
	}
}

// interpreter is a process that runs one cell after another, as package livewire describes.
type interpreter struct {
	*process
	outputs  []*output
	stdin    *os.File // the agent's own reading end; each cell opens a writing one
	requests *os.File
	replies  *bufio.Reader
	// env is what the latest cell was given. What its code has changed lasts until that does.
	env map[string]string
}

// startInterpreter starts one in a step's group.
func (a *agent) startInterpreter(s *step, run livewire.Run) (_ *interpreter, err error) {
	var ours []*os.File
	var theirs []uintptr
	release := func() {
		a.contexts.running.Add(-1)
		for _, file := range ours {
			file.Close()
		}
	}
	defer func() {
		for _, fd := range theirs {
			unix.Close(int(fd))
		}
		if err != nil {
			release()
		}
	}()
	if a.contexts.running.Add(1) > jobs.MaxInterpreters {
		return nil, fmt.Errorf("the sandbox already has %d interpreters, which is the most; end one from a cell of its own", jobs.MaxInterpreters)
	}
	in, out := unix.Stdin, unix.Stdout
	for _, direction := range []int{in, out, out, in, out, in} {
		file, fd, err := sandboxenv.Stream(direction)
		if err != nil {
			return nil, err
		}
		ours, theirs = append(ours, file), append(theirs, uintptr(fd))
		_ = unix.Fchown(fd, int(s.user.Uid), int(s.user.Gid)) // for /dev/stdout and the like; the descriptor works anyway
	}
	writer := ours[0]
	defer writer.Close()
	if ours[0], err = reopen(writer, os.O_RDONLY); err != nil {
		return nil, err
	}
	i := &interpreter{
		stdin: ours[0], outputs: []*output{{file: ours[1], kind: livewire.KindStdout}, {file: ours[2], kind: livewire.KindStderr}},
		requests: ours[3], replies: bufio.NewReader(ours[4]), env: run.Env,
	}
	if i.process, err = a.spawn(run, s.user, s.group, theirs); err != nil {
		return nil, err
	}
	go i.watch(run.Cell.Source, ours[5], ours[4], func() { a.contexts.running.Add(-1) })
	return i, nil
}

// watch gives an interpreter its source, and closes its pipes once it has ended. Those of
// its output close when its last child has gone too.
func (i *interpreter) watch(source string, sourcePipe, replies *os.File, ended func()) {
	_, _ = sourcePipe.WriteString(source) // its exit says what went wrong
	sourcePipe.Close()
	<-i.ended
	ended()
	i.requests.Close()
	i.stdin.Close()
	time.AfterFunc(lastWords, func() { replies.Close() })
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// reopen opens another end of a pipe. One whose input has ended can thus be given more.
func reopen(pipe *os.File, flag int) (opened *os.File, err error) {
	err = os.ErrClosed
	sandboxenv.WithFD(pipe, func(fd int) { opened, err = os.OpenFile("/proc/self/fd/"+strconv.Itoa(fd), flag|unix.O_NONBLOCK, 0) })
	return opened, err
}

// attach connects the interpreter's streams to a cell's. Between cells its output is dropped.
func (i *interpreter) attach(stream io.ReadWriter, run livewire.Run) (detach func(), _ error) {
	input, err := reopen(i.stdin, os.O_WRONLY)
	if err != nil && !i.hasEnded() {
		return nil, err
	}
	streams := &stdio{input: input, outputs: i.outputs}
	for _, o := range i.outputs {
		o.mu.Lock()
		if o.to == nil {
			go o.pump()
		}
		o.to, o.room = stream, run.OutputBytes+1
		o.mu.Unlock()
	}
	go streams.feed(stream, run.Interactive)
	return func() {
		streams.finish()
		sandboxenv.WithFD(i.stdin, func(fd int) { _, _ = unix.Read(fd, make([]byte, sandboxenv.Unread(i.stdin))) }) // what the cell left unread
	}, nil
}

// request sends a cell, with the variables that differ from the last one's.
func (i *interpreter) request(run livewire.Run) {
	env := map[string]any{}
	for name := range i.env {
		env[name] = nil
	}
	for name, value := range run.Env {
		env[name] = value
		if before, had := i.env[name]; had && before == value && !slices.Contains(run.Cell.Own, name) {
			delete(env, name)
		}
	}
	i.env = run.Env
	i.send(map[string]any{"code": run.Cell.Code, "args": append([]string{}, run.Cell.Args...), "env": env, "cwd": run.Dir})
}

// send does not wait, since an interpreter that is stopped reads nothing. One that does not
// get the message is killed at the cell's timeout.
func (i *interpreter) send(message any) {
	go func() { _ = json.NewEncoder(i.requests).Encode(message) }()
}

// relayReplies passes a cell's report on, and returns its exit code. It returns an error if
// the interpreter can no longer answer.
func (i *interpreter) relayReplies(to io.Writer, room int64, started chan<- struct{}) (code int, _ error) {
	texts, displays := map[string]bool{}, 0
	for begun := false; ; {
		line, size, err := readLine(i.replies, max(room, livewire.MaxTextReply))
		if err != nil {
			return 0, err
		}
		word, body, _ := bytes.Cut(line, []byte(" "))
		switch kind := string(word); {
		case !begun: // a thread may have displayed something between two cells
			if begun = kind == livewire.ReplyStarted; begun {
				close(started)
			}
		case kind == livewire.ReplyDone:
			code, _ = strconv.Atoi(strings.TrimSpace(string(body)))
			return code & 0xff, nil
		case kind == livewire.ReplyDisplay:
			displays++
			if displays <= jobs.MaxDisplays && size <= room {
				room -= size
				sendReport(to, line)
			} else if displays <= 2*jobs.MaxDisplays {
				sendReport(to, fmt.Appendf(nil, "%s %d\n", livewire.ReplyOmitted, size))
			}
		case (kind == livewire.ReplyValue || kind == livewire.ReplyException) && size <= livewire.MaxTextReply && !texts[kind]:
			texts[kind] = true
			sendReport(to, line)
		}
	}
}

// readLine returns the size of the next line, and at least as much of it as limit allows.
func readLine(from *bufio.Reader, limit int64) (line []byte, size int64, _ error) {
	for {
		part, err := from.ReadSlice('\n')
		if size < limit {
			line = append(line, part...)
		}
		size += int64(len(part))
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, size, err
		}
	}
}

func sendReport(to io.Writer, line []byte) {
	for chunk := range slices.Chunk(line, chunkSize) {
		_ = livewire.Write(to, livewire.KindReport, chunk) // the worker may have left
	}
}
