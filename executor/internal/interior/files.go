package interior

import (
	"errors"
	"fmt"
	"os"
	"path"
	"syscall"
)

// Create makes a new file in the workspace. It never follows a link out of it, nor
// opens what an earlier program left there.
func Create(workspace *os.Root, name string) (*os.File, error) {
	if dir := path.Dir(name); dir != "." {
		if err := workspace.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	return workspace.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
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
	case errors.Is(err, syscall.E2BIG):
		return "the job's arguments and environment are too long", true
	default:
		return "", false
	}
}
