package fusion

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Answer returns what the client is told of a result that is a verdict or blocked.
// Output that was cut is no success, since the client would judge only its start.
func (r *Request) Answer(result *jobs.Result) *api.RunCodeAnswer {
	answer := &api.RunCodeAnswer{Status: "Failed", Message: message(result), Files: r.fetched(result)}
	if result.Status == jobs.Blocked { // a model is shown the run's output, and seldom the message
		answer.Message = "blocked: " + result.Reason
		answer.RunResult = &api.RunCodeStep{Status: "Error", Stderr: answer.Message + "\n"}
		return answer
	}
	if result.Status == jobs.OK && !result.StdoutTruncated {
		answer.Status = "Success"
	}
	if result.Compile != nil {
		compile := *result.Compile
		if result.Status == jobs.CompileError && compile.Status == jobs.OK { // what it built will not do
			compile.ExitCode, compile.Stderr = new(1), compile.Stderr+result.Reason
		}
		answer.CompileResult = step(compile)
	}
	if result.Status != jobs.CompileError {
		answer.RunResult = step(jobs.Step{
			Status: result.Status, ExitCode: result.ExitCode, Signal: result.Signal,
			Stdout: result.Stdout, Stderr: result.Stderr, Usage: result.Usage,
		})
	}
	return answer
}

func step(s jobs.Step) *api.RunCodeStep {
	out := &api.RunCodeStep{Status: "Finished", ExecutionTime: float64(s.Usage.WallMS) / 1000, Stdout: s.Stdout, Stderr: s.Stderr}
	switch {
	case s.Status == jobs.Timeout:
		out.Status = "TimeLimitExceeded"
	case s.ExitCode != nil && (*s.ExitCode != 0 || s.Status == jobs.OK):
		out.ReturnCode = s.ExitCode
	case s.Signal != nil:
		out.ReturnCode = new(-int(cmp.Or(unix.SignalNum(*s.Signal), unix.SIGKILL)))
	default: // a limit ended it
		out.ReturnCode = new(-int(unix.SIGKILL))
	}
	return out
}

func message(result *jobs.Result) string {
	var notes []string
	switch {
	case result.Status == jobs.OutOfMemory:
		notes = append(notes, cmp.Or(result.Reason, "the program ran out of memory"))
	case result.Compile != nil && result.Compile.Status == jobs.OutOfMemory:
		notes = append(notes, cmp.Or(result.Compile.Reason, "the compiler ran out of memory"))
	}
	if result.StdoutTruncated {
		notes = append(notes, "stdout was cut at the policy's limits.output_bytes")
	}
	if result.StderrTruncated {
		notes = append(notes, "stderr was cut at the policy's limits.output_bytes")
	}
	for _, file := range result.FilesOmitted {
		notes = append(notes, fmt.Sprintf("%q was not fetched: %s", file.Path, file.Reason))
	}
	return strings.Join(notes, "; ")
}

// fetched returns the collected files under the names by which they were asked
// for. A file that was asked for under several comes back under the first, so
// that an answer is no larger than its result.
func (r *Request) fetched(result *jobs.Result) map[string][]byte {
	files := map[string][]byte{}
	for _, file := range result.Files {
		if i := slices.IndexFunc(r.doc.FetchFiles, func(name string) bool { return path.Clean(relative(name)) == file.Path }); i >= 0 {
			files[r.doc.FetchFiles[i]] = file.Bytes()
		}
	}
	return files
}
