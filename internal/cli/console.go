package cli

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	eraseLine = "\r\x1b[K"
	// noticeEvery keeps many jobs that wait for one cause from each saying so.
	noticeEvery = 30 * time.Second
	// maxReasons bounds the different reasons for waiting that one command reports.
	maxReasons = 32
)

// console is standard error: messages, and on a terminal one line of status below
// them. It is safe for concurrent use.
type console struct {
	out io.Writer

	mu         sync.Mutex
	statusLine string
	noticed    time.Time
	reasons    []string
}

func newConsole(out io.Writer) *console { return &console{out: out} }

// sayf prints a message as one line of harmless text.
func (c *console) sayf(format string, args ...any) {
	message := strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "; ")
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replaceStatus("mayfly: "+harmless(message)+"\n", c.statusLine)
}

// retrying says why a command is waiting, unless it has just said so.
func (c *console) retrying(cause error, delay time.Duration) {
	c.mu.Lock()
	due := time.Since(c.noticed) >= noticeEvery
	if due {
		c.noticed = time.Now()
	}
	c.mu.Unlock()
	if due {
		c.sayf("%v; trying again in %v", cause, delay.Round(10*time.Millisecond))
	}
}

// waiting says why a job is queued, once for each reason.
func (c *console) waiting(queued *jobs.Result) {
	c.mu.Lock()
	fresh := len(c.reasons) < maxReasons && !slices.Contains(c.reasons, queued.Reason)
	if fresh {
		c.reasons = append(c.reasons, queued.Reason)
	}
	c.mu.Unlock()
	if fresh {
		c.sayf("job %s is waiting: %s", queued.ID, queued.Reason)
	}
}

// hasStatus reports whether the console can show a status line.
func (c *console) hasStatus() bool {
	_, ok := terminal(c.out)
	return ok && os.Getenv("TERM") != "dumb"
}

// status shows a line in place of the last one, on a terminal only.
func (c *console) status(line string) {
	if !c.hasStatus() {
		return
	}
	fd, _ := terminal(c.out)
	line = harmless(line)
	if width, _, err := term.GetSize(fd); err == nil && width > 0 && len(line) >= width {
		line = strings.ToValidUTF8(line[:width-1], "") // a line that wraps cannot be erased
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replaceStatus("", line)
}

// replaceStatus erases the status, prints text, and shows line. The caller holds mu.
func (c *console) replaceStatus(text, line string) {
	if c.statusLine != "" {
		text = eraseLine + text
	}
	c.statusLine = line
	if text += line; text != "" {
		fmt.Fprint(c.out, text)
	}
}

// terminal returns the descriptor of a stream that is a terminal.
func terminal(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	fd = int(file.Fd())
	return fd, term.IsTerminal(fd)
}
