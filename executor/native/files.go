//go:build linux

package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/interior"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// workspace is what has been put into a sandbox.
type workspace struct {
	bytes int64
	names []string
	first []byte // the content of the first, which is the job's code
}

// Put writes the files from outside, through a descriptor of the workspace.
func (s *sandbox) Put(_ context.Context, files []executor.File) error {
	select {
	case <-s.done:
		return errGone
	default:
	}
	if err := s.account(files); err != nil {
		return err
	}
	dir, err := os.OpenRoot("/proc/self/fd/" + strconv.Itoa(s.held[workspaceAt]))
	if err != nil {
		return fmt.Errorf("open the workspace: %w", err)
	}
	defer dir.Close()
	return asProgram(func() error {
		for _, file := range files {
			if err := blame(put(dir, file)); err != nil {
				return err
			}
		}
		return nil
	})
}

func put(dir *os.Root, file executor.File) error {
	out, err := interior.Create(dir, file.Path)
	if err != nil {
		return err
	}
	_, err = out.Write(file.Content)
	return errors.Join(err, out.Close())
}

// account takes the files' size off the sandbox's memory, because the kernel
// charges their pages to whoever writes them, and that is the worker.
func (s *sandbox) account(files []executor.File) error {
	const (
		trifle = 64 << 10 // less than the kernel charges at a time
		least  = 2 << 20  // in which no program starts
	)
	page := int64(os.Getpagesize())
	for _, file := range files {
		if len(s.files.names) == 0 {
			s.files.first = file.Content
		}
		s.files.names = append(s.files.names, path.Clean(file.Path))
		s.files.bytes += (int64(len(file.Content)) + page - 1) / page * page
	}
	switch left := s.shape.MemoryMB<<20 - s.files.bytes; {
	case s.files.bytes <= trifle:
		return nil
	case left < least:
		return &executor.Verdict{Status: jobs.OutOfMemory, Reason: "the job's files leave it no memory (limits.memory_mb)"}
	default:
		return s.group.SetMemory(left)
	}
}

// asProgram calls write with the program's user as this thread's for file access,
// so that the files are the program's and root's rights play no part. Any other
// user already is the program's.
func asProgram(write func() error) error {
	if os.Geteuid() != 0 {
		return write()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// These report no failure. If they fail, the workspace refuses root, whom it does
	// not know.
	gid, _ := unix.SetfsgidRetGid(interior.ProgramUID)
	uid, _ := unix.SetfsuidRetUid(interior.ProgramUID)
	defer unix.Setfsgid(gid) //nolint:errcheck // a process may always return to its own
	defer unix.Setfsuid(uid) //nolint:errcheck // likewise
	return write()
}

// blame turns an error that the job caused into its verdict.
func blame(err error) error {
	if reason, ok := interior.JobsFault(err); ok {
		return &executor.Verdict{Status: jobs.Failed, Reason: reason}
	}
	return err
}

func (s *sandbox) Get(context.Context, executor.Selection) (executor.Selected, error) {
	return executor.Selected{}, errors.ErrUnsupported
}
