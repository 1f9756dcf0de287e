//go:build linux

package interior

import (
	"cmp"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Pollable wraps fd so that waiting on it takes no thread. It takes fd over, also
// when it fails.
func Pollable(fd int) (*os.File, error) {
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK); err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(fd), "sandbox"), nil
}

// Ending returns a program's exit code, or else the name of the signal that ended it.
func Ending(status unix.WaitStatus) (code int, signal string) {
	if !status.Signaled() {
		return status.ExitStatus(), ""
	}
	return 0, cmp.Or(unix.SignalName(status.Signal()), "SIG"+strconv.Itoa(int(status.Signal())))
}
