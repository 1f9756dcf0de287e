package cli

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// defaultOutDir is not the current folder, where a file of the program's choosing,
	// such as conftest.py, could come to be run outside the sandbox.
	defaultOutDir = "mayfly-out"
	// maxNameAttempts bounds the search for a name that is free.
	maxNameAttempts = 1000
)

// saveFiles writes a result's files under dir, and says where each went and which were
// left out. A file that cannot be saved does not keep the others from it.
func saveFiles(ctx context.Context, conn connection, result *jobs.Result, dir string, sayf func(string, ...any)) error {
	for _, omitted := range result.FilesOmitted {
		sayf("left out %s: %s", omitted.Path, omitted.Reason)
	}
	if len(result.Files) == 0 {
		return nil
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return fmt.Errorf("--out-dir: %w", err)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return fmt.Errorf("--out-dir: %w", err)
	}
	defer root.Close()
	failed := 0
	for _, file := range result.Files {
		wanted, name := filepath.FromSlash(file.Path), ""
		content, err := conn.File(ctx, result.ID, file)
		if err == nil {
			name, err = saveNew(root, wanted, content)
		}
		switch {
		case err != nil:
			failed++
			sayf("cannot save %s: %v", file.Path, err)
		case name != wanted:
			sayf("saved %s, since %s exists", filepath.Join(dir, name), filepath.Join(dir, wanted))
		default:
			sayf("saved %s", filepath.Join(dir, name))
		}
	}
	if failed > 0 {
		return fmt.Errorf("%s of job %s could not be saved", count(failed, "file"), result.ID)
	}
	return nil
}

// displayFiles makes a file of each image that a cell showed.
func displayFiles(displays []jobs.Display) []jobs.ResultFile {
	var files []jobs.ResultFile
	for i, display := range displays {
		for _, kind := range []string{"png", "jpeg", "gif"} {
			content, err := base64.StdEncoding.DecodeString(display["image/"+kind])
			if err == nil && len(content) > 0 {
				files = append(files, jobs.ResultFile{Path: fmt.Sprintf("display-%d.%s", i+1, kind), ContentBase64: content})
				break
			}
		}
	}
	return files
}

// saveNew returns the name under which root now has content: the wanted one, or
// if another file has that, one like plot.2.png. It changes nothing that exists.
func saveNew(root *os.Root, wanted string, content []byte) (string, error) {
	if err := root.MkdirAll(filepath.Dir(wanted), 0o750); err != nil {
		return "", err
	}
	extension := filepath.Ext(strings.TrimLeft(filepath.Base(wanted), "."))
	for n, name := 1, wanted; n <= maxNameAttempts; n++ {
		if n > 1 {
			name = fmt.Sprintf("%s.%d%s", strings.TrimSuffix(wanted, extension), n, extension)
		}
		file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		switch {
		case errors.Is(err, fs.ErrExist) && hasContent(root, name, content):
			return name, nil
		case errors.Is(err, fs.ErrExist):
			continue
		case err != nil:
			return "", err
		}
		_, err = file.Write(content)
		if err = errors.Join(err, file.Close()); err != nil {
			return "", errors.Join(err, root.Remove(name))
		}
		return name, nil
	}
	return "", fmt.Errorf("%d files have its name already", maxNameAttempts)
}

// hasContent reports whether name is a regular file with this content.
func hasContent(root *os.Root, name string, content []byte) bool {
	if info, err := root.Lstat(name); err != nil || !info.Mode().IsRegular() || info.Size() != int64(len(content)) {
		return false
	}
	existing, err := root.ReadFile(name)
	return err == nil && bytes.Equal(existing, content)
}
