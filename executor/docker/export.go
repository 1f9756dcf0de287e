package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/client"
)

// Images reads an engine's images, for a backend that runs them without it.
type Images struct{ engine *client.Client }

// NewImages returns the images of the engine that the environment names. It does
// not connect yet.
func NewImages() (*Images, error) {
	engine, err := client.NewClientWithOpts(client.FromEnv, client.WithAPIVersionNegotiation())
	if err != nil {
		return nil, fmt.Errorf("check the engine's address and the DOCKER_* variables: %w", err)
	}
	return &Images{engine}, nil
}

// ImageID returns the ID of an image. The error is [fs.ErrNotExist] if the engine
// lacks it, or if there is no engine that this user can reach.
func (i *Images) ImageID(ctx context.Context, name string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	image, err := i.engine.ImageInspect(ctx, name)
	switch {
	case errdefs.IsNotFound(err) || client.IsErrConnectionFailed(err) || errors.Is(err, fs.ErrPermission):
		return "", fmt.Errorf("%w: %v", fs.ErrNotExist, err)
	case err != nil:
		return "", fmt.Errorf("ask the engine for image %s: %w", name, err)
	}
	return image.ID, nil
}

// SaveImage streams an image as `docker save` does.
func (i *Images) SaveImage(ctx context.Context, id string) (io.ReadCloser, error) {
	saved, err := i.engine.ImageSave(ctx, []string{id})
	if err != nil {
		return nil, fmt.Errorf("read image %s from the engine: %w", id, err)
	}
	return saved, nil
}

// Close closes the connections to the engine.
func (i *Images) Close() error { return i.engine.Close() }
