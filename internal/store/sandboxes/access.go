package sandboxes

import (
	"io/fs"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// The streams that reach into a sandbox. Each takes an [Access], and starts with one value from
// the worker. A comment names that value, and what follows it.
const (
	ListVerb    = "list"    // []jobs.Entry
	ReadVerb    = "read"    // jobs.Entry; then the content
	WriteVerb   = "write"   // nil; then the content from the dispatcher, and a jobs.Entry
	MkdirVerb   = "mkdir"   // jobs.Entry
	RenameVerb  = "rename"  // jobs.Entry
	RemoveVerb  = "remove"  // nil
	WatchVerb   = "watch"   // the watch's id
	ChangesVerb = "changes" // api.FileChanges
	UnwatchVerb = "unwatch" // nil
	DialVerb    = "dial"    // nil; then the connection
)

// Access asks for one of a sandbox's files, watches or ports.
type Access struct {
	Key   Key
	Actor string

	User      string        `cbor:",omitempty"`
	Unchecked bool          `cbor:",omitempty"`
	Path      string        `cbor:",omitempty"`
	To        string        `cbor:",omitempty"`
	Mode      fs.FileMode   `cbor:",omitempty"`
	Depth     int           `cbor:",omitempty"`
	Recursive bool          `cbor:",omitempty"`
	Watch     string        `cbor:",omitempty"`
	Wait      time.Duration `cbor:",omitempty"`
	Port      int           `cbor:",omitempty"`
}

// The streams that reach a running job. Each takes a [Control].
const (
	InputVerb  = "input"  // nil; then the input from the dispatcher, and nil
	TypedVerb  = "typed"  // Typed
	SignalVerb = "signal" // nil
	ResizeVerb = "resize" // nil
)

// Control asks something of a job's program.
type Control struct {
	Tenant, Job string

	// After, if set, is how many bytes of input the program must have had so far.
	After    *int64        `cbor:",omitempty"`
	Close    bool          `cbor:",omitempty"`
	Signal   string        `cbor:",omitempty"`
	Terminal jobs.Terminal `cbor:",omitempty"`
}

// MaxTyped is how much of a job's input its worker keeps, for a guard to read as a whole.
const MaxTyped = 1 << 20

// Typed is the input that a program has had so far.
type Typed struct {
	Size     int64
	Content  []byte // nil once Size is over MaxTyped
	Terminal bool
}

// The kinds of refusal that those streams have. The first five are about a path, and their
// message is the system's own.
const (
	NoSuchFile relay.Kind = "no such file"
	FileExists relay.Kind = "file exists"
	Denied     relay.Kind = "denied"
	DiskFull   relay.Kind = "disk full"
	BadPath    relay.Kind = "bad path"

	NoSuchUser  relay.Kind = "no such user"
	NoSuchWatch relay.Kind = "no such watch"
	TooMany     relay.Kind = "too many"
	WrongState  relay.Kind = "wrong state" // of a program, a watch or a port
	NotRunning  relay.Kind = "not running" // the job's program has yet to start, or has ended
	Overtaken   relay.Kind = "overtaken"   // Control.After no longer holds
)
