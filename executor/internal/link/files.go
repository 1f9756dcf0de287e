package link

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/transfer"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
)

// filesTimeout allows for a thousand files or for progressBytes, at the smallest CPU limit.
const (
	filesTimeout  = 2 * time.Minute
	progressFiles = 1000
	progressBytes = 64 << 20
)

// Put writes files into the workspace.
func (c *Conn) Put(ctx context.Context, files []executor.File) error {
	size := transfer.Size(files)
	return c.step(ctx, filesTimeout*time.Duration(1+size/progressBytes), func() error {
		buffer := make([]byte, min(size, wire.MaxChunk))
		for _, file := range files {
			entry, content := transfer.Entry(file)
			c.out.Queue(wire.KindFile, wire.Encode(entry))
			for left := entry.Size; left > 0; left -= wire.MaxChunk {
				chunk := buffer[:min(left, wire.MaxChunk)]
				if _, err := io.ReadFull(content, chunk); err != nil {
					return err
				}
				c.out.Queue(wire.KindData, chunk)
			}
		}
		c.out.Queue(wire.KindSync, nil)
		_, err := c.answer(wire.KindSynced)
		return err
	})
}

// Get returns what the workspace holds of a selection. The paths are clean, local
// and distinct, and none lies under a file or a link.
func (c *Conn) Get(ctx context.Context, want executor.Selection) (executor.Selected, error) {
	d := download{conn: c, Receiver: transfer.Receiver{Want: want}}
	d.room = d.Request()
	d.silence = time.AfterFunc(filesTimeout, func() { c.abort(ErrSilent) })
	defer d.silence.Stop()
	if err := c.exchange(ctx, d.follow); err != nil {
		return executor.Selected{}, err
	}
	return d.Got, nil
}

// Clear removes all that programs have left.
func (c *Conn) Clear(ctx context.Context) error {
	if c.setup.Container != nil {
		c.trust = nil
	}
	return c.step(ctx, filesTimeout, func() error {
		c.out.Queue(wire.KindClear, wire.Encode(wire.Clear{Fork: c.Fork}))
		_, err := c.answer(wire.KindSynced)
		return err
	})
}

// StartTemplate starts an interpreter from which a guest that makes containers can fork.
func (c *Conn) StartTemplate(ctx context.Context, number int, module string, cmd executor.Command) (started wire.Started, err error) {
	err = c.step(ctx, filesTimeout, func() error {
		c.out.Queue(wire.KindTemplate, wire.Encode(wire.Template{Run: runOf(cmd), Number: number, Module: module}))
		frame, err := c.answer(wire.KindStarted)
		if err != nil {
			return err
		}
		return frame.Decode(&started)
	})
	started.Memory = max(0, min(started.Memory, c.setup.Memory))
	return started, err
}

// Launch starts the program of the next run, as [executor.Launcher] says.
func (c *Conn) Launch(ctx context.Context, cmd executor.Command) error {
	request, err := c.request(cmd, 0)
	if err != nil {
		return err
	}
	return c.step(ctx, cmd.Timeout+exitGrace, func() error {
		c.out.Queue(wire.KindLaunch, request)
		_, err := c.answer(wire.KindSynced)
		return err
	})
}

// step bounds an exchange that waits for no program to end.
func (c *Conn) step(ctx context.Context, timeout time.Duration, exchange func() error) error {
	defer time.AfterFunc(timeout, func() { c.abort(ErrSilent) }).Stop()
	return c.exchange(ctx, exchange)
}

// exchange closes the pipe if talk fails, or when ctx ends.
func (c *Conn) exchange(ctx context.Context, talk func() error) error {
	defer context.AfterFunc(ctx, func() { c.abort(ctx.Err()) })()
	err := talk()
	if err != nil {
		c.Close()
	}
	return err
}

// download is the worker's view of one Get.
type download struct {
	transfer.Receiver
	conn *Conn
	room wire.Get   // what is left of each bound
	last wire.Entry // whose content Read gives

	unread int64  // of that content
	chunk  []byte // what has arrived of the unread part
	err    error  // of Read

	silence  *time.Timer
	progress int64 // since that was set, in bytes
}

// advance gives the guest more time whenever it has sent enough.
func (d *download) advance(bytes int64) {
	d.progress += bytes
	if d.progress >= progressBytes {
		d.progress = 0
		d.silence.Reset(filesTimeout)
	}
}

func (d *download) follow() error {
	d.conn.out.Queue(wire.KindGet, wire.Encode(d.room))
	for {
		frame, err := d.conn.next()
		if err != nil {
			return err
		}
		switch frame.Kind {
		case wire.KindFile:
			err = d.file(frame)
		case wire.KindOmitted:
			err = d.omission(frame)
		case wire.KindSynced:
			return nil
		default:
			err = frame.Unexpected()
		}
		if err != nil {
			return err
		}
	}
}

func (d *download) file(frame wire.Frame) error {
	var entry wire.Entry
	if err := frame.Decode(&entry); err != nil {
		return err
	}
	if !d.room.Admit(entry, d.last) {
		return fmt.Errorf("%w: an impossible file", wire.ErrMalformed)
	}
	d.last, d.unread = entry, entry.Size
	d.advance(progressBytes / progressFiles)
	err := d.File(entry, d)
	if err == nil && d.unread > 0 {
		_, err = io.Copy(io.Discard, d)
	}
	return cmp.Or(d.err, err)
}

// Read gives the content of the latest file.
func (d *download) Read(into []byte) (int, error) {
	if d.unread == 0 {
		return 0, io.EOF
	}
	if d.err == nil && len(d.chunk) == 0 {
		var data wire.Frame
		data, d.err = d.conn.answer(wire.KindData)
		d.chunk = data.Payload
		d.advance(int64(len(d.chunk)))
	}
	if d.err == nil && int64(len(d.chunk)) > d.unread {
		d.err = fmt.Errorf("%w: more content than the file's size", wire.ErrMalformed)
	}
	if d.err != nil {
		return 0, d.err
	}
	n := copy(into, d.chunk)
	d.chunk, d.unread = d.chunk[n:], d.unread-int64(n)
	return n, nil
}

func (d *download) omission(frame wire.Frame) error {
	const longestReason = 200
	var o wire.Omission
	if err := frame.Decode(&o); err != nil {
		return err
	}
	if len(d.Got.Omitted) >= d.room.MaxOmitted || !wire.IsPath(o.Path) || o.Size < 0 || len(o.Reason) > longestReason {
		return fmt.Errorf("%w: an impossible omission", wire.ErrMalformed)
	}
	o.Reason = strings.Map(dropControl, o.Reason)
	return d.Omit(o)
}
