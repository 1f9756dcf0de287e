package console

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/docker/go-units"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/sanitize"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// pagePolicy admits a script or a style sheet by its nonce. 'self' would admit a job's
// files too, which have the same origin.
const pagePolicy = "default-src 'none'; script-src 'nonce-%[1]s'; style-src 'nonce-%[1]s'; img-src 'self'; " +
	"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// templates are parsed on first use, so that no command starts more slowly for them.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"text":  text,
		"words": func(value any) string { return strings.ReplaceAll(text(value), "_", " ") },
		"size": func(n int64) string {
			return units.CustomSize("%.4g %s", float64(n), 1024, []string{"B", "KiB", "MiB", "GiB"})
		},
		"count":      func(n any) string { return count(reflect.Indirect(reflect.ValueOf(n)).Int()) },
		"span":       span,
		"tone":       tone,
		"failed":     func(passed *bool) bool { return passed != nil && !*passed },
		"percent":    func(part, rest int64) int64 { return 100 * part / max(1, part+rest) },
		"utc":        func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"jobURL":     jobURL,
		"sessionURL": sessionURL,
		"sandboxURL": sandboxURL,
		"stateTone":  stateTone,
		"statuses":   func() []jobs.Status { return append([]jobs.Status{api.AnyFinal}, jobs.Statuses()...) },
		"states":     jobs.SandboxStates,
	}).ParseFS(assets, "pages/*.html"))
})

// page is what every template gets.
type page struct {
	Name, Title string
	Nonce       string
	Caller      *api.Caller
	Data        any
}

// render writes a whole page, or nothing.
func (v *visit) render(status int, name, title string, data any) error {
	v.share.Drop() // data holds only excerpts, and the browser may be slow
	p := page{Name: name, Title: title, Nonce: rand.Text(), Caller: v.identity, Data: data}
	var body bytes.Buffer
	for _, part := range []string{"top", name, "bottom"} {
		if err := templates().ExecuteTemplate(&body, part, p); err != nil {
			v.Logger.WarnContext(v.Context(), "a page of the console failed", "route", v.Pattern, "error", err)
			return problem.New(http.StatusInternalServerError, "the console failed; the dispatcher's log has the cause")
		}
	}
	v.writer.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.writer.Header().Set("Content-Security-Policy", fmt.Sprintf(pagePolicy, p.Nonce))
	v.writer.WriteHeader(status)
	_, _ = body.WriteTo(v.writer) // fails only if the browser has gone
	return nil
}

func jobURL(id string) string { return Root + "jobs/" + url.PathEscape(id) }

func sessionURL(id string) string { return Root + "sessions/" + url.PathEscape(id) }

// excerpt is as much of a text as a page shows, sanitized.
type excerpt struct {
	Text    string
	Omitted int64 // bytes
}

func excerptOf(text string, most int) excerpt {
	shown := text
	if len(text) > most {
		shown = string(jobs.WholeCharacters([]byte(text[:most])))
	}
	return excerpt{sanitize.Lines(strings.ReplaceAll(shown, "\r\n", "\n")), int64(len(text) - len(shown))}
}

// tone returns the class that colours a status.
func tone(status jobs.Status) string {
	switch status {
	case jobs.OK:
		return "good"
	case jobs.Running:
		return "busy"
	case jobs.Held:
		return "warn"
	case jobs.Queued, jobs.Cancelled, jobs.Expired:
		return "idle"
	default:
		return "bad"
	}
}

// stateTone is [tone] for a live sandbox.
func stateTone(state jobs.SandboxState) string {
	switch state {
	case jobs.SandboxRunning:
		return "good"
	case jobs.SandboxPaused:
		return "busy"
	case jobs.SandboxLost:
		return "bad"
	default:
		return "idle"
	}
}

// count writes a whole number with commas.
func count(number int64) string {
	digits := strconv.FormatInt(number, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// span writes milliseconds in the unit that suits them.
func span(ms int64) string {
	switch d := time.Duration(ms) * time.Millisecond; {
	case d < time.Second:
		return strconv.FormatInt(ms, 10) + " ms"
	case d < 2*time.Minute:
		return decimal(d.Seconds()) + " s"
	case d < 2*time.Hour:
		return decimal(d.Minutes()) + " min"
	default:
		return decimal(d.Hours()) + " h"
	}
}

// decimal writes a number to about three digits.
func decimal(n float64) string {
	if n >= 100 {
		return count(int64(n + 0.5))
	}
	return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(n, 'f', 2, 64), "0"), ".")
}

// text returns any kind of string, or what a pointer to one points at, as one sanitized line.
func text(value any) string { return sanitize.Text(reflect.Indirect(reflect.ValueOf(value)).String()) }
