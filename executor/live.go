package executor

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// LiveSpec describes a live sandbox.
type LiveSpec struct {
	ID     string
	Image  string // a name, or "" for the node's default
	Limits jobs.Limits
	Env    map[string]string // for every step
	// Proxy takes the calls of background processes. Without one they have no network.
	Proxy Proxy
}

// Live is a sandbox whose files and processes last from step to step. It is safe for concurrent use.
type Live struct {
	kernel Kernel
}

// StepOptions are the hooks of a step that are no part of its job.
type StepOptions struct {
	// Proxy takes the calls of the step's processes until it ends.
	Proxy Proxy
	Tap   Tap
	// OnStart, if set, is called once the program runs. It must not block.
	OnStart func(Controls)
}

// Controls reach a step's program. Writing and closing are for its standard input.
type Controls interface {
	io.WriteCloser
	Signal(name string) error
	Resize(jobs.Terminal) error
}

// Errors of [Controls].
var (
	ErrStepEnded   = errors.New("the program has ended")
	ErrInputClosed = errors.New("the program's input is closed")
	ErrNoTerminal  = errors.New("the program has no terminal")
)

// ErrBusy says that a live sandbox has as many files, watches and connections open as it may.
var ErrBusy = errors.New("the sandbox is busy")

// ErrUnknownUser is wrapped by the error of a file operation whose user the sandbox lacks.
var ErrUnknownUser = errors.New("the sandbox has no such user")

func (e *Executor) attach(_ context.Context, k Kernel, _ LiveSpec, _ Image, _, _ bool) (*Live, error) {
	return &Live{kernel: k}, nil
}
func (l *Live) detach()       {}
func (l *Live) setStill(bool) {}

func (l *Live) Run(context.Context, jobs.Resolved, StepOptions) (*jobs.Result, error) {
	return new(jobs.Result), errors.ErrUnsupported
}
func (l *Live) Describe() jobs.Sandbox { return jobs.Sandbox{} }
func (l *Live) Done() <-chan struct{}  { return nil }
func (l *Live) Err() error             { return nil }
func (l *Live) Dial(context.Context, int) (io.ReadWriteCloser, error) {
	return nil, errors.ErrUnsupported
}
func (l *Live) Files(string) LiveFiles { return LiveFiles{} }

type LiveFiles struct{}
type FileWatch struct{}

func (LiveFiles) Stat(context.Context, string) (jobs.Entry, error) {
	return jobs.Entry{}, errors.ErrUnsupported
}
func (LiveFiles) List(context.Context, string, int) ([]jobs.Entry, error) {
	return nil, errors.ErrUnsupported
}
func (LiveFiles) Open(context.Context, string) (io.ReadCloser, jobs.Entry, error) {
	return nil, jobs.Entry{}, errors.ErrUnsupported
}
func (LiveFiles) Create(context.Context, string, fs.FileMode, io.Reader) (jobs.Entry, error) {
	return jobs.Entry{}, errors.ErrUnsupported
}
func (LiveFiles) Mkdir(context.Context, string) (jobs.Entry, error) {
	return jobs.Entry{}, errors.ErrUnsupported
}
func (LiveFiles) Rename(context.Context, string, string) (jobs.Entry, error) {
	return jobs.Entry{}, errors.ErrUnsupported
}
func (LiveFiles) Remove(context.Context, string) error { return errors.ErrUnsupported }
func (LiveFiles) Watch(context.Context, string, bool) (*FileWatch, error) {
	return nil, errors.ErrUnsupported
}
func (*FileWatch) Next() (jobs.FileChange, error) { return jobs.FileChange{}, errors.ErrUnsupported }
func (*FileWatch) Close() error                   { return nil }
