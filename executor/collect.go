package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/internal/resultfile"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// errDiedWithProgram is no fault of the fleet's. Its text is for the submitter.
var errDiedWithProgram = errors.New("the limit that stopped the program ended its sandbox too")

// getAfterExit reads the workspace once the program has ended.
func (r *run) getAfterExit(ctx context.Context, out Outcome, want Selection) (Selected, error) {
	got, err := r.box.Get(ctx, want)
	if err != nil && out.Exceeded != "" && ctx.Err() == nil {
		return Selected{}, errDiedWithProgram
	}
	return got, err
}

// collect adds the files that the job asked for, and its plots, to its result.
func (r *run) collect(ctx context.Context, out Outcome) error {
	patterns := r.job.Collect
	if r.returnsPlots() {
		patterns = append(slices.Clip(patterns), plotPattern)
	}
	if len(patterns) == 0 {
		return nil
	}
	got, err := r.getCollected(ctx, out)
	switch {
	case errors.Is(err, errDiedWithProgram):
		for _, pattern := range patterns {
			got.Omitted = append(got.Omitted, jobs.Omission{Path: strings.Replace(pattern, plotDir+"/", "plot-", 1), Reason: err.Error()})
		}
	case err != nil:
		return fmt.Errorf("collect files: %w", err)
	}
	r.addCollected(got)
	return nil
}

// addCollected puts files into the result.
func (r *run) addCollected(got Selected) {
	if r.plots {
		got = namePlots(got)
	}
	for _, file := range got.Files {
		r.result.Files = append(r.result.Files, resultfile.New(file.Path, file.Content))
	}
	r.result.FilesOmitted = append(r.result.FilesOmitted, got.Omitted...)
}

// getCollected reads the job's plots and the files that it collects, a folder at a time.
// The job's own files outside the workspace get absolute paths.
func (r *run) getCollected(ctx context.Context, out Outcome) (got Selected, err error) {
	patterns := map[string][]string{}
	for _, pattern := range r.job.Collect {
		folder, rest := jobs.SplitFolder(pattern)
		folder = cmp.Or(folder, jobs.Workspace)
		patterns[folder] = append(patterns[folder], rest)
	}
	if r.returnsPlots() {
		patterns[r.plotParent()] = append(patterns[r.plotParent()], plotPattern)
	}
	room := r.job.Limits.CollectBytes
	for _, folder := range slices.Backward(jobs.Folders()) { // plots come first, wherever they lie
		if len(patterns[folder]) == 0 {
			continue
		}
		want := Selection{
			Patterns: patterns[folder], MaxBytes: room,
			MaxFiles: jobs.MaxCollected - len(got.Files), MaxOmitted: jobs.MaxCollected - len(got.Omitted),
		}
		if folder != jobs.Workspace {
			want.Folder = folder
		}
		found, err := r.getAfterExit(ctx, out, want)
		if err != nil {
			return got, err
		}
		for _, file := range found.Files {
			file.Path = r.collectedPath(folder, file.Path)
			if !r.placed.isMoved(file.Path) {
				got.Files = append(got.Files, file)
				room -= int64(len(file.Content))
			}
		}
		for _, omission := range found.Omitted {
			omission.Path = r.collectedPath(folder, omission.Path)
			got.Omitted = append(got.Omitted, omission)
		}
	}
	return got, nil
}

// collectedPath returns the path by which a result knows what was found in a folder.
func (r *run) collectedPath(folder, at string) string {
	if folder == jobs.Workspace || r.returnsPlots() && folder == r.plotParent() && strings.HasPrefix(at, plotDir+"/") {
		return at
	}
	return path.Join(folder, at)
}
