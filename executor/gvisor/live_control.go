//go:build linux

package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/gvisor/control"
)

// callTimeout bounds a call that takes a kernel no time, unless it is being saved.
const callTimeout = time.Minute

var errControlEnded = errors.New("the kernel's control socket ended")

// controlConn is the worker's end of a live kernel's control socket.
type controlConn struct {
	*net.UnixConn
	turn chan struct{} // held during a call, and guards seq
	seq  uint64
}

func newControlConn() (*controlConn, *os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "control"), os.NewFile(uintptr(ends[1]), "control")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return &controlConn{UnixConn: conn.(*net.UnixConn), turn: make(chan struct{}, 1)}, theirs, nil
}

// call sends a request and awaits its reply. If ctx ends, the kernel may still carry it out.
func (c *controlConn) call(ctx context.Context, op control.Op, files []*os.File) (control.Reply, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return control.Reply{}, ctx.Err()
	}
	c.seq++
	packet, err := json.Marshal(control.Request{Seq: c.seq, Op: op})
	if err != nil {
		return control.Reply{}, err
	}
	var fds []int
	for _, file := range files {
		fds = append(fds, int(file.Fd()))
	}
	_ = c.SetWriteDeadline(time.Now().Add(callTimeout)) // the write fails too
	if _, _, err := c.WriteMsgUnix(packet, unix.UnixRights(fds...), nil); err != nil {
		return control.Reply{}, fmt.Errorf("%w: %v", errControlEnded, err)
	}
	return c.await(ctx, c.seq)
}

// await skips the replies to calls that were given up.
func (c *controlConn) await(ctx context.Context, seq uint64) (reply control.Reply, err error) {
	defer context.AfterFunc(ctx, func() { _ = c.SetReadDeadline(time.Now()) })()
	packet := make([]byte, control.MaxPacket)
	for {
		_ = c.SetReadDeadline(time.Time{}) // the read fails too
		if err := ctx.Err(); err != nil {
			return reply, err
		}
		n, err := c.Read(packet)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		}
		if err == nil {
			err = json.Unmarshal(packet[:n], &reply)
		}
		if err != nil {
			return reply, fmt.Errorf("%w: %v", errControlEnded, err)
		}
		if reply.Seq == seq {
			return reply, nil
		}
	}
}
