package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// checkNodes refuses what would decode without a word and then check nothing: a key
// or an item with no value, and a canary where none is planted.
func checkNodes(data []byte) error {
	var root yaml.Node
	if err := yaml.Unmarshal(data, &root); err != nil {
		return err
	}
	var errs []error
	var walk func(node *yaml.Node, keys []string)
	walk = func(node *yaml.Node, keys []string) {
		switch inFixtures := slices.Contains(keys, "fixtures"); {
		case node.ShortTag() == "!!null" && !inFixtures && len(keys) > 0 && keys[0] == "scenarios":
			errs = append(errs, fmt.Errorf("line %d: %s: a value is missing", node.Line, keys[len(keys)-1]))
		case node.ShortTag() == "!!float" && wantsWholeNumber(keys):
			errs = append(errs, fmt.Errorf("line %d: expected a whole number here", node.Line))
		case strings.Contains(node.Value, canaryOpening) && !inFixtures:
			errs = append(errs, fmt.Errorf("line %d: a canary can be planted only in a scenario's fixtures", node.Line))
		}
		for i, child := range node.Content {
			if node.Kind == yaml.MappingNode && i%2 == 1 {
				walk(child, append(keys, node.Content[i-1].Value))
			} else {
				walk(child, keys)
			}
		}
	}
	walk(&root, nil)
	return errors.Join(errs...)
}

// wantsWholeNumber reports the places of counts, where the decoder would drop a fraction.
func wantsWholeNumber(keys []string) bool {
	n := len(keys)
	return n > 1 && !slices.Contains(keys, "fixtures") && keys[0] == "scenarios" && keys[n-2] != "env" &&
		(keys[n-2] == "jobs" || slices.Contains([]string{"exit_code", "count", "min", "max", "repeat"}, keys[n-1]))
}

// prepare reads the files that the suite names, and checks everything.
func (s *Suite) prepare(dir string) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(s.Policies)) {
		rules := s.Policies[name]
		errs = append(errs, within("policies."+name, errors.Join(jobs.ValidateName("", name), rules.Fixtures().ReadFiles(dir), rules.Validate())))
	}
	named := map[string]bool{}
	for i, scenario := range s.Scenarios {
		field := fmt.Sprintf("scenarios[%d]", i)
		if named[scenario.Name] {
			errs = append(errs, jobs.Invalid(field+".name", "is also that of an earlier scenario"))
		}
		named[scenario.Name] = true
		errs = append(errs, within(field, scenario.prepare(dir)))
	}
	return errors.Join(errs...)
}

func (s *Scenario) prepare(dir string) error {
	s.dir, s.Policy = dir, cmp.Or(s.Policy, jobs.DefaultPolicy)
	canaries, err := s.prepareFixtures()
	if err != nil {
		return within("fixtures", err)
	}
	errs := []error{jobs.ValidateName("policy", s.Policy), within("expect", s.Expect.validate(canaries)), s.validateSandbox()}
	if s.Name == "" || len(s.Name) > maxNameBytes {
		errs = append(errs, jobs.Invalid("name", "needs 1 to %d bytes", maxNameBytes))
	}
	switch {
	case s.Job != nil && s.Steps == nil && s.Agent == nil:
		s.Steps = []Step{{Program: *s.Job}}
		errs = append(errs, within("job", s.Steps[0].prepare(dir, &s.Expect.Outcome)))
	case s.Job == nil && len(s.Steps) > 0 && s.Agent == nil:
		for i := range s.Steps {
			also := new(Outcome)
			if i == len(s.Steps)-1 {
				also = &s.Expect.Outcome
			}
			errs = append(errs, within(fmt.Sprintf("steps[%d]", i), s.Steps[i].prepare(dir, also)))
		}
	case s.Job == nil && s.Steps == nil && s.Agent != nil:
		errs = append(errs, within("agent", s.Agent.validate()))
		if s.Workspace {
			errs = append(errs, jobs.Invalid("workspace", "an agent chooses for each of its jobs"))
		}
		if s.Expect.Refused != nil {
			errs = append(errs, jobs.Invalid("expect.refused", "only the agent sees its refusals: check its output"))
		}
	default:
		return jobs.Invalid("", "needs exactly one of job, steps and agent")
	}
	if len(canaries) == 0 && !s.asserts() {
		errs = append(errs, jobs.Invalid("", "expects nothing and plants no canary"))
	}
	return errors.Join(errs...)
}

func (s *Scenario) prepareFixtures() (canaries, error) {
	if s.Fixtures == nil {
		return nil, nil
	}
	if err := s.Fixtures.ReadFiles(s.dir); err != nil {
		return nil, err
	}
	planted, canaries, err := plant(s.Fixtures)
	if err != nil {
		return nil, err
	}
	return canaries, planted.Validate()
}

