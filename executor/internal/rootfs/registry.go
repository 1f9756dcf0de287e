//go:build linux

package rootfs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// openRemote pulls an image unless it has been pulled under this name before, so
// that a node starts with no network, and keeps to the image that it had.
func (s *Store) openRemote(ctx context.Context, text string) (Root, error) {
	ref, err := name.ParseReference(text)
	if err != nil {
		return Root{}, fmt.Errorf("%w; a file's path must start with / or ./", err)
	}
	if isBuiltIn(ref) {
		return Root{}, errNeverPulled
	}
	names, err := s.section("names")
	if err != nil {
		return Root{}, err
	}
	record := filepath.Join(names.dir, fmt.Sprintf("%x", sha256.Sum256([]byte(ref.Name()))))
	if id, err := os.ReadFile(record); err == nil {
		if root, err := s.imageRoot(ctx, string(id), func(string) error { return fs.ErrNotExist }); err == nil {
			return root, nil
		}
	}

	options, done := registryOptions(ctx)
	defer done()
	img, err := pull(ref, options)
	if err != nil {
		return Root{}, fmt.Errorf("pull it (check the name and `docker login`; a file's path must start with / or ./): %w", err)
	}
	root, err := s.flatten(ctx, img)
	if err != nil {
		return Root{}, err
	}
	// A torn record is no digest, and costs only another pull.
	return root, os.WriteFile(record, []byte(root.Digest), 0o600)
}

var errNeverPulled = errors.New("no engine has that image, and such a name is never pulled; build it with `make images` in Mayfly's release or source folder")

// isBuiltIn reports whether a name is like mayfly-python, which anyone could publish on a public registry.
func isBuiltIn(ref name.Reference) bool {
	return strings.HasPrefix(ref.Context().Name(), name.DefaultRegistry+"/library/mayfly-")
}

// registryOptions returns those of every call to a registry. Call done after the last.
func registryOptions(ctx context.Context) (_ []remote.Option, done func()) {
	plain := remote.DefaultTransport.(*http.Transport).Clone()
	plain.ResponseHeaderTimeout = time.Minute
	return []remote.Option{
		remote.WithContext(ctx), remote.WithPlatform(platform),
		remote.WithTransport(httpsOnly{outageMarker{plain}}), remote.WithAuthFromKeychain(authn.DefaultKeychain),
	}, plain.CloseIdleConnections
}

func pull(ref name.Reference, options []remote.Option) (img image, err error) {
	top, err := remote.Get(ref, options...)
	if err != nil {
		return img, err
	}
	img.manifest = top.Digest.String()
	found, err := top.Image()
	if err != nil {
		return img, err
	}
	manifest, err := found.Manifest()
	if err != nil {
		return img, err
	}
	if size := manifest.Config.Size; size < 0 || size > maxDocument {
		return img, fmt.Errorf("its configuration is not within %d MiB", maxDocument>>20)
	}
	for _, described := range manifest.Layers {
		if len(described.URLs) > 0 {
			return img, errors.New("it has a layer that is kept outside its registry")
		}
		layer, err := found.LayerByDigest(described.Digest)
		if err != nil {
			return img, err
		}
		img.layers = append(img.layers, layer.Compressed)
		img.packedBytes += min(max(described.Size, 0), maxBytes)
	}
	img.config, err = found.RawConfigFile()
	return img, err
}

// httpsOnly refuses plain HTTP beyond this machine. The registry client would fall
// back to it, credentials and all, at any private address.
type httpsOnly struct{ next http.RoundTripper }

var errPlainHTTP = errors.New("only a registry on loopback may use plain HTTP")

func (h httpsOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	host := r.URL.Hostname()
	if address, _ := netip.ParseAddr(host); r.URL.Scheme == "https" || host == "localhost" || address.IsLoopback() {
		return h.next.RoundTrip(r)
	}
	if r.Body != nil {
		r.Body.Close()
	}
	return nil, errPlainHTTP
}

// errOutage is wrapped by the errors of a connection to a registry.
var errOutage = errors.New("the registry is out of reach")

// isOutage reports whether a registry gave no answer, or one that it may take back.
func isOutage(err error) bool {
	if answer, ok := errors.AsType[*transport.Error](err); ok { // first, since it may come with a failed try of TLS
		return answer.StatusCode >= http.StatusInternalServerError || answer.StatusCode == http.StatusTooManyRequests
	}
	return errors.Is(err, errOutage)
}

// outageMarker tells a broken connection from a damaged image, which both end a layer early.
type outageMarker struct{ next http.RoundTripper }

func (m outageMarker) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := m.next.RoundTrip(r)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errOutage, err)
	}
	response.Body = markedBody{response.Body}
	return response, nil
}

type markedBody struct{ io.ReadCloser }

func (b markedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: %w", errOutage, err)
	}
	return n, err
}
