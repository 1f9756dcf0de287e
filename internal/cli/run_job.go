package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/mayfly-fleet/mayfly/internal/cli/input"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// stdinNoticeDelay is how long standard input may stay open and empty before the user
// is told that the command is waiting for it.
const stdinNoticeDelay = 3 * time.Second

var (
	byExtension = map[string]string{
		".py": "python", ".sh": "bash", ".bash": "bash", ".js": "javascript", ".cjs": "javascript",
		".c": "c", ".cpp": "cpp", ".cc": "cpp", ".cxx": "cpp", ".go": "go",
		".java": "java", ".rs": "rust", ".ts": "typescript", ".cs": "csharp", ".php": "php", ".rb": "ruby", ".lua": "lua", ".pl": "perl", ".r": "r",
	}
	byInterpreter = map[string]string{
		"python": "python", "sh": "bash", "bash": "bash", "node": "javascript", "nodejs": "javascript",
		"php": "php", "ruby": "ruby", "lua": "lua", "perl": "perl", "Rscript": "r",
	}
)

// job builds the job that the command line describes.
func (r *runCommand) job(ctx context.Context, cmd *cobra.Command, msg *messenger, args []string) (*jobs.Job, error) {
	if len(args) == 0 {
		return nil, errors.New("name the program to run, as in: mayfly run hello.py")
	}
	if err := r.fields.check(); err != nil {
		return nil, err
	}
	name := args[0]
	job := &jobs.Job{ID: cmp.Or(r.id, jobs.NewID()), Args: args[1:], Collect: r.collect}
	job.Sandbox, job.Cell, job.Image, job.User, job.Cwd = r.live.Sandbox, r.live.Cell, r.live.Image, r.live.User, r.live.Cwd
	r.fields.fill(job)

	source, closeSource, err := open(cmd, name)
	if err != nil {
		return nil, err
	}
	defer closeSource()
	if err := readCode(job, name, interruptible(ctx, source)); err != nil {
		return nil, fmt.Errorf("%s: %w", inputName(name), err)
	}
	if job.Language == "" {
		if job.Language, err = languageOf(name, job.Code); err != nil {
			return nil, err
		}
	}

	left := byteBudget(jobs.MaxRequestBytes - len(job.Code))
	for _, spec := range r.files {
		file, err := readFile(spec, &left)
		if err != nil {
			return nil, fmt.Errorf("--file %s: %w", spec, err)
		}
		job.Files = append(job.Files, file)
	}
	if _, typed := terminal(cmd.InOrStdin()); !typed && !r.noStdin && name != "-" {
		if job.Stdin, job.StdinBase64, err = left.read(awaitStdin(ctx, cmd, msg)); err != nil {
			return nil, fmt.Errorf("standard input: %w", err)
		}
	}
	return job, job.Validate()
}

// readCode sets the job's code. A WebAssembly module is known by its first bytes, and
// travels in base64.
func readCode(job *jobs.Job, name string, source io.Reader) (err error) {
	const magic = "\x00asm"
	buffered := bufio.NewReader(source)
	if start, _ := buffered.Peek(len(magic)); string(start) != magic { // the next read repeats any error
		if job.Language == "wasm" || job.Language == "" && strings.EqualFold(filepath.Ext(name), ".wasm") {
			return errors.New("it is not a WebAssembly module in binary form")
		}
		job.Code, err = input.Source(buffered, jobs.MaxRequestBytes)
		return err
	}
	job.Language = cmp.Or(job.Language, "wasm")
	if job.Language != "wasm" {
		return fmt.Errorf("it is a WebAssembly module, not %s; leave out --language", job.Language)
	}
	left := byteBudget(base64.StdEncoding.DecodedLen(jobs.MaxRequestBytes))
	_, module, err := left.read(buffered)
	job.Code = base64.StdEncoding.EncodeToString(module)
	return err
}

// languageOf returns "" for the fleet's default, when nothing hints at another.
func languageOf(name, code string) (string, error) {
	extension := filepath.Ext(name)
	if language, ok := byExtension[strings.ToLower(extension)]; ok {
		return language, nil
	}
	first, _, _ := strings.Cut(code, "\n")
	interpreter, hasInterpreter := strings.CutPrefix(first, "#!")
	if !hasInterpreter && extension == "" {
		return "", nil
	}
	for word := range strings.FieldsSeq(interpreter) {
		if language, ok := byInterpreter[strings.TrimRight(path.Base(word), "0123456789.")]; ok && hasInterpreter {
			return language, nil
		}
	}
	return "", fmt.Errorf("cannot tell the language of %s; give --language", inputName(name))
}

// awaitStdin returns standard input once it has something to read or has ended.
func awaitStdin(ctx context.Context, cmd *cobra.Command, msg *messenger) io.Reader {
	notice := time.AfterFunc(stdinNoticeDelay, func() { msg.sayf("waiting for standard input to end; --no-stdin runs without it") })
	defer notice.Stop()
	stdin := bufio.NewReader(interruptible(ctx, cmd.InOrStdin()))
	_, _ = stdin.Peek(1) // the pipe behind it repeats any error
	return stdin
}

// readFile reads PATH or NAME=PATH. A path below the current folder keeps its
// place in the workspace, and any other gets its last name.
func readFile(spec string, left *byteBudget) (jobs.File, error) {
	name, local, renamed := strings.Cut(spec, "=")
	if _, err := os.Stat(spec); err == nil || !renamed {
		name, local = filepath.Clean(spec), spec
		if !filepath.IsLocal(name) {
			name = filepath.Base(name)
		}
	}
	source, err := os.Open(local)
	if err != nil {
		return jobs.File{}, err
	}
	defer source.Close()
	file := jobs.File{Path: filepath.ToSlash(name)}
	file.Content, file.ContentBase64, err = left.read(source)
	return file, err
}

// byteBudget is how many more bytes could fit in a request.
type byteBudget int

// read returns all of r as text, or else as bytes. Data with a NUL counts as bytes,
// since JSON would spend six on each.
func (left *byteBudget) read(r io.Reader) (text string, raw []byte, err error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(*left)+1))
	if err != nil {
		return "", nil, err
	}
	*left -= byteBudget(len(data))
	if *left < 0 {
		return "", nil, fmt.Errorf("it takes the job over its limit of %d MiB", jobs.MaxRequestBytes>>20)
	}
	if utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 {
		return string(data), nil, nil
	}
	return "", data, nil
}
