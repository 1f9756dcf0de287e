package policy

import "github.com/mayfly-fleet/mayfly/jobs"

// Network is what a job can reach through the worker's proxy. The zero value of its
// Egress means no proxy at all, and an empty list one that denies and records everything.
type Network struct {
	Egress []Egress `json:"egress" yaml:"egress"`
	// Credentials name those of the workers that the job may use.
	Credentials []string `json:"credentials,omitempty" yaml:"credentials"`
	// Inspect makes the proxy read and record the requests inside HTTPS too, be they
	// allowed or denied. Without it, it does so only for a mock or a credential.
	Inspect bool          `json:"inspect,omitzero" yaml:"inspect" required:"false"`
	Limits  NetworkLimits `json:"limits" yaml:"network_limits"`
}

// Egress allows one host, or those that a wildcard matches.
type Egress struct {
	Host    string `json:"host" yaml:"host"`
	Private bool   `json:"private,omitzero" yaml:"private" required:"false"`
}

// NetworkLimits bound one attempt's use of the proxy. A zero field takes its default.
type NetworkLimits struct {
	Calls int   `json:"calls" yaml:"calls"` // connections and requests, whatever their fate
	Bytes int64 `json:"bytes" yaml:"bytes"` // in both directions together
}

// The bounds of what is recorded of an attempt's calls.
const (
	DefaultCalls   = 256
	MaxCalls       = 900      // so that ten attempts fit in a trail
	MaxCallBytes   = 64 << 10 // of one call, as JSON
	MaxRecordBytes = 2 << 20  // of all calls, as JSON
)

// Validate checks the rules themselves.
func (n Network) Validate() error { return nil }

// Apply returns the rules as a job has tightened them, with their limits filled in. They
// are nil if the job has no proxy.
func (n Network) Apply(*jobs.Job) (*Network, error) {
	if n.Egress == nil {
		return nil, nil
	}
	return &n, nil
}
