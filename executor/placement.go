package executor

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/executor/internal/assets"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// This file decides where a job's source and what was built from it go. They lie in the
// workspace under their own names, unless the job has its session's files or a file of its
// own by such a name. Then they go to asideDir, or where they cannot, take a name that is free.

const (
	tempDir  = "/tmp"
	asideDir = tempDir + "/.mayfly"
	// gitIgnore is what git reads for every repository, since tempDir is the program's home.
	gitIgnore = tempDir + "/.config/git/ignore"

	hiddenPrefix = ".mayfly-"
	// modulePrefix is for Python, whose tools cannot import a name that starts with a dot.
	modulePrefix = "_mayfly_"
)

var (
	pythonProgram = regexp.MustCompile(`^(python|pypy)[\d.]*$`)
	// pythonFolder finds code that uses __file__ only to learn its folder.
	pythonFolder = regexp.MustCompile(`dirname\(\s*([\w.]+\(\s*)?__file__|__file__\s*\)(\.\w+\(\))?\.(parent|with_name)`)
	// These find code that needs its own file to be in the workspace while it runs.
	pythonNeedsFile = regexp.MustCompile(`__file__|argv\[0\]|dotenv`)
	shellNeedsFile  = regexp.MustCompile(`(dirname|realpath|readlink)\b.*(\$\{?0|BASH_SOURCE)|\$\{(0|BASH_SOURCE(\[0\])?)%`)
	nodeNeedsFile   = regexp.MustCompile(`__filename|argv\[1\]|cluster|\bWorker\b|\bfork\b`)

	shellWritesMain = regexp.MustCompile(`(>\s*|\btee\s+(-\S+\s+)*)["']?(\./|/workspace/)?main\.sh\b`)
)

// placement is where the source and the built files lie for one command.
type placement struct {
	moved   map[string]string // new paths, by the names that the command has for them
	before  []string          // what the command gains ahead of the source's path
	after   []string          // and behind it
	helpers []File
	// reserved holds the paths in the workspace that are Mayfly's, and are never saved.
	reserved map[string]bool
}

// path returns where a file of the language's goes.
func (p placement) path(name string) string {
	for old, moved := range p.moved {
		if rest, ok := strings.CutPrefix(name, old); ok && (rest == "" || rest[0] == '/') {
			return moved + rest
		}
	}
	return name
}

// isMoved reports whether a path is a name that was made up for a file of the language's.
func (p placement) isMoved(at string) bool {
	for _, moved := range p.moved {
		if strings.HasPrefix(at+"/", moved+"/") {
			return true
		}
	}
	return false
}

// rewrite returns a command's arguments with the new paths.
func (p placement) rewrite(args []string, source string) (rewritten []string) {
	if len(p.moved) == 0 {
		return args
	}
	for _, word := range args {
		name := strings.TrimPrefix(word, "./")
		moved, ok := p.moved[name]
		if ok && !path.IsAbs(moved) {
			moved = strings.TrimSuffix(word, name) + moved
		}
		switch {
		case !ok:
			rewritten = append(rewritten, word)
		case name == source:
			rewritten = slices.Concat(rewritten, p.before, []string{moved}, p.after)
		default:
			rewritten = append(rewritten, moved)
		}
	}
	return rewritten
}

// names reports whether a command has a path as one of its words, which lets that be moved.
func names(command []string, file string) bool {
	return slices.Contains(command, file) || slices.Contains(command, "./"+file)
}

// builtRoots returns the first names of the paths that the compiler builds.
func (l Language) builtRoots() (roots []string) {
	for _, pattern := range l.Built {
		root, _, _ := strings.Cut(pattern, "/")
		roots = append(roots, root)
	}
	return roots
}

// taken reports whether the job or its session has a file at a path, or under it.
func (r *run) taken(at string) bool {
	given := func(file File) bool { return strings.HasPrefix(path.Clean(file.Path)+"/", at+"/") }
	return slices.ContainsFunc(r.given, given) || r.opts.Workspace != nil && r.opts.Workspace.Files.Has(at)
}

// freeName returns a path in the same folder that starts with prefix and is not taken.
func (r *run) freeName(prefix, at string) string {
	folder, name := path.Split(at)
	for r.taken(folder + prefix + name) {
		prefix += "_"
	}
	return folder + prefix + name
}

// placeForCompiler moves only what is in the way, since the compiler's files are thrown away.
func (r *run) placeForCompiler() placement {
	p, movable := placement{moved: map[string]string{}}, r.lang.builtRoots()
	if ext := path.Ext(r.lang.File); ext == ".c" || ext == ".cpp" { // other compilers give the name a meaning
		movable = append(movable, r.lang.File)
	}
	for _, name := range movable {
		if names(r.lang.Compile, name) && r.taken(name) {
			p.moved[name] = r.freeName(hiddenPrefix, name)
		}
	}
	return p
}

