// Package tracing sets up what operators see of the fleet: logs and
// OpenTelemetry traces. The audit trail is in the package audit.
package tracing

import (
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/lmittmann/tint"
	"golang.org/x/term"
)

// NewLogger returns a logger that writes coloured lines to a terminal and JSON
// to anything else.
func NewLogger(w io.Writer, level slog.Level) *slog.Logger {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return slog.New(tint.NewTextHandler(w, &tint.Options{
			Level:       level,
			TimeFormat:  time.TimeOnly,
			ReplaceAttr: spellEscapes,
			NoColor:     os.Getenv("NO_COLOR") != "",
		}))
	}
	return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level}))
}

// spellEscapes keeps a value from steering the terminal. Tint quotes every other
// control character, but lets escape sequences through.
func spellEscapes(_ []string, attr slog.Attr) slog.Attr {
	if text := attr.Value.String(); strings.Contains(text, "\x1b") {
		return slog.String(attr.Key, strings.ReplaceAll(text, "\x1b", "␛"))
	}
	return attr
}
