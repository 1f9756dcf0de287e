package api

import "github.com/mayfly-fleet/mayfly/jobs"

// Entries is some of a live sandbox's files.
type Entries struct {
	Entries []jobs.Entry `json:"entries"`
}

// Signal is for a running job's program.
type Signal struct {
	Signal string `json:"signal" doc:"Such as SIGINT."`
}

// NewEntry makes a folder in a live sandbox, or moves something there. It has one field.
type NewEntry struct {
	Type jobs.EntryType `json:"type,omitempty" enum:"dir" doc:"Makes a folder, with its parents."`
	From string         `json:"from,omitempty" doc:"The absolute path of what is to be moved."`
}

// NewWatch asks to be told of changes to a folder in a live sandbox.
type NewWatch struct {
	Path      string `json:"path" doc:"Absolute."`
	Recursive bool   `json:"recursive,omitzero" required:"false"`
}

// Watch collects the changes to a folder.
type Watch struct {
	ID string `json:"id"`
}

// FileChanges is what a watch has seen since it was last asked.
type FileChanges struct {
	Folder  string            `json:"folder" doc:"The one that is watched."`
	Changes []jobs.FileChange `json:"changes"`
}

// Ports says how to reach the ports of a live sandbox.
type Ports struct {
	Token  string `json:"token" doc:"Send as E2B-Traffic-Access-Token. It opens this sandbox's ports, and neither its jobs nor its files."`
	Domain string `json:"domain" doc:"A port's host is PORT-ID.DOMAIN, where ID is the sandbox's."`
}