// placeForProgram returns the placement of the source and of what was built.
func (r *run) placeForProgram(source File, built []File) placement {
	p, own := placement{moved: map[string]string{}, reserved: map[string]bool{}}, append(r.lang.builtRoots(), r.lang.File)
	switch {
	case r.opts.Workspace == nil && !slices.ContainsFunc(own, r.taken) && !r.nameConflicts(source):
		return p
	case !r.lang.movable():
	case len(r.lang.Compile) > 0 || r.lang.ResidentMB > 0:
		needsFile := len(r.lang.Compile) == 0 && pythonNeedsFile.Match(source.Content)
		for _, name := range own {
			p.moved[name] = r.freeName(hiddenPrefix, name)
			if r.canUseAsideDir() && !needsFile {
				p.moved[name] = path.Join(asideDir, name)
			}
		}
	default:
		r.placeScript(&p, source.Content)
	}
	for _, file := range append([]File{source}, built...) {
		if at := p.path(file.Path); !path.IsAbs(at) {
			p.reserved[at] = true
		}
	}
	for _, moved := range p.moved {
		if !path.IsAbs(moved) {
			p.reserved[moved] = true
		}
	}
	return p
}

// nameConflicts reports whether a source would break its program by keeping its name. A Python
// module hides a folder of the same name, and a shell runs whatever is written over its script.
func (r *run) nameConflicts(source File) bool {
	if folder, isPython := strings.CutSuffix(r.lang.File, ".py"); isPython {
		return r.taken(folder)
	}
	return r.lang.File == "main.sh" && shellWritesMain.Match(source.Content)
}

// movable reports whether the language's command can be told where its files are.
func (l Language) movable() bool {
	if len(l.Compile) == 0 {
		return l.ResidentMB > 0 || names(l.Run, l.File)
	}
	return !slices.ContainsFunc(l.builtRoots(), func(root string) bool { return !names(l.Run, root) })
}

// canUseAsideDir reports whether there are session's files to keep clear of, and a place to go.
func (r *run) canUseAsideDir() bool {
	return r.opts.Workspace != nil && r.job.Mounts().Writable(tempDir)
}

// placeScript places a source that an interpreter reads.
func (r *run) placeScript(p *placement, code []byte) {
	file, prefix := r.lang.File, hiddenPrefix
	if path.Ext(file) == ".py" {
		prefix = modulePrefix
	}
	p.moved[file] = r.freeName(prefix, file)
	if r.canUseAsideDir() {
		r.lang.placeAside(p, code, asideDir, jobs.Workspace)
	}
}

// placeAside takes a script that has a free name in the working folder further out of the way,
// into asideDir. Programs take for granted that what lies beside their source is the working
// folder, so each interpreter needs its own treatment.
func (l Language) placeAside(p *placement, code []byte, asideDir, workingDir string) {
	file, interpreter := l.File, path.Base(l.Run[0])
	inside, aside := p.moved[file], path.Join(asideDir, path.Base(file))
	switch {
	case pythonProgram.MatchString(interpreter) && !slices.Contains(l.Run, "-m"):
		if !pythonNeedsFile.Match(pythonFolder.ReplaceAll(code, nil)) {
			start := File{Path: asideDir + "/.start.py", Content: assets.PythonStarter}
			p.moved[file], p.helpers = aside, []File{start}
			p.before, p.after = []string{start.Path}, []string{path.Join(workingDir, inside)}
			p.reserved[inside] = true
		}
	case interpreter == "bash" || interpreter == "sh":
		if !shellNeedsFile.Match(code) {
			p.moved[file] = aside
		}
	case interpreter == "node" && !nodeNeedsFile.Match(code):
		start := File{Path: asideDir + "/.start.js", Content: assets.NodeStarter}
		p.helpers, p.before = []File{start}, []string{"--require=" + start.Path}
	}
}

// ignoreFile returns what keeps git from adding the paths that are never saved.
func (p placement) ignoreFile() File {
	lines := []string{bytecodeDir + "/"}
	for at := range p.reserved {
		lines = append(lines, "/"+at)
	}
	slices.Sort(lines)
	return File{Path: gitIgnore, Content: []byte(strings.Join(lines, "\n") + "\n")}
}

// place makes the files of the program's steps.
func (r *run) place(source File, built []File) {
	r.placed = r.placeForProgram(source, built)
	r.files = r.placed.files(append([]File{source}, built...), r.given)
	if r.canUseAsideDir() && !slices.ContainsFunc(r.given, func(file File) bool { return file.Path == gitIgnore }) {
		r.files = append(r.files, r.placed.ignoreFile())
	}
}

// files returns the language's own files where they go, the source first, with the given ones.
func (p placement) files(own, given []File) []File {
	own = slices.Concat(own, p.helpers)
	for i := range own {
		own[i].Path = p.path(own[i].Path)
	}
	hidden := newOverlay(own)
	return append(own, slices.DeleteFunc(slices.Clone(given), func(file File) bool { return hidden.hides(file.Path, file.Mode) })...)
}
