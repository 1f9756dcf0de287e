package tracing_test

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/tracing"
)

func openTerminal() (screen, terminal *os.File, err error) {
	if screen, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return nil, nil, err
	}
	if err := unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		return nil, nil, err
	}
	n, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	if err != nil {
		return nil, nil, err
	}
	terminal, err = os.OpenFile(fmt.Sprintf("/dev/pts/%d", n), os.O_WRONLY|unix.O_NOCTTY, 0)
	return screen, terminal, err
}

const hostile = "a\x1b]0;title\a\nforged"

// logged returns the first line that a logger writes to a stream.
func logged(t *testing.T, open func() (r, w *os.File, err error)) string {
	t.Helper()
	r, w, err := open()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer w.Close()
	logger := tracing.NewLogger(w, slog.LevelWarn)
	logger.Info("below the level")
	logger.Warn("hello", "job", hostile, "error", errors.New(hostile))
	line, err := bufio.NewReader(r).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return line
}

func TestLogsAreTintOnATerminal(t *testing.T) {
	for _, noColor := range []string{"", "1"} {
		t.Setenv("NO_COLOR", noColor)
		line := logged(t, openTerminal)
		if !strings.Contains(line, "WRN") || !strings.Contains(line, " hello ") || strings.Contains(line, "\x1b[") != (noColor == "") {
			t.Errorf("with NO_COLOR=%s, got %q", noColor, line)
		}
		if strings.Contains(line, "\x1b]") || strings.Contains(line, "\a") || !strings.Contains(line, "forged") {
			t.Errorf("a value reached the terminal as it was: %q", line)
		}
	}
}

func TestLogsAreJSONElsewhere(t *testing.T) {
	line := logged(t, os.Pipe)
	var record map[string]string
	if err := json.Unmarshal([]byte(line), &record); err != nil || record["level"] != "WARN" || record["msg"] != "hello" || record["job"] != hostile {
		t.Errorf("got %q (%v)", line, err)
	}
}
