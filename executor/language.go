package executor

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// Language says how to run programs written in one language.
type Language struct {
	// Image is the root file system. Any image that has Run's program will do.
	Image string `yaml:"image"`
	// File is where in the workspace the job's code is written.
	File string `yaml:"file"`
	// Run is the command. The job's arguments follow it, and no shell sees it.
	Run []string `yaml:"run"`
	// Env is laid over the image's environment, and the job's over both.
	Env map[string]string `yaml:"env"`
}

// DefaultLanguages returns the languages whose images `make images` builds.
func DefaultLanguages() map[string]Language {
	return map[string]Language{
		"python": {
			Image: "mayfly-python:latest",
			File:  "main.py",
			Run:   []string{"python3", "main.py"},
			// What sits in a buffer is lost when a limit kills the program.
			Env: map[string]string{"PYTHONUNBUFFERED": "1"},
		},
		"bash": {
			Image: "mayfly-bash:latest",
			File:  "main.sh",
			Run:   []string{"bash", "main.sh"},
		},
	}
}

// Validate reports every field that is missing or malformed.
func (l Language) Validate() error {
	var errs []error
	if l.Image == "" {
		errs = append(errs, errors.New("image is required"))
	}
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
	return errors.Join(errs...)
}

func hasNUL(s string) bool { return strings.ContainsRune(s, 0) }
