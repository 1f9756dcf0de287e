package wire

import (
	"io/fs"
	"slices"
	"strings"
)

// Entry is a file, a folder or a link. Its content follows as Data frames.
type Entry struct {
	Path    string
	Mode    fs.FileMode
	Size    int64
	ModTime *int64 `json:",omitempty"` // in nanoseconds since 1970
	Inode   uint32 `json:",omitempty"` // the same for hard links to one file
}

// Get asks for part of a folder. Its fields are those of executor.Selection.
type Get struct {
	Folder               string
	Patterns             []string
	Tree                 bool
	MaxBytes             int64
	MaxFiles, MaxOmitted int
}

// Admit reports whether a walk could come to an entry after the last, and takes it off the bounds.
// In a walk's order, whatever lies under a path comes straight after it.
func (g *Get) Admit(entry, last Entry) bool {
	if g.MaxFiles <= 0 || entry.Size < 0 || entry.Size > g.MaxBytes || !g.selects(entry) || !IsPath(entry.Path) || entry.Path == "." {
		return false
	}
	g.MaxFiles--
	g.MaxBytes -= entry.Size
	return last.Path == "" || slices.Compare(strings.Split(last.Path, "/"), strings.Split(entry.Path, "/")) < 0 &&
		(last.Mode.IsDir() || !strings.HasPrefix(entry.Path, last.Path+"/"))
}

func (g *Get) selects(entry Entry) bool {
	const longestTarget = 4095
	switch entry.Mode &^ fs.ModePerm {
	case 0:
		return true
	case fs.ModeDir:
		return g.Tree && entry.Size == 0
	case fs.ModeSymlink:
		return g.Tree && entry.Size > 0 && entry.Size <= longestTarget
	default:
		return false
	}
}

// IsPath reports whether a walk could give a path.
func IsPath(name string) bool {
	return len(name) <= MaxPath && fs.ValidPath(name) && !strings.ContainsRune(name, 0)
}

// Omission is something that a Get matched and does not return.
type Omission struct {
	Path   string
	Size   int64
	Reason string
}

// How the reasons of omissions start, where the worker tells them apart.
const (
	TooLarge    = "it is larger than"
	TooMany     = "there are too many files"
	NotSearched = "the folder was not searched"
	Special     = "it is a pipe, a socket or a device"
)
