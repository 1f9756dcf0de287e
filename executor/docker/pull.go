package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/mayfly-fleet/mayfly/executor"
)

// pulledPrefix starts the only name that an image has in the engine if a job made the worker
// pull it: mayfly-pulled-NAME:ID, with a fingerprint of each. So eviction removes no other.
const pulledPrefix = "mayfly-pulled-"

// imageUse is what the backend knows of an image that it has provisioned.
type imageUse struct {
	holders int
	last    time.Time
	name    string // by which a job last named it
}

// Pull implements [executor.Puller]. An image that the engine has under the name is taken as it is.
func (b *Backend) Pull(ctx context.Context, pin executor.ImagePin, maxBytes int64) (executor.Pulled, error) {
	id, err := b.identify(ctx, pin.Name, maxBytes)
	if err != nil {
		return executor.Pulled{}, err
	}
	if pin.Digest != "" && pin.Digest != id {
		return executor.Pulled{}, &executor.BadImageError{Err: fmt.Errorf("it was %s, and is now %s", pin.Digest, id)}
	}
	b.hold(id, pin.Name, 1)
	release := func() { b.hold(id, pin.Name, -1) }
	if err := b.provision(ctx, id); err != nil {
		release()
		return executor.Pulled{}, fmt.Errorf("add the guest to it: %w", err)
	}
	return executor.Pulled{Image: executor.Image{Ref: id, Digest: id}, Pin: executor.ImagePin{Name: pin.Name, Digest: id}, Release: release}, nil
}

func (b *Backend) hold(id, name string, holders int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.uses[id] = imageUse{holders: b.uses[id].holders + holders, last: time.Now(), name: name}
}

func (b *Backend) useOf(id string) imageUse {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.uses[id]
}

// identify returns the id of the image that the engine has under a name, or else pulls it.
func (b *Backend) identify(ctx context.Context, fullName string, maxBytes int64) (id string, _ error) {
	if own, err := b.engine.ImageInspect(ctx, fullName); !errdefs.IsNotFound(err) {
		return own.ID, err
	}
	return b.pullNamed(ctx, fullName, maxBytes)
}

// pullNamed returns the id of the image that a registry has under a name, or had if it is out of reach.
func (b *Backend) pullNamed(ctx context.Context, fullName string, maxBytes int64) (id string, _ error) {
	repository := pulledPrefix + fingerprint([]byte(fullName))
	earlier, err := b.listImages(ctx, repository)
	if err != nil {
		return "", err
	}
	err = b.download(ctx, fullName, maxBytes)
	if _, bad := errors.AsType[*executor.BadImageError](err); err != nil && !bad && !errors.Is(err, executor.ErrImageTooLarge) && len(earlier) > 0 {
		return earlier[len(earlier)-1].ID, nil
	} else if err != nil {
		return "", err
	}
	pulled, err := b.engine.ImageInspect(ctx, fullName)
	if err != nil {
		return "", err
	}
	isNew := !slices.ContainsFunc(earlier, func(old image.Summary) bool { return old.ID == pulled.ID })
	if isNew && pulled.Size > maxBytes {
		err = executor.ErrImageTooLarge
	} else {
		err = b.engine.ImageTag(ctx, pulled.ID, repository+":"+fingerprint([]byte(pulled.ID)))
	}
	return pulled.ID, errors.Join(err, b.untag(ctx, fullName))
}

// download has the engine pull an image, with the credentials of `docker login`.
func (b *Backend) download(ctx context.Context, fullName string, maxBytes int64) error {
	if strings.HasPrefix(fullName, "docker.io/library/mayfly-") {
		return &executor.BadImageError{Err: errors.New("the engine has no such image, and such a name is never pulled")}
	}
	credentials, err := credentialsFor(ctx, fullName)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx) // which stops the engine's pull
	defer cancel()
	progress, err := b.engine.ImagePull(ctx, fullName, image.PullOptions{RegistryAuth: credentials})
	if err == nil {
		err = finishWithin(progress, maxBytes)
	}
	if err != nil && isImagesFault(err) {
		return &executor.BadImageError{Err: err}
	}
	return err
}

func credentialsFor(ctx context.Context, fullName string) (string, error) {
	ref, err := name.ParseReference(fullName, name.StrictValidation)
	if err != nil {
		return "", &executor.BadImageError{Err: err}
	}
	authenticator, err := authn.Resolve(ctx, authn.DefaultKeychain, ref.Context())
	if err != nil {
		return "", err
	}
	auth, err := authn.Authorization(ctx, authenticator)
	if err != nil {
		return "", err
	}
	return registry.EncodeAuthConfig(registry.AuthConfig{
		Username: auth.Username, Password: auth.Password, IdentityToken: auth.IdentityToken, RegistryToken: auth.RegistryToken,
	})
}

// isImagesFault goes by the text too, which is all that the engine gives of most such errors.
func isImagesFault(err error) bool {
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	return errdefs.IsNotFound(err) || errdefs.IsUnauthorized(err) || errdefs.IsPermissionDenied(err) || errdefs.IsInvalidArgument(err) ||
		!says("no space left") && slices.ContainsFunc([]string{
			"unauthorized", "denied", "no basic auth", "manifest unknown", "name unknown", "no matching manifest", "unsupported media", "register layer",
		}, says)
}

// Trim implements [executor.Puller]. It counts the layers that images share once for each.
func (b *Backend) Trim(ctx context.Context, maxBytes int64) (left executor.PulledImages, _ error) {
	pulled, err := b.listImages(ctx, pulledPrefix+"*")
	if err != nil {
		return left, err
	}
	for _, img := range pulled {
		left.Bytes += img.Size
	}
	for _, img := range pulled {
		use := b.useOf(img.ID)
		if left.Bytes > maxBytes && use.holders == 0 && b.evict(ctx, img) == nil { // another worker's sandbox may have it
			left.Bytes -= img.Size
		} else if use.name != "" {
			left.Names = append(left.Names, use.name)
		}
	}
	slices.Reverse(left.Names)
	return left, nil
}

// listImages returns those whose names match a pattern, the least recently used first.
func (b *Backend) listImages(ctx context.Context, pattern string) ([]image.Summary, error) {
	images, err := b.engine.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("reference", pattern))})
	slices.SortFunc(images, func(x, y image.Summary) int {
		return cmp.Or(b.useOf(x.ID).last.Compare(b.useOf(y.ID).last), cmp.Compare(x.Created, y.Created))
	})
	return images, err
}

// evict removes the names that workers have given an image, and the images that they made of it.
func (b *Backend) evict(ctx context.Context, base image.Summary) error {
	derived, err := b.listImages(ctx, derivedPrefix(base.ID)+"*")
	if err != nil {
		return err
	}
	for _, img := range append(derived, base) {
		for _, tag := range img.RepoTags {
			if !strings.Contains(tag, pulledPrefix) && !strings.Contains(tag, derivedPrefix(base.ID)) {
				continue
			}
			if err := b.untag(ctx, tag); err != nil {
				return err
			}
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.uses[base.ID].holders == 0 {
		delete(b.uses, base.ID)
		delete(b.images, base.ID)
	}
	return nil
}

// untag removes a name, and its image if that has no other.
func (b *Backend) untag(ctx context.Context, name string) error {
	if _, err := b.engine.ImageRemove(ctx, name, image.RemoveOptions{PruneChildren: true}); !errdefs.IsNotFound(err) {
		return err
	}
	return nil
}
