package testenv

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/mayfly-fleet/mayfly/internal/must"
)

// Image describes one for [ImageRegistry.Push]. Each field is optional.
type Image struct {
	From     string            // one of the engine's, such as mayfly-python:latest
	Programs []string          // of the host, which go into /bin with their libraries
	Files    map[string]string // by path; all can be executed
	Layer    []byte            // a last layer, as it is
	Env      []string
}

// ImageRegistry is a registry on loopback. It serves layers as they are, since compressing
// them would take most of a test's time.
type ImageRegistry struct {
	Host string // with its port

	handler           http.Handler
	blobs             blobTable
	downloads, status atomic.Int64
}

// NewImageRegistry starts one that lasts as long as the test.
func NewImageRegistry(t testing.TB) *ImageRegistry {
	r := new(ImageRegistry)
	r.handler = registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithBlobHandler(&r.blobs))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if status := r.status.Load(); status != 0 {
			w.WriteHeader(int(status))
			return
		}
		if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/blobs/") {
			r.downloads.Add(1)
		}
		r.handler.ServeHTTP(w, request)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // clients try TLS first
	server.Start()
	t.Cleanup(server.Close)
	r.Host = server.Listener.Addr().String()
	return r
}

// Downloads counts the layers and configurations that it has served.
func (r *ImageRegistry) Downloads() int64 { return r.downloads.Load() }

// Fail makes it answer every request with an HTTP status, or with zero work again.
func (r *ImageRegistry) Fail(status int) { r.status.Store(int64(status)) }

// Push gives a repository:tag an image, in place of any that it had, and returns its full name.
func (r *ImageRegistry) Push(t testing.TB, tagged string, img Image) string {
	t.Helper()
	config := &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}}
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1}
	if img.From != "" {
		config.Config.Env, manifest.Layers = r.addSaved(t, img.From)
	}
	manifest.Layers = append(manifest.Layers, r.blobs.addBytes(types.OCIUncompressedLayer, ownLayer(t, img)))
	if img.Layer != nil {
		manifest.Layers = append(manifest.Layers, r.blobs.addBytes(types.OCIUncompressedLayer, img.Layer))
	}
	config.Config.Env = append(config.Config.Env, img.Env...)
	for _, layer := range manifest.Layers {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.Digest)
	}
	manifest.Config = r.blobs.addBytes(types.OCIConfigJSON, must.Get(json.Marshal(config)))

	repository, tag, _ := strings.Cut(tagged, ":")
	put := httptest.NewRequest(http.MethodPut, "/v2/"+repository+"/manifests/"+tag, bytes.NewReader(must.Get(json.Marshal(manifest))))
	put.Header.Set("Content-Type", string(manifest.MediaType))
	answer := httptest.NewRecorder()
	r.handler.ServeHTTP(answer, put)
	if answer.Code != http.StatusCreated {
		t.Fatalf("push %s: %s", tagged, answer.Body)
	}
	return r.Host + "/" + tagged
}

// addSaved serves the layers of one of the engine's images, and returns them with its environment.
func (r *ImageRegistry) addSaved(t testing.TB, name string) (env []string, layers []v1.Descriptor) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "image.tar")
	if out, err := exec.CommandContext(t.Context(), "docker", "save", "--output", file, name).CombinedOutput(); err != nil {
		t.Fatalf("save %s: %v: %s", name, err, out)
	}
	saved := must.Get(tarball.ImageFromPath(file, nil))
	for _, layer := range must.Get(saved.Layers()) {
		described := v1.Descriptor{MediaType: types.OCIUncompressedLayer, Digest: must.Get(layer.DiffID()), Size: must.Get(partial.UncompressedSize(layer))}
		r.blobs.Store(described.Digest, blob{described.Size, layer.Uncompressed})
		layers = append(layers, described)
	}
	return must.Get(saved.ConfigFile()).Config.Env, layers
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// ownLayer returns a layer with an image's programs and files.
func ownLayer(t testing.TB, img Image) []byte {
	t.Helper()
	files := map[string]string{}
	for _, program := range img.Programs {
		found := must.Get(exec.LookPath(program))
		files["/bin/"+program] = string(must.Get(os.ReadFile(found)))
		for _, library := range libraryPath.FindAllSubmatch(must.Get(exec.CommandContext(t.Context(), "ldd", found).Output()), -1) {
			files[string(library[1])] = string(must.Get(os.ReadFile(string(library[1]))))
		}
	}
	maps.Copy(files, img.Files)
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		must.Do(t, w.WriteHeader(&tar.Header{Name: strings.TrimPrefix(name, "/"), Size: int64(len(files[name])), Mode: 0o755}))
		must.Get(io.WriteString(w, files[name]))
	}
	must.Do(t, w.Close())
	return layer.Bytes()
}

// blobTable is a [registry.BlobHandler] with a blob for each digest.
type blobTable struct{ sync.Map }

type blob struct {
	size int64
	open func() (io.ReadCloser, error)
}

func (b *blobTable) addBytes(kind types.MediaType, content []byte) v1.Descriptor {
	digest, size, _ := v1.SHA256(bytes.NewReader(content)) // the reader cannot fail
	b.Store(digest, blob{size, func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }})
	return v1.Descriptor{MediaType: kind, Digest: digest, Size: size}
}

func (b *blobTable) Stat(_ context.Context, _ string, digest v1.Hash) (int64, error) {
	found, ok := b.Load(digest)
	if !ok {
		return 0, os.ErrNotExist
	}
	return found.(blob).size, nil
}

func (b *blobTable) Get(_ context.Context, _ string, digest v1.Hash) (io.ReadCloser, error) {
	found, ok := b.Load(digest)
	if !ok {
		return nil, os.ErrNotExist
	}
	return found.(blob).open()
}