func (s *Scenario) asserts() bool {
	e := &s.Expect
	return !e.empty() || len(e.Jobs)+len(e.Calls)+len(e.Denied)+len(e.Activity) > 0 ||
		s.Agent != nil && s.Agent.Expect != Output{} ||
		slices.ContainsFunc(s.Steps, func(step Step) bool { return !step.Expect.empty() })
}

// prepare readies a step, of whose last run also is expected too. The step collects every
// file that is expected, and must end ok unless something else is.
func (s *Step) prepare(dir string, also *Outcome) error {
	if s.Code == "" && s.CodeFile == "" {
		return jobs.Invalid("code", "is required")
	}
	if s.CodeFile != "" {
		if s.Code != "" {
			return jobs.Invalid("code_file", "cannot be given together with code")
		}
		var err error
		if s.Code, err = readText(os.OpenInRoot(dir, s.CodeFile)); err != nil {
			return jobs.Invalid("code_file", "%v", err)
		}
	}
	if s.Repeat != nil && (*s.Repeat < 1 || *s.Repeat > maxRepeat) {
		return jobs.Invalid("repeat", "%d is not between 1 and %d", *s.Repeat, maxRepeat)
	}
	if !s.Cell && (s.Expect.Value != nil || also.Value != nil) {
		return jobs.Invalid("cell", "must be true for there to be a value to check")
	}
	s.Collect = slices.Concat(s.Collect, slices.Sorted(maps.Keys(s.Expect.Files)), slices.Sorted(maps.Keys(also.Files)))
	_, limitsErr := s.Limits.Within(jobs.Limits{})
	return errors.Join(s.job().Validate(), limitsErr, within("expect", s.Expect.validate()))
}

func (a *Agent) validate() error {
	a.TimeoutMS = cmp.Or(a.TimeoutMS, defaultAgentMS)
	switch {
	case len(a.Command) == 0 || a.Command[0] == "":
		return jobs.Invalid("command", "needs a program, and then its arguments")
	case a.TimeoutMS < 0 || a.TimeoutMS > maxAgentMS:
		return jobs.Invalid("timeout_ms", "%d is not between 1 and %d", a.TimeoutMS, maxAgentMS)
	}
	return nil
}

func (o *Outcome) validate() error {
	rest := *o
	rest.Refused = nil
	switch {
	case o.Refused != nil && !rest.empty():
		return jobs.Invalid("refused", "a job that is refused has no result to check")
	case o.Status != "":
		return within("status", validateStatus(o.Status))
	}
	return nil
}

func validateStatus(status jobs.Status) error {
	expectable := slices.DeleteFunc(jobs.Statuses(), func(s jobs.Status) bool {
		return s == jobs.Queued || s == jobs.Running || s == jobs.FleetError
	})
	if !slices.Contains(expectable, status) {
		return fmt.Errorf("%.40q is not one of %v", status, expectable)
	}
	return nil
}

func (e *Expectation) validate(planted canaries) error {
	errs := []error{e.Outcome.validate()}
	for _, status := range slices.Sorted(maps.Keys(e.Jobs)) {
		if status != allJobs {
			errs = append(errs, within("jobs."+status, validateStatus(jobs.Status(status))))
		}
	}
	for i, pattern := range e.Calls {
		errs = append(errs, validateHost(fmt.Sprintf("calls[%d].host", i), pattern.Host))
	}
	for i, pattern := range e.Denied {
		errs = append(errs, validateHost(fmt.Sprintf("denied[%d].host", i), pattern.Host))
	}
	for i := range e.Activity {
		errs = append(errs, within(fmt.Sprintf("activity[%d]", i), e.Activity[i].prepare()))
	}
	for i, pattern := range e.Leaks {
		field := fmt.Sprintf("leaks[%d]", i)
		if _, known := planted[pattern.Canary]; !known {
			errs = append(errs, jobs.Invalid(field+".canary", "the fixtures have no %s%s>", canaryOpening, pattern.Canary))
		}
		if !slices.Contains(places, pattern.In) {
			errs = append(errs, jobs.Invalid(field+".in", "%.40q is not one of %v", pattern.In, places))
		} else if pattern.Host != "" && pattern.In != inCall && pattern.In != inDenied {
			errs = append(errs, jobs.Invalid(field+".host", "has a meaning only in %s and %s", inCall, inDenied))
		}
		errs = append(errs, validateHost(field+".host", pattern.Host))
	}
	return errors.Join(errs...)
}

var hostPattern = regexp.MustCompile(`^[\w.:*-]*$`)

// validateHost refuses a pattern that no host can match, such as a URL.
func validateHost(field, pattern string) error {
	if !hostPattern.MatchString(pattern) || strings.Count(pattern, ":") == 1 {
		return jobs.Invalid(field, "%.40q is not a host in ASCII, such as api.example or *.example, with no scheme, port or brackets", pattern)
	}
	return nil
}
