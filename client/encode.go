package client

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// encode returns the body that submits job. It is handed a shallow copy, so it
// may assign to fields but not write through them.
func encode(job jobs.Job) ([]byte, error) {
	if job.ID == "" {
		job.ID = jobs.NewID()
	}
	if len(job.StdinBase64) == 0 && !utf8.ValidString(job.Stdin) {
		job.Stdin, job.StdinBase64 = "", []byte(job.Stdin)
	}
	job.Files = slices.Clone(job.Files)
	for i, f := range job.Files {
		if len(f.ContentBase64) == 0 && !utf8.ValidString(f.Content) {
			job.Files[i].Content, job.Files[i].ContentBase64 = "", []byte(f.Content)
		}
	}
	// Unlike encoding/json, this encoder refuses invalid UTF-8 instead of
	// replacing it.
	body, err := json.Marshal(&job)
	if err != nil {
		if named := checkText(&job); named != nil {
			return nil, named
		}
		return nil, jobs.Invalid("", "the job cannot be written as JSON: %v", err)
	}
	return body, nil
}

// checkText names the fields that are not UTF-8.
func checkText(job *jobs.Job) error {
	var errs []error
	check := func(field string, texts ...string) {
		if slices.ContainsFunc(texts, func(s string) bool { return !utf8.ValidString(s) }) {
			errs = append(errs, jobs.Invalid(field, "is not UTF-8; only standard input and files can carry other bytes"))
		}
	}
	check("id", job.ID)
	check("session", job.Session)
	check("code", job.Code)
	for i, arg := range job.Args {
		check(fmt.Sprintf("args[%d]", i), arg)
	}
	for i, f := range job.Files {
		check(fmt.Sprintf("files[%d].path", i), f.Path)
	}
	for name, value := range job.Env {
		check(fmt.Sprintf("env[%q]", name), name, value)
	}
	for name, value := range job.Labels {
		check(fmt.Sprintf("labels[%q]", name), name, value)
	}
	return errors.Join(errs...)
}
