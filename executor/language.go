package executor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
)

// SetupDir is where sandboxes find what a language's Setup made.
const SetupDir = "/opt/mayfly"

// Language says how to run programs written in one language. In Compile, Run and Env,
// {cpus}, {memory_mb}, {heap_mb} and {stack_kb} follow the limits of the command.
type Language struct {
	// Image is the root file system. Any image that has Run's program will do; see also
	// [IsImageFile]. Without one, the native backend uses the node's own programs.
	Image string `yaml:"image"`
	// BuiltImage is what other backends use for a built-in language with no Image.
	BuiltImage string `yaml:"-"`
	// File is where in the workspace the job's code is written.
	File string `yaml:"file"`
	// Compile, if set, runs first, in a sandbox of its own that has the job's files.
	Compile []string `yaml:"compile"`
	// Built holds patterns of the files that Compile makes and Run needs.
	Built []string `yaml:"built"`
	// Run is the command. The job's arguments follow it, and no shell sees it.
	Run []string `yaml:"run"`
	// Env is laid over the image's environment, and the job's over both.
	Env map[string]string `yaml:"env"`
	// Unbuffered is added to Env unless the job is buffered. What sits in a buffer is
	// lost when a limit kills the program.
	Unbuffered map[string]string `yaml:"unbuffered"`
	// Preload lists Python modules, the costliest first. The native backend forks a
	// program that imports one from an interpreter that already has it.
	Preload []string `yaml:"preload"`
	// Toolchain is what [Language.Program] returns, if the commands start with another
	// program, such as a shell.
	Toolchain string `yaml:"toolchain"`
	// Setup is a shell script that fills the current folder with what all jobs share.
	// The native backend runs it once on the node's own programs. An image must bring
	// the result with it.
	Setup string `yaml:"setup"`
	// RunWithoutSetup, if set, stands in for Compile and Run where [SetupDir] is empty: in a live
	// sandbox, and in an image that a job names.
	RunWithoutSetup []string `yaml:"-"`
	// HostPaths are files and folders of the node to show, read-only, beside its toolchains.
	// Only the native backend does, for a language with no Image.
	HostPaths []string `yaml:"host_paths"`
	// SetupFollowsPackages runs Setup again whenever the node's packages change.
	SetupFollowsPackages bool `yaml:"-"`
	// SetupOptional says that programs do without what Setup makes, so live sandboxes get no copy.
	SetupOptional bool `yaml:"-"`
	// Plots says that Run starts Python, whose matplotlib figures join the result when
	// they are shown.
	Plots bool `yaml:"plots"`
	// Binary says that a job's code is in base64, and File gets the bytes.
	Binary bool `yaml:"-"`
	// Unenforced names the limits that Run does not follow, for each result to list.
	Unenforced []string `yaml:"-"`
	// ResidentMB, if positive, makes Run resident, and is about the memory that it then
	// holds. It starts while its sandbox waits in the pool, before any file is there, and
	// writes one byte to standard output when it is ready. It then reads one line of
	// JSON, {"args": […], "env": {…}}, with the job's arguments and variables, and
	// Unbuffered. The job's input follows that, and its time counts from there.
	ResidentMB int64 `yaml:"-"`
	// Runner names a program that is installed with Mayfly's own. The native backend
	// puts it in [SetupDir], where BuiltImage has it too.
	Runner string `yaml:"-"`
	// Needs is what the native backend's node must have beside the program.
	Needs Prerequisite `yaml:"-"`
	// Optional lets a node that lacks the language start without it.
	Optional bool `yaml:"-"`
	// OnDemand puts off preparing a language with no Image until its first job.
	OnDemand bool `yaml:"-"`
	// Extra says that BuiltImage is built only on request, so that most nodes lack the language.
	Extra bool `yaml:"-"`
	// Packages are the Debian packages that give the native backend an Extra language.
	Packages string `yaml:"-"`
}

// Prerequisite is a file under a node's /usr, and the command that puts it there.
type Prerequisite struct{ File, Installer string }

// ExecutesBuilt reports whether the language executes a file of the workspace, which
// noexec forbids. A Runner only reads what it has compiled.
func (l Language) ExecutesBuilt() bool { return len(l.Compile) > 0 && l.Runner == "" }

// withoutSetup returns the language as it runs where [SetupDir] is empty.
func (l Language) withoutSetup() *Language {
	if len(l.RunWithoutSetup) > 0 {
		l.Compile, l.Built, l.Run = nil, nil, l.RunWithoutSetup
	}
	return &l
}

// Program returns the name of the program that the language cannot do without.
func (l Language) Program() string {
	if len(l.Compile) > 0 {
		return cmp.Or(l.Toolchain, l.Compile[0])
	}
	return cmp.Or(l.Toolchain, l.Run[0])
}

// IsBroadFolder reports whether a folder of a node holds more than a toolchain, such as
// applications and their settings.
func IsBroadFolder(name string) bool {
	broad := []string{"/", "/usr", "/usr/local", "/usr/share", "/usr/src", "/etc", "/home", "/root", "/opt", "/srv", "/var", "/var/lib"}
	return slices.Contains(broad, path.Clean(name))
}

// Validate reports every field that is missing or malformed.
func (l Language) Validate() error {
	var errs []error
	if !fs.ValidPath(l.File) || l.File == "." || hasNUL(l.File) {
		errs = append(errs, fmt.Errorf("file %q must be a path inside the workspace, such as main.py", l.File))
	}
	if len(l.Run) == 0 || l.Run[0] == "" {
		errs = append(errs, errors.New("run must name a command, such as [python3, main.py]"))
	}
	if len(l.Compile) > 0 && (l.Compile[0] == "" || len(l.Built) == 0) {
		errs = append(errs, errors.New("compile must name a command, and built the files that it makes, such as [main]"))
	}
	for _, pattern := range l.Built {
		if _, err := path.Match(pattern, ""); err != nil || !fs.ValidPath(pattern) {
			errs = append(errs, fmt.Errorf("built %q must be a pattern of paths inside the workspace", pattern))
		}
	}
	if hasNUL(strings.Join(l.Run, "") + strings.Join(l.Compile, "") + l.Setup) {
		errs = append(errs, errors.New("run, compile or setup holds a NUL byte"))
	}
	for _, env := range []map[string]string{l.Env, l.Unbuffered} {
		for name, value := range env {
			if name == "" || strings.Contains(name, "=") || hasNUL(name+value) {
				errs = append(errs, fmt.Errorf("env %q is not a valid environment variable", name))
			}
		}
	}
	for _, name := range l.HostPaths {
		if !path.IsAbs(name) || hasNUL(name) {
			errs = append(errs, fmt.Errorf("host_paths %q must be an absolute path", name))
		} else if IsBroadFolder(name) {
			errs = append(errs, fmt.Errorf("host_paths %q would show every job too much of the node; name the folders in it that they need", name))
		}
	}
	for _, module := range l.Preload {
		if !moduleName.MatchString(module) {
			errs = append(errs, fmt.Errorf("preload %q is not the name of a Python module", module))
		}
	}
	return errors.Join(errs...)
}

var moduleName = regexp.MustCompile(`^[A-Za-z_]\w*(\.\w+)*$`)

func hasNUL(s string) bool { return strings.ContainsRune(s, 0) }
