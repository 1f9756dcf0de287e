package executor

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/activity"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Observer is shown all that a program does, repeats too, one entry at a time. It must not
// block. The text in an entry can be any bytes.
type Observer func(jobs.Activity)

// Observable is a [Sandbox] or a [Kernel] of a backend that can record.
type Observable interface {
	// Activity returns nil unless the shape is [Shape.Recorded].
	Activity() *ActivityFeed
}

// ActivityFeed passes on the reports of one kernel.
type ActivityFeed struct {
	pipe   *os.File
	raw    syscall.RawConn
	reader sync.WaitGroup

	mu        sync.Mutex // held while reports are read and shown
	partial   []byte
	fallback  Observer
	observers map[activity.Label]Observer
}

// NewActivityFeed returns a feed and the end of its pipe that the kernel writes to. Reports
// wait in the pipe until [ActivityFeed.Start].
func NewActivityFeed() (*ActivityFeed, *os.File, error) {
	pipe, theirs, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	f := &ActivityFeed{pipe: pipe, observers: map[activity.Label]Observer{}}
	f.raw, _ = pipe.SyscallConn() // it fails only for a nil file
	return f, theirs, nil
}

// Check returns an error unless a kernel that has booted observes. It comes before Start.
func (f *ActivityFeed) Check() (err error) {
	var first [1]unix.PollFd
	controlErr := f.raw.Control(func(fd uintptr) {
		first[0] = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Poll(first[:], 0)
		}
	})
	if first[0].Revents&unix.POLLIN == 0 {
		return cmp.Or(controlErr, err, errors.New("the kernel does not report activity; install mayfly-gvisor from the worker's own build"))
	}
	return nil
}

// Start shows an observer, which may be nil, all reports so far and those to come, unless
// [ActivityFeed.Watch] has given them another.
func (f *ActivityFeed) Start(observer Observer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fallback = observer
	f.reader.Go(f.follow)
}

// follow reads until the kernel ends, or the feed is closed. A kernel whose pipe has no
// reader ends too.
func (f *ActivityFeed) follow() {
	const gather = 2 * time.Millisecond // so that a busy program does not wake it for each call
	defer f.pipe.Close()
	for open := true; open; time.Sleep(gather) {
		err := f.raw.Read(func(fd uintptr) (found bool) {
			found, open = f.drain(fd)
			return found || !open
		})
		open = open && err == nil
	}
}

var feedBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// drain shows what is in the pipe, and stops early only once it has read more than that can hold.
func (f *ActivityFeed) drain(fd uintptr) (found, open bool) {
	const capacity = 1 << 20
	buffer := feedBuffers.Get().(*[64 << 10]byte)
	defer feedBuffers.Put(buffer)
	f.mu.Lock()
	defer f.mu.Unlock()
	for total := 0; total < capacity; {
		held := copy(buffer[:], f.partial)
		n, err := unix.Read(int(fd), buffer[held:])
		if errors.Is(err, unix.EINTR) {
			continue
		} else if n <= 0 {
			return total > 0, errors.Is(err, unix.EAGAIN)
		}
		total += n
		f.partial = slices.Clone(f.show(buffer[:held+n]))
		if len(f.partial) > activity.MaxReport {
			return true, false
		}
	}
	return true, true
}

// show returns what follows the last whole report.
func (f *ActivityFeed) show(data []byte) []byte {
	for {
		report, rest, whole := activity.Cut(data)
		if !whole {
			return data
		}
		data = rest
		observer, watched := f.observers[report.Label]
		if !watched {
			observer = f.fallback
		}
		if observer != nil && report.Kind != "" {
			observer(jobs.Activity{
				Kind: jobs.ActivityKind(report.Kind), Target: report.Target, Command: report.Command, Via: report.Via, Error: errorName(report.Errno),
			})
		}
	}
}

func errorName(errno syscall.Errno) string {
	if name := unix.ErrnoName(errno); name != "" || errno == 0 {
		return name
	}
	return errno.Error()
}

// Sync returns once the observers have been shown every call that had returned by now.
func (f *ActivityFeed) Sync() {
	_ = f.raw.Control(func(fd uintptr) { f.drain(fd) }) // a pipe is closed only once it is empty
}

// Watch shows an observer what the processes with a label do from now until stop is called.
func (f *ActivityFeed) Watch(label activity.Label, observer Observer) (stop func()) {
	f.Sync()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.observers[label] = observer
	return func() {
		f.Sync()
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.observers, label)
	}
}

// Close shows the last reports of a kernel that has ended. It does nothing on a nil feed.
func (f *ActivityFeed) Close() {
	if f != nil {
		f.Sync()
		f.pipe.Close()
		f.reader.Wait()
	}
}
