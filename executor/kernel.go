package executor

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"time"
)

// ErrIncompatible is wrapped by the error for a checkpoint that this node cannot restore.
var ErrIncompatible = errors.New("this node cannot restore the snapshot")

// CheckpointFiles is the tar archive in every checkpoint of what differs from the image.
// As in an OCI layer, an empty file named .wh.NAME says that NAME was deleted.
const CheckpointFiles = "files.tar"

// LiveBackend is a [Backend] that can run live sandboxes. Its kernels die with this process.
type LiveBackend interface {
	// PrepareHost returns one image with the node's own programs for several languages. It has
	// none of what their setups make.
	PrepareHost(ctx context.Context, languages []Language) (Image, error)
	// SetupOf returns what a language's prepared image has in [SetupDir].
	SetupOf(image Image) (fs.FS, error)
	// StartKernel boots a kernel with a writable root over an image. The context bounds
	// the start, not the kernel. After an error nothing is left over.
	StartKernel(ctx context.Context, image Image, shape Shape) (Kernel, error)
	// RestoreKernel is StartKernel from a folder that [Kernel.Checkpoint] has filled. It only
	// reads the folder, which may be removed once it has returned.
	RestoreKernel(ctx context.Context, image Image, shape Shape, dir string) (Kernel, error)
}

// Kernel is what a live sandbox runs on. It holds all that is in it to the limits of its
// [Shape]. Its methods are safe for concurrent use.
type Kernel interface {
	Observable
	// ID is unique to this kernel. A restored one has a new id.
	ID() string
	// Pipe leads to the standard input and output of the guest, which is PID 1. A restored
	// kernel has a new pipe, though its guest sees no break. Closing it interrupts its
	// reads and writes.
	Pipe() io.ReadWriteCloser
	// Env returns the image's environment.
	Env() map[string]string
	// Checkpoint saves memory and files as plain files in an empty folder. It leaves the
	// kernel frozen as it was saved, perhaps also after an error.
	Checkpoint(ctx context.Context, dir string) error
	// Freeze stops every process until Thaw. Both may be repeated.
	Freeze() error
	Thaw() error
	// Usage returns the host's figures. It is cheap, and keeps the last CPU time once
	// the kernel has ended.
	Usage() LiveUsage
	// MemoryKills counts the processes that were sent SIGKILL for the memory limit.
	MemoryKills() int
	// Done is closed once the kernel has died or been destroyed, and then Err says why.
	Done() <-chan struct{}
	Err() error
	// Destroy ends the kernel and waits until it is gone.
	Destroy(ctx context.Context) error
}

// LiveUsage is what a live sandbox takes of its node, with its kernel.
type LiveUsage struct {
	CPU         time.Duration // since it was started or restored
	MemoryBytes int64
}
