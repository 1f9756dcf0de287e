package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"sync/atomic"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// SandboxFiles is the file system of a live sandbox, as one of its users sees it. A relative
// path starts in /workspace. Each call wakes a sandbox that is paused. The names that it
// returns are the sandbox's choice. Its errors match [fs.ErrNotExist], [fs.ErrExist] and
// [fs.ErrPermission] when they are about the path.
type SandboxFiles struct {
	client        *Client
	sandbox, user string
}

// SandboxFiles returns the files of a sandbox. An empty user is [jobs.DefaultUser].
func (c *Client) SandboxFiles(id, user string) SandboxFiles {
	return SandboxFiles{client: c, sandbox: id, user: user}
}

// Open returns a file's content, which the caller closes. Only ctx bounds the reading.
func (f SandboxFiles) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	route, err := f.route("files", name, url.Values{})
	if err != nil {
		return nil, err
	}
	return f.client.open(ctx, route)
}

// Put writes a file, and the folders that lead to it. A mode of zero is the server's choice.
// It is repeated only if content can be read again, as a regular [*os.File] or a
// [*bytes.Reader] can. Only ctx bounds the sending.
func (f SandboxFiles) Put(ctx context.Context, name string, content io.Reader, mode fs.FileMode) error {
	query := url.Values{}
	if mode != 0 {
		query.Set("mode", fmt.Sprintf("%04o", uint32(mode.Perm())))
	}
	route, err := f.route("files", name, query)
	if err != nil {
		return err
	}
	put := func(content io.Reader) error {
		source := &failureReader{Reader: content}
		response, err := f.client.send(ctx, ctx, request{method: http.MethodPut, path: route, stream: source, mediaType: octetStream})
		if failure := source.failure.Load(); failure != nil {
			return fmt.Errorf("read the content of %s: %w", name, *failure)
		}
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	again := rereadable(content)
	if again == nil {
		return put(content)
	}
	_, err = retry(ctx, f.client, func() (struct{}, error) { return struct{}{}, put(again()) })
	return err
}

// Remove removes a file, a link or a whole folder, if it is there.
func (f SandboxFiles) Remove(ctx context.Context, name string) error {
	route, err := f.route("files", name, url.Values{})
	if err != nil {
		return err
	}
	_, err = f.client.fetchBytes(ctx, request{method: http.MethodDelete, path: route, timeout: sandboxTimeout})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Mkdir makes a folder and those that lead to it, unless it is there.
func (f SandboxFiles) Mkdir(ctx context.Context, name string) error {
	r, err := f.putEntry(name, api.NewEntry{Type: jobs.FolderEntry})
	if err != nil {
		return err
	}
	_, err = f.client.fetchBytes(ctx, r)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if entry, statErr := f.Stat(ctx, name); statErr == nil && entry.Type == jobs.FolderEntry {
		return nil
	}
	return err
}

// Rename moves a file, a link or a folder. It is never repeated.
func (f SandboxFiles) Rename(ctx context.Context, from, to string) error {
	if from == "" {
		return jobs.Invalid("from", "is empty")
	}
	r, err := f.putEntry(to, api.NewEntry{From: absolute(from)})
	if err != nil {
		return err
	}
	_, err = f.client.try(ctx, r)
	return err
}

func (f SandboxFiles) putEntry(name string, entry api.NewEntry) (request, error) {
	route, err := f.route("entries", name, url.Values{})
	if err != nil {
		return request{}, err
	}
	body, err := marshalRequest(entry)
	return request{method: http.MethodPut, path: route, body: body, timeout: sandboxTimeout}, err
}

// Stat describes a file, a folder or a link.
func (f SandboxFiles) Stat(ctx context.Context, name string) (*jobs.Entry, error) {
	entries, err := f.List(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	if len(entries) != 1 {
		return nil, f.client.protocolError(fmt.Errorf("it has %d entries for the one path %q", len(entries), name))
	}
	return &entries[0], nil
}

// List returns what is in a folder, down to a depth of at least 1.
func (f SandboxFiles) List(ctx context.Context, name string, depth int) ([]jobs.Entry, error) {
	route, err := f.route("entries", name, url.Values{"depth": {strconv.Itoa(depth)}})
	if err != nil {
		return nil, err
	}
	list, err := fetch[api.Entries](ctx, f.client, request{method: http.MethodGet, path: route, timeout: sandboxTimeout})
	if err != nil {
		return nil, err
	}
	return list.Entries, nil
}

func (f SandboxFiles) route(collection, name string, query url.Values) (string, error) {
	sandbox, err := pathOf("sandboxes", f.sandbox)
	if err != nil {
		return "", err
	}
	if name == "" {
		return "", jobs.Invalid("path", "is empty")
	}
	if f.user != "" {
		query.Set("user", f.user)
	}
	route := url.URL{Path: absolute(name), RawQuery: query.Encode()}
	return sandbox + "/" + collection + route.RequestURI(), nil
}

func absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(jobs.Workspace, name)
}

// rereadable returns a function that gives independent readers of what is left of content,
// or nil if content can be read only once.
func rereadable(content io.Reader) func() io.Reader {
	file, ok := content.(interface {
		io.ReaderAt
		io.Seeker
	})
	if !ok {
		return nil
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil { // a pipe or a terminal
		return nil
	}
	return func() io.Reader { return io.NewSectionReader(file, start, math.MaxInt64-start) }
}

// failureReader remembers why a read failed, which net/http reports as if the connection had.
type failureReader struct {
	io.Reader
	failure atomic.Pointer[error]
}

func (r *failureReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.failure.Store(&err)
	}
	return n, err
}
