package snapshot

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

// tree is entries by path, while they are being changed. Every entry's parent is a folder.
type tree map[string]Entry

func treeOf(entries []Entry) tree {
	t := make(tree, len(entries))
	for _, entry := range entries {
		t.put(entry)
	}
	return t
}

func (t tree) entries() []Entry {
	return slices.SortedFunc(maps.Values(t), func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
}

// put adds an entry in place of whatever is in its way.
func (t tree) put(entry Entry) {
	if parent := path.Dir(entry.Path); parent != "." && !t[parent].Mode.IsDir() {
		t.put(Entry{Path: parent, Mode: fs.ModeDir | 0o755})
	}
	if !entry.Mode.IsDir() {
		t.remove(entry.Path)
	}
	t[entry.Path] = entry
}

// remove takes out an entry and all that is under it.
func (t tree) remove(at string) {
	if t[at].Mode.IsDir() {
		inside := at + "/"
		maps.DeleteFunc(t, func(other string, _ Entry) bool { return strings.HasPrefix(other, inside) })
	}
	delete(t, at)
}

// merge returns what a job left, with the changes laid over it that took the session from
// base to current while the job ran. It also returns the paths of the job's own changes
// that this undoes.
func merge(base, left, current []Entry) (merged []Entry, undone []string) {
	was, is, t := treeOf(base), treeOf(current), treeOf(left)
	for _, entry := range base {
		if _, still := is[entry.Path]; !still {
			t.remove(entry.Path)
		}
	}
	for _, entry := range current {
		if !entry.same(was[entry.Path]) && (!entry.Mode.IsDir() || !t[entry.Path].Mode.IsDir()) {
			t.put(entry)
		}
	}
	for _, entry := range left {
		if !entry.same(was[entry.Path]) && !entry.same(t[entry.Path]) {
			undone = append(undone, entry.Path)
		}
	}
	return t.entries(), undone
}
