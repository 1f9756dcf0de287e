package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// This file runs a job in the image that it names.

// languagesForImages returns the languages as they run in a named image, which may have
// those that the node lacks. A resident one is left out, since the image's own program would
// run in the pool at nobody's cost.
func languagesForImages(configured map[string]Language) map[string]*Language {
	languages, builtIn := map[string]*Language{}, DefaultLanguages()
	for name, lang := range configured {
		if usual, ok := builtIn[name]; ok && lang.Image == "" && path.IsAbs(lang.Run[0]) {
			lang = usual // in place of a program of the node's own
		}
		if lang.ResidentMB == 0 {
			languages[name] = lang.withoutSetup()
		}
	}
	return languages
}

func (e *Executor) imageLanguageNames() []string {
	if e.images.backend == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(e.imageLanguages))
}

// languageFor returns a job's language, in the image that the job names or else in its own.
// Call release when the job has given up its sandboxes.
func (e *Executor) languageFor(ctx context.Context, job *jobs.Job) (_ prepared, release func(), _ error) {
	if job.NamedImage() == "" {
		lang, err := e.language(ctx, job.Language)
		return lang, func() {}, err
	}
	lang := e.imageLanguages[job.Language]
	if lang == nil {
		return prepared{}, nil, fmt.Errorf("this node cannot run %s in a named image", job.Language)
	}
	image, _, release, err := e.useImage(ctx, ImagePin{Name: job.Image})
	return prepared{lang, image}, release, err
}

// blameImage makes it the job's fault that an image of its choice lacks the language. After any
// fault of the node's, the next job checks that the image is still there.
func (r *run) blameImage(err error) error {
	if r.job.NamedImage() == "" || err == nil || isVerdict(err) || errors.Is(err, context.Canceled) {
		return err
	}
	if cause, ok := errors.AsType[*ExecError](err); ok {
		return &Verdict{jobs.Failed, fmt.Sprintf("image %s cannot run %s: %v", r.job.Image, r.job.Language, cause)}
	}
	r.images.retire(func(held *heldImage) bool { return held.pulled.Image == r.lang.image })
	return err
}
