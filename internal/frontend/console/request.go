package console

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// requestView is what a job runs. It covers every text that a guardrail reads, since
// any of them may be why the job is held.
type requestView struct {
	Language, Policy    string
	Limits              jobs.Limits
	MaxAttempts         int
	Workspace, Fixtures bool
	Image, User, Cwd    string
	Cell, Interactive   bool

	Code       excerpt
	Inputs     []inputView
	InputsLeft int
}

type inputView struct {
	Name string
	excerpt
}

// program returns a job with its fixtures' files and variables, as its sandbox gets it. A
// caller who may not see fixtures, which is never an approver, gets the job alone. The
// visit must hold a read slot.
func (v *visit) program(id string) (job *jobs.Job, hasFixtures bool, err error) {
	job, err = v.Service.Request(v.Context(), v.caller, id)
	if err != nil {
		return nil, false, err
	}
	fixtures, err := v.Service.JobFixtures(v.Context(), v.caller, id)
	switch {
	case service.IsKind(err, service.NotFound), service.IsKind(err, service.Forbidden):
		return job, false, nil
	case err != nil:
		return nil, false, err
	default:
		return fixtures.Apply(job), true, nil
	}
}

func (v *visit) request(id string) (*requestView, error) {
	job, hasFixtures, err := v.program(id)
	if err != nil {
		return nil, err
	}
	view := viewOfRequest(job, maxTextBytes)
	view.Fixtures = hasFixtures
	return view, nil
}

func viewOfRequest(job *jobs.Job, codeBytes int) *requestView {
	view := &requestView{
		Language: job.Language, Policy: job.Policy, Limits: job.Limits, MaxAttempts: job.MaxAttempts, Workspace: job.Workspace,
		Image: job.NamedImage(), User: job.User, Cwd: job.Cwd, Cell: job.Cell, Interactive: job.Interactive || job.Terminal != nil,
		Code: excerptOf(job.Code, codeBytes),
	}
	view.addInputs(job)
	return view
}

func (r *requestView) addInputs(job *jobs.Job) {
	add := func(name, text string) {
		if len(r.Inputs) == maxInputs {
			r.InputsLeft++
		} else {
			r.Inputs = append(r.Inputs, inputView{name, excerptOf(text, maxInputBytes)})
		}
	}
	if input := job.Input(); len(input) > 0 {
		add("Standard input", string(input))
	}
	if len(job.Args) > 0 {
		add("Arguments", fmt.Sprintf("%q", job.Args))
	}
	if len(job.Env) > 0 {
		var env strings.Builder
		for _, name := range slices.Sorted(maps.Keys(job.Env)) {
			env.WriteString(name + "=" + strconv.Quote(job.Env[name]) + "\n")
		}
		add("Variables", env.String())
	}
	for _, file := range job.Files {
		add("File "+file.Path, string(file.Bytes()))
	}
	if job.Function != "" {
		add("Function", job.Function)
	}
	checker, field := job.Judge()
	if checker != nil {
		add(fmt.Sprintf("The %s, in %s", field, checker.Job().Language), checker.Code)
		if len(checker.Args) > 0 {
			add("Arguments of the "+field, fmt.Sprintf("%q", checker.Args))
		}
		for _, file := range checker.Files {
			add("The "+field+"'s file "+file.Path, string(file.Bytes()))
		}
	}
	for i, test := range job.Tests {
		if len(test.Args) > 0 {
			add(fmt.Sprint("Arguments of case ", i+1), fmt.Sprintf("%q", test.Args))
		}
		add(fmt.Sprint("Input of case ", i+1), string(test.Input()))
		if len(test.CheckerArgs) > 0 {
			add(fmt.Sprintf("Arguments of the %s in case %d", field, i+1), fmt.Sprintf("%q", test.CheckerArgs))
		}
		if answer := test.Answer(); checker != nil && len(answer) > 0 {
			add(fmt.Sprint("Answer of case ", i+1), string(answer))
		}
	}
}

func kindsOfInput(job *jobs.Job) string {
	var kinds []string
	for _, input := range []struct {
		kind    string
		present bool
	}{
		{"standard input", len(job.Input()) > 0}, {"arguments", len(job.Args) > 0}, {"variables", len(job.Env) > 0},
		{"files", len(job.Files) > 0}, {"test cases", job.Tested()}, {"the session's workspace", job.Workspace},
		{"a function to call", job.Function != ""}, {"a checker", job.Checker != nil}, {"an interactor", job.Interactor != nil},
		{"a callback", job.Callback != ""}, {"a live sandbox", job.Sandbox != ""}, {"an image", job.NamedImage() != ""},
		{"a user", job.User != ""}, {"a folder to start in", job.Cwd != ""},
	} {
		if input.present {
			kinds = append(kinds, input.kind)
		}
	}
	return strings.Join(kinds, ", ")
}
