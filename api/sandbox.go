package api

import (
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// NewSandbox asks for a live sandbox. Every field may be left out.
type NewSandbox struct {
	ID         string            `json:"id,omitempty" doc:"Asking for the same sandbox under the same id returns the first. Generated when left out."`
	Session    string            `json:"session,omitempty" doc:"Scope of quotas and audit, for the sandbox and all its jobs."`
	Policy     string            `json:"policy,omitempty" doc:"The operator's policy, for the sandbox and all its jobs."`
	Isolation  jobs.Isolation    `json:"isolation,omitempty" enum:"container,gvisor-shared,gvisor,vm" doc:"The weakest isolation that will do."`
	Image      string            `json:"image,omitempty" doc:"One that the policy's images allows; the node's own toolchains when left out."`
	Limits     jobs.Limits       `json:"limits,omitzero" required:"false" doc:"memory_mb, cpus, pids and disk_mb are for the whole sandbox. The others are its jobs' defaults."`
	Env        map[string]string `json:"env,omitempty" doc:"Environment variables of all its jobs."`
	IdleMS     int64             `json:"idle_ms,omitzero" required:"false" doc:"It pauses once it has had no job, transfer or connection for so long."`
	LifetimeMS int64             `json:"lifetime_ms,omitzero" required:"false" doc:"It ends after so long, paused or not."`
	Record     *bool             `json:"record,omitzero" required:"false" doc:"Whether its trail and those of its jobs hold what programs do; true when left out. False does not override the policy."`
	Labels     map[string]string `json:"labels,omitempty"`

	Egress      []string `json:"egress,omitzero" required:"false" doc:"Narrows the policy's allowlist to these hosts. Empty, it denies all."`
	Credentials []string `json:"credentials,omitzero" required:"false" doc:"Narrows the policy's credentials to these."`
}

// Sandbox is a live sandbox.
type Sandbox struct {
	ID        string            `json:"id"`
	State     jobs.SandboxState `json:"state" enum:"running,paused,ended,lost"`
	Reason    string            `json:"reason,omitempty" doc:"Why it came to this state, unless it is running."`
	Session   string            `json:"session"`
	Policy    string            `json:"policy"`
	Isolation jobs.Isolation    `json:"isolation"`
	Image     string            `json:"image,omitempty"`
	Limits    jobs.Limits       `json:"limits"`
	Ceilings  jobs.Limits       `json:"ceilings" doc:"The most that one of its jobs may ask for."`
	Labels    map[string]string `json:"labels,omitempty"`
	Record    bool              `json:"record" doc:"Whether what its programs do is recorded."`
	Parent    string            `json:"parent,omitempty" doc:"The sandbox that it was forked from."`
	Worker    string            `json:"worker,omitempty" doc:"Where it is running."`
	Created   time.Time         `json:"created"`
	Expires   time.Time         `json:"expires" doc:"When its lifetime ends."`
	LatestEnd time.Time         `json:"latest_end" doc:"The furthest that its policy lets expires be moved."`
	IdleMS    int64             `json:"idle_ms"`

	Snapshot     string    `json:"snapshot,omitempty" doc:"The id of its latest snapshot, from a pause or a fork."`
	SnapshotTime time.Time `json:"snapshot_time,omitzero" required:"false" doc:"When that was taken. Resuming a lost sandbox goes back to then."`
}

// SandboxList is a page of sandboxes, the newest first, or the copies that a fork made.
type SandboxList struct {
	Sandboxes []Sandbox `json:"sandboxes"`
	Next      string    `json:"next,omitempty" doc:"Pass as cursor to get the following page."`
}

// SandboxUpdate changes a sandbox's times. One that is left out stays.
type SandboxUpdate struct {
	LifetimeMS int64 `json:"lifetime_ms,omitzero" required:"false" doc:"From now. The policy's most still counts from its creation."`
	IdleMS     int64 `json:"idle_ms,omitzero" required:"false"`
}

// SandboxFork asks for copies of a sandbox.
type SandboxFork struct {
	Count int    `json:"count,omitzero" required:"false" doc:"1 when left out."`
	ID    string `json:"id,omitempty" doc:"Names this request: sending it again returns the same copies."`
}
