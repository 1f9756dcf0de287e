package executor

import (
	"context"
	"errors"
	"io"
	"strings"
)

// Image is a prepared root file system. Languages with equal images share
// their warm sandboxes.
type Image struct {
	Ref    string // means something to the backend alone
	Digest string // of the image that the language names
}

// ImagePin says which image a job or a sandbox has.
type ImagePin struct {
	// Name is a full one, as from [policy.FullImageName], and so never a path.
	Name string `json:"name"`
	// Digest, if set, is the [Image.Digest] that it must have.
	Digest string `json:"digest"`
}

// Puller is a [Backend] that runs the images that jobs name. Those are not trusted, so nothing
// of theirs may run outside a job.
type Puller interface {
	// Pull fetches an image unless the node has it. Its errors are [ErrImageTooLarge] if that would
	// take over maxBytes, a [*BadImageError], and any other if it is worth trying again.
	Pull(ctx context.Context, pin ImagePin, maxBytes int64) (Pulled, error)
	// Trim removes pulled images that nobody holds, the least recently used first, until
	// the rest take at most maxBytes.
	Trim(ctx context.Context, maxBytes int64) (PulledImages, error)
}

// Pulled is an image that stays on the node until Release is called, once.
type Pulled struct {
	Image Image
	// Pin finds the very same image later or on another node, whatever becomes of its tag.
	Pin     ImagePin
	Release func()
}

// PulledImages is what a node has pulled and still has.
type PulledImages struct {
	Bytes int64
	Names []string // the last used first
}

// ErrImageTooLarge is wrapped by the error for an image that is over its limit.
var ErrImageTooLarge = errors.New("the image is too large")

// ExecError means that a sandbox lacks a command's program, or cannot execute it.
type ExecError struct{ Err error }

func (e *ExecError) Error() string { return e.Err.Error() }
func (e *ExecError) Unwrap() error { return e.Err }

// BadImageError means that an image is missing, forbidden or malformed, and would be on any node.
type BadImageError struct{ Err error }

func (e *BadImageError) Error() string { return e.Err.Error() }
func (e *BadImageError) Unwrap() error { return e.Err }

// ImageSource is a container engine's store of images, for a backend that runs them
// without the engine.
type ImageSource interface {
	// ImageID returns the "sha256:…" that identifies the named image. The error
	// is [io/fs.ErrNotExist] if there is no such image, or no engine.
	ImageID(ctx context.Context, name string) (string, error)
	// SaveImage streams an image as `docker save` does.
	SaveImage(ctx context.Context, id string) (io.ReadCloser, error)
}

// IsImageFile reports whether a language's Image is the path of a file from `docker save`,
// or of a tar of an OCI layout. Those start with "/", "./" or "../", as no image's name can.
func IsImageFile(image string) bool {
	return strings.HasPrefix(image, "/") || strings.HasPrefix(image, "./") || strings.HasPrefix(image, "../")
}
