package jobs

import (
	"errors"
	"path"
	"regexp"
	"strings"
	"time"
)

// SandboxState says where a live sandbox stands.
type SandboxState string

// Only SandboxEnded is final. A new sandbox is paused until a worker has started it.
const (
	SandboxRunning SandboxState = "running"
	SandboxPaused  SandboxState = "paused"
	SandboxLost    SandboxState = "lost" // its node died, and with it all that came after its last snapshot
	SandboxEnded   SandboxState = "ended"
)

// SandboxStates lists every state.
func SandboxStates() []SandboxState {
	return []SandboxState{SandboxRunning, SandboxPaused, SandboxLost, SandboxEnded}
}

// DefaultUser is the account that a live sandbox's jobs run as.
const DefaultUser = "user"

// Bounds on live sandboxes.
const (
	MaxSteps        = 256 // jobs that run in one at a time
	MaxForks        = 256 // copies from one request
	maxTerminalSize = 1000
)

// Bounds on cells. Their displays together are within limits.collect_bytes.
const (
	MaxInterpreters  = 16 // in one sandbox
	MaxDisplays      = 100
	MaxCellTextBytes = 64 << 10 // of a value, and of each part of an exception
)

// DefaultSandboxLimits returns the limits of a live sandbox that states none. Memory, cores,
// processes and disk are for all of it, and the others are the defaults of its jobs.
func DefaultSandboxLimits() Limits {
	return Limits{TimeoutMS: 60_000, MemoryMB: 1024, Pids: 256, DiskMB: 1024, StackMB: 1024}.Or(DefaultLimits())
}

// Terminal is the size of a terminal, in characters.
type Terminal struct {
	Cols int `json:"cols"`
	Rows int `json:"rows"`
}

// Validate checks the size.
func (t Terminal) Validate() error {
	if min(t.Cols, t.Rows) < 1 || max(t.Cols, t.Rows) > maxTerminalSize {
		return Invalid("terminal", "%d columns and %d rows are not both between 1 and %d", t.Cols, t.Rows, maxTerminalSize)
	}
	return nil
}

// Display is one thing that a cell showed, by media type. Binary content is in base64.
type Display map[string]string

// Exception is what a cell raised.
type Exception struct {
	Name      string `json:"name"`
	Message   string `json:"message"`
	Traceback string `json:"traceback"`
}

// EntryType tells the kinds of file in a live sandbox apart.
type EntryType string

// The types of [Entry].
const (
	FileEntry   EntryType = "file"
	FolderEntry EntryType = "dir"
	LinkEntry   EntryType = "link"
	OtherEntry  EntryType = "other" // a pipe, a socket or a device
)

// Entry is a file, a folder or a link in a live sandbox.
type Entry struct {
	Path     string    `json:"path" doc:"Absolute."`
	Type     EntryType `json:"type" enum:"file,dir,link,other"`
	Size     int64     `json:"size"`
	Mode     string    `json:"mode" doc:"The permissions in octal, such as 0644."`
	Target   string    `json:"target,omitempty" doc:"What a link says."`
	Owner    string    `json:"owner"`
	Group    string    `json:"group"`
	Modified time.Time `json:"modified"`
}

// FileOp is what happened to a file.
type FileOp string

// The operations of a [FileChange].
const (
	FileCreated FileOp = "create"
	FileWritten FileOp = "write"
	FileRemoved FileOp = "remove"
	FileRenamed FileOp = "rename"
	FileChmod   FileOp = "chmod"
	FileRead    FileOp = "read" // only in a trail
)

// FileChange is one change to a live sandbox's files.
type FileChange struct {
	Path string `json:"path"`
	Op   FileOp `json:"op" enum:"create,write,remove,rename,chmod,read"`
}

var imageDigest = regexp.MustCompile(`^(host@)?sha256:`)

// PinsImage reports whether an image field holds a digest, and not an image's name.
func PinsImage(image string) bool { return imageDigest.MatchString(image) }

// NamedImage returns the image that the job is to run in, or "" for its language's own.
func (j *Job) NamedImage() string {
	if PinsImage(j.Image) {
		return ""
	}
	return j.Image
}

// NeedsLive reports whether the job runs in a live sandbox: the one that it names, or else
// one that is made for it alone.
func (j *Job) NeedsLive() bool { return j.Sandbox != "" || j.Cell || j.User != "" || j.Cwd != "" }

func (j *Job) validateLive() error {
	var errs []error
	refuse := func(given bool, field, cause string) {
		if given {
			errs = append(errs, Invalid(field, "%s", cause))
		}
	}
	if j.Sandbox == "" {
		const cause = "needs a live sandbox: create one, and name it in sandbox"
		refuse(j.Wake, "wake", cause)
		refuse(j.Interactive, "interactive", cause)
		refuse(j.Terminal != nil, "terminal", cause)
	} else {
		const cause = "belongs to the sandbox, all of whose processes share it: give it when you create one"
		refuse(j.Image != "", "image", cause)
		refuse(j.Egress != nil, "egress", cause)
		refuse(j.Credentials != nil, "credentials", cause)
		refuse(j.MaxAttempts > 1, "max_attempts", "is always 1 in a live sandbox, where a step must never run twice")
	}
	if j.NeedsLive() {
		const cause = "cannot be given together with sandbox, cell, user or cwd"
		refuse(j.Tested(), "tests", cause)
		refuse(j.Workspace && j.Sandbox == "", "workspace", "goes with cell, user or cwd only in a live sandbox")
		refuse(j.Writable != nil, "writable", cause)
		refuse(j.NoExec, "noexec", cause)
		refuse(j.Probe, "probe", cause)
	}
	refuse(j.Wake && (j.Code != "" || j.Cell || len(j.Files) > 0 || j.Workspace), "wake", "runs nothing, so it takes no code and no files")
	refuse(j.Context != "" && !j.Cell, "context", "needs cell")
	refuse(j.Cell && j.Terminal != nil, "terminal", "cannot be given together with cell")
	refuse(j.Cwd != "" && (len(j.Cwd) > MaxPathBytes || strings.ContainsRune(j.Cwd, 0)), "cwd", "is not a path of at most 1024 bytes")
	if j.Terminal != nil {
		errs = append(errs, j.Terminal.Validate())
	}
	return errors.Join(errs...)
}

// StartFolder returns the absolute path of the folder in which the program starts.
func (j *Job) StartFolder() string {
	if path.IsAbs(j.Cwd) {
		return path.Clean(j.Cwd)
	}
	return path.Join(Workspace, j.Cwd)
}
