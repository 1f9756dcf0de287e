package service

import (
	"cmp"
	"context"
	"net/url"
	"slices"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// Policy returns what a job can do under the named policy, or under the caller's default.
// A session, if one is given, adds the hosts that its fixtures mock.
//
// It copies field by field, so that what is added to a policy stays private until someone
// decides otherwise.
func (s *Service) Policy(ctx context.Context, c Caller, name, session string) (*api.Policy, error) {
	name, err := c.policy(name)
	if err != nil {
		return nil, err
	}
	rules := c.rules.Policies[name]
	plain, err := rules.Apply(jobs.Job{})
	if err != nil {
		return nil, err
	}
	mounts, guard := plain.Mounts(), rules.Guard
	p := &api.Policy{
		Name: name, Isolation: plain.Isolation, Defaults: plain.Limits, Ceilings: rules.Ceilings(), NoExec: mounts.NoExec,
		Writable: slices.DeleteFunc(jobs.Folders(), func(folder string) bool { return !mounts.Writable(folder) }),
		Quota:    rules.Quota, TenantQuota: c.settings.Quota, Images: rules.Images,
		Blocks: !guard.Monitor && (len(guard.Block) > 0 || guard.Allow != nil),
		Holds:  !guard.Monitor && len(guard.Approve) > 0,
	}
	if workspace := s.workspaceLimits(rules); !rules.Workspace.Disabled {
		p.WorkspaceBytes, p.WorkspaceIdleMS = workspace.MaxBytes, workspace.IdleMS
	}
	s.fitToWorkers(c, p)
	p.Sandboxes = s.sandboxPolicy(c, rules)
	for _, entry := range rules.Network.Egress {
		p.Hosts = append(p.Hosts, entry.Host)
	}
	for _, name := range rules.Network.Credentials {
		p.Credentials = append(p.Credentials, usageOf(name, c.rules.Credentials[name]))
	}
	p.MockedHosts, err = s.mockedHosts(ctx, c, rules.Mocks, session)
	return p, err
}

// fitToWorkers lists the languages that can run, and lowers the ceilings that no
// worker reaches.
func (s *Service) fitToWorkers(c Caller, p *api.Policy) {
	var most jobs.Limits
	var recorded []string
	for _, worker := range s.capabilities() {
		if !worker.Isolation.Satisfies(p.Isolation) {
			continue
		}
		if worker.Records {
			recorded = append(recorded, worker.Languages...)
		}
		most.CPUs, most.MemoryMB = max(most.CPUs, worker.CPUs), max(most.MemoryMB, worker.MemoryMB)
		for _, name := range worker.Languages {
			if language, known := c.rules.Languages[name]; known && (!p.NoExec || !language.ExecutesBuilt()) {
				p.Languages = append(p.Languages, name)
			}
		}
	}
	p.Languages = slices.Compact(slices.Sorted(slices.Values(p.Languages)))
	p.Records = recorded != nil && !slices.ContainsFunc(p.Languages, func(name string) bool { return !slices.Contains(recorded, name) })
	p.Ceilings.CPUs = min(p.Ceilings.CPUs, cmp.Or(most.CPUs, p.Ceilings.CPUs))
	p.Ceilings.MemoryMB = min(p.Ceilings.MemoryMB, cmp.Or(most.MemoryMB, p.Ceilings.MemoryMB))
}

// sandboxPolicy returns nil if no live sandbox could start under a policy.
func (s *Service) sandboxPolicy(c Caller, rules policy.Policy) *api.SandboxPolicy {
	limits, err := rules.SandboxLimits(jobs.Limits{})
	var offered []string
	var mostMB int64
	for _, worker := range s.capabilities() {
		if worker.Live && worker.Isolation.Satisfies(rules.Isolation.AtLeast(jobs.GVisor)) {
			offered, mostMB = append(offered, worker.Languages...), max(mostMB, worker.MemoryMB)
		}
	}
	if err != nil || offered == nil || rules.NoSandboxes() != "" {
		return nil
	}
	limits.MemoryMB = min(limits.MemoryMB, mostMB)
	inImage := func(image string) []string {
		return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(offered))), func(name string) bool { return c.rules.Languages[name].Image != image })
	}
	// A worker gives a sandbox its own programs, or Python's image if every language has one.
	languages := inImage("")
	if len(languages) == 0 {
		languages = inImage(c.rules.Languages[jobs.DefaultLanguage].Image)
	}
	return &api.SandboxPolicy{Languages: languages, Defaults: limits}
}

func (s *Service) capabilities() (all []membership.Capabilities) {
	if s.cfg.Worker != nil {
		return []membership.Capabilities{s.cfg.Worker.Capabilities()}
	}
	for _, node := range s.cfg.Scheduler.Workers() {
		all = append(all, node.Worker.Capabilities)
	}
	return all
}

func usageOf(name string, credential policy.Credential) api.Credential {
	usage := api.Credential{Name: name, Host: credential.Host, Header: credential.HeaderName(), Basic: credential.Username != ""}
	if !credential.Inject {
		usage.TokenURL = "http://" + policy.MediatorHost + "/tokens/" + url.PathEscape(name)
	}
	return usage
}

// mockedHosts returns the hosts of a policy's mocks and of a session's, if one is named.
func (s *Service) mockedHosts(ctx context.Context, c Caller, mocks []policy.Mock, session string) (hosts []string, err error) {
	if session != "" {
		if err := jobs.ValidateName("session", session); err != nil {
			return nil, err
		}
		fixtures, _, err := s.attached(ctx, c, session)
		if err != nil {
			return nil, err
		}
		if fixtures != nil {
			mocks = slices.Concat(fixtures.Mocks, mocks)
		}
	}
	for _, mock := range mocks {
		hosts = append(hosts, mock.Host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts), nil
}

// HasLanguage reports whether the configuration has a language of that name.
func (c Caller) HasLanguage(name string) bool {
	_, known := c.rules.Languages[name]
	return known
}

// Ceilings is the most that a job may ask for.
type Ceilings struct {
	Policy  string
	Run     jobs.Limits
	Compile jobs.Limits // zero in a language with no compiler
}

// Ceilings returns those of a language under the named policy, or under the caller's
// default, with no more memory than a worker has.
func (s *Service) Ceilings(c Caller, name, language string) (Ceilings, error) {
	name, err := c.policy(name)
	if err != nil {
		return Ceilings{}, err
	}
	rules := c.rules.Policies[name]
	most := Ceilings{Policy: name, Run: rules.Ceilings()}
	if len(c.rules.Languages[language].Compile) > 0 {
		most.Compile = rules.CompileLimits.Or(most.Run)
	}
	if memory := s.maxMemoryMB(language, rules.Isolation); memory > 0 {
		most.Run.MemoryMB = min(most.Run.MemoryMB, memory)
	}
	return most, nil
}

// maxMemoryMB returns the MiB of the largest job that a worker would run in a language, with at
// least an isolation if one is given. It is zero if none would.
func (s *Service) maxMemoryMB(language string, isolation jobs.Isolation) (most int64) {
	need := membership.Need{Language: language, Isolation: cmp.Or(isolation, jobs.Container)}
	for _, worker := range s.capabilities() {
		if worker.Meets(need) {
			most = max(most, worker.MemoryMB)
		}
	}
	return most
}
