package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// pinFile is the [ImagePin] in the checkpoint of a sandbox that names its image.
const pinFile = "image.json"

// sandboxImage is the image of a live sandbox.
type sandboxImage struct {
	Image
	pin     ImagePin // zero for the node's own
	release func()
}

// imageFor returns the image of a new sandbox, or the very one that a checkpoint was saved on.
func (e *Executor) imageFor(ctx context.Context, backend LiveBackend, name, checkpointDir string) (image sandboxImage, err error) {
	if name == "" {
		image.Image, err = e.liveImage(ctx, backend)
		image.release = func() {}
		return image, err
	}
	pin := ImagePin{Name: name}
	if checkpointDir != "" {
		text, err := os.ReadFile(filepath.Join(checkpointDir, pinFile))
		if err != nil {
			return image, err
		}
		if err := json.Unmarshal(text, &pin); err != nil || pin.Digest == "" {
			return image, fmt.Errorf("%w: its %s is of another format", ErrIncompatible, pinFile)
		}
	}
	image.Image, image.pin, image.release, err = e.useImage(ctx, pin)
	if checkpointDir != "" && isVerdict(err) { // the sandbox is sound, and another node may still have the image
		err = fmt.Errorf("%w: %v", ErrIncompatible, err)
	}
	return image, err
}

// heldBy returns a kernel that names the image in its checkpoints, and releases it when destroyed.
func (image sandboxImage) heldBy(k Kernel) Kernel {
	if image.pin == (ImagePin{}) {
		return k
	}
	return namedKernel{k, image}
}

type namedKernel struct {
	Kernel
	image sandboxImage
}

func (k namedKernel) Checkpoint(ctx context.Context, dir string) error {
	text, err := json.Marshal(k.image.pin)
	if err := errors.Join(err, k.Kernel.Checkpoint(ctx, dir)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, pinFile), text, 0o600)
}

func (k namedKernel) Destroy(ctx context.Context) error {
	defer k.image.release()
	return k.Kernel.Destroy(ctx)
}
