package console

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/mayfly-fleet/mayfly/internal/frontend/problem"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// What a job's page shows at most. It says what it leaves out, and links to the whole.
const (
	maxTextBytes  = 64 << 10 // of the code, and of each stream
	maxInputBytes = 4 << 10  // of each other input
	maxInputs     = 20
	maxFiles      = 100
	maxPlots      = 12 // and as many displays
	maxCases      = 100
	maxMoments    = 200 // of the audit trail
)

// jobPage holds only excerpts, so that a slow browser keeps no large job in memory.
type jobPage struct {
	jobs.Result // without its output, files and cases
	Output      outputView
	conduct

	Request                   *requestView    // nil once the retention has taken it
	StartsFrom                *workspaceView  // nil unless it is held and has a workspace
	Live                      string          // the sandbox that it is a step of
	Callback                  string          // the host that gets its result
	Reach                     *policy.Network // nil if it has no proxy
	Files                     []fileView
	Cases                     []caseView
	PassedCases, AllCases     int
	FilesLeft, CasesLeft      int
	OmissionsLeft, EventsLeft int
	CheckerOutput             excerpt
	Timeline                  []moment
}

type fileView struct {
	Path, MediaType, URL string
	Size                 int64
}

func viewOfFile(job string, file jobs.ResultFile) fileView {
	return fileView{file.Path, file.MediaType, jobURL(job) + "/files/" + escapePath(file.Path), file.Size}
}

type caseView struct {
	Number int
	jobs.TestResult
	Output excerpt
}

// withReadSlot runs read, which may hold a whole job in memory, once few others do.
func (v *visit) withReadSlot(read func() error) error {
	ctx, cancel := context.WithTimeout(v.Context(), readSlotWait)
	defer cancel()
	if v.reading.Acquire(ctx, 1) != nil {
		return problem.New(http.StatusServiceUnavailable, "the console is reading too many jobs; try again")
	}
	defer v.reading.Release(1)
	defer v.share.Drop()
	return read()
}

func (v *visit) job() error {
	var p jobPage
	if err := v.withReadSlot(func() error { return v.readJob(&p) }); err != nil {
		return err
	}
	if p.Status == jobs.Running {
		p.Output.Stdout, p.Output.Stderr = v.outputSoFar()
	}
	return v.render(http.StatusOK, "job", "Job "+p.ID, p)
}

// result returns that of the visit's job, as it stands.
func (v *visit) result() (*jobs.Result, error) {
	return v.Service.Await(v.Context(), v.caller, v.id(), 0)
}

func (v *visit) readJob(p *jobPage) error {
	result, err := v.result()
	if err != nil {
		return err
	}
	p.setResult(result)
	trail, err := v.readConduct(&p.conduct, result)
	if err != nil {
		return err
	}
	p.Request, err = v.request(v.id())
	if err != nil && !service.IsKind(err, service.NotFound) {
		return err
	}
	if p.Status == jobs.Held && p.Request != nil && p.Request.Workspace {
		p.StartsFrom, err = v.workspace(p.Session)
		if err != nil {
			return err
		}
	}
	p.Timeline, p.EventsLeft = timeline(trail)
	if request := trail[0].Request; request != nil {
		p.Reach, p.Callback = request.Network, request.Callback
		if request.Step != nil {
			p.Live = request.Step.Sandbox
		}
	}
	return nil
}

func (p *jobPage) setResult(r *jobs.Result) {
	p.Result = jobs.Result{
		ID: r.ID, Session: r.Session, Status: r.Status, ExitCode: r.ExitCode, Signal: r.Signal, Reason: r.Reason, Passed: r.Passed,
		StdoutTruncated: r.StdoutTruncated, StderrTruncated: r.StderrTruncated, Network: r.Network, Usage: r.Usage,
		Sandbox: r.Sandbox, Unenforced: r.Unenforced, Attempts: r.Attempts, TraceID: r.TraceID, Labels: r.Labels,
	}
	p.Output = outputOf(r, maxTextBytes)
	if r.Status == jobs.CheckerError && r.Checker != nil {
		failure := cmp.Or(r.Checker.Failure, r.Checker.Compile, new(jobs.Step))
		p.CheckerOutput = excerptOf(failure.Stdout+failure.Stderr+r.Checker.Message, maxTextBytes)
	}
	p.FilesOmitted, p.OmissionsLeft = head(r.FilesOmitted, maxFiles)
	for _, file := range r.Files {
		p.Files = append(p.Files, viewOfFile(r.ID, file))
	}
	p.Files, p.FilesLeft = head(p.Files, maxFiles)

	var failed, passed []caseView
	for i, test := range r.Tests {
		view := caseView{i + 1, test, excerptOf(test.Stdout+test.Stderr, maxInputBytes)}
		if test.Passed {
			passed = append(passed, view)
		} else {
			failed = append(failed, view)
		}
	}
	p.PassedCases, p.AllCases = len(passed), len(r.Tests)
	p.Cases, p.CasesLeft = head(append(failed, passed...), maxCases)
}

func escapePath(path string) string { return strings.ReplaceAll(url.PathEscape(path), "%2F", "/") }
