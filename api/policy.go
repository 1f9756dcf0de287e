package api

import (
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/ratelimit"
)

// Policy is what a job can do under one policy, on the workers that are live. It
// holds no secret, no secret's place, and no guardrail's pattern.
type Policy struct {
	Name      string         `json:"name"`
	Languages []string       `json:"languages" doc:"Those that a live worker can run under this policy."`
	Isolation jobs.Isolation `json:"isolation" doc:"The weakest allowed."`
	Defaults  jobs.Limits    `json:"defaults" doc:"The limits of a job that states none."`
	Ceilings  jobs.Limits    `json:"ceilings" doc:"The most that a job may ask for, and that the largest worker has."`
	Writable  []string       `json:"writable" doc:"The folders in which a program can write."`
	NoExec    bool           `json:"noexec"`
	Records   bool           `json:"records" doc:"Whether live workers can record the activity of a job in each of those languages."`
	Images    []string       `json:"images,omitempty" doc:"Patterns of the images that a job or a sandbox may name."`

	WorkspaceBytes  int64 `json:"workspace_bytes" doc:"The most that a session's workspace holds; zero if the policy disables workspaces."`
	WorkspaceIdleMS int64 `json:"workspace_idle_ms" doc:"How long a workspace outlasts its latest use."`

	Sandboxes *SandboxPolicy `json:"sandboxes,omitempty" doc:"Left out if the policy allows no live sandbox, or no live worker has them."`

	Hosts       []string     `json:"hosts" doc:"The egress allowlist."`
	MockedHosts []string     `json:"mocked_hosts" doc:"Those that a mock answers for."`
	Credentials []Credential `json:"credentials"`

	Quota       ratelimit.Quota `json:"quota" doc:"For each session."`
	TenantQuota ratelimit.Quota `json:"tenant_quota" doc:"For all sessions of the tenant together."`
	Blocks      bool            `json:"blocks" doc:"Whether a guardrail can block a job."`
	Holds       bool            `json:"holds" doc:"Whether a guardrail can hold a job for approval."`
}

// SandboxPolicy is what a live sandbox that names no image gets.
type SandboxPolicy struct {
	Languages []string    `json:"languages" doc:"Those whose own programs it has."`
	Defaults  jobs.Limits `json:"defaults" doc:"The limits of one that states none."`
}

// Credential says how a program uses a secret that it never sees.
type Credential struct {
	Name     string `json:"name"`
	Host     string `json:"host"`
	TokenURL string `json:"token_url,omitempty" doc:"Where a program gets a token. Left out if the proxy sets the header unasked."`
	Header   string `json:"header" doc:"The header that carries the token."`
	Basic    bool   `json:"basic,omitzero" required:"false" doc:"The token is sent as the password of Basic authentication."`
}
