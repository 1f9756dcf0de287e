// Package control is what the gvisor backend and mayfly-gvisor agree on for a live kernel.
// It is private to one build.
package control

// The subcommands of mayfly-gvisor.
const (
	// LiveCommand runs a live kernel from the bundle in the current folder. runsc's flags follow it.
	LiveCommand = "live"
	// DescribeCommand prints a [Runtime].
	DescribeCommand = "describe"
)

// The descriptors that [LiveCommand] inherits, beside the guest's pipe.
const (
	// SocketFD is a packet socket, on which each [Request] gets one [Reply]. The first reply
	// answers none, and says that the kernel runs.
	SocketFD = 16 + iota
	// DiskFD is an empty file with no name, for the content of the files that are written.
	DiskFD
	// ProgramFD is the guest's program, which the kernel finds at [GuestPath].
	ProgramFD
	// StateFD is the first of [StateFiles], if the kernel is restored.
	StateFD
)

const (
	// ConfigFile is the [Config] in the bundle.
	ConfigFile = "live.json"
	// GuestPath is in no listing of the root.
	GuestPath = "/.mayfly-guest"
	// StatAttribute is the extended attribute in which a file of a root has the owner and
	// the permissions that its image gave it, in [StatFormat]. One without it is root's.
	StatAttribute = "user.mayfly.stat"
	// StatFormat has a user, a group and permissions.
	StatFormat = "%d:%d:%o"
	// MaxPacket bounds a request or a reply.
	MaxPacket = 4096
)

// StateFiles names the files of a checkpoint that only the same gVisor can read, in the
// order in which they are passed.
func StateFiles() []string { return []string{"kernel.img", "pages_meta.img", "pages.img"} }

// Config is the limits that a kernel holds its programs to.
type Config struct {
	MemoryBytes, DiskBytes int64
	Pids                   int
	Restore                bool
}

// Runtime is what decides whether a checkpoint can be restored.
type Runtime struct {
	GVisor      string   `json:"gvisor"`
	Arch        string   `json:"arch"`
	CPUFeatures []string `json:"cpu_features"`
}

// Op is what a kernel is asked to do.
type Op string

// Freeze and Thaw may be repeated.
const (
	Status Op = "status"
	Freeze Op = "freeze"
	Thaw   Op = "thaw"
	// Save freezes the kernel and writes a checkpoint. It comes with descriptors: those of
	// [StateFiles], and then one for the archive of files.
	Save Op = "save"
)

// Request is one packet to a kernel.
type Request struct {
	Seq uint64
	Op  Op
}

// Reply is one packet from a kernel.
type Reply struct {
	Seq         uint64
	Error       string
	MemoryKills int
}
