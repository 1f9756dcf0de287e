package testenv

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// Serve starts `mayfly serve` on the native backend and a loopback port, for code
// that has no [testing.TB], such as an Example. stop returns once it has exited.
func Serve() (url string, stop func(), err error) {
	dir, err := buildOnce()
	if err != nil {
		return "", nil, err
	}
	data, err := os.MkdirTemp("", "mayfly-serve-")
	if err != nil {
		return "", nil, err
	}
	log, logged := io.Pipe()
	cmd := exec.Command(filepath.Join(dir, "mayfly"), "serve", "--backend=native", "--listen=127.0.0.1:0", "--slots=4", "--data="+data)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "MAYFLY_") })
	cmd.Stderr, cmd.SysProcAttr = logged, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(data))
	}
	var running sync.WaitGroup
	running.Go(func() {
		logged.CloseWithError(cmd.Wait())
		_ = os.RemoveAll(data) // it is a temporary folder
	})
	stop = func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have exited
		running.Wait()
	}

	url, err = servingAt(log)
	running.Go(func() { _, _ = io.Copy(io.Discard, log) })
	if err != nil {
		stop()
		return "", nil, err
	}
	return url, stop, nil
}

// servingAt reads a server's log up to the record that gives its URL.
func servingAt(log io.Reader) (string, error) {
	var read strings.Builder
	lines := bufio.NewScanner(io.TeeReader(log, &read))
	for lines.Scan() {
		var record struct{ Msg, URL string }
		if json.Unmarshal(lines.Bytes(), &record) == nil && record.Msg == "serving" {
			return record.URL, nil
		}
	}
	return "", errors.Join(fmt.Errorf("mayfly serve did not start:\n%s", &read), lines.Err())
}
