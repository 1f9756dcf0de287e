package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
)

// derivedRepository holds the images that add the guest to a language's image.
const derivedRepository = "mayfly-sandbox"

// derivedPrefix starts the names of those that are made of one image.
func derivedPrefix(baseID string) string {
	return derivedRepository + ":" + fingerprint([]byte(baseID)) + "-"
}

// derived is a language's image with the guest added.
type derived struct {
	tag string
	env map[string]string // what programs start with
}

// provision makes what the engine lacks to run sandboxes of the base image.
// Both things are named by their content, so workers share them.
func (b *Backend) provision(ctx context.Context, baseID string) error {
	select {
	case b.provisioning <- struct{}{}:
		defer func() { <-b.provisioning }()
	case <-ctx.Done():
		return ctx.Err()
	}
	base, err := b.engine.ImageInspect(ctx, baseID)
	if err != nil {
		return fmt.Errorf("restart the worker if the image was removed: %w", err)
	}
	var env []string
	flatten := false
	if base.Config != nil {
		env, flatten = base.Config.Env, len(base.Config.Volumes) > 0
	}
	layer := archive(map[string]string{
		guestFile[1:]: string(b.guest.Binary), "etc/passwd": sandboxenv.EtcFiles()["passwd"], "etc/group": sandboxenv.EtcFiles()["group"],
	})
	d := derived{tag: derivedPrefix(baseID) + fingerprint(layer), env: sandboxenv.Env(env)}
	if _, err = b.engine.ImageInspect(ctx, d.tag); errdefs.IsNotFound(err) {
		err = b.derive(ctx, baseID, d.tag, layer, flatten)
	}
	if err != nil {
		return err
	}
	hosts, err := b.provideHosts(ctx, d.tag)
	if err != nil {
		return fmt.Errorf("provide /etc/hosts: %w", err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.images[baseID], b.harden.hosts = d, hosts
	return nil
}

// derive adds a layer to an image. Only flattening gets rid of an image's
// volumes, which would be writable folders on the node's disk.
func (b *Backend) derive(ctx context.Context, baseID, tag string, layer []byte, flatten bool) error {
	return b.withScratch(ctx, baseID, nil, func(name string) error {
		if err := b.engine.CopyToContainer(ctx, name, "/", bytes.NewReader(layer), container.CopyToContainerOptions{}); err != nil {
			return err
		}
		if !flatten {
			unowned := &container.Config{Labels: map[string]string{ownerLabel: ""}}
			_, err := b.engine.ContainerCommit(ctx, name, container.CommitOptions{Reference: tag, Config: unowned})
			return err
		}
		root, err := b.engine.ContainerExport(ctx, name)
		if err != nil {
			return err
		}
		defer root.Close()
		progress, err := b.engine.ImageImport(ctx, image.ImportSource{Source: root, SourceName: "-"}, tag, image.ImportOptions{})
		if err != nil {
			return err
		}
		return finish(progress)
	})
}

// provideHosts keeps the hosts file in a volume, the one place on a remote node
// that a worker can write, and returns its path there.
func (b *Backend) provideHosts(ctx context.Context, anyImage string) (string, error) {
	const dir, file = "/.mayfly-hosts", "hosts"
	content := sandboxenv.EtcFiles()[file]
	store, err := b.engine.VolumeCreate(ctx, volume.CreateOptions{Name: "mayfly-hosts-" + fingerprint([]byte(content))})
	if err != nil {
		return "", err
	}
	mounts := []mount.Mount{{Type: mount.TypeVolume, Source: store.Name, Target: dir}}
	return path.Join(store.Mountpoint, file), b.withScratch(ctx, anyImage, mounts, func(name string) error {
		if stat, err := b.engine.ContainerStatPath(ctx, name, path.Join(dir, file)); err == nil && stat.Size == int64(len(content)) {
			return nil
		}
		layer := archive(map[string]string{file: content})
		return b.engine.CopyToContainer(ctx, name, dir, bytes.NewReader(layer), container.CopyToContainerOptions{})
	})
}

// withScratch calls use with a container that never starts.
func (b *Backend) withScratch(ctx context.Context, img string, mounts []mount.Mount, use func(name string) error) error {
	config := &container.Config{Image: img, Entrypoint: []string{guestFile}, NetworkDisabled: true}
	name, err := b.create(ctx, config, &container.HostConfig{Mounts: mounts})
	if err != nil {
		return err
	}
	return errors.Join(use(name), b.remove(ctx, name))
}

// archive returns a tar file that depends on nothing but files.
func archive(files map[string]string) []byte {
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := &tar.Header{Name: name, Size: int64(len(files[name])), Mode: 0o644}
		if "/"+name == guestFile {
			header.Mode = 0o500
		}
		_ = w.WriteHeader(header) // the headers are valid, and a buffer cannot fail
		_, _ = io.WriteString(w, files[name])
	}
	w.Close()
	return buffer.Bytes()
}

func fingerprint(parts ...[]byte) string {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(part)
	}
	return fmt.Sprintf("%.12x", hash.Sum(nil))
}
