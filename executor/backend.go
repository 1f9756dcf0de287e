package executor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// Backend makes sandboxes of one kind. Its methods are safe for concurrent
// use, and package conformance states what its sandboxes must do.
type Backend interface {
	// Prepare does the slow work that all of a language's sandboxes share,
	// such as fetching its image.
	Prepare(ctx context.Context, lang Language) (Image, error)
	// Start returns a sandbox that is ready for its first step. The context
	// bounds the start, not the sandbox. After an error nothing is left over.
	Start(ctx context.Context, image Image, shape Shape) (Sandbox, error)
	// Node describes where sandboxes run. It is complete once Prepare has
	// succeeded.
	Node() Node
	// Check reports whether sandboxes can be started now.
	Check(ctx context.Context) error
	// Reap removes what a crash or a failed teardown left behind.
	Reap(ctx context.Context) error
}

// Finder is a [Backend] that can tell cheaply whether it has a language.
type Finder interface {
	// Find returns the digest of the image that a language with no Image would get.
	Find(ctx context.Context, lang Language) (digest string, err error)
}

// ErrNotInstalled is wrapped by the error for a language whose program or built
// image is not on the node.
var ErrNotInstalled = errors.New("not installed")

// UnenforcedError means that a node cannot hold programs to some limits.
type UnenforcedError struct {
	Limits []string
	Cause  error // with the fix
}

func (e *UnenforcedError) Error() string {
	return fmt.Sprintf("cannot enforce %s: %v", strings.Join(e.Limits, ", "), e.Cause)
}

func (e *UnenforcedError) Unwrap() error { return e.Cause }

// Node describes a backend and the machine that really runs its sandboxes.
type Node struct {
	Backend   string
	Runtime   string
	Isolation jobs.Isolation
	// Emulated says that the sandbox's CPU is software, which is no security boundary.
	Emulated   bool
	CPUs       float64
	MemoryMB   int64
	OverheadMB int64 // memory that one sandbox takes beside its job's
	// HeadStart is how long a job has the CPU to itself before its sandbox is
	// replaced: about as long as a short job and its result take.
	HeadStart time.Duration
	// Records says that its sandboxes are [Observable].
	Records bool
	// Unenforced names the limits, such as "memory_mb", that the node cannot hold a
	// program to. It is empty unless the operator has accepted that.
	Unenforced []string
}

// Shape is the limits that are fixed when a sandbox starts.
type Shape struct {
	MemoryMB int64
	CPUs     float64
	Pids     int64
	DiskMB   int64
	// InputMB is room for a standard input, beside MemoryMB. Every sandbox has 1 MiB.
	InputMB int64
	// Proxied gives the sandbox [ProxyAddress] and [TrustFile].
	Proxied bool
	Mounts  jobs.Mounts
	// Recorded has the kernel report what programs do, on a node that [Node.Records].
	Recorded bool
	// These say what the sandbox will run, for a backend that gets a program ready ahead:
	// an interactive command, and one whose first arguments are [CheckerArgs].
	Interactive, Judging bool
}

// ShapeOf returns the shape of the sandbox that holds a job to its limits.
func ShapeOf(l jobs.Limits) Shape {
	return Shape{MemoryMB: l.MemoryMB, CPUs: l.CPUs, Pids: l.Pids, DiskMB: l.DiskMB}
}

// inputMB returns [Shape.InputMB] for the largest input of a job's program.
func inputMB(job *jobs.Job) int64 {
	if job.Interactor != nil {
		return 0
	}
	largest := len(job.Stdin) + len(job.StdinBase64)
	for _, test := range job.Tests {
		largest = max(largest, len(test.Stdin)+len(test.StdinBase64)+len(test.Arguments))
	}
	return roomForInput(largest)
}

// roomForInput has few values, since each is a pool of its own.
func roomForInput(size int) int64 {
	if size <= 1<<20 {
		return 0
	}
	room := int64(16)
	for room<<20 < int64(size) {
		room *= 4
	}
	return room
}
