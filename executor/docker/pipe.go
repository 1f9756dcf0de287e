package docker

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
)

// pipe is a container's standard input and output.
type pipe struct {
	attached types.HijackedResponse
	left     int64        // of the current piece of standard output
	stderr   bytes.Buffer // its start; safe to read once Read has returned for good
}

// attach opens a container's pipe. The client's handshake ignores its context,
// so on a frozen engine it is left to end when the connection does.
func (b *Backend) attach(ctx context.Context, name string) (*pipe, error) {
	type result struct {
		attached types.HijackedResponse
		err      error
	}
	results := make(chan result)
	go func() {
		attached, err := b.engine.ContainerAttach(ctx, name, container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
		select {
		case results <- result{attached, err}:
		case <-ctx.Done():
			if err == nil {
				attached.Close()
			}
		}
	}()
	select {
	case r := <-results:
		return &pipe{attached: r.attached}, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Read reads standard output. The engine interleaves it with standard error, in
// pieces whose headers hold the stream's number and the size.
func (p *pipe) Read(b []byte) (int, error) {
	const stdout, keptOfStderr = 1, 512
	in := p.attached.Reader
	for p.left == 0 {
		var header [8]byte
		if _, err := io.ReadFull(in, header[:]); err != nil {
			return 0, err
		}
		size := int64(binary.BigEndian.Uint32(header[4:]))
		if header[0] == stdout {
			p.left = size
			continue
		}
		keep := min(size, int64(keptOfStderr-p.stderr.Len()))
		if _, err := io.CopyN(&p.stderr, in, keep); err != nil {
			return 0, err
		}
		if _, err := io.CopyN(io.Discard, in, size-keep); err != nil {
			return 0, err
		}
	}
	n, err := in.Read(b[:min(int64(len(b)), p.left)])
	p.left -= int64(n)
	return n, err
}

func (p *pipe) Write(b []byte) (int, error) { return p.attached.Conn.Write(b) }
func (p *pipe) Close() error                { return p.attached.Conn.Close() }
