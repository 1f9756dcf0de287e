package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/link"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Find implements [executor.Finder].
func (b *Backend) Find(ctx context.Context, lang executor.Language) (string, error) {
	if lang.BuiltImage == "" {
		return "", link.ErrNoImage
	}
	image, err := b.engine.ImageInspect(ctx, lang.BuiltImage)
	if errdefs.IsNotFound(err) {
		return "", fmt.Errorf("%w: the engine has no image %s; build it with %s", executor.ErrNotInstalled, lang.BuiltImage, lang.BuildAdvice())
	} else if err != nil {
		return "", fmt.Errorf("inspect image %s: %w", lang.BuiltImage, err)
	}
	return image.ID, nil
}

// Prepare implements [executor.Backend]. It pulls the image only if the engine
// lacks it, and pins it: moving the tag later changes nothing.
func (b *Backend) Prepare(ctx context.Context, lang executor.Language) (executor.Image, error) {
	lang.Image = cmp.Or(lang.Image, lang.BuiltImage)
	if lang.Image == "" {
		return executor.Image{}, link.ErrNoImage
	}
	base, err := b.engine.ImageInspect(ctx, lang.Image)
	if errdefs.IsNotFound(err) {
		if err := b.pull(ctx, lang.Image); err != nil {
			return executor.Image{}, err
		}
		base, err = b.engine.ImageInspect(ctx, lang.Image)
	}
	if err != nil {
		return executor.Image{}, fmt.Errorf("inspect image %s: %w", lang.Image, err)
	}
	b.hold(base.ID, "", 1) // for good, should a job's name lead to it too
	if err := b.provision(ctx, base.ID); err != nil {
		return executor.Image{}, fmt.Errorf("add the guest to image %s: %w", lang.Image, err)
	}
	prepared := executor.Image{Ref: base.ID, Digest: base.ID}
	for b.Node().Isolation == "" { // the first guest tells, or for a VM the second
		box, err := b.Start(ctx, prepared, executor.ShapeOf(jobs.DefaultLimits()))
		if err != nil {
			return executor.Image{}, fmt.Errorf("check that runtime %s works on the engine: %w", b.Node().Runtime, err)
		}
		if err := box.Destroy(ctx); err != nil {
			return executor.Image{}, err
		}
	}
	return prepared, nil
}

func (b *Backend) pull(ctx context.Context, name string) error {
	// Anyone could publish such a name on a public registry.
	if strings.HasPrefix(name, "mayfly-") && !strings.Contains(name, "/") {
		return fmt.Errorf("the engine has no image %s; build it with `make images` in Mayfly's release or source folder", name)
	}
	if strings.HasPrefix(name, "sha256:") { // an id, which no registry knows
		return fmt.Errorf("the engine has no image %s; restart the worker if the image was removed", name)
	}
	b.log.Info("pulling an image", "image", name)
	progress, err := b.engine.ImagePull(ctx, name, image.PullOptions{})
	if err == nil {
		err = finish(progress)
	}
	if err != nil {
		return fmt.Errorf("the engine has no image %s and cannot pull it; check the name, or fetch it with `docker pull`: %w", name, err)
	}
	return nil
}

// finish reads a stream of progress messages to its end, and returns the error
// that it reports.
func finish(progress io.ReadCloser) error { return finishWithin(progress, math.MaxInt64) }

// finishWithin is [finish] for a pull. It gives up once the layers are known to be over maxBytes.
func finishWithin(progress io.ReadCloser, maxBytes int64) error {
	defer progress.Close()
	var total int64
	layers := map[string]int64{}
	for messages := json.NewDecoder(progress); total <= maxBytes; {
		var message struct {
			ID             string
			ProgressDetail struct{ Total int64 }
			ErrorDetail    *struct{ Message string }
		}
		switch err := messages.Decode(&message); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case message.ErrorDetail != nil:
			return errors.New(message.ErrorDetail.Message)
		}
		more := max(0, message.ProgressDetail.Total-layers[message.ID])
		layers[message.ID] += more
		total += more
	}
	return executor.ErrImageTooLarge
}
