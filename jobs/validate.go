package jobs

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Bounds on the parts of a job, in bytes or in items.
const (
	MaxRequestBytes  = 32 << 20 // the whole job as JSON
	MaxNameBytes     = 128      // an id, session, language, policy or label name
	maxImageBytes    = 512
	MaxLabels        = 32
	maxLabelBytes    = 256 // a label's value
	MaxFiles         = 1000
	MaxPathBytes     = 1024   // a file's path
	maxPathPartBytes = 255    // one name within it
	maxPathDepth     = 64     // names in a path
	maxFileFolders   = 10_000 // that the paths of a job's files name together
	MaxCollect       = 256    // patterns
	MaxCollected     = 1000   // files in a result, and again those named as left out
	MaxTests         = 1000
	MaxArgs          = 1024
	maxEnv           = 256
	maxCommandBytes  = 120 << 10 // all arguments, and again all variables: under the kernel's 128 KiB for one
	attemptsCeiling  = 10
)

// Validate checks everything about the job that does not depend on a policy or
// on the fleet. The error joins one [*FieldError] for each fault.
func (j *Job) Validate() error {
	errs := []error{
		validateArgs("args", j.Args), j.validateEnv(), j.validateFiles(), j.validateCollect(),
		j.validateFunction(), j.validateChecker(), j.validateTests(), j.validateLabels(), j.validateLive(), ValidateImage(j.Image),
	}
	for _, name := range [...]struct{ field, value string }{
		{"id", j.ID}, {"session", j.Session}, {"language", j.Language}, {"policy", j.Policy},
		{"sandbox", j.Sandbox}, {"context", j.Context}, {"user", j.User},
	} {
		if name.value != "" {
			errs = append(errs, ValidateName(name.field, name.value))
		}
	}
	if j.Probe && (j.Tested() || j.Workspace || len(j.Files)+len(j.Collect)+len(j.Env)+len(j.Input()) > 0) {
		errs = append(errs, Invalid("probe", "cannot be given together with tests, workspace, files, collect, env or stdin"))
	}
	if j.AbsolutePaths && j.Workspace {
		errs = append(errs, Invalid("absolute_paths", "cannot be given together with workspace"))
	}
	if j.Stdin != "" && len(j.StdinBase64) > 0 {
		errs = append(errs, Invalid("stdin_base64", "cannot be given together with stdin"))
	}
	if j.Isolation != "" && !j.Isolation.Valid() {
		errs = append(errs, Invalid("isolation", "%q is not %s", clip(string(j.Isolation)), IsolationChoices))
	}
	if j.Priority != "" && j.Priority != Interactive && j.Priority != Batch {
		errs = append(errs, Invalid("priority", "%q is not interactive or batch", clip(string(j.Priority))))
	}
	if j.MaxAttempts < 0 || j.MaxAttempts > attemptsCeiling {
		errs = append(errs, Invalid("max_attempts", "%d is not between 1 and %d", j.MaxAttempts, attemptsCeiling))
	}
	return errors.Join(errs...)
}

// ValidateName checks text that names something, such as a job or a session.
// Any short printable text will do, but for the three that a URL cannot carry.
func ValidateName(field, name string) error {
	switch {
	case name == "":
		return Invalid(field, "is empty")
	case len(name) > MaxNameBytes:
		return Invalid(field, "is %d bytes long; the most is %d", len(name), MaxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return Invalid(field, "%q is not printable text", name)
	case name == "." || name == ".." || name == "/":
		return Invalid(field, "%q cannot be part of a URL", name)
	default:
		return nil
	}
}

// ValidateImage checks the text of an image field, which may be empty. A policy checks its meaning.
func ValidateImage(image string) error {
	if len(image) > maxImageBytes || strings.ContainsFunc(image, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return Invalid("image", "is not a name or a digest of at most %d printable ASCII characters", maxImageBytes)
	}
	return nil
}

// FitsSandbox checks the job's source, which errors call sourceFile, and its files
// against the limits that it will run under.
// Each file takes whole pages of the workspace, which is held in memory.
func (j *Job) FitsSandbox(sourceFile string) error {
	const page = 4096
	pages := func(size int) int64 { return int64(size+page-1) / page * page }
	size := pages(len(j.Code))
	for i, file := range j.Files {
		if folder, _ := SplitFolder(file.Path); folder != "" && !j.Mounts().Writable(folder) {
			return Invalid(fmt.Sprintf("files[%d].path", i), "%s is not writable, for the job or under its policy", folder)
		}
		size += pages(len(file.Content) + len(file.ContentBase64))
	}
	switch {
	case size > j.Limits.DiskMB<<20:
		return Invalid("limits.disk_mb", "%d is too little for %s and the files, which take %d bytes", j.Limits.DiskMB, sourceFile, size)
	case size > j.Limits.MemoryMB<<20:
		return Invalid("limits.memory_mb", "%d is too little for %s and the files, which take %d bytes", j.Limits.MemoryMB, sourceFile, size)
	default:
		return nil
	}
}

func validateArgs(field string, args []string) error {
	if len(args) > MaxArgs {
		return tooMany(field, len(args), MaxArgs)
	}
	size := 0
	for i, arg := range args {
		if strings.ContainsRune(arg, 0) {
			return Invalid(fmt.Sprintf("%s[%d]", field, i), "contains a NUL")
		}
		size += len(arg) + 1
	}
	return commandFits(field, size)
}

func (j *Job) validateCollect() error {
	if len(j.Collect) > MaxCollect {
		return tooMany("collect", len(j.Collect), MaxCollect)
	}
	for i, pattern := range j.Collect {
		field := fmt.Sprintf("collect[%d]", i)
		if err := j.validatePath(field, pattern); err != nil {
			return err
		}
		if _, err := path.Match(pattern, ""); err != nil {
			return Invalid(field, "%q is not a pattern: close each [, and write \\[ for the character itself", clip(pattern))
		}
	}
	return nil
}

func (j *Job) validateEnv() error {
	if len(j.Env) > maxEnv {
		return tooMany("env", len(j.Env), maxEnv)
	}
	size := 0
	for _, name := range slices.Sorted(maps.Keys(j.Env)) {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return Invalid("env", "%q is not a variable's name", clip(name))
		}
		if strings.ContainsRune(j.Env[name], 0) {
			return Invalid("env."+clip(name), "contains a NUL")
		}
		size += len(name) + len(j.Env[name]) + 2
	}
	return commandFits("env", size)
}

