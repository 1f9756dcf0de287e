package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/cli/scenario"
	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// TestDocsExamples accounts for every fenced block of the manual. Programs are
// run, in the order of their page, and data is read by the code that reads it
// for users. Any other block must say why it is not run.
func TestDocsExamples(t *testing.T) {
	t.Parallel()
	for _, p := range manual() {
		t.Run(filepath.Base(p.path), func(t *testing.T) {
			reader, help := newReader(t), helpTexts{}
			for _, b := range p.blocks {
				if err := errors.Join(help.checkShell(t, b), reader.take(b)); err != nil {
					t.Errorf("%s:%d: %v", p.path, b.line, err)
				}
			}
			for _, span := range inlineCommand.FindAllStringSubmatch(p.prose, -1) {
				if err := help.checkFlags(t, span[1]); err != nil {
					t.Errorf("%s: %v", p.path, err)
				}
			}
			if !t.Failed() {
				reader.run(p.path)
			}
		})
	}
}

var makesSandbox = regexp.MustCompile(`E2B_API_URL|POST sandboxes|/v1/sandboxes|\.sandbox\(|sandbox create`)

// take checks a block of data, or adds a program to the steps.
func (r *reader) take(b block) error {
	r.live = r.live || makesSandbox.MatchString(b.text)
	if b.mark == markFile {
		r.steps = append(r.steps, step{line: b.line, command: fmt.Sprintf("cp %q %q", r.keep(b, "file"), b.note)})
	}
	switch {
	case b.language == "json":
		return checkJSON(b)
	case b.mark == markNotRun:
		return nil
	case b.language == "yaml":
		return r.checkYAML(b)
	case b.mark == markFile:
		return nil
	case slices.Contains([]string{"sh", "console", "python", "go"}, b.language):
		return r.add(b)
	}
	return fmt.Errorf("nothing tests a %q block: give the reason in <!-- not run: REASON --> above it", b.language)
}

// jsonKinds are the documents, besides jobs, that a page can show.
var jsonKinds = map[string]func() any{
	"result":  func() any { return new(jobs.Result) },
	"problem": func() any { return new(api.Problem) },
}

// checkJSON reads each document of a block. One that is not run need only be JSON.
func checkJSON(b block) (err error) {
	documents := json.NewDecoder(strings.NewReader(b.text))
	documents.DisallowUnknownFields()
	if b.mark == markJSON {
		if jsonKinds[b.note] == nil {
			return fmt.Errorf("%q is not among the jsonKinds", b.note)
		}
		return documents.Decode(jsonKinds[b.note]())
	}
	for err == nil && documents.More() {
		var document json.RawMessage
		if err = documents.Decode(&document); err == nil && b.mark == "" {
			_, err = jobs.Decode(document)
		}
	}
	return err
}

func (r *reader) checkYAML(b block) (err error) {
	if path := r.keep(b, "yaml"); regexp.MustCompile(`(?m)^scenarios:`).MatchString(b.text) {
		_, err = scenario.Load(path)
	} else {
		_, err = config.Load(path)
	}
	return err
}

// keep writes a block to a file outside the reader's folder, and returns its path.
func (r *reader) keep(b block, extension string) string {
	path := filepath.Join(r.private, fmt.Sprintf("line%d.%s", b.line, extension))
	must.Do(r.t, os.WriteFile(path, []byte(r.readdress(b.text)), 0o600))
	return path
}

var (
	inlineCommand = regexp.MustCompile("`((?:mayfly|worker|dispatcher) [^`]+)`")
	// invocation matches one of the programs where a command starts, with its subcommands and its arguments.
	invocation = regexp.MustCompile(`(?m)(?:^|[|;&(]|\bsudo |\bexec )\s*(?:\w+=\S* +)*(?:\S*/)?(mayfly|worker|dispatcher)((?: +[a-z]+\b)*)( [^|;&)#\n]*|$)`)
	quoted     = regexp.MustCompile(`'[^'\n]*'|"[^"\n]*"|\\\n`)
	longFlag   = regexp.MustCompile(`[ \[](--[a-z][a-z-]*)`)
)

// helpTexts remembers what each command prints for --help.
type helpTexts map[string]string

// checkShell checks the syntax and the flags of a block, whether or not it is run.
func (h helpTexts) checkShell(t *testing.T, b block) (err error) {
	for _, s := range b.steps() {
		if out, failure := exec.Command("bash", "-n", "-c", s.command).CombinedOutput(); failure != nil {
			err = errors.Join(err, fmt.Errorf("%w: %s", failure, out))
		}
		err = errors.Join(err, h.checkFlags(t, s.command))
	}
	return err
}

func (h helpTexts) checkFlags(t *testing.T, script string) (err error) {
	for _, found := range invocation.FindAllStringSubmatch(quoted.ReplaceAllString(script, " "), -1) {
		command := found[1] + found[2]
		if h[command] == "" {
			out, failure := program(t, found[1], append(strings.Fields(found[2]), "--help")...).CombinedOutput()
			if failure != nil {
				return fmt.Errorf("%s --help: %w: %s", command, failure, out)
			}
			h[command] = string(out)
		}
		arguments, _, _ := strings.Cut(found[3], " -- ")
		for _, flag := range longFlag.FindAllStringSubmatch(arguments, -1) {
			if !strings.Contains(h[command], " "+flag[1]+" ") {
				err = errors.Join(err, fmt.Errorf("%s has no flag %s", command, flag[1]))
			}
		}
	}
	return err
}

func TestDocsExamplesThatAreWrongFail(t *testing.T) {
	t.Parallel()
	reader, help := newReader(t), helpTexts{}
	for _, b := range []block{
		{language: "sh", mark: markNotRun, text: "sudo bin/worker --slots 2 \\\n  --slot 2\n"},
		{language: "sh", mark: markNotRun, text: "echo 1 | mayfly workspace ls s --lon\n"},
		{language: "sh", mark: markNotRun, text: "mayfly rum\n"},
		{language: "sh", mark: markNotRun, text: "if true; then\n"},
		{language: "sh", text: "curl https://example.org\n"},
		{language: "sh", text: "curl localhost:9090\n"},
		{language: "sh", text: "echo > /etc/mayfly.yaml\n"},
		{language: "yaml", text: "policies: {a: {quotas: {}}}\n"},
		{language: "yaml", text: "scenarios: [{name: a}]\n"},
		{language: "json", text: `{"code": "1", "timeout": 1}`},
		{language: "json", mark: markJSON, note: "result", text: `{"state": "ok"}`},
		{language: "json", mark: markNotRun, text: `{"a": }`},
		{language: "toml", text: "a = 1\n"},
	} {
		if errors.Join(help.checkShell(t, b), reader.take(b)) == nil {
			t.Errorf("this passes:\n%s", b.text)
		}
	}
}
