package console

import (
	"cmp"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// workspaceView is the files that a held job would start from.
type workspaceView struct {
	Snapshot    string // which an approval from the page is bound to
	Entries     []entryView
	EntriesLeft int
	ArchiveURL  string
}

type entryView struct {
	api.Entry
	URL string // of a file
}

func (v *visit) workspace(session string) (*workspaceView, error) {
	workspace, err := v.Service.Workspace(v.Context(), v.caller, session, "")
	if err != nil {
		return nil, err
	}
	// The links name the snapshot, or the files could be others just while they are read.
	folder, query := sessionURL(session), "?snapshot="+workspace.Snapshot
	view := &workspaceView{Snapshot: cmp.Or(workspace.Snapshot, audit.NoSnapshot), ArchiveURL: folder + "/archive" + query}
	for _, entry := range workspace.Entries {
		switch {
		case entry.Type == api.FolderEntry:
		case len(view.Entries) == maxFiles:
			view.EntriesLeft++
		case entry.Type == api.FileEntry:
			view.Entries = append(view.Entries, entryView{entry, folder + "/files/" + escapePath(entry.Path) + query})
		default:
			view.Entries = append(view.Entries, entryView{Entry: entry})
		}
	}
	return view, nil
}

func (v *visit) workspaceFile(name string) error {
	file, err := v.Service.File(v.Context(), v.caller, v.id(), v.URL.Query().Get("snapshot"), name)
	if err != nil {
		return err
	}
	return v.download(v.spool.WorkspaceFile(v.Context(), file))
}

func (v *visit) workspaceArchive() error {
	archive, err := v.Service.Archive(v.Context(), v.caller, v.id(), v.URL.Query().Get("snapshot"), "")
	if err != nil {
		return err
	}
	return v.download(v.spool.Archive(archive))
}
