package e2b

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	plainText = "text/plain"
	// maxPartialLine bounds the output that is held back for the end of its line.
	maxPartialLine = 256
)

// formats has E2B's name for each media type that it has one for.
var formats = map[string]string{
	plainText: "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex", "image/svg+xml": "svg",
	"image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf", "application/json": "json", "application/javascript": "javascript",
}

func (f *Frontend) routeInterpreter() {
	f.inside.Handle("POST /execute", handler((*visit).execute))
	f.contexts.Handle("POST /contexts", handler((*visit).createContext))
	f.contexts.Handle("GET /contexts", handler((*visit).listContexts))
	f.contexts.Handle("POST /contexts/{id}/restart", handler((*visit).restartContext))
	f.contexts.Handle("DELETE /contexts/{id}", handler((*visit).removeContext))
}

type execution struct {
	Code     string            `json:"code"`
	Context  string            `json:"context_id"`
	Language string            `json:"language"`
	Env      map[string]string `json:"env_vars"`
}

func (v *visit) newCell(ctx context.Context, in codeContext, code string, env map[string]string) *jobs.Job {
	job := v.newStep(ctx, in.Language, code, in.Cwd, env)
	job.Cell = true
	if in.ID != in.Language {
		job.Context = in.ID
	}
	return job
}

func (v *visit) jobFor(ctx context.Context, asked execution) (*jobs.Job, error) {
	language := languageOf(asked.Language)
	switch {
	case asked.Context != "" && asked.Language != "":
		return nil, jobs.Invalid("language", "cannot be given together with context_id")
	case language == "bash":
		return v.newStep(ctx, language, asked.Code, "~", asked.Env), nil
	case exits[language] == "":
		return nil, errLanguage(language)
	}
	found, err := v.findContext(ctx, cmp.Or(asked.Context, language))
	return v.newCell(ctx, found, asked.Code, asked.Env), err
}

// line is one line of the answer to an execution.
type line map[string]any

// execute interrupts the cell if its caller goes away, which is how the SDKs time out.
func (v *visit) execute(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	var asked execution
	if err := v.decode(r, &asked); err != nil {
		return err
	}
	job, err := v.jobFor(ctx, asked)
	if err != nil {
		return err
	}
	result, err := v.service.Submit(ctx, v.caller, job, 0)
	if err != nil {
		return err
	}
	if err := v.refusalOf(ctx, result); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	out := &lineWriter{to: w, partial: map[api.EventType]string{}}
	result, err = v.follow(ctx, job.ID, out.pass)
	if err == nil && result.Status == jobs.Cancelled {
		err = v.refusalOf(ctx, result)
	}
	if err != nil {
		v.withdraw(ctx, job.ID)
		panic(http.ErrAbortHandler) // the SDKs then ask whether the sandbox is still there
	}
	_ = out.flush() // there is nobody to tell
	for _, l := range slices.Concat(resultLines(result), errorLines(result), []line{{"type": "end_of_execution"}}) {
		_ = out.send(l)
	}
	return nil
}

// lineWriter writes the answer to an execution. The SDKs take each piece of output for whole lines,
// so it holds back the start of one until its end, or until the cell has been silent for a while.
type lineWriter struct {
	to      http.ResponseWriter
	partial map[api.EventType]string
}

func (w *lineWriter) send(l line) error {
	if err := json.MarshalWrite(w.to, l, jsontext.AllowInvalidUTF8(true)); err != nil {
		return err
	}
	_, _ = io.WriteString(w.to, "\n") // if it fails, so does the flush
	return http.NewResponseController(w.to).Flush()
}

func (w *lineWriter) pass(event service.Event) error {
	if event.Type != api.EventStdout && event.Type != api.EventStderr {
		return cmp.Or(w.flush(), w.send(line{"type": "keepalive"})) // the SDKs pass over a type that they do not know
	}
	text := w.partial[event.Type] + event.Output.Text
	whole := strings.LastIndexAny(text, "\r\n") + 1
	if len(text)-whole > maxPartialLine {
		whole = len(text)
	}
	w.partial[event.Type] = text[whole:]
	return w.output(event.Type, text[:whole])
}

func (w *lineWriter) flush() error {
	defer clear(w.partial)
	return cmp.Or(w.output(api.EventStdout, w.partial[api.EventStdout]), w.output(api.EventStderr, w.partial[api.EventStderr]))
}

func (w *lineWriter) output(stream api.EventType, text string) error {
	if text == "" {
		return nil
	}
	return w.send(line{"type": stream, "text": text, "timestamp": time.Now().UnixNano()})
}

// resultLines returns what a cell showed. Its value is the main result.
func resultLines(result *jobs.Result) (lines []line) {
	displays, main := result.Displays, -1
	if result.Value != nil {
		for i, display := range displays {
			if display[plainText] == *result.Value {
				main = i
			}
		}
		if main < 0 {
			displays, main = append(displays, jobs.Display{plainText: *result.Value}), len(displays)
		}
	}
	for i, display := range displays {
		l, extra := line{"type": "result", "is_main_result": i == main}, map[string]string{}
		for mediaType, content := range display {
			switch format := formats[mediaType]; {
			case format == "text":
				l[format] = unquote(content)
			case format == "json" && jsontext.Value(content).IsValid():
				l[format] = jsontext.Value(content)
			case format == "" || format == "json":
				extra[mediaType], l["extra"] = content, extra
			default:
				l[format] = content
			}
		}
		lines = append(lines, l)
	}
	return lines
}

// unquote shows a string without its quotes, as E2B does.
func unquote(value string) string {
	if last := len(value) - 1; last > 0 && value[0] == value[last] && (value[0] == '\'' || value[0] == '"') {
		return value[1:last]
	}
	return value
}

// errorLines returns what a cell raised, or else why it did not end well.
func errorLines(result *jobs.Result) []line {
	raised := result.Exception
	switch {
	case result.Status == jobs.OK:
		return nil
	case raised == nil || result.Status != jobs.Failed:
		raised = &jobs.Exception{Name: string(result.Status), Message: cmp.Or(result.Reason, exitOf(result).GetStatus())}
	}
	return []line{{"type": "error", "name": raised.Name, "value": raised.Message, "traceback": raised.Traceback}}
}
