package executor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/executor/internal/assets"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// plotDir is the folder that holds the plot hook and the plots that it writes. Only a job
// that may plot has it, and it never leaves the sandbox as it is.
const plotDir = ".mayfly-plots"

const plotPattern = plotDir + "/*.png"

// fontSetup makes matplotlib's font list with an interpreter. A node without matplotlib needs none.
const fontSetup = `
MPLCONFIGDIR=$PWD/matplotlib '%s' -c 'import matplotlib.font_manager' || true
`

// plotWords are those of which a program that plots has at least one.
var plotWords = []string{"matplotlib", "pylab", "seaborn", "savefig", ".show("}

// MayPlot reports whether a job's own code and files look as if they plot. Its
// session's workspace may hold more.
func (l Language) MayPlot(job *jobs.Job) bool {
	return l.Plots && (mentionsPlots([]byte(job.Code)) || slices.ContainsFunc(job.Files, func(file jobs.File) bool {
		return path.Ext(file.Path) == ".py" && mentionsPlots(file.Bytes())
	}))
}

func mentionsPlots(source []byte) bool {
	return slices.ContainsFunc(plotWords, func(word string) bool { return bytes.Contains(source, []byte(word)) })
}

// withFonts returns the language as jobs that may plot get it on a node's own programs.
func (l Language) withFonts() Language {
	python := "python3"
	if strings.HasPrefix(path.Base(l.Run[0]), "python") {
		python = strings.ReplaceAll(l.Run[0], "'", `'\''`)
	}
	l.Setup, l.SetupFollowsPackages = l.Setup+fmt.Sprintf(fontSetup, python), true
	return l
}

// plotFiles returns what a job that may plot finds in plotDir. The empty file keeps
// Python from making a folder of that name.
func plotFiles(folder string) []File {
	return []File{{Path: folder + "/sitecustomize.py", Content: assets.PlotHook}, {Path: folder + "/" + bytecodeDir}}
}

// plotParent returns the folder that plotDir is in, which is not the workspace if that is a session's.
func (r *run) plotParent() string {
	if r.canUseAsideDir() {
		return tempDir
	}
	return jobs.Workspace
}

// returnsPlots reports whether show() adds to the result. Test cases return no files,
// and a job that names a backend gets that backend's show().
func (r *run) returnsPlots() bool {
	return r.plots && !r.job.Tested() && r.job.Env["MPLBACKEND"] == ""
}

// loadPlotHook makes a command's interpreter start with the plot hook, whose folder is in parent.
func (r *run) loadPlotHook(cmd Command, parent string) {
	cmd.Env["PYTHONPATH"] = strings.TrimSuffix(path.Join(parent, plotDir)+":"+cmd.Env["PYTHONPATH"], ":")
	if r.returnsPlots() {
		cmd.Env["MAYFLY_PLOTS"] = "1"
	}
}

func inPlotDir(name string) bool { return name == plotDir || strings.HasPrefix(name, plotDir+"/") }

// namePlots calls the plots among got plot-1.png and so on, in the order shown, and
// drops the rest of plotDir. It passes over the names that other files have.
func namePlots(got Selected) Selected {
	taken := map[string]bool{}
	var shown []*string
	keep := func(name string) bool { return !inPlotDir(name) || path.Ext(name) == ".png" }
	note := func(name *string) {
		taken[*name] = true
		if inPlotDir(*name) {
			shown = append(shown, name)
		}
	}
	got.Files = slices.DeleteFunc(got.Files, func(f File) bool { return !keep(f.Path) })
	got.Omitted = slices.DeleteFunc(got.Omitted, func(o jobs.Omission) bool { return !keep(o.Path) })
	for i := range got.Files {
		note(&got.Files[i].Path)
	}
	for i := range got.Omitted {
		note(&got.Omitted[i].Path)
	}
	slices.SortFunc(shown, func(a, b *string) int { return strings.Compare(*a, *b) })
	n := 0
	for _, name := range shown {
		for taken[*name] {
			n++
			*name = fmt.Sprintf("plot-%d.png", n)
		}
	}
	return got
}

// errMayPlot ends a search early.
var errMayPlot = errors.New("a file mentions plots")

// mayPlot reports whether the source or any Python file of the run looks as if it plots.
func (r *run) mayPlot(ctx context.Context, source File) (bool, error) {
	isPython := func(name string, mode fs.FileMode) bool { return mode.IsRegular() && path.Ext(name) == ".py" }
	search := func(files []File) error {
		for _, file := range files {
			if !isPython(file.Path, file.Mode) {
				continue
			}
			const longest = 4 << 20 // of what is searched in a file
			content, size := file.Open()
			start := make([]byte, min(size, longest))
			if _, err := io.ReadFull(content, start); err != nil {
				return err
			} else if mentionsPlots(start) {
				return errMayPlot
			}
		}
		return nil
	}
	if mentionsPlots(source.Content) {
		return true, nil
	}
	err := search(r.given)
	if err == nil && r.opts.Workspace != nil {
		err = r.opts.Workspace.Files.Read(ctx, isPython, search)
	}
	if errors.Is(err, errMayPlot) {
		return true, nil
	}
	return false, err
}

// setUpPlots adds the plot hook and the font list to a run whose files look as if they plot.
func (r *run) setUpPlots(ctx context.Context, source File) (err error) {
	if !r.lang.Plots {
		return nil
	}
	r.plots, err = r.mayPlot(ctx, source)
	if !r.plots {
		return err
	}
	folder := path.Join(tempDir, plotDir)
	if r.plotParent() != tempDir {
		folder = plotDir
		r.placed.reserved[plotDir] = true
	}
	r.files = append(slices.DeleteFunc(r.files, func(f File) bool { return within(f.Path, map[string]bool{folder: true}) }), plotFiles(folder)...)
	if r.job.NamedImage() != "" {
		return nil
	}
	variant := r.languages[r.job.Language].plotting
	if variant == nil {
		return nil
	}
	lang, err := r.awaitPrepared(ctx, r.job.Language, variant)
	if err == nil {
		r.lang = lang
	} else if ctx.Err() == nil {
		r.log.WarnContext(ctx, "matplotlib will start slowly, for want of a font list", "err", err)
	}
	return ctx.Err()
}
