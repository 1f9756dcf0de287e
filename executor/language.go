package executor

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
)

// Language says how to run programs written in one language.
type Language struct {
	// Image is the root file system. Any image that has Run's program will do.
	// Without one, the native backend uses the node's own /usr.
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
}

// DefaultLanguages returns the languages whose images `make images` builds.
func DefaultLanguages() map[string]Language {
	return map[string]Language{
		"python": {
			BuiltImage: "mayfly-python:latest",
			File:       "main.py",
			Run:        []string{"python3", "main.py"},
			Unbuffered: map[string]string{"PYTHONUNBUFFERED": "1"},
			Preload:    []string{"numpy", "typing", "json", "re", "random", "collections"},
		},
		"bash": {
			BuiltImage: "mayfly-bash:latest",
			File:       "main.sh",
			Run:        []string{"bash", "main.sh"},
		},
	}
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
	if hasNUL(strings.Join(l.Run, "")) {
		errs = append(errs, errors.New("run holds a NUL byte"))
	}
	for name, value := range l.Env {
		if name == "" || strings.Contains(name, "=") || hasNUL(name+value) {
			errs = append(errs, fmt.Errorf("env %q is not a valid environment variable", name))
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
