package jobs

import (
	"strings"
	"time"
	"unicode/utf8"
)

// Status says where a job stands, or how it ended.
type Status string

// The statuses that can still change.
const (
	Queued  Status = "queued"
	Held    Status = "held"
	Running Status = "running"
)

// The final statuses. All but FleetError are the doing of the program, its
// submitter or a policy.
const (
	OK           Status = "ok"
	Failed       Status = "failed"
	CompileError Status = "compile_error"
	Timeout      Status = "timeout"
	OutOfMemory  Status = "out_of_memory"
	Blocked      Status = "blocked"
	OverQuota    Status = "over_quota"
	Cancelled    Status = "cancelled"
	Expired      Status = "expired"
	CheckerError Status = "checker_error" // the job's checker or interactor gave no verdict
	FleetError   Status = "fleet_error"
)

// Statuses lists every status, in the order in which reports show them.
func Statuses() []Status {
	return []Status{Queued, Held, Running, OK, Failed, CompileError, Timeout, OutOfMemory, Blocked, OverQuota, Cancelled, Expired, CheckerError, FleetError}
}

// Final reports whether a job with this status has its one final result.
func (s Status) Final() bool { return s != "" && s != Queued && s != Held && s != Running }

// Verdict reports whether the status is an outcome of the program itself.
func (s Status) Verdict() bool {
	return s == OK || s == Failed || s == CompileError || s == Timeout || s == OutOfMemory
}

