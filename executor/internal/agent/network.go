//go:build linux

package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/executor/internal/mux"
	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
	"github.com/mayfly-fleet/mayfly/executor/internal/tunnel"
)

// patience bounds the wait for a program to take a connection, or to be done with one.
const patience = 10 * time.Second

// relay carries connections to the proxy, which listens on every address of the loopback.
type relay struct {
	mu         sync.Mutex
	acceptRest func() // nil until it listens; passes on the connections that wait

	connections sync.Map // the address that each tunnel.Socket's program dialled
}

func (r *relay) listens() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.acceptRest != nil
}

// trust replaces the certificates, and starts the relay if this is the first time.
func (a *agent) trust(stream *mux.Stream, certificates []byte) error {
	const next = tunnel.TrustFile + ".new"
	a.relay.mu.Lock()
	defer a.relay.mu.Unlock()
	err := errors.Join(
		os.WriteFile(next, certificates, 0o644),
		os.Rename(next, tunnel.TrustFile),
		overwrite(livewire.AptConfig, fmt.Sprintf("Acquire::https::CAInfo %q;\n", tunnel.TrustFile)),
	)
	if err == nil && a.relay.acceptRest == nil {
		err = a.listen()
	}
	if err != nil {
		return err
	}
	return reply(stream, livewire.Done{})
}

func (a *agent) listen() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	for _, o := range tunnel.ListenerOptions {
		err = errors.Join(err, unix.SetsockoptInt(fd, o.Level, o.Name, o.Value))
	}
	if err = errors.Join(err, unix.Bind(fd, &unix.SockaddrInet4{Port: tunnel.Port}), unix.Listen(fd, tunnel.Backlog)); err != nil {
		unix.Close(fd)
		return fmt.Errorf("listen for the proxy on port %d: %w", tunnel.Port, err)
	}
	listener, err := tunnel.NewSocket(fd)
	if err != nil {
		return err
	}
	finish := listener.Accept(a.carry)
	a.relay.acceptRest = func() {
		_ = finish() // accepting starts again, also after an error
		finish = listener.Accept(a.carry)
	}
	return nil
}

// carry takes a connection to the worker, in the background.
func (a *agent) carry(fd int, release func()) {
	var address [4]byte
	local, _ := unix.Getsockname(fd) // without it, the call is no step's
	if local, ok := local.(*unix.SockaddrInet4); ok {
		address = local.Addr
	}
	socket, err := tunnel.NewSocket(fd)
	if err != nil {
		release()
		return
	}
	a.relay.connections.Store(socket, address)
	stream := a.session.Load().Open(string(address[:]))
	go func() {
		defer release()
		defer a.relay.connections.Delete(socket)
		join(socket, stream)
	}()
}

// finish tells the worker of every connection that a step has made. Unless abandoned says that
// no process holds them, and so that each will end after its last byte, they end with what
// has arrived by now.
func (r *relay) finish(address [4]byte, abandoned func() bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.acceptRest == nil {
		return
	}
	r.acceptRest()
	if abandoned() {
		return
	}
	for socket, dialled := range r.connections.Range {
		if dialled == address {
			_ = socket.(tunnel.Socket).SetReadDeadline(time.Unix(0, 1)) // it may be closed
		}
	}
}

// dial connects the worker to a port of the loopback.
func dial(stream *mux.Stream, port int) error {
	socket, err := connect(unix.AF_INET, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
	if err != nil {
		var v6Err error
		if socket, v6Err = connect(unix.AF_INET6, &unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}}); v6Err != nil {
			return err
		}
	}
	_ = reply(stream, livewire.Done{}) // joining finds out that the worker has left
	join(socket, stream)
	return nil
}

func connect(family int, address unix.Sockaddr) (tunnel.Socket, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return tunnel.Socket{}, err
	}
	socket, err := tunnel.NewSocket(fd)
	if err != nil {
		return socket, err
	}
	_ = socket.SetWriteDeadline(time.Now().Add(patience)) // it is open and pollable
	_, err = socket.WhenWritable(func(uintptr) (uintptr, unix.Errno) {
		switch errno, _ := errors.AsType[unix.Errno](unix.Connect(fd, address)); errno {
		case unix.EINPROGRESS, unix.EALREADY:
			return 0, unix.EAGAIN
		case unix.EISCONN:
			return 0, 0
		default:
			return 0, errno
		}
	})
	if err == nil {
		err = errors.Join(socket.SetWriteDeadline(time.Time{}), unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
	}
	if err != nil {
		socket.Close()
	}
	return socket, err
}

// join copies both ways until the worker closes the stream, and then closes the socket.
func join(socket tunnel.Socket, stream *mux.Stream) {
	defer stream.Close()
	defer socket.Close()
	var sending, delivering sync.WaitGroup
	sending.Go(func() {
		defer func() { _ = stream.CloseWrite() }()   // it fails only if the stream has ended
		_, _ = io.Copy(stream, socketReader{socket}) // a reset ends it too
	})
	delivering.Go(func() {
		_, _ = io.Copy(ignoreErrors{socket}, stream)
		sandboxenv.WithFD(socket, func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_WR) }) // it may have been reset
	})
	stream.AwaitClose()
	// What the worker wrote last is still owed, but not for ever to a program that does not read.
	_ = socket.SetWriteDeadline(time.Now().Add(patience)) // it is open
	_ = socket.SetReadDeadline(time.Now())
	sending.Wait()
	linger(socket)
	delivering.Wait()
}

// linger drops what a program is still writing, so that one which writes before it reads
// comes to its answer, and not to a reset.
func linger(socket tunnel.Socket) {
	const quiet = 250 * time.Millisecond
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	for start := time.Now(); time.Since(start) < patience; {
		_ = socket.SetReadDeadline(time.Now().Add(quiet)) // it is open
		if _, err := socket.Read(chunk[:]); err != nil {
			return
		}
	}
}

// socketReader goes on giving what has already arrived after the socket's read deadline.
type socketReader struct{ socket tunnel.Socket }

func (r socketReader) Read(into []byte) (int, error) {
	n, err := r.socket.WhenReadable(func(fd uintptr) (uintptr, unix.Errno) {
		n, err := unix.Read(int(fd), into)
		errno, _ := errors.AsType[unix.Errno](err)
		return uintptr(n), errno
	})
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}
