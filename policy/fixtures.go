package policy

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// MaxFixturesBytes bounds a session's fixtures, and again a policy's mocks, as JSON.
const MaxFixturesBytes = 8 << 20

const maxSeed int64 = 1<<53 - 1

// Fixtures are the mocks, files and variables that every job of a session gets.
type Fixtures struct {
	Mocks    []Mock            `json:"mocks,omitempty" yaml:"mocks" doc:"The first that matches answers. They come before the policy's."`
	Seed     int64             `json:"seed,omitzero" yaml:"seed" required:"false" doc:"Decides the picks of random."`
	MaxCalls int64             `json:"max_calls,omitzero" yaml:"max_calls" required:"false" doc:"The most calls that the session may make to mocked hosts."`
	Files    []FixtureFile     `json:"files,omitempty" yaml:"files" doc:"Placed in each job's workspace, unless the job has a file at that path. A session's saved workspace gets each once."`
	Env      map[string]string `json:"env,omitempty" yaml:"env" doc:"Set for each job, unless the job sets that variable."`
	Canaries Canaries          `json:"canaries,omitempty" yaml:"-" doc:"Secrets that the rest holds, by name. The console points out where they turn up, and no job is given this list."`
	Record   bool              `json:"record,omitzero" yaml:"record" required:"false" doc:"Record the activity of each job, as if it had asked."`
}

// FixtureFile is a file in the workspace. It has at most one kind of content.
type FixtureFile struct {
	Path          string `json:"path" yaml:"path" doc:"Relative to the workspace, with forward slashes."`
	Content       string `json:"content,omitempty" yaml:"content"`
	ContentBase64 []byte `json:"content_base64,omitempty" yaml:"-" doc:"Content that is not text."`
	ContentFile   string `json:"-" yaml:"content_file"` // until [Fixtures.ReadFiles] has read it
}

// Validate checks the fixtures, and their files and variables as it would a job's. The
// error joins one [*jobs.FieldError] for each fault.
func (f *Fixtures) Validate() error {
	errs := []error{validateMocks(f.Mocks), f.Canaries.validate(), f.Apply(&jobs.Job{Code: "-"}).Validate()}
	if f.MaxCalls < 0 {
		errs = append(errs, jobs.Invalid("max_calls", "cannot be negative; leave it out for no limit"))
	}
	if f.Seed < -maxSeed || f.Seed > maxSeed {
		errs = append(errs, jobs.Invalid("seed", "is beyond %d, the largest that JSON carries exactly", maxSeed))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	_, err := f.marshal()
	return err
}

// Fixtures returns the policy's mocks with their seed and cap. They share the policy's list.
func (p Policy) Fixtures() *Fixtures {
	return &Fixtures{Mocks: p.Mocks, Seed: p.MockSeed, MaxCalls: p.MaxMockCalls}
}

func (p Policy) validateMocks() error {
	if p.MaxMockCalls < 0 {
		return jobs.Invalid("max_mock_calls", "cannot be negative; leave it out for no limit")
	}
	return (&Fixtures{Mocks: p.Mocks}).Validate()
}

// Encode returns the fixtures as JSON, and always the same for the same ones. It refuses
// those that still name a file, which JSON would lose.
func (f *Fixtures) Encode() ([]byte, error) {
	err := f.eachReference(func(field string, name, _ *string, _ *[]byte) error {
		return jobs.Invalid(field, "%q has not been read", *name)
	})
	if err != nil {
		return nil, err
	}
	return f.marshal()
}

func (f *Fixtures) marshal() ([]byte, error) {
	field := "mocks"
	if len(f.Files) > 0 {
		field = "files"
	}
	switch data, err := json.Marshal(f, json.Deterministic(true)); {
	case err != nil:
		return nil, jobs.Invalid(field, "cannot be written as JSON: %v", err)
	case len(data) > MaxFixturesBytes:
		return nil, jobs.Invalid(field, "mocks, files and variables take %d bytes as JSON; the most is %d", len(data), MaxFixturesBytes)
	default:
		return data, nil
	}
}

// Apply returns job with the files and variables that it does not have itself. Its own
// files keep their places in the list. Neither job nor f is changed.
func (f *Fixtures) Apply(job *jobs.Job) *jobs.Job {
	merged := *job
	merged.Record = job.Record || f.Record
	own := make(map[string]bool, len(job.Files))
	for _, file := range job.Files {
		own[path.Clean(file.Path)] = true
	}
	merged.Files = slices.Clip(job.Files)
	for _, file := range f.Files {
		if !own[path.Clean(file.Path)] {
			merged.Files = append(merged.Files, jobs.File{Path: file.Path, Content: file.Content, ContentBase64: file.ContentBase64})
		}
	}
	if len(f.Env) > 0 {
		merged.Env = maps.Clone(f.Env)
		maps.Copy(merged.Env, job.Env)
	}
	return &merged
}

// ReadFiles replaces each body_file and content_file, in place, by the content of the file
// that it names within dir. No path or link can lead out of dir, so a document from
// elsewhere reads only what came with it. The error is a [*jobs.FieldError].
func (f *Fixtures) ReadFiles(dir string) error {
	room := MaxFixturesBytes
	return f.eachReference(func(field string, name, text *string, raw *[]byte) error {
		if *text != "" || len(*raw) > 0 {
			return jobs.Invalid(field, "cannot be given together with other content")
		}
		content, err := readWithin(dir, *name, room)
		if err != nil {
			return jobs.Invalid(field, "%v", err)
		}
		room, *name = room-len(content), ""
		if utf8.Valid(content) {
			*text = string(content)
		} else {
			*raw = content
		}
		return nil
	})
}

// eachReference visits the names of files, each with the places for its content, and
// stops at the first error.
func (f *Fixtures) eachReference(visit func(field string, name, text *string, raw *[]byte) error) error {
	for i, mock := range f.Mocks {
		err := mock.eachResponse(fmt.Sprintf("mocks[%d]", i), func(field string, r *Response) error {
			if r.BodyFile == "" {
				return nil
			}
			return visit(field+".body_file", &r.BodyFile, &r.Body, &r.BodyBase64)
		})
		if err != nil {
			return err
		}
	}
	for i := range f.Files {
		if file := &f.Files[i]; file.ContentFile != "" {
			if err := visit(fmt.Sprintf("files[%d].content_file", i), &file.ContentFile, &file.Content, &file.ContentBase64); err != nil {
				return err
			}
		}
	}
	return nil
}

func readWithin(dir, name string, most int) ([]byte, error) {
	if !filepath.IsLocal(name) {
		return nil, fmt.Errorf("%q is not within the folder of the file that names it", name)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if info, err := root.Stat(name); err == nil && !info.Mode().IsRegular() { // opening a pipe would block
		return nil, fmt.Errorf("%q is not a regular file", name)
	}
	file, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(most)+1))
	if len(content) > most {
		return nil, fmt.Errorf("%q takes the files past %d bytes in all", name, MaxFixturesBytes)
	}
	return content, err
}
