package livewire

import "github.com/mayfly-fleet/mayfly/executor/internal/wire"

// These verbs keep /workspace in step with a session's files.
//
//	verb      worker                                 agent
//	mark      a new mark, or null                    the last mark, which says whose files it has
//	restore   Restore, (File, raw content)*, Done    Done
//	save      Save                                   (File, raw content | Omitted)*, Done
const (
	VerbMark    = "mark"
	VerbRestore = "restore"
	VerbSave    = "save"
)

// Restore changes /workspace. The entries that follow it replace what is in their way.
type Restore struct {
	User    string // who is to own them
	Empty   bool   // remove everything first
	Removed []string
}

// Save asks for the tree under /workspace, as root can read it.
type Save struct {
	Want wire.Get
}
