// Package activity is the protocol in which a gVisor kernel reports what its programs do.
// The kernel writes each report to a pipe of the host's before the program's call returns,
// and waits while that is full, so none is lost. No program can reach the pipe. The first
// reports are empty, and show that the kernel observes.
package activity

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"syscall"
)

// FD is where mayfly-gvisor finds the pipe. Without it, the kernel observes nothing. It is
// above the descriptors that the runtime numbers anew as it starts the kernel.
const FD = 200

// Label says whose a process is. Its children inherit it, and a checkpoint keeps it.
//
// The kernel observes every process that has one, and those in a container's pid namespace
// other than its PID 1. It never observes its own PID 1, the guest.
type Label uint32

// A process can be given any label from MinLabel on.
const (
	NoLabel  Label = 0
	MinLabel Label = 2
)

// SetLabel is an option of prctl that gives a label, the second argument, to the process whose
// pid is the third, or to the calling thread if that is zero. An observed process may not use it.
const SetLabel = 0x4d464c59

// A report takes at most 4096 bytes, which a pipe never mixes with another write.
const (
	maxTarget  = 2900
	maxCommand = 1100
	// MaxReport bounds an encoded report.
	MaxReport = 4096
)

// Report is one thing that a process did or tried to do. Kind and Via are as in jobs.Activity,
// which the kernel does not import.
type Report struct {
	Label   Label
	Errno   syscall.Errno
	Kind    string
	Via     string
	Target  string
	Command string
}

// Encode returns the report's fields, each ended by a zero byte.
func (r Report) Encode() []byte {
	field := func(text string, most int) string {
		return strings.ReplaceAll(text[:min(len(text), most)], "\x00", "@")
	}
	return fmt.Appendf(nil, "%d\x00%d\x00%s\x00%s\x00%s\x00%s\x00", r.Label, r.Errno, r.Kind, r.Via, field(r.Target, maxTarget), field(r.Command, maxCommand))
}

// Cut decodes the report that data starts with, if all of it is there.
func Cut(data []byte) (r Report, rest []byte, whole bool) {
	var fields [6]string
	rest = data
	for i := range fields {
		var field []byte
		if field, rest, whole = bytes.Cut(rest, []byte{0}); !whole {
			return r, data, false
		}
		fields[i] = string(field)
	}
	label, _ := strconv.ParseUint(fields[0], 10, 32) // without one, it is still observed
	errno, _ := strconv.ParseUint(fields[1], 10, 16)
	return Report{Label(label), syscall.Errno(errno), fields[2], fields[3], fields[4], fields[5]}, rest, true
}
