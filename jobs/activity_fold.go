package jobs

import (
	"regexp"
	"strings"
)

// Files that are folded are known by their true names. To put a secret under such a name, a
// program has to read, rename or link it, and that is recorded.
var (
	// toolchainFolder holds nothing but a compiler's files, or translations and time zones.
	toolchainFolder = regexp.MustCompile(`^(/usr/(local/)?include|/usr/local/go|/opt/mayfly|/usr/lib/(gcc|locale)|/usr/share/(locale|zoneinfo))/`)
	// libraryFolder holds installed code, and may hold more.
	libraryFolder = regexp.MustCompile(`^((/usr|/usr/local|/opt/[^/]+)?/lib(64|exec)?|.*?/lib/(python3[^/]*|node_modules))/`)
	libraryFile   = regexp.MustCompile(`(/|/package\.json|/gconv-modules[^/]*|\.(pyc?|pth|so(\.\d+)*|[acho]|[cm]?js|node|rb|pm|jar|rlib|rmeta))$`)
)

// FoldedInto returns the folder whose one entry stands for a read of a path, or "" if such a
// read has an entry of its own.
func FoldedInto(path string) string {
	folder := toolchainFolder.FindString(path)
	if folder == "" && libraryFile.MatchString(path) {
		folder = libraryFolder.FindString(path)
	}
	if folder == "" || strings.Contains(path[len(folder)-1:], "/.") {
		return ""
	}
	return folder
}

// Fold returns the entry as a record holds it, or false if it says nothing about a program.
func (a Activity) Fold() (Activity, bool) {
	switch {
	case a.Via != "":
	case a.Kind == Read && IsStartupFile(a.Target), a.Kind == Write && a.Target == "/dev/null":
		return a, false
	case a.Kind == Connect && a.Error == "ENOENT" && strings.HasSuffix(a.Target, "/run/nscd/socket"): // libc, before any lookup
		return a, false
	case a.Kind == Write && a.Error != "" && strings.Contains(a.Target, "/__pycache__/") && libraryFolder.MatchString(a.Target):
		return a, false
	case a.Kind == Read:
		if folder := FoldedInto(a.Target); folder != "" {
			return Activity{Kind: Read, Target: folder, Folded: true}, true
		}
	}
	return a, true
}

// IsStartupFile reports whether reads of a path are left out of a record, since nearly every
// program makes them.
func IsStartupFile(path string) bool {
	switch path {
	case "/etc/ld.so.cache", "/etc/localtime", "/etc/locale.alias", "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom":
		return true
	default:
		return false
	}
}
