package e2b

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// Metadata is kept as labels. Those with ownPrefix are this package's, and are not shown as metadata.
	ownPrefix      = "e2b."
	templateLabel  = ownPrefix + "template"
	autoPauseLabel = ownPrefix + "auto_pause"
	offlineLabel   = ownPrefix + "offline"
	// The SDKs have no other way to name a session or a policy than these keys of the metadata.
	sessionKey, policyKey = "mayfly.session", "mayfly.policy"

	baseTemplate = "base"
	allTraffic   = "0.0.0.0/0"
)

// stockTemplates are the SDKs' defaults, which stand for the node's own toolchains.
var stockTemplates = []string{baseTemplate, "code-interpreter-v1"}

type newSandbox struct {
	times
	Template  string            `json:"templateID"`
	Metadata  map[string]string `json:"metadata"`
	Env       map[string]string `json:"envVars"`
	AutoPause bool              `json:"autoPause"`
	Internet  *bool             `json:"allow_internet_access"`
	Network   struct {
		Deny   []string                  `json:"denyOut"`
		Allow  []string                  `json:"allowOut"`
		Public bool                      `json:"allowPublicTraffic"`
		Other  map[string]jsontext.Value `json:",inline"`
	} `json:"network"`

	PauseMemory *bool `json:"autoPauseMemory"`
	MCP         any   `json:"mcp"`
	IAM         any   `json:"iam"`
	Volumes     []any `json:"volumeMounts"`
}

// check refuses what would otherwise be silently missing.
func (n *newSandbox) check() error {
	network := n.Network
	switch {
	case n.MCP != nil:
		return errUnsupported("E2B's MCP gateway")
	case n.IAM != nil:
		return errUnsupported("workload identity")
	case len(n.Volumes) > 0:
		return errUnsupported("volumes")
	case isFalse(n.PauseMemory):
		return errNoMemory
	case network.Public:
		return errUnsupported("ports without a token")
	case len(network.Other) > 0:
		return errUnsupported("the setting network." + slices.Min(slices.Collect(maps.Keys(network.Other))))
	case len(network.Allow) > 0 || len(network.Deny) > 0 && !slices.Contains(network.Deny, allTraffic):
		return errUnsupported("a sandbox's own rules for outbound traffic")
	}
	for key := range n.Metadata {
		if strings.HasPrefix(key, ownPrefix) {
			return jobs.Invalid("metadata", "%.64q: keys that start with %q are reserved", key, ownPrefix)
		}
	}
	return nil
}

func isFalse(flag *bool) bool { return flag != nil && !*flag }

// convert can only narrow the policy's network.
func (n *newSandbox) convert() api.NewSandbox {
	template := cmp.Or(n.Template, baseTemplate)
	asked := api.NewSandbox{
		Session: n.Metadata[sessionKey], Policy: n.Metadata[policyKey], Env: n.Env, Labels: map[string]string{templateLabel: template},
		LifetimeMS: n.timeout().Milliseconds(), IdleMS: neverIdle.Milliseconds(),
	}
	maps.Copy(asked.Labels, n.Metadata)
	if !slices.Contains(stockTemplates, template) {
		asked.Image = template
	}
	if n.AutoPause {
		asked.Labels[autoPauseLabel] = "true"
		asked.LifetimeMS, asked.IdleMS = 0, asked.LifetimeMS
	}
	if isFalse(n.Internet) || len(n.Network.Deny) > 0 {
		asked.Labels[offlineLabel] = "true"
		asked.Egress, asked.Credentials = []string{}, []string{}
	}
	return asked
}

func (v *visit) createSandbox(w http.ResponseWriter, r *http.Request) error {
	var body newSandbox
	if err := v.decode(r, &body); err != nil {
		return err
	}
	if err := body.check(); err != nil {
		return err
	}
	asked := body.convert()
	if key := r.Header.Get("Idempotency-Key"); key != "" {
		asked.ID = audit.Digest([]byte(key))[:len(jobs.NewID())]
	}
	box, err := v.service.CreateSandbox(r.Context(), v.caller, asked)
	if err == nil && body.AutoPause {
		box, err = v.schedule(r.Context(), box, body.timeout())
	}
	if err != nil {
		return err
	}
	return answer(w, http.StatusCreated, v.describeWithTokens(r, box))
}
