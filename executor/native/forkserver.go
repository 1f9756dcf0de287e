//go:build linux

package native

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/mayfly-fleet/mayfly/executor/internal/forkserver"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/executor/internal/userns"
)

// forkServerConn is the worker's connection to a running fork server.
type forkServerConn struct {
	setup         forkserver.Setup
	build, launch socket
	process       *os.Process
	exited        chan struct{}
}

// root is one root file system, and the fork server that serves it.
type root struct {
	guest string
	setup forkserver.Setup

	mu      sync.Mutex // held while a fork server starts, so that there is only one
	current *forkServerConn
	closed  bool
}

var errRootClosed = errors.New("the image has been given up")

// forkServer returns the root's fork server, and starts one if it has none or that has died.
func (r *root) forkServer(ctx context.Context) (*forkServerConn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, errRootClosed
	}
	if r.current != nil && !r.current.alive() {
		r.current.stop()
		r.current = nil
	}
	var err error
	if r.current == nil {
		r.current, err = startForkServer(ctx, r.guest, r.setup)
	}
	return r.current, err
}

func (r *root) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != nil {
		r.current.stop()
	}
	r.current, r.closed = nil, true
}

func startForkServer(ctx context.Context, guest string, setup forkserver.Setup) (*forkServerConn, error) {
	input, err := json.Marshal(setup)
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd := &exec.Cmd{
		Path: guest, Args: []string{"mayfly-guest", forkserver.Command}, Dir: "/", SysProcAttr: namespaces(),
		Env:   []string{"GOGC=25", "GOMAXPROCS=3"}, // small, since each sandbox starts as a copy
		Stdin: bytes.NewReader(input), Stderr: &stderr,
	}
	c := &forkServerConn{setup: setup, exited: make(chan struct{})}
	for _, s := range []*socket{&c.build, &c.launch} {
		var theirs int
		if *s, theirs, err = newSocket(); err == nil {
			cmd.ExtraFiles = append(cmd.ExtraFiles, os.NewFile(uintptr(theirs), "forkserver"))
		}
	}
	if len(cmd.ExtraFiles) == 2 {
		err = cmd.Start()
	}
	for _, file := range cmd.ExtraFiles {
		file.Close()
	}
	if cmd.Process == nil {
		c.build.Close()
		c.launch.Close()
		return nil, userns.Explain(fmt.Errorf("make new namespaces: %w", err))
	}
	c.process = cmd.Process
	go func() {
		_ = cmd.Wait() // its sandboxes notice for themselves
		close(c.exited)
	}()
	if _, err = c.build.awaitReady(ctx); err == nil {
		_, err = c.launch.awaitReady(ctx)
	}
	if err != nil {
		c.stop()
		if _, explained := errors.AsType[*forkserver.Error](err); !explained {
			err = fmt.Errorf("%w: %s (check that %s is from this program's build)", err, bytes.TrimSpace(stderr.Bytes()), guest)
		}
		return nil, userns.Explain(fmt.Errorf("start the fork server: %w", err))
	}
	return c, nil
}

// namespaces maps the program's user to the worker's. Under root it is a user of
// its own on the host too, and root is mapped only for the fork server to mount with.
func namespaces() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Cloneflags: forkserver.Namespaces, Setsid: true}
	one := func(inside, outside int) syscall.SysProcIDMap {
		return syscall.SysProcIDMap{ContainerID: inside, HostID: outside, Size: 1}
	}
	if os.Geteuid() == 0 {
		attr.UidMappings = []syscall.SysProcIDMap{one(0, 0), one(sandboxenv.ProgramUID, sandboxenv.ProgramUID)}
		attr.GidMappings = []syscall.SysProcIDMap{one(0, os.Getegid()), one(sandboxenv.ProgramUID, sandboxenv.ProgramUID)}
		attr.GidMappingsEnableSetgroups = true
		return attr
	}
	attr.UidMappings = []syscall.SysProcIDMap{one(sandboxenv.ProgramUID, os.Geteuid())}
	attr.GidMappings = []syscall.SysProcIDMap{one(sandboxenv.ProgramUID, os.Getegid())}
	attr.AmbientCaps = forkserver.Capabilities
	return attr
}

func (c *forkServerConn) alive() bool {
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

// stop ends the fork server, and with it every template and sandbox that it made.
func (c *forkServerConn) stop() {
	_ = c.process.Kill() // it may have exited
	<-c.exited
	c.build.Close()
	c.launch.Close()
}
