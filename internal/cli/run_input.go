package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// inputPiece is the most input that goes in one request.
const inputPiece = 1 << 20

// attach is [passthrough.run] for an interactive job. Once that is running, it is given stdin
// as it comes. If some of the input cannot be delivered, the job is cancelled.
func (p *passthrough) attach(ctx context.Context, conn connection, job *jobs.Job, stdin io.Reader) (*jobs.Result, error) {
	ctx, stop := context.WithCancel(ctx)
	var feeders sync.WaitGroup
	var inputErr error
	restore := func() {}
	start := sync.OnceFunc(func() { // no sooner, so that Ctrl-C still ends the wait in the queue
		if job.Terminal != nil {
			restore = makeRaw(stdin)
			feeders.Go(func() { followSize(ctx, conn, job, stdin) })
		}
		feeders.Go(func() {
			if inputErr = feed(ctx, conn, job.ID, stdin); inputErr != nil {
				stop()
			}
		})
	})
	warn := sync.OnceFunc(func() {
		p.sayf("the terminal has shown all the output that a job may have, and shows no more: leave it and start another")
	})
	p.afterEvent = func() {
		start()
		if job.Terminal != nil && int64(p.printed[0]+utf8.UTFMax) > job.Limits.OutputBytes {
			warn()
		}
	}
	result, err := p.run(ctx, conn, job)
	stop()
	feeders.Wait()
	restore()
	if inputErr != nil {
		return nil, errors.Join(fmt.Errorf("standard input: %w", inputErr), err)
	}
	return result, err
}

// feed sends stdin to a job, and then closes its input. It is no failure that the program
// or the command has ended first.
func feed(ctx context.Context, conn connection, id string, stdin io.Reader) error {
	pieces := bufio.NewReaderSize(struct{ io.Reader }{stdin}, inputPiece) // a file's own WriteTo makes small ones
	err := sendAll(ctx, conn, id, interruptible(ctx, pieces))
	if ctx.Err() != nil || isHTTPStatus(err, http.StatusConflict) {
		return nil //nolint:nilerr // nothing reads the input any more
	}
	return err
}

func sendAll(ctx context.Context, conn connection, id string, input io.Reader) error {
	piece := make([]byte, inputPiece)
	for {
		n, readErr := input.Read(piece)
		if err := conn.SendInput(ctx, id, piece[:n]); err != nil {
			return err
		}
		if errors.Is(readErr, io.EOF) {
			return conn.CloseInput(ctx, id)
		}
		if readErr != nil {
			return readErr
		}
	}
}

// makeRaw has a terminal pass on every key, Ctrl-C too, until restore is called.
func makeRaw(stdin io.Reader) (restore func()) {
	fd, ok := terminal(stdin)
	if !ok {
		return func() {}
	}
	before, err := term.MakeRaw(fd)
	if err != nil { // it has hung up, which the next read reports
		return func() {}
	}
	return func() { _ = term.Restore(fd, before) }
}

// followSize keeps a job's terminal at the size of the user's, until ctx ends.
func followSize(ctx context.Context, conn connection, job *jobs.Job, stdin io.Reader) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	for told := *job.Terminal; ; {
		if size := terminalSize(stdin); size != told && conn.Resize(ctx, job.ID, size) == nil {
			told = size
		}
		select {
		case <-resized:
		case <-ctx.Done():
			return
		}
	}
}

// terminalSize is the usual size for a stream that has none that a job can take.
func terminalSize(stream any) jobs.Terminal {
	if fd, ok := terminal(stream); ok {
		cols, rows, err := term.GetSize(fd)
		if size := (jobs.Terminal{Cols: cols, Rows: rows}); err == nil && size.Validate() == nil {
			return size
		}
	}
	return jobs.Terminal{Cols: 80, Rows: 24}
}
