//go:build linux

package rootfs

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor/internal/sandboxenv"
)

const (
	imageSection = "images"
	configName   = "config.json" // beside an image's root
	// maxDocument bounds a manifest, an index or a configuration.
	maxDocument = 8 << 20
	maxLayers   = 256
	// maxWindow bounds the memory that decompressing takes.
	maxWindow = 128 << 20
)

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// image is an image from any source.
type image struct {
	config []byte
	layers []func() (io.ReadCloser, error) // lowest first, compressed or not

	// These are known only of one in a registry.
	manifest    string // the digest that its name stood for
	packedBytes int64
}

// id covers all of the image, because the configuration has each layer's digest.
func (img image) id() string { return fmt.Sprintf("sha256:%x", sha256.Sum256(img.config)) }

// openNamed finds an image in the engine, or else in a registry.
func (s *Store) openNamed(ctx context.Context, name string) (Root, error) {
	id, err := s.Identify(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return s.openRemote(ctx, name)
	} else if err != nil {
		return Root{}, err
	}
	return s.imageRoot(ctx, id, func(dir string) error { return s.unpackSaved(ctx, id, dir) })
}

// unpackSaved fills a cache entry with one of the engine's images.
func (s *Store) unpackSaved(ctx context.Context, id, entry string) error {
	saved, err := s.cfg.Engine.SaveImage(ctx, id)
	if err != nil {
		return err
	}
	defer saved.Close()
	file, err := s.spool(ctx, saved)
	if err != nil {
		return err
	}
	defer file.Close()
	img, err := readArchive(file)
	if err != nil {
		return err
	}
	return img.unpack(ctx, entry, s.limit)
}

// flatten returns the root of an image, whose layers are read only if it is new.
func (s *Store) flatten(ctx context.Context, img image) (Root, error) {
	return s.imageRoot(ctx, img.id(), func(dir string) error { return img.unpack(ctx, dir, s.limit) })
}

// imageRoot returns the root of the image that has an ID, which unpack makes if the
// cache lacks it.
func (s *Store) imageRoot(ctx context.Context, id string, unpack func(dir string) error) (Root, error) {
	hash, err := v1.NewHash(id)
	if err != nil {
		return Root{}, err
	}
	sec, err := s.section(imageSection)
	if err != nil {
		return Root{}, err
	}
	key := fmt.Sprintf("%s-%.4x", hash.Hex, sha256.Sum256(fmt.Append(nil, sandboxenv.EtcFiles(), replaced)))
	entry, err := sec.provide(ctx, key, unpack)
	if err != nil {
		return Root{}, err
	}
	raw, err := os.ReadFile(filepath.Join(entry, configName))
	if err != nil {
		return Root{}, err
	}
	config, err := v1.ParseConfigFile(bytes.NewReader(raw))
	if err != nil {
		return Root{}, err
	}
	return Root{Dir: filepath.Join(entry, rootName), Digest: id, Key: key, Env: config.Config.Env}, nil
}

// unpack fills a cache entry, and returns once that would survive a power cut.
func (img image) unpack(ctx context.Context, entry string, limit budget) error {
	config, err := v1.ParseConfigFile(bytes.NewReader(img.config))
	switch {
	case err != nil:
		return fmt.Errorf("read the image's configuration: %w", err)
	case config.OS != platform.OS || config.Architecture != platform.Architecture:
		return fmt.Errorf("the image is for %.40q, and this node is %s", config.OS+"/"+config.Architecture, platform)
	case len(img.layers) > maxLayers:
		return fmt.Errorf("the image has %d layers, and the most is %d", len(img.layers), maxLayers)
	case len(img.layers) != len(config.RootFS.DiffIDs):
		return fmt.Errorf("the image has %d layers, and its configuration lists %d", len(img.layers), len(config.RootFS.DiffIDs))
	}
	err = writeRoot(entry, limit, func(t *tree) error {
		// Headers and padding count here, so that no layer is endless.
		all := &boundedReader{ctx: ctx, left: 2 * limit.bytes}
		for i, open := range img.layers {
			if err := applyLayer(t, open, all, config.RootFS.DiffIDs[i]); err != nil {
				return fmt.Errorf("layer %d: %w", i+1, err)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(entry, configName))
	if err != nil {
		return err
	}
	_, err = file.Write(img.config)
	return errors.Join(err, unix.Syncfs(int(file.Fd())), file.Close())
}

// applyLayer checks a layer's digest too, or one image could be cached as another.
func applyLayer(t *tree, open func() (io.ReadCloser, error), all *boundedReader, want v1.Hash) error {
	blob, err := open()
	if err != nil {
		return err
	}
	defer blob.Close()
	plain, _, err := decompress(blob)
	if err != nil {
		return err
	}
	defer plain.Close()
	hash := sha256.New()
	all.from = io.TeeReader(plain, hash)
	if err := t.apply(all); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, all); err != nil {
		return err
	}
	if got := fmt.Sprintf("sha256:%x", hash.Sum(nil)); got != want.String() {
		return fmt.Errorf("it is damaged: its digest is %s, and should be %s", got, want)
	}
	return nil
}

// decompress undoes gzip or zstd, and passes anything else through.
func decompress(r io.Reader) (plain io.ReadCloser, compressed bool, err error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	switch magic, _ := buffered.Peek(4); {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		plain, err = gzip.NewReader(buffered)
		return plain, true, err
	case string(magic) == "\x28\xb5\x2f\xfd":
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, true, err
		}
		return decoder.IOReadCloser(), true, nil
	default:
		return io.NopCloser(buffered), false, nil
	}
}

// boundedReader is a reader that fails when its context ends or it has read too much.
type boundedReader struct {
	ctx  context.Context
	from io.Reader
	left int64
}

func (b *boundedReader) Read(p []byte) (int, error) {
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	if b.left < 0 {
		return 0, errTooLarge
	}
	n, err := b.from.Read(p)
	b.left -= int64(n)
	return n, err
}
