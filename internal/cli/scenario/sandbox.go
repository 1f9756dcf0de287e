package scenario

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Sandbox is the one live sandbox in which a scenario's steps run. Written as true, it has
// the defaults.
type Sandbox struct {
	Image  string            `yaml:"image"`
	Env    map[string]string `yaml:"env"`
	Limits jobs.Limits       `yaml:"limits"`
}

// UnmarshalYAML is as [Text.UnmarshalYAML].
func (s *Sandbox) UnmarshalYAML(decode func(any) error) error {
	type plain Sandbox
	wanted := true
	line, err := decodeEither(decode, &wanted, (*plain)(s))
	if err == nil && !wanted {
		return badValue(line, errors.New("for no sandbox, leave the key out"))
	}
	return err
}

func (s *Scenario) validateSandbox() error {
	switch {
	case s.Sandbox == nil:
		return nil
	case s.Agent != nil:
		return jobs.Invalid("sandbox", "an agent creates its own")
	case s.Workspace:
		return jobs.Invalid("workspace", "has no use with sandbox, whose files last by themselves")
	}
	_, limitsErr := s.Sandbox.Limits.Within(jobs.Limits{})
	return within("sandbox", errors.Join((&jobs.Job{Image: s.Sandbox.Image, Env: s.Sandbox.Env}).Validate(), limitsErr))
}

// createSandbox returns the id of the scenario's sandbox, if it has one.
func (r *Runner) createSandbox(ctx context.Context, s *Scenario, session string) (string, error) {
	if s.Sandbox == nil {
		return "", nil
	}
	box, err := r.Fleet.CreateSandbox(ctx, api.NewSandbox{
		Session: session, Policy: s.Policy, Image: s.Sandbox.Image, Env: s.Sandbox.Env, Limits: s.Sandbox.Limits,
	})
	if err != nil {
		return "", fmt.Errorf("create the sandbox: %w", err)
	}
	return box.ID, nil
}

// sandboxesOf returns a session's live sandboxes, the oldest first. A server of an earlier
// release has none.
func sandboxesOf(ctx context.Context, fleet *client.Client, session string) (all []api.Sandbox, _ error) {
	for box, err := range fleet.Sandboxes(ctx, client.SandboxFilter{Session: session}) {
		switch {
		case isNotFound(err):
			return nil, nil
		case err != nil:
			return nil, fmt.Errorf("list the session's sandboxes: %w", err)
		case len(all) == maxJobs:
			return nil, fmt.Errorf("the session has over %d sandboxes", maxJobs)
		}
		all = append(all, box)
	}
	slices.Reverse(all)
	return all, nil
}

// readSandboxes searches the files of a session's sandboxes, ends them, and reads what their
// background processes did.
func (r *record) readSandboxes(ctx context.Context, fleet *client.Client, session string) error {
	boxes, err := sandboxesOf(ctx, fleet, session)
	if err != nil {
		return err
	}
	for i, box := range boxes {
		name := fmt.Sprint("sandbox ", i+1)
		if box.State != jobs.SandboxEnded {
			r.workspace.searchSandbox(ctx, name, box.ID)
			if _, err := fleet.EndSandbox(ctx, box.ID); err != nil {
				return fmt.Errorf("end %s: %w", name, err)
			}
		}
		trail, err := fleet.SandboxTrail(ctx, box.ID)
		if err != nil {
			return fmt.Errorf("read the trail of %s: %w", name, err)
		}
		r.addCalls(name, trail.Events)
		r.addActivity(name, trail.Events)
	}
	return nil
}

// searchSandbox searches all that differs from a sandbox's image, as it is now. A nil watch does not.
func (w *workspaceWatch) searchSandbox(ctx context.Context, name, id string) {
	if w == nil {
		return
	}
	_, err := w.fleet.PauseSandbox(ctx, id)
	var archive io.ReadCloser
	if err == nil {
		archive, err = w.fleet.OpenSandboxArchive(ctx, id)
	}
	if err == nil {
		defer archive.Close()
		err = w.searchArchive(archive, func(name string) string {
			return strings.TrimPrefix(path.Join("/", name), jobs.Workspace+"/")
		})
	}
	if err != nil {
		w.missed = fmt.Sprintf("the files of %s could not be read: %v", name, err)
	}
}