func (j *Job) validateLabels() error {
	if len(j.Labels) > MaxLabels {
		return tooMany("labels", len(j.Labels), MaxLabels)
	}
	for _, name := range slices.Sorted(maps.Keys(j.Labels)) {
		if err := ValidateName("labels."+clip(name), name); err != nil {
			return err
		}
		if size := len(j.Labels[name]); size > maxLabelBytes {
			return Invalid("labels."+name, "is %d bytes long; the most is %d", size, maxLabelBytes)
		}
	}
	return nil
}

func (j *Job) validateFiles() error {
	if len(j.Files) > MaxFiles {
		return tooMany("files", len(j.Files), MaxFiles)
	}
	seen := make(map[string]int, len(j.Files))
	for i, file := range j.Files {
		field := fmt.Sprintf("files[%d]", i)
		if err := j.validatePath(field+".path", file.Path); err != nil {
			return err
		}
		if file.Content != "" && len(file.ContentBase64) > 0 {
			return Invalid(field+".content_base64", "cannot be given together with content")
		}
		name := path.Clean(file.Path)
		if first, repeated := seen[name]; repeated {
			return Invalid(field+".path", "%q is also the path of files[%d]", clip(file.Path), first)
		}
		seen[name] = i
	}
	return j.validateFolders(seen)
}

// validateFolders checks the folders that the job's files need, each once. files has
// the index of each file by its clean path.
func (j *Job) validateFolders(files map[string]int) error {
	checked := map[string]bool{}
	for i, file := range j.Files {
		for dir := path.Dir(path.Clean(file.Path)); dir != "." && dir != "/" && !checked[dir]; dir = path.Dir(dir) {
			if other, isFile := files[dir]; isFile {
				return Invalid(fmt.Sprintf("files[%d].path", i), "%q is inside files[%d], which is a file", clip(file.Path), other)
			}
			if len(checked) == maxFileFolders {
				return Invalid("files", "lie in more than %d folders; send an archive, and have the program unpack it", maxFileFolders)
			}
			checked[dir] = true
		}
	}
	return nil
}

// validatePath checks the path of one of the job's files, or a pattern to collect.
func (j *Job) validatePath(field, name string) error {
	if folder, rest := SplitFolder(name); j.AbsolutePaths && folder != Workspace && len(name) <= MaxPathBytes {
		name = rest
	}
	return validatePath(field, name)
}

func validatePath(field, name string) error {
	if len(name) > MaxPathBytes {
		return Invalid(field, "is %d bytes long; the most is %d", len(name), MaxPathBytes)
	}
	parts, clean := strings.Split(name, "/"), path.Clean(name)
	depth := strings.Count(clean, "/") + 1
	switch {
	case path.IsAbs(name) || slices.Contains(parts, ".."):
		return Invalid(field, "%q leaves the workspace: give a relative path without \"..\"", clip(name))
	case clean == "." || strings.HasSuffix(name, "/"):
		return Invalid(field, "%q does not name a file", clip(name))
	case strings.ContainsRune(name, 0):
		return Invalid(field, "contains a NUL")
	case depth > maxPathDepth:
		return Invalid(field, "is %d names deep; the most is %d", depth, maxPathDepth)
	case slices.ContainsFunc(parts, func(part string) bool { return len(part) > maxPathPartBytes }):
		return Invalid(field, "has a name longer than %d bytes", maxPathPartBytes)
	default:
		return nil
	}
}

func tooMany(field string, count, most int) error {
	return Invalid(field, "has %d items; the most is %d", count, most)
}

func commandFits(field string, size int) error {
	if size > maxCommandBytes {
		return Invalid(field, "takes %d bytes; the most is %d, so pass large data in stdin or files", size, maxCommandBytes)
	}
	return nil
}
