// Package jobs defines what Mayfly runs and what it answers: a [Job], its
// [Limits] and its [Result]. Every other package builds on these types, and
// they depend on no broker, store or engine.
package jobs

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"
)

// Defaults for the fields that a job leaves out.
const (
	DefaultLanguage    = "python"
	DefaultPolicy      = "default"
	DefaultSession     = "default"
	DefaultMaxAttempts = 3
)

// Workspace is the folder in which a program starts.
const Workspace = "/workspace"

// Job is one program with its inputs. Every field may be left empty, Code too.
type Job struct {
	ID            string            `json:"id,omitempty" doc:"Submitting the same job under the same id returns the first. Generated when left out."`
	Session       string            `json:"session,omitempty" doc:"Scope of quotas and audit."`
	Language      string            `json:"language,omitempty" doc:"A language that the fleet offers; python when left out."`
	Code          string            `json:"code" doc:"The program's source, or for wasm its module in base64."`
	Stdin         string            `json:"stdin,omitempty" doc:"Standard input."`
	StdinBase64   []byte            `json:"stdin_base64,omitempty" doc:"Standard input that is not text."`
	Args          []string          `json:"args,omitempty" doc:"The program's arguments. No shell sees them."`
	Env           map[string]string `json:"env,omitempty" doc:"Environment variables."`
	Files         []File            `json:"files,omitempty" doc:"Files to place in the workspace."`
	Collect       []string          `json:"collect,omitempty" doc:"Patterns, such as *.png or out/**, of workspace files to return."`
	AbsolutePaths bool              `json:"absolute_paths,omitzero" required:"false" doc:"Let files and collect also name paths under /tmp and /dev/shm. Not with workspace."`
	Workspace     bool              `json:"workspace,omitzero" required:"false" doc:"Start from the session's files, and save them afterwards. Such jobs of one session run one at a time, in order."`
	Buffered      bool              `json:"buffered,omitzero" required:"false" doc:"Let the runtime buffer output, which is faster but loses the end of it if a limit kills the program. Jobs with tests always do."`
	Limits        Limits            `json:"limits,omitzero" required:"false" doc:"For the program, and afresh for each test case."`
	CompileLimits Limits            `json:"compile_limits,omitzero" required:"false" doc:"For the compiler, in a language that has one."`
	Tests         []Test            `json:"tests,omitempty" doc:"Cases to run the program on, in place of one run."`
	TestSet       string            `json:"test_set,omitempty" doc:"The id of stored cases, in place of tests."`
	Compare       Comparison        `json:"compare,omitempty" enum:"lines,exact,tokens,float" doc:"How a case's output is held against its expected one; lines when left out."`
	Tolerance     *float64          `json:"tolerance,omitzero" required:"false" doc:"The absolute or relative error that float allows; 1e-6 when left out."`
	Function      string            `json:"function,omitempty" doc:"The function that each case calls, such as add or Solution.add, in python or javascript."`
	Checker       *Checker          `json:"checker,omitzero" required:"false" doc:"A program that reads each case's output and judges it, in place of compare."`
	Interactor    *Checker          `json:"interactor,omitzero" required:"false" doc:"A program that talks with the job's in each case and judges it. Only it gets the case's stdin and expected."`
	FailFast      bool              `json:"fail_fast,omitzero" required:"false" doc:"Run no case after the first that fails."`
	Policy        string            `json:"policy,omitempty" doc:"The operator's policy to run under."`
	Egress        []string          `json:"egress,omitzero" required:"false" doc:"Narrows the policy's allowlist to these hosts. Empty, it denies all."`
	Credentials   []string          `json:"credentials,omitzero" required:"false" doc:"Narrows the policy's credentials to these."`
	Writable      []string          `json:"writable,omitzero" required:"false" doc:"Narrows the policy's writable folders to these, of /workspace, /tmp and /dev/shm. Empty, none is writable."`
	NoExec        bool              `json:"noexec,omitzero" required:"false" doc:"No file in those three folders can be executed or loaded as a library."`
	Record        bool              `json:"record,omitzero" required:"false" doc:"Put what the program runs, reads, writes, deletes and connects to in its trail. Only the gvisor backend can."`
	Isolation     Isolation         `json:"isolation,omitempty" enum:"container,gvisor-shared,gvisor,vm" doc:"The weakest isolation that may run the job."`
	Image         string            `json:"image,omitempty" doc:"An image that the policy's images allows. Or the digest that the language's own must have, as in a result's sandbox.image: on any other the job is blocked."`
	Priority      Priority          `json:"priority,omitempty" enum:"interactive,batch"`
	Deadline      time.Time         `json:"deadline,omitzero" required:"false" doc:"The latest start."`
	MaxAttempts   int               `json:"max_attempts,omitzero" required:"false" doc:"Bounds retries after faults of the fleet."`
	Probe         bool              `json:"probe,omitzero" required:"false" doc:"Run the probe of mayfly doctor that args names, in place of the code."`
	Callback      string            `json:"callback,omitempty" doc:"A URL to which the final result is posted. The operator must have allowed its host."`
	Labels        map[string]string `json:"labels,omitempty" doc:"Copied to the result."`

	Sandbox     string    `json:"sandbox,omitempty" doc:"The id of the live sandbox to run in. Its files and background processes outlast the job."`
	Wake        bool      `json:"wake,omitzero" required:"false" doc:"Only start or resume the sandbox, and run nothing."`
	Cell        bool      `json:"cell,omitzero" required:"false" doc:"Run the code in the sandbox's interpreter for the language, as a notebook does."`
	Context     string    `json:"context,omitempty" doc:"Names an interpreter of the cell's own, with other variables than the usual one."`
	User        string    `json:"user,omitempty" doc:"root, or another user of the image."`
	Cwd         string    `json:"cwd,omitempty" doc:"The folder to start in; /workspace when left out."`
	Interactive bool      `json:"interactive,omitzero" required:"false" doc:"Keep standard input open for more, which the job's input route takes."`
	Terminal    *Terminal `json:"terminal,omitzero" required:"false" doc:"Run on a terminal of this size. Its output is stdout, and its input stays open."`
}

