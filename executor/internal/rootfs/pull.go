//go:build linux

package rootfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/mayfly-fleet/mayfly/executor"
)

// headTimeout is how long a registry may take to say whether a tag has moved.
const headTimeout = 10 * time.Second

// Pulled is the root of an image that a job names.
type Pulled struct {
	Root
	Pin executor.ImagePin
	// Store keeps what is made of the root beside it, to be counted and evicted with it.
	Store *Store
}

// Pull is [executor.Puller.Pull]. The engine is asked for the image first, and then its registry.
// If that cannot be reached, a name stands for the image that it had. Call [Pulled.Release].
func (s *Store) Pull(ctx context.Context, pin executor.ImagePin, maxBytes int64) (*Pulled, error) {
	ref, err := name.ParseReference(pin.Name, name.StrictValidation)
	if err != nil {
		return nil, &executor.BadImageError{Err: err}
	}
	p := puller{Store: s, pin: pin, ref: ref, limit: budget{maxBytes, min(maxBytes/blockBytes, maxEntries)}}
	pulled, err := p.find(ctx)
	if errors.Is(err, errTooLarge) {
		return nil, executor.ErrImageTooLarge
	}
	return pulled, err
}

// puller is one call of [Store.Pull].
type puller struct {
	*Store
	pin   executor.ImagePin
	ref   name.Reference
	limit budget
}

func (p puller) find(ctx context.Context) (*Pulled, error) {
	inEngine := p.pin.Name
	if p.pin.Digest != "" {
		if pulled, err := p.openCached(ctx, p.pin); err == nil {
			return pulled, nil
		}
		inEngine = p.pin.Digest
	}
	id, err := p.Identify(ctx, inEngine)
	if errors.Is(err, fs.ErrNotExist) {
		return p.fromRegistry(ctx)
	} else if err != nil {
		return nil, err
	}
	return p.open(ctx, executor.ImagePin{Name: p.pin.Name, Digest: id}, func(own *Store, dir string) error {
		return own.unpackSaved(ctx, id, dir)
	})
}

func (p puller) fromRegistry(ctx context.Context) (*Pulled, error) {
	if isBuiltIn(p.ref) {
		return nil, &executor.BadImageError{Err: errNeverPulled}
	}
	options, done := registryOptions(ctx)
	defer done()
	if known, ok := p.lastPull(p.pin.Name); ok && p.pin.Digest == "" && p.isCurrent(ctx, known, options) {
		if pulled, err := p.openCached(ctx, known); err == nil {
			return pulled, nil
		}
	}
	pulled, err := p.download(ctx, options)
	if err != nil && ctx.Err() == nil && isImagesFault(err) {
		return nil, &executor.BadImageError{Err: err}
	}
	return pulled, err
}

// isCurrent reports whether the name still has the image that it had, as far as can be told.
func (p puller) isCurrent(ctx context.Context, known executor.ImagePin, options []remote.Option) bool {
	if _, fixed := p.ref.(name.Digest); fixed {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, headTimeout)
	defer cancel()
	now, err := remote.Head(p.ref, append(slices.Clip(options), remote.WithContext(ctx))...)
	if err != nil {
		return ctx.Err() != nil || isOutage(err)
	}
	return known.Name == p.nameAt(now.Digest.String())
}

// nameAt returns the name that a manifest has in the repository.
func (p puller) nameAt(digest string) string { return p.ref.Context().Name() + "@" + digest }

func (p puller) download(ctx context.Context, options []remote.Option) (*Pulled, error) {
	img, err := pull(p.ref, options)
	if err != nil {
		return nil, err
	}
	if p.pin.Digest != "" && img.id() != p.pin.Digest {
		return nil, fmt.Errorf("it was %s, and is now %s", p.pin.Digest, img.id())
	}
	return p.open(ctx, executor.ImagePin{Name: p.nameAt(img.manifest), Digest: img.id()}, func(own *Store, dir string) error {
		if img.packedBytes > own.limit.bytes {
			return errTooLarge
		}
		return img.unpack(ctx, dir, own.limit)
	})
}

func (p puller) openCached(ctx context.Context, pin executor.ImagePin) (*Pulled, error) {
	return p.open(ctx, pin, func(*Store, string) error { return fs.ErrNotExist })
}

// open returns the root of an image, which unpack makes if the cache lacks it. Repositories share
// none, or whoever knew a private image's configuration could get its files under another name.
func (p puller) open(ctx context.Context, pin executor.ImagePin, unpack func(own *Store, dir string) error) (*Pulled, error) {
	own, err := p.holdPulled(ctx, p.ref.Context().Name()+" "+pin.Digest)
	if err != nil {
		return nil, err
	}
	own.limit = p.limit
	root, err := own.imageRoot(ctx, pin.Digest, func(dir string) error { return unpack(own, dir) })
	if err == nil {
		err = own.notePull(p.pin.Name, pin, root)
	}
	if err != nil {
		return nil, errors.Join(err, own.Close())
	}
	return &Pulled{Root: root, Pin: pin, Store: own}, nil
}

// isImagesFault tells an error that any node would get from one of this node or its network.
func isImagesFault(err error) bool {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && !isOutage(err) {
		return slices.Contains([]syscall.Errno{syscall.ENAMETOOLONG, syscall.EINVAL, syscall.EMLINK, syscall.ENOENT}, errno)
	}
	return !isOutage(err)
}
