package mcp

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	shellLanguage = "bash"
	// sandboxLabel marks the tools' sandboxes with their policy, so that any dispatcher can find them.
	sandboxLabel = "mcp_policy"
)

// keepsState reports whether a session has a live sandbox. A policy without workspaces
// promises that nothing is kept from call to call.
func keepsState(p *api.Policy) bool { return p.Sandboxes != nil && p.WorkspaceBytes > 0 }

// cellLanguages returns the languages whose variables are kept.
func cellLanguages(p *api.Policy) []string {
	if !keepsState(p) {
		return nil
	}
	return slices.DeleteFunc([]string{"python", "javascript"}, func(name string) bool { return !slices.Contains(p.Sandboxes.Languages, name) })
}

// sandbox returns the id of the session's sandbox, and what the model must be told of it. It
// starts one if the last will not do. The id is empty if a quota leaves no room for that.
func (t *tools) sandbox(ctx context.Context, p *api.Policy, asked callLimits) (id, notice string, _ error) {
	if err := checkSize(p, asked); err != nil {
		return "", "", err
	}
	last, err := t.lastSandbox(ctx, p.Name)
	if err != nil {
		return "", "", err
	}
	if last.ID != "" {
		why := whyReplace(last, asked)
		if why == "" {
			return last.ID, "", nil
		}
		if _, err := t.Client.EndSandbox(ctx, last.ID); err != nil {
			return "", "", err
		}
		notice = fmt.Sprintf("The earlier sandbox is gone, with its variables, its processes and all its files but those in /workspace: %s.", why)
	}
	// Calls that race agree on the id, and so on the sandbox.
	id = fmt.Sprintf("mcp-%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", t.Session, p.Name, last.ID)))
	spec := api.NewSandbox{ID: id, Session: t.Session, Policy: p.Name, Labels: map[string]string{sandboxLabel: p.Name}}
	spec.Limits.MemoryMB = cmp.Or(asked.MemoryMB, min(last.Limits.MemoryMB, p.Ceilings.MemoryMB), p.Sandboxes.Defaults.MemoryMB)
	spec.Limits.DiskMB = cmp.Or(asked.DiskMB, min(last.Limits.DiskMB, p.Ceilings.DiskMB), defaultLimits(p).DiskMB)
	// A call that is cancelled must not take the sandbox from those that race with it.
	whole, done := context.WithTimeout(context.WithoutCancel(ctx), stallLimit)
	defer done()
	_, err = t.Client.CreateSandbox(whole, spec)
	if hasStatus(err, http.StatusConflict) { // lists no longer show the one that has this id
		id = jobs.NewID()
		spec.ID = id
		_, err = t.Client.CreateSandbox(whole, spec)
	}
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.QuotaSpent() {
		return "", fmt.Sprintf("This call has a sandbox of its own, which keeps only the files in /workspace: %s.", reason(refusal.Detail)), ctx.Err()
	}
	return id, notice, cmp.Or(err, ctx.Err())
}

// checkSize keeps a size that cannot be had from costing the model its sandbox.
func checkSize(p *api.Policy, asked callLimits) error {
	_, err := jobs.Limits{MemoryMB: asked.MemoryMB, DiskMB: asked.DiskMB}.Resolve("limits", p.Defaults, p.Ceilings)
	return err
}

// whyReplace says why a sandbox cannot take a call, if it cannot.
func whyReplace(box api.Sandbox, asked callLimits) string {
	switch {
	case box.State == jobs.SandboxEnded || box.State == jobs.SandboxLost:
		return reason(box.Reason)
	case asked.Restart:
		return "this call asked for a restart"
	case cmp.Or(asked.MemoryMB, box.Limits.MemoryMB) != box.Limits.MemoryMB, cmp.Or(asked.DiskMB, box.Limits.DiskMB) != box.Limits.DiskMB:
		return fmt.Sprintf("it had memory_mb %d and disk_mb %d, and this call asked for another size", box.Limits.MemoryMB, box.Limits.DiskMB)
	default:
		return ""
	}
}

// lastSandbox returns the newest that the tools made for the session under a policy, or the zero value.
func (t *tools) lastSandbox(ctx context.Context, policy string) (api.Sandbox, error) {
	for box, err := range t.Client.Sandboxes(ctx, client.SandboxFilter{Session: t.Session, Labels: map[string]string{sandboxLabel: policy}}) {
		if box.Parent == "" { // a fork has its parent's labels
			return box, err
		}
	}
	return api.Sandbox{}, nil
}

// endSandbox ends the session's sandbox, if it has one. Should that fail, its lifetime does.
func (t *tools) endSandbox(ctx context.Context) {
	ctx, done := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer done()
	for box, err := range t.Client.Sandboxes(ctx, client.SandboxFilter{Session: t.Session}) {
		if err == nil && box.State != jobs.SandboxEnded && box.Parent == "" && box.Labels[sandboxLabel] != "" {
			_, _ = t.Client.EndSandbox(ctx, box.ID)
		}
	}
}