// Input returns the program's standard input, whichever field carries it.
func (j *Job) Input() []byte { return textOrBytes(j.Stdin, j.StdinBase64) }

// Tested reports whether the job has test cases, of its own or stored.
func (j *Job) Tested() bool { return len(j.Tests) > 0 || j.TestSet != "" }

// File is a file in the workspace.
type File struct {
	Path          string `json:"path" doc:"Relative to the workspace, with forward slashes."`
	Content       string `json:"content,omitempty"`
	ContentBase64 []byte `json:"content_base64,omitempty" doc:"Content that is not text."`
}

// Bytes returns the file's content, whichever field carries it.
func (f File) Bytes() []byte { return textOrBytes(f.Content, f.ContentBase64) }

func textOrBytes(text string, raw []byte) []byte {
	if len(raw) > 0 {
		return raw
	}
	return []byte(text)
}

// NewID returns a random identifier of 128 bits.
func NewID() string { return strings.ToLower(rand.Text()) }

// Priority orders waiting jobs.
type Priority string

// Interactive jobs go before batch jobs, without starving them.
const (
	Interactive Priority = "interactive"
	Batch       Priority = "batch"
)

// Isolation is how strongly a sandbox separates a program from its host.
type Isolation string

// The isolation levels, weakest first.
const (
	Container    Isolation = "container"     // namespaces and cgroups on the host's kernel
	GVisorShared Isolation = "gvisor-shared" // a container on a gVisor kernel that runs only its session's jobs, in turn
	GVisor       Isolation = "gvisor"        // a gVisor kernel of its own
	VM           Isolation = "vm"            // a virtual machine of its own
)

// Isolations returns the levels, weakest first.
func Isolations() []Isolation { return []Isolation{Container, GVisorShared, GVisor, VM} }

// IsolationChoices lists the levels, for a message.
const IsolationChoices = "container, gvisor-shared, gvisor or vm"

// Valid reports whether i is a known level.
func (i Isolation) Valid() bool { return i.strength() > 0 }

// Satisfies reports whether i is at least as strong as minimum. An unknown
// level satisfies nothing, and nothing satisfies one.
func (i Isolation) Satisfies(minimum Isolation) bool {
	return minimum.Valid() && i.strength() >= minimum.strength()
}

// AtLeast returns i if it satisfies floor or floor is no level, and otherwise floor.
func (i Isolation) AtLeast(floor Isolation) Isolation {
	if floor.strength() > i.strength() {
		return floor
	}
	return i
}

// Flags names the flags that give a node the level, for an error's advice.
func (i Isolation) Flags() string {
	if i == VM {
		return "--backend microvm on a machine with KVM, or Kata's --runtime and --provides vm"
	}
	return "--backend gvisor, or --runtime runsc on an engine that has gVisor, or --backend microvm on a machine with KVM"
}

// strength is zero for an unknown level.
func (i Isolation) strength() int { return slices.Index(Isolations(), i) + 1 }
