package executor

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/executor/internal/assets"
	"github.com/mayfly-fleet/mayfly/executor/internal/livewire"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// An interpreter reads its source from a pipe, so that none of it is in its command line for
// pkill -f to match. Python's own imports must not find the files of its folder.
const (
	startPython = `exec(compile("import sys; sys.path[:] = filter(None, sys.path)\n" + open(5).read(), "<mayfly>", "exec"), {})`
	startNode   = `((require) => eval(require("fs").readFileSync(5, "utf8")))(require)`
)

var pythonCells = assets.PythonCells + `main("""` + pythonText.Replace(string(assets.PlotHook)) + "\"\"\")\n"

// HasCells reports whether a job in the language can be a cell.
func (l Language) HasCells() bool {
	_, source := l.interpreter()
	return source != ""
}

// interpreter returns what takes the place of File in Run to start an interpreter, and its source.
func (l Language) interpreter() (args []string, source string) {
	switch program := path.Base(l.Run[0]); {
	case len(l.Compile) > 0 || l.Run[len(l.Run)-1] != l.File || slices.Contains(l.Run, "-m"):
		return nil, ""
	case pythonProgram.MatchString(program):
		return []string{"-u", "-c", startPython}, pythonCells
	case program == "node":
		// Its internals have the parser of its REPL, and an interrupt can leave a callback half done.
		return []string{"--expose-internals", "--no-force-async-hooks-checks", "-e", startNode}, assets.NodeCells
	default:
		return nil, ""
	}
}

// asCell turns the request for a step's program into one for its cell.
func (s *liveStep) asCell(run *livewire.Run) {
	args, source := s.lang.interpreter()
	run.Args = slices.Concat(run.Args[:len(s.lang.Run)-1], args)
	run.Cell = &livewire.Cell{
		Interpreter: s.job.Language + " " + s.job.Context, Source: source, Code: s.job.Code, Args: s.job.Args,
		Own: slices.Collect(maps.Keys(s.job.Env)), DisplayBytes: s.job.Limits.CollectBytes,
	}
}

// cellReport is what the agent says of a cell. Its code can write any of it.
type cellReport struct {
	livewire.CellExit
	lines []byte
}

func (r *cellReport) add(chunk []byte, limits jobs.Limits) error {
	if int64(len(r.lines)+len(chunk)) > limits.CollectBytes+3*livewire.MaxTextReply {
		return fmt.Errorf("%w: a cell's report is beyond the limit", livewire.ErrMalformed)
	}
	r.lines = append(r.lines, chunk...)
	return nil
}

// recordCell adds the cell's report to its result. It passes over lines that an interrupt has cut short.
func (s *liveStep) recordCell(out Outcome) {
	result, room := s.result, s.job.Limits.CollectBytes
	for line := range bytes.Lines(s.cell.lines) {
		kind, body, _ := bytes.Cut(line, []byte(" "))
		switch string(kind) {
		case livewire.ReplyValue:
			if value, ok := decoded[string](body); ok {
				result.Value = new(cellText(value))
			}
		case livewire.ReplyException:
			if e, ok := decoded[jobs.Exception](body); ok {
				result.Exception = &jobs.Exception{Name: cellText(e.Name), Message: cellText(e.Message), Traceback: cellText(e.Traceback)}
			}
		case livewire.ReplyDisplay:
			if int64(len(body)) > room || len(result.Displays) == jobs.MaxDisplays {
				s.omitDisplay(int64(len(body)))
			} else if display, ok := decoded[jobs.Display](body); ok && len(display) <= maxDisplayForms {
				result.Displays, room = append(result.Displays, display), room-int64(len(body))
			}
		case livewire.ReplyOmitted:
			size, _ := decoded[int64](body)
			s.omitDisplay(max(size, 0))
		}
	}
	if result.Exception != nil && !out.Stderr.Truncated {
		stderr := Output{Bytes: slices.Concat(out.Stderr.Bytes, []byte(result.Exception.Traceback))}
		result.SetStderr(stderr.first(s.job.Limits.OutputBytes))
	}
	for _, note := range s.cell.notes(out) {
		s.addReason(note)
	}
}

func (s *liveStep) addReason(note string) {
	s.result.Reason = strings.TrimPrefix(s.result.Reason+"; "+note, "; ")
}

func (s *liveStep) omitDisplay(size int64) {
	if r := s.result; len(r.FilesOmitted) < jobs.MaxDisplays {
		r.FilesOmitted = append(r.FilesOmitted, jobs.Omission{
			Path: fmt.Sprintf("display %d", len(r.Displays)+len(r.FilesOmitted)+1), Size: size,
			Reason: fmt.Sprintf("a cell keeps %d displays, of %d bytes together (limits.collect_bytes)", jobs.MaxDisplays, s.job.Limits.CollectBytes),
		})
	}
}

// maxDisplayForms bounds the media types of one display.
const maxDisplayForms = 64

// notes says what has become of the interpreter's variables, unless that goes without saying.
func (r *cellReport) notes(out Outcome) (notes []string) {
	if r.Restarted {
		notes = append(notes, "it ran in a new interpreter, since the last had ended, so the variables of earlier cells are gone")
	}
	switch {
	case r.Waiting:
		return append(notes, "it never ran, since an earlier cell still did")
	case r.Ended && out.StoppedFor != "":
		return append(notes, "its interpreter did not stop when it was interrupted, and was killed, so its variables are gone")
	case r.Ended:
		return append(notes, "its interpreter has ended, so its variables are gone")
	case out.StoppedFor != "":
		return append(notes, "it was interrupted, and its variables are kept")
	default:
		return notes
	}
}

func decoded[T any](text []byte) (value T, ok bool) {
	err := json.Unmarshal(text, &value)
	return value, err == nil
}

func cellText(text string) string {
	return jobs.Text([]byte(text[:min(len(text), jobs.MaxCellTextBytes)]), true)
}
