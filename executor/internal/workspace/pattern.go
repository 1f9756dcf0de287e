//go:build linux

package workspace

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// patterns are valid, and in the syntax of doublestar.
type patterns []string

func compile(texts []string) (patterns, error) {
	var all patterns
	for _, text := range texts {
		if _, err := path.Match(text, ""); err != nil {
			return nil, fmt.Errorf("pattern %.200q: %w", text, err)
		}
		all = append(all, escapeExtensions(text))
	}
	return all, nil
}

// escapeExtensions makes {a,b} and [!a] as literal as they are to [path.Match].
func escapeExtensions(pattern string) string {
	var out strings.Builder
	escaped := false
	for _, c := range []byte(pattern) {
		if !escaped && (c == '{' || c == '}' || c == '!') {
			out.WriteByte('\\')
		}
		out.WriteByte(c)
		escaped = !escaped && c == '\\'
	}
	return out.String()
}

func (p patterns) match(name string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) })
}

// reach reports whether something inside a folder could match.
func (p patterns) reach(folder string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool {
		for name := range strings.SplitSeq(folder, "/") {
			first, rest, more := strings.Cut(pattern, "/")
			matched, err := doublestar.Match(first, name)
			if first == "**" || err != nil { // the latter if the slash was in brackets
				return true
			}
			if !matched || !more {
				return false
			}
			pattern = rest
		}
		return true
	})
}
