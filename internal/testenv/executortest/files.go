package executortest

import (
	"context"
	"io"
	"io/fs"
	"slices"
	"testing"

	"github.com/mayfly-fleet/mayfly/executor"
)

// StreamedFiles returns all that a workspace gives, with the content.
func StreamedFiles(t testing.TB, w *executor.Workspace) (all []executor.File) {
	t.Helper()
	everything := func(string, fs.FileMode) bool { return true }
	err := w.Files.Read(t.Context(), everything, func(files []executor.File) (err error) {
		for _, file := range files {
			if file.Content, err = io.ReadAll(file.Reader); err != nil {
				return err
			}
			file.Reader, file.Size = nil, 0
			all = append(all, file)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// MemoryFiles is an [executor.SessionFiles] in memory.
type MemoryFiles struct {
	Given []executor.File // what each step starts from
	Saved []executor.File // what the program left, with the content
}

// Has implements [executor.SessionFiles].
func (m *MemoryFiles) Has(path string) bool {
	return slices.ContainsFunc(m.Given, func(file executor.File) bool { return file.Path == path })
}

// Read implements [executor.SessionFiles].
func (m *MemoryFiles) Read(_ context.Context, wanted func(string, fs.FileMode) bool, use func([]executor.File) error) error {
	return use(slices.DeleteFunc(slices.Clone(m.Given), func(file executor.File) bool { return !wanted(file.Path, file.Mode) }))
}

// Mark implements [executor.SessionFiles].
func (m *MemoryFiles) Mark(string) string { return "" }

// Since implements [executor.SessionFiles].
func (m *MemoryFiles) Since(context.Context, string) (executor.Changes, error) {
	changes := executor.Changes{Written: map[string]bool{}}
	for _, file := range m.Given {
		changes.Written[file.Path] = true
	}
	return changes, nil
}

// Save implements [executor.SessionFiles].
func (m *MemoryFiles) Save(file executor.File) (err error) {
	file.Content, err = io.ReadAll(file.Reader)
	file.Reader, file.Size = nil, 0
	m.Saved = append(m.Saved, file)
	return err
}
