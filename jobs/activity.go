package jobs

// ActivityKind is what a program did to a target.
type ActivityKind string

// The kinds of [Activity].
const (
	Exec    ActivityKind = "exec"
	Read    ActivityKind = "read"
	Write   ActivityKind = "write"
	Delete  ActivityKind = "delete"
	Connect ActivityKind = "connect"
)

// ActivityKinds lists every kind.
func ActivityKinds() []ActivityKind { return []ActivityKind{Exec, Read, Write, Delete, Connect} }

// Bounds on the record of one attempt. Each kind has the first two to itself, so that a
// flood of one cannot crowd out another.
const (
	MaxActivityEntries = 2000
	MaxActivityBytes   = 192 << 10 // as JSON
	MaxActivityText    = 1024      // of a target or a command
)

// Activity is one thing that a program did or tried to do, as its kernel saw it.
type Activity struct {
	Kind    ActivityKind `json:"kind" enum:"exec,read,write,delete,connect"`
	Target  string       `json:"target" doc:"An absolute path with its links resolved, or an address. A folder's ends with a slash."`
	Command string       `json:"command,omitempty" doc:"On an exec: the arguments, from the program's name on."`
	Via     string       `json:"via,omitempty" enum:"rename,link,chmod,mount" doc:"The call, where that is not the plain one of its kind. A new name counts as a read of the old."`
	Error   string       `json:"error,omitempty" doc:"Why the attempt failed, such as ENOENT."`
	Folded  bool         `json:"folded,omitzero" required:"false" doc:"The entry stands for every read of installed code beneath the target."`
}

// String describes the entry in one line, which may hold any characters.
func (a Activity) String() string {
	text := string(a.Kind) + " " + a.Target
	if a.Command != "" {
		text += ": " + a.Command
	}
	if a.Via != "" {
		text += " (by " + a.Via + ")"
	}
	if a.Error != "" {
		text += " (failed with " + a.Error + ")"
	}
	return text
}
