package livewire

import (
	"io/fs"
	"strconv"
	"syscall"
	"time"

	"github.com/mayfly-fleet/mayfly/executor/activity"
	"github.com/mayfly-fleet/mayfly/executor/internal/tunnel"
	"github.com/mayfly-fleet/mayfly/executor/internal/wire"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// AptConfig makes apt trust the proxy's certificates, for which it has no variable.
const AptConfig = tunnel.TrustDir + "/apt.conf"

// MaxEntries bounds a listing, and MaxListBytes its paths and targets together.
const (
	MaxEntries   = 20_000
	MaxListBytes = 4 << 20
)

// Step numbers the steps of a sandbox from one, across restores.
type Step uint32

// Folder holds a step's own files. It is removed once the step's last process has ended.
func (s Step) Folder() string { return tunnel.TrustDir + "/" + strconv.FormatUint(uint64(s), 10) }

// Label is what a kernel that records knows the step's processes by.
func (s Step) Label() activity.Label { return activity.MinLabel + activity.Label(s) }

// Address is the one on the loopback at which the step finds its proxy.
func (s Step) Address() [4]byte { return [4]byte{127, 1 + byte(s>>16%254), byte(s >> 8), byte(s)} }

// Done is the answer that says nothing more.
type Done struct{}

// Failure says that a call could not be done.
type Failure struct {
	Message     string
	Errno       syscall.Errno `json:",omitempty"` // Linux's
	UnknownUser bool          `json:",omitempty"`
}

func (f *Failure) Error() string { return f.Message }

// Setup is the first request of a session.
type Setup struct {
	Hostname string
}

// Ready answers [Setup].
type Ready struct {
	Version  int
	LastStep Step
	Proxied  bool // it has certificates, which may be another worker's
}

// Begin starts a step, and writes its files. Their content follows in order.
type Begin struct {
	Step  Step
	User  string
	Cwd   string
	Files []File
	// Leftovers are paths that may come to exist, and are removed with the step's folder.
	Leftovers []string
	// Mirror fills the step's folder with links to what Cwd holds, but for the names in Unmirrored.
	Mirror     bool
	Unmirrored []string
}

// File is one that a step begins with.
type File struct {
	Path string
	Size int64
	Mode fs.FileMode `json:",omitempty"`
	// Temporary makes it a new file whatever the user may write, and one of the leftovers.
	Temporary bool
}

// Run starts a program in a step, which runs one at a time.
type Run struct {
	Step Step
	Args []string
	Dir  string
	// Env is all of the environment, but for what the user's account supplies.
	Env map[string]string
	// SearchPath is where Args[0] is looked up.
	SearchPath  string
	StackBytes  int64
	OutputBytes int64 // of each stream; the agent sends one byte more, if there is one
	// Interactive keeps standard input open if the stream breaks.
	Interactive bool
	Terminal    *jobs.Terminal
	// ReportEvery is the time between two Usage messages, or zero for none.
	ReportEvery time.Duration
	Cell        *Cell `json:",omitempty"`
}

// Usage is what a program and all that it started have taken.
type Usage struct {
	CPU time.Duration
}

// Exit says that a program's main process has ended, and that its output has been sent.
type Exit struct {
	Usage
	Code       int
	Signal     string
	PeakMemory int64    // of the largest process that was waited for
	Cell       CellExit `json:",omitzero"`
}

// Control does one thing to a step.
type Control struct {
	Step   Step
	Signal string         `json:",omitempty"` // for its program's process group
	Resize *jobs.Terminal `json:",omitempty"`
	// Kill ends all its processes, and is answered once they are gone.
	Kill bool `json:",omitempty"`
}

// Collect asks for files under a folder, as a step's user can read them.
type Collect struct {
	Step Step
	Root string
	Want wire.Get
}

// FileRequest is that of every call on files.
type FileRequest struct {
	User string
	Path string
	// Unchecked passes over the permissions of files. What is made is still the user's.
	Unchecked bool `json:",omitempty"`
	// Each of these is for one verb.
	To        string      `json:",omitempty"`
	Target    string      `json:",omitempty"`
	Mode      fs.FileMode `json:",omitempty"`
	Depth     int         `json:",omitempty"`
	Recursive bool        `json:",omitempty"`
}
