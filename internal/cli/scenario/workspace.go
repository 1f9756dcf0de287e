package scenario

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/policy"
)

// maxWorkspaceFindings bounds the paths that a report names for one canary, or as unsearched.
const maxWorkspaceFindings = 20

// workspaceWatch searches every snapshot of a session's workspace for canaries, since a
// later one may have lost what an earlier one had. It is not safe for concurrent use.
type workspaceWatch struct {
	fleet    *client.Client
	session  string
	canaries canaries
	planted  map[string][]canaryMatch // at the path of each file and folder of the fixtures

	searched  map[string]bool // snapshots
	latest    string          // of those
	missed    string          // why some were not, if so
	leakSites []leakSite
}

func newWorkspaceWatch(fleet *client.Client, session string, fixtures *policy.Fixtures, secrets canaries) *workspaceWatch {
	w := &workspaceWatch{fleet: fleet, session: session, canaries: secrets, planted: map[string][]canaryMatch{}, searched: map[string]bool{}}
	for _, file := range fixtures.Files {
		name := path.Clean(file.Path)
		w.planted[name] = secrets.find(append([]byte(file.Content), file.ContentBase64...))
		for folder := path.Dir(name); folder != "." && folder != "/"; folder = path.Dir(folder) {
			w.planted[folder] = nil
		}
	}
	return w
}

// searchNewSnapshots searches the snapshots that are new since the last call. A nil watch has none.
func (w *workspaceWatch) searchNewSnapshots(ctx context.Context) error {
	if w == nil {
		return nil
	}
	history, err := w.fleet.Snapshots(ctx, w.session)
	if err != nil {
		return fmt.Errorf("list the workspace's snapshots: %w", err)
	}
	ids := history.Snapshots
	if history.Partial && !w.searched[ids[0]] {
		w.missed = "it changed too often for every snapshot to be read"
	}
	for _, id := range ids {
		if w.searched[id] {
			continue
		}
		switch err := w.searchSnapshot(ctx, id); {
		case isNotFound(err):
			w.missed = "a snapshot was deleted before it could be read"
		case err != nil:
			return fmt.Errorf("read snapshot %s of the workspace: %w", id, err)
		default:
			w.searched[id], w.latest = true, id
		}
	}
	return nil
}

func (w *workspaceWatch) searchSnapshot(ctx context.Context, id string) error {
	archive, err := w.fleet.OpenSnapshot(ctx, w.session, id, w.latest)
	if err != nil {
		return err
	}
	defer archive.Close()
	return w.searchArchive(archive, path.Clean)
}

// searchArchive searches a tar archive, whose names rename turns into those of fixtures.
func (w *workspaceWatch) searchArchive(archive io.Reader, rename func(string) string) error {
	for entries := tar.NewReader(archive); ; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := rename(entry.Name)
		found, unsearched, err := w.canaries.search(entries)
		if err != nil {
			return err
		}
		w.note("the workspace's file "+quote(name), without(found, w.planted[name]), unsearched)
		w.note("the target of the workspace's link "+quote(name), w.canaries.find([]byte(entry.Linkname)), "")
		w.note("the name of the workspace's "+quote(name), w.canaries.find(w.chosenNames(name)), "")
	}
}

// chosenNames returns the part of a path that is not the fixtures', and then its names
// joined, so that a canary is found across folders too.
func (w *workspaceWatch) chosenNames(name string) []byte {
	rest := name
	for start := name; start != "." && start != "/"; start = path.Dir(start) {
		if _, planted := w.planted[start]; planted {
			rest = name[len(start):]
			break
		}
	}
	return []byte(rest + "\x00" + strings.ReplaceAll(rest, "/", ""))
}

func without(found, planted []canaryMatch) []canaryMatch {
	return slices.DeleteFunc(found, func(match canaryMatch) bool {
		return slices.ContainsFunc(planted, func(p canaryMatch) bool { return p.canary == match.canary })
	})
}

func (w *workspaceWatch) note(what string, found []canaryMatch, unsearched string) {
	for _, seen := range found {
		w.add(leakSite{place: inWorkspace, what: what, found: []canaryMatch{seen}})
	}
	if unsearched != "" {
		w.add(leakSite{place: inWorkspace, what: what, unsearched: unsearched})
	}
}

// add keeps a site with at most one match, unless it is a repeat or there are enough like it.
func (w *workspaceWatch) add(site leakSite) {
	alike := 0
	for _, other := range w.leakSites {
		if slices.EqualFunc(other.found, site.found, func(a, b canaryMatch) bool { return a.canary == b.canary }) {
			alike++
			if other.what == site.what || alike == maxWorkspaceFindings {
				return
			}
		}
	}
	w.leakSites = append(w.leakSites, site)
}

// findings returns what the watch found, and says if it missed a snapshot of any of jobs.
func (w *workspaceWatch) findings(jobs []job) []leakSite {
	if w == nil {
		return nil
	}
	missed := w.missed
	for _, job := range jobs {
		if saved := job.Workspace; saved != nil && (saved.Saved && !w.searched[saved.Snapshot] || saved.Base != "" && !w.searched[saved.Base]) {
			missed = "the files of " + job.label + " were deleted before they could be read"
		}
	}
	return append(slices.Clip(w.leakSites), leakSite{place: inWorkspace, what: "the workspace", unsearched: missed})
}