// Result is what is known of a job so far.
type Result struct {
	ID              string            `json:"id"`
	Session         string            `json:"session"`
	Status          Status            `json:"status" doc:"Final unless queued, held or running. checker_error and fleet_error are never a verdict on the program."`
	ExitCode        *int              `json:"exit_code" doc:"Null unless the program exited by itself."`
	Signal          *string           `json:"signal" doc:"The signal that ended the program, such as SIGABRT."`
	Reason          string            `json:"reason" doc:"Why the job has this status, where the status alone does not say."`
	Stdout          string            `json:"stdout" doc:"Always valid UTF-8."`
	Stderr          string            `json:"stderr" doc:"Always valid UTF-8."`
	StdoutBase64    []byte            `json:"stdout_base64,omitempty" doc:"The exact bytes, when they were not UTF-8."`
	StderrBase64    []byte            `json:"stderr_base64,omitempty" doc:"The exact bytes, when they were not UTF-8."`
	StdoutTruncated bool              `json:"stdout_truncated"`
	StderrTruncated bool              `json:"stderr_truncated"`
	Files           []ResultFile      `json:"files,omitempty" doc:"Those that collect matched, and the plots that the program showed."`
	FilesOmitted    []Omission        `json:"files_omitted,omitempty" doc:"Files and plots that were left out."`
	Value           *string           `json:"value,omitzero" required:"false" doc:"The text of a cell's last expression, if that has a value."`
	Displays        []Display         `json:"displays,omitempty" doc:"What a cell showed, each by media type. Binary content is in base64."`
	Exception       *Exception        `json:"exception,omitempty" doc:"What a cell raised."`
	Workspace       *Saved            `json:"workspace,omitempty" doc:"What became of the session's files, in the final result of a job with workspace."`
	Compile         *Step             `json:"compile,omitempty" doc:"How the compiler fared, in a language that has one."`
	Passed          *bool             `json:"passed,omitempty" doc:"Whether every test case passed. Only on a verdict of a job with tests."`
	Tests           []TestResult      `json:"tests,omitzero" required:"false" doc:"The cases that ran, in order."`
	Checker         *CheckerResult    `json:"checker,omitempty" doc:"How the job's checker or interactor fared."`
	Network         *Traffic          `json:"network,omitempty" doc:"What the program did through the proxy, if it had one."`
	Usage           Usage             `json:"usage" doc:"The program's, summed over test cases, and without the compiler's."`
	Sandbox         Sandbox           `json:"sandbox,omitzero" required:"false"`
	Unenforced      []string          `json:"unenforced,omitempty" doc:"Limits that the worker could not enforce, as its operator has accepted, and stack_mb or noexec where gVisor or wasm falls short of them."`
	Attempts        int               `json:"attempts"`
	TraceID         string            `json:"trace_id,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
}

// CPUTime returns what the job's session is charged: the CPU time of the program,
// of its checker and of their compilers.
func (r *Result) CPUTime() time.Duration {
	ms := r.Usage.CPUMS
	if r.Compile != nil {
		ms += r.Compile.Usage.CPUMS
	}
	if r.Checker != nil {
		ms += r.Checker.Usage.CPUMS
	}
	if r.Checker != nil && r.Checker.Compile != nil {
		ms += r.Checker.Compile.Usage.CPUMS
	}
	return time.Duration(ms) * time.Millisecond
}

// Step is how one command of a job ended: the compiler, or the program on one
// test case.
type Step struct {
	Status   Status  `json:"status"`
	ExitCode *int    `json:"exit_code"`
	Signal   *string `json:"signal"`
	Reason   string  `json:"reason,omitempty"`
	Stdout   string  `json:"stdout,omitempty"`
	Stderr   string  `json:"stderr,omitempty"`
	Usage    Usage   `json:"usage"`
}

// Omission is a file that a result leaves out.
type Omission struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	Reason string `json:"reason"`
}

// Usage is what a job took. Only QueuedMS includes waiting.
type Usage struct {
	QueuedMS        int64 `json:"queued_ms"`
	WallMS          int64 `json:"wall_ms"`
	CPUMS           int64 `json:"cpu_ms"`
	MemoryPeakBytes int64 `json:"memory_peak_bytes"`
}

// Sandbox identifies the sandbox in which a job ran.
type Sandbox struct {
	ID        string    `json:"id"`
	Worker    string    `json:"worker"`
	Backend   string    `json:"backend"`
	Runtime   string    `json:"runtime,omitempty" doc:"What the backend started it with, such as runsc."`
	Isolation Isolation `json:"isolation"`
	Kernel    string    `json:"kernel,omitempty" doc:"Identifies the kernel that the gvisor backend ran it on. Jobs that shared one have the same."`
	Emulated  bool      `json:"emulated,omitempty" doc:"Its CPU was emulated in software, which is no security boundary."`
	Image     string    `json:"image" doc:"Digest of the language's image."`
	Warm      bool      `json:"warm" doc:"Whether it was started before the job asked for it."`
}

// SetStdout records what was kept of standard output. If truncated, a
// character that the cut left incomplete is dropped.
func (r *Result) SetStdout(kept []byte, truncated bool) {
	r.Stdout, r.StdoutBase64 = asText(kept, truncated)
	r.StdoutTruncated = truncated
}

// SetStderr is [Result.SetStdout] for standard error.
func (r *Result) SetStderr(kept []byte, truncated bool) {
	r.Stderr, r.StderrBase64 = asText(kept, truncated)
	r.StderrTruncated = truncated
}

// StdoutBytes returns standard output exactly as the program wrote it.
func (r *Result) StdoutBytes() []byte { return textOrBytes(r.Stdout, r.StdoutBase64) }

// StderrBytes returns standard error exactly as the program wrote it.
func (r *Result) StderrBytes() []byte { return textOrBytes(r.Stderr, r.StderrBase64) }

// Text returns output as valid UTF-8. If truncated, a character that the cut left
// incomplete is dropped.
func Text(output []byte, truncated bool) string {
	text, _ := asText(output, truncated)
	return text
}

// asText returns output as valid UTF-8, and the bytes too if that loses any.
func asText(output []byte, truncated bool) (text string, exact []byte) {
	whole := output
	if truncated {
		whole = WholeCharacters(output)
	}
	if utf8.Valid(whole) {
		return string(whole), nil
	}
	return strings.ToValidUTF8(string(whole), string(utf8.RuneError)), output
}

// WholeCharacters returns b without a last character that is begun and not complete.
func WholeCharacters(b []byte) []byte {
	for i := len(b) - 1; i >= 0 && i > len(b)-utf8.UTFMax; i-- {
		if utf8.RuneStart(b[i]) {
			if !utf8.FullRune(b[i:]) {
				return b[:i]
			}
			break
		}
	}
	return b
}
