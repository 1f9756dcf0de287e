package sandboxenv

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
)

// WithFD calls use with a file's descriptor, unless the file is closed. Unlike
// [os.File.Fd], it keeps the descriptor from being closed meanwhile.
func WithFD(file syscall.Conn, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// JobsFault returns the reason to give for an error in writing a job's files or in
// starting its program, if that is the job's own fault.
func JobsFault(err error) (reason string, ok bool) {
	failed, _ := errors.AsType[*os.PathError](err)
	switch {
	case failed != nil && errors.Is(err, syscall.ENOSPC):
		return "the job's files do not fit in the workspace (limits.disk_mb)", true
	case failed != nil && (errors.Is(err, syscall.EEXIST) || errors.Is(err, syscall.ENOTDIR)):
		return fmt.Sprintf("the path %q collides with the program's file or another of the job's", failed.Path), true
	case failed != nil && errors.Is(err, syscall.ENAMETOOLONG):
		return fmt.Sprintf("a name or a link's target is too long at %.200q", failed.Path), true
	case errors.Is(err, syscall.E2BIG):
		return "the job's arguments and environment are too long", true
	default:
		return "", false
	}
}

// CannotExecute reports whether an error in starting a program says that the image lacks it or
// its loader, or has one that will not run.
func CannotExecute(err error) bool {
	_, ofFile := errors.AsType[*os.PathError](err)
	errno, _ := errors.AsType[syscall.Errno](err)
	return !ofFile && slices.Contains([]syscall.Errno{syscall.ENOENT, syscall.ENOEXEC, syscall.EACCES, syscall.ENOTDIR, syscall.ELOOP}, errno)
}
