package service

import (
	"context"
	"net"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Credentials are what a request says of its sender.
type Credentials struct {
	Token     string
	SignInKey string // from [Service.SignIn], in place of a token
	Address   string // host and port, for the audit trail
}

// Caller is the sender of one request. Only [Service.Authenticate] makes one. It is not
// safe for concurrent use.
type Caller struct {
	tenant   string
	actor    string        // as the audit trail names them
	holder   config.Caller // of their token; zero if they need none and have none
	token    string        // as it was sent
	settings config.Tenant
	rules    *config.Config // as they stood when the request arrived
	share    *Share
}

// Authenticate finds the caller by their token or their sign-in. A fleet without tenants
// also lets in anyone else, with no role.
//
// What the caller's calls read into memory is counted in share. The front end drops
// that once it has let go of the answer.
func (s *Service) Authenticate(ctx context.Context, creds Credentials, share *Share) (Caller, error) {
	rules := s.rules.Load()
	holder, err := s.holder(ctx, creds, rules)
	if err != nil && (!IsKind(err, Unauthenticated) || s.guarded.Load()) {
		return Caller{}, err
	}
	c := newCaller(rules, holder, creds.Address, share)
	c.token = creds.Token
	return c, nil
}

// newCaller returns the holder of a token, or if that is zero, anyone on a fleet without tenants.
func newCaller(rules *config.Config, holder config.Caller, address string, share *Share) Caller {
	from, _, err := net.SplitHostPort(address)
	if err != nil {
		from = "this process"
	}
	c := Caller{tenant: config.OpenTenant, actor: "anonymous from " + from, holder: holder, rules: rules, share: share}
	if !c.anonymous() {
		c.tenant, c.actor, c.settings = holder.Tenant, holder.Name+" from "+from, rules.Tenants[holder.Tenant]
	}
	return c
}

// holder returns whose token the credentials carry, or stand for.
func (s *Service) holder(ctx context.Context, creds Credentials, rules *config.Config) (config.Caller, error) {
	if creds.SignInKey != "" {
		return s.signedIn(ctx, creds.SignInKey, rules)
	}
	holder, known := rules.Caller(strings.TrimSpace(creds.Token))
	if !known || !s.admits(holder, rules) {
		return config.Caller{}, errUnknownToken
	}
	return holder, nil
}

var errUnknownToken = errorf(Unauthenticated, "the token is not known")

// admits is false for an approver of a fleet without tenants, once this one has had some.
func (s *Service) admits(holder config.Caller, rules *config.Config) bool {
	_, isTenant := rules.Tenants[holder.Tenant]
	return isTenant || !s.guarded.Load()
}

// Identity returns the caller's name, tenant and role.
func (c Caller) Identity() *api.Caller {
	return &api.Caller{Tenant: c.tenant, Name: c.holder.Name, Approves: c.holder.Approves}
}

// key returns the key of the caller's job. Every key carries the caller's tenant, which
// is what keeps tenants apart.
func (c Caller) key(id string) (joblog.Key, error) {
	return joblog.Key{Tenant: c.tenant, ID: id}, jobs.ValidateName("id", id)
}

// CheckPolicy says why the caller may not use a policy. The empty name is their default.
func (c Caller) CheckPolicy(name string) error {
	_, err := c.policy(name)
	return err
}

func (c Caller) anonymous() bool { return c.holder == config.Caller{} }

// policy returns the name of the policy that the caller's job runs under.
func (c Caller) policy(asked string) (string, error) {
	_, known := c.rules.Policies[asked]
	switch {
	case asked == "":
		return c.defaultPolicy(), nil
	case len(c.settings.Policies) > 0 && !slices.Contains(c.settings.Policies, asked):
		return "", errorf(Forbidden, "policy: %q is not one that this tenant may use: %s", asked, strings.Join(c.settings.Policies, ", "))
	case !known:
		return "", jobs.Invalid("policy", "there is no policy %q", asked)
	default:
		return asked, nil
	}
}

func (c Caller) defaultPolicy() string {
	if len(c.settings.Policies) > 0 {
		return c.settings.Policies[0]
	}
	return jobs.DefaultPolicy
}
