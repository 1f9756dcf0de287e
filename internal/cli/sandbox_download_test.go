package cli

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// listedFolders is a sandbox that lists whatever it likes, and whose files hold their names.
type listedFolders map[string][]jobs.Entry

func (listedFolders) Stat(context.Context, string) (*jobs.Entry, error) {
	return &jobs.Entry{Type: jobs.FolderEntry}, nil
}

func (l listedFolders) List(_ context.Context, name string, _ int) ([]jobs.Entry, error) {
	return l[filepath.Base(name)], nil
}

func (listedFolders) Open(_ context.Context, name string) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(name)), nil
}

func fileEntry(path string) jobs.Entry {
	return jobs.Entry{Path: path, Type: jobs.FileEntry, Mode: "4755"}
}
func folderEntry(path string) jobs.Entry { return jobs.Entry{Path: path, Type: jobs.FolderEntry} }
func linkEntry(path, target string) jobs.Entry {
	return jobs.Entry{Path: path, Type: jobs.LinkEntry, Target: target}
}

// downloadInto copies the folder "top" into parent, and returns all that parent then holds.
func downloadInto(t *testing.T, parent string, folders listedFolders, options copyOptions) (paths []string, err error) {
	t.Helper()
	d := download{files: folders, options: options, msg: newMessenger(t.Output())}
	err = d.run(t.Context(), "top", parent)
	must.Do(t, fs.WalkDir(os.DirFS(parent), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && must.Get(entry.Info()).Mode()&fs.ModeSetuid != 0 {
			t.Errorf("%s is setuid", path)
		}
		paths = append(paths, path)
		return err
	}))
	return paths[1:], err
}

func TestADownloadStaysInItsFolder(t *testing.T) {
	for name, c := range map[string]struct {
		top   []jobs.Entry
		want  []string
		fails string
	}{
		"a path that leads out": {top: []jobs.Entry{fileEntry("/top/../../x")}, want: []string{"top", "top/x"}},
		"the parent":            {top: []jobs.Entry{folderEntry("/top/..")}, want: []string{"top"}, fails: "no name of a file"},
		"the root":              {top: []jobs.Entry{fileEntry("/")}, want: []string{"top"}, fails: "no name of a file"},
		"a pipe":                {top: []jobs.Entry{{Path: "p", Type: jobs.OtherEntry}}, want: []string{"top"}},
		"links": {
			top: []jobs.Entry{
				fileEntry("f"), linkEntry("in", "f"), linkEntry("absolute", "/etc/passwd"), linkEntry("up", ".."),
				linkEntry("round", "here/.."), linkEntry("here", "."), linkEntry("loop", "loop"),
			},
			want: []string{"top", "top/f", "top/here", "top/in"},
		},
		"a link and a folder of one name": {
			top:  []jobs.Entry{linkEntry("bad", ".."), linkEntry("sub", ".."), folderEntry("sub")},
			want: []string{"top", "top/sub", "top/sub/x"}, fails: "exists",
		},
		"too much": {top: []jobs.Entry{fileEntry(strings.Repeat("n", 101))}, want: []string{"top"}, fails: "--max-size"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := downloadInto(t, t.TempDir(), listedFolders{"top": c.top, "sub": {fileEntry("x")}}, copyOptions{maxBytes: 100})
			if !slices.Equal(got, c.want) || (err == nil) != (c.fails == "") || err != nil && !strings.Contains(err.Error(), c.fails) {
				t.Errorf("got %q and %v, want %q and %q", got, err, c.want, c.fails)
			}
		})
	}
}

func TestADownloadEndsInAnEndlessFolder(t *testing.T) {
	_, err := downloadInto(t, t.TempDir(), listedFolders{"top": {folderEntry("top")}}, copyOptions{})
	if err == nil || !strings.Contains(err.Error(), "folders deep") {
		t.Errorf("got %v", err)
	}
}

func TestADownloadReplacesOnlyWithForceAndNeverThroughALink(t *testing.T) {
	parent, folders := t.TempDir(), listedFolders{"top": {fileEntry("f")}}
	outside, link := filepath.Join(parent, "outside"), filepath.Join(parent, "top", "f")
	must.Do(t, os.WriteFile(outside, []byte("mine"), 0o600), os.Mkdir(filepath.Dir(link), 0o700), os.Symlink(outside, link))
	if _, err := downloadInto(t, parent, folders, copyOptions{maxBytes: 100}); err == nil || !strings.Contains(err.Error(), "--force") {
		t.Errorf("without --force: %v", err)
	}
	must.Get(downloadInto(t, parent, folders, copyOptions{maxBytes: 100, force: true}))
	if got := string(must.Get(os.ReadFile(outside))) + " " + string(must.Get(os.ReadFile(link))); got != "mine top/f" {
		t.Errorf("the files hold %q", got)
	}
}
