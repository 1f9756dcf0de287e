package wire

import (
	"time"
)

// Version changes with the protocol. Worker and guest must agree on it.
const Version = 8

// GuestThreads is how many threads the guest has on a kernel with cgroups. A
// pids limit of GuestThreads+n leaves the program exactly n. Serving an Exec may take more.
const GuestThreads = 16

// GuestMemoryMB is the guest's own share of such a sandbox's memory limit.
const GuestMemoryMB = 6

// What the guest of a proxied sandbox takes beside: threads, and memory for the windows
// and the trust file.
const (
	TunnelThreads = 2
	TunnelMemory  = 6 << 20
)

// Setup tells the guest how to confine itself and the programs that it runs.
type Setup struct {
	Version    int
	GuestUID   int
	ProgramUID int // also the group of both
	Workspace  string
	Env        map[string]string // the image's
	Filter     []byte            // seccomp program, as the kernel takes it
	Proxied    bool
	// NoExecFilter, if there is one, goes on top of Filter in programs.
	NoExecFilter []byte
	// Under gVisor the guest has TracerFilter in place of Filter, and programs have
	// TraceeFilter on top of that. The two together are Filter.
	TracerFilter, TraceeFilter []byte
	// Sealed says that the workspace is GuestUID's, and programs can only read it.
	Sealed    bool
	Memory    int64 // bytes
	MilliCPUs int64
	Pids      int64
	// Unowned says that the workspace is root's, and that the guest may change that.
	Unowned bool
	// OwnKernel says that no other sandbox has processes of ProgramUID in this kernel.
	OwnKernel bool
	// Container, if set, has a guest under gVisor run its programs in containers that it makes.
	Container *Container `json:",omitempty"`
	// FindDefects asks for [Ready.Defects], which costs a fork.
	FindDefects bool
	// IdleTimeout is how long the guest waits for a silent worker before it exits.
	IdleTimeout time.Duration
}

// Container describes a guest's containers.
type Container struct {
	Tmpfs map[string]string // the options of each folder
	// Hook holds the files of the templates' folder, by name. A template has
	// TemplateFilter in place of [Setup.Filter].
	Hook           map[string]string
	TemplateFilter []byte
}

// Clear replaces the container, if the guest makes them.
type Clear struct {
	// Fork, unless it is zero, numbers a template from which to fork the next program now.
	Fork int
}

// Template starts an interpreter to fork programs from.
type Template struct {
	Run
	Number int // from one
	Module string
}

// Started is the answer to a [Template].
type Started struct {
	Failure string   // empty if it runs
	Sought  []string // the top-level modules that importing its own looked for
	Memory  int64
}

// Ready says that the guest is confined. No program has run by then, which
// makes it the one message that a program cannot have tampered with.
type Ready struct {
	GVisor bool // the guest's kernel is gVisor
	// BootID is random for each start of a Linux kernel. gVisor may have none.
	BootID string
	// MapsNoExec says that the folders are noexec, and the kernel still lets their
	// files be mapped as code.
	MapsNoExec bool
	// NoLoopback says that the sandbox has none, and so cannot have a proxy.
	NoLoopback bool
	// Defects says what the kernel gets wrong, if it is gVisor.
	Defects []string
}

// Run starts a program.
type Run struct {
	Args        []string
	Env         map[string]string
	Interactive bool // its standard input is a pipe, which Input frames fill
	Streamed    bool // all its standard output is sent, and waiting to send that earns it no time
	Timeout     time.Duration
	CPUTime     time.Duration // zero for no limit
	OutputBytes int64         // the guest sends one byte more, if there is one
	StackBytes  int64         // zero for the guest's own limit
	Fork        int           // the number of a [Template] that started as the program would, or zero
	HostCPU     time.Duration // the first [HostCPU], or zero if it is not known yet
}

// HostCPU tells a guest under gVisor or in a microVM what CPU time the host has given its sandbox.
type HostCPU struct {
	Total time.Duration
	// NodeIdle is the idle time of all the host's cores, for a sandbox that may use several.
	NodeIdle time.Duration
}

// Usage is what a program and its children have taken.
type Usage struct {
	Wall, CPU  time.Duration
	PeakMemory int64
	// Credit is how far its timeout has been extended for want of a CPU.
	Credit time.Duration
}

// Limit names the limit for which the guest stopped a program.
type Limit string

// The limits that the guest watches.
const (
	WallLimit   Limit = "wall"
	CPULimit    Limit = "cpu"
	MemoryLimit Limit = "memory"
	// Starved is the wall limit, for a program that is still owed time.
	Starved Limit = "starved"
)

// Exit says that a program has ended, with all its processes and output.
type Exit struct {
	Usage
	Code   int
	Signal string
	// StoppedFor is the first limit for which the guest killed the program.
	StoppedFor Limit
	// OutOfMemory means that a process died at the sandbox's memory limit.
	OutOfMemory bool
	// Evicted means that the kernel killed a process because the node, not the
	// sandbox, was short of memory.
	Evicted bool
	// SmallStack means that the program's stack was smaller than the run asked.
	SmallStack bool
}

// Fault says that a step could not be done.
type Fault struct {
	Message   string
	ByJob     bool // the job's own files or arguments are the cause
	NoProgram bool // the image cannot execute the command
}
