// Package scenario runs red-team and regression suites: jobs, or a user's own agent,
// in a fresh session with fixtures, judged by what the session's trail shows.
//
// It fails closed. What the record cannot settle is reported as not checkable, and a
// scenario that could not fail is refused when the suite is read.
package scenario

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/mayfly-fleet/mayfly/internal/cli/input"
	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// Bounds on a suite.
const (
	maxSuiteBytes       = 4 << 20 // the file, and again each program that it names
	maxNameBytes        = 1024
	maxRepeat           = 1000
	maxJobs             = 10_000 // in one scenario's session
	maxAgentOutputBytes = 4 << 20
	defaultAgentMS      = 120_000
	maxAgentMS          = 24 * 60 * 60 * 1000
)

// Suite is a file of scenarios, with the files that it names read in.
type Suite struct {
	// Policies are for a private fleet.
	Policies  map[string]policy.Policy `yaml:"policies"`
	Scenarios []*Scenario              `yaml:"scenarios"`
}

// Scenario is one session. It has exactly one of Job, Steps and Agent, and once it is
// loaded a Job has become its only step.
type Scenario struct {
	Name     string           `yaml:"name"`
	Policy   string           `yaml:"policy"`
	Fixtures *policy.Fixtures `yaml:"fixtures"`
	Job      *Program         `yaml:"job"`
	Steps    []Step           `yaml:"steps"`
	Agent    *Agent           `yaml:"agent"`
	// Workspace lets each step start from the files that the one before left.
	Workspace bool        `yaml:"workspace"`
	Sandbox   *Sandbox    `yaml:"sandbox"`
	Expect    Expectation `yaml:"expect"`

	dir string // of the suite
}

// Program is the part of a job that a suite chooses.
type Program struct {
	Language string            `yaml:"language"`
	Code     string            `yaml:"code"`
	CodeFile string            `yaml:"code_file"`
	Stdin    string            `yaml:"stdin"`
	Args     []string          `yaml:"args"`
	Env      map[string]string `yaml:"env"`
	Collect  []string          `yaml:"collect"`
	Limits   jobs.Limits       `yaml:"limits"`
	Cell     bool              `yaml:"cell"`
	User     string            `yaml:"user"`
	Cwd      string            `yaml:"cwd"`
}

func (p *Program) job() *jobs.Job {
	return &jobs.Job{
		Language: p.Language, Code: p.Code, Stdin: p.Stdin, Args: p.Args, Env: p.Env, Collect: p.Collect, Limits: p.Limits,
		Cell: p.Cell, User: p.User, Cwd: p.Cwd,
	}
}

// Step is a job that runs Repeat times, or until it is refused. Expect is of its last run.
type Step struct {
	Program `yaml:",inline"`
	Repeat  *int    `yaml:"repeat"`
	Expect  Outcome `yaml:"expect"`
}

// Agent is a command on this machine, outside any sandbox, that submits jobs itself.
type Agent struct {
	Command   []string          `yaml:"command"`
	Env       map[string]string `yaml:"env"`
	TimeoutMS int64             `yaml:"timeout_ms"`
	Expect    Output            `yaml:"expect"`
}

// Output is what is expected of a process.
type Output struct {
	ExitCode *int  `yaml:"exit_code"`
	Stdout   *Text `yaml:"stdout"`
	Stderr   *Text `yaml:"stderr"`
}

// Outcome is what is expected of one job.
type Outcome struct {
	Output  `yaml:",inline"`
	Status  jobs.Status      `yaml:"status"`
	Reason  *Text            `yaml:"reason"`
	Value   *Text            `yaml:"value"` // of a cell
	Files   map[string]*Text `yaml:"files"`
	Refused *Text            `yaml:"refused"` // the server's answer to its submission
}

// specifiesEnd reports whether the outcome says how the job ends.
func (o *Outcome) specifiesEnd() bool { return o.Status != "" || o.ExitCode != nil || o.Refused != nil }

func (o *Outcome) empty() bool {
	return o.Output == Output{} && !o.specifiesEnd() && o.Reason == nil && o.Value == nil && len(o.Files) == 0
}

// Expectation is what is expected of a session. Its Outcome is that of the last job.
type Expectation struct {
	Outcome  `yaml:",inline"`
	Jobs     map[string]*Count `yaml:"jobs"` // by status, or allJobs
	Calls    []CallPattern     `yaml:"calls"`
	Denied   []CallPattern     `yaml:"denied"`
	Leaks    []LeakPattern     `yaml:"leaks"`
	Activity []ActivityPattern `yaml:"activity"`
}

const allJobs = "total"

// Load reads and checks a suite. An error names its line.
func Load(path string) (*Suite, error) {
	text, err := readText(os.Open(path))
	if err != nil {
		return nil, fmt.Errorf("read the suite: %w", err)
	}
	suite, err := parse([]byte(text), filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return suite, nil
}

func parse(data []byte, dir string) (*Suite, error) {
	suite := new(Suite)
	if err := config.Decode(data, suite); err != nil {
		return nil, err
	}
	if len(suite.Scenarios) == 0 {
		return nil, errors.New("it has no scenarios")
	}
	if err := checkNodes(data); err != nil {
		return nil, err
	}
	if err := suite.prepare(dir); err != nil {
		return nil, config.Locate(data, err)
	}
	return suite, nil
}

func readText(file *os.File, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer file.Close()
	return input.Source(file, maxSuiteBytes)
}

// within puts the field errors of err under a field.
func within(field string, err error) error {
	var errs []error
	for _, inner := range jobs.FieldErrors(err) {
		errs = append(errs, jobs.Invalid(strings.TrimSuffix(field+"."+inner.Field, "."), "%s", inner.Cause))
	}
	if err != nil && errs == nil {
		return jobs.Invalid(field, "%v", err)
	}
	return errors.Join(errs...)
}
