package service

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Sandbox returns one of the caller's live sandboxes.
func (s *Service) Sandbox(ctx context.Context, c Caller, id string) (*api.Sandbox, error) {
	return c.describeSandbox(s.loadSandbox(ctx, c, id))
}

// sandboxKey is [Caller.key] for a sandbox.
func (c Caller) sandboxKey(id string) (sandboxes.Key, error) {
	return sandboxes.Key{Tenant: c.tenant, ID: id}, jobs.ValidateName("id", id)
}

func (s *Service) loadSandbox(ctx context.Context, c Caller, id string) (*sandboxes.Sandbox, error) {
	key, err := c.sandboxKey(id)
	if err != nil {
		return nil, err
	}
	ctx, cancel := queueContext(ctx)
	defer cancel()
	box, err := s.cfg.Queue.Sandboxes.Load(ctx, key)
	if err == nil && box.Overdue(time.Now()) {
		return s.cfg.Queue.Sandboxes.Expire(ctx, key)
	}
	return box, err
}

func (c Caller) describeSandbox(box *sandboxes.Sandbox, err error) (*api.Sandbox, error) {
	if err != nil {
		return nil, err
	}
	return new(c.summarizeSandbox(box)), nil
}

func (c Caller) summarizeSandbox(box *sandboxes.Sandbox) api.Sandbox {
	spec := box.Spec
	return api.Sandbox{
		ID: box.ID, State: box.State, Reason: box.Reason, Session: box.Session, Policy: spec.Policy, Isolation: spec.Isolation,
		Image: spec.Image, Limits: spec.Limits, Ceilings: c.rules.Policies[spec.Policy].StepCeilings(),
		LatestEnd: spec.LatestEnd, Labels: spec.Labels, Record: spec.Record, Parent: spec.Parent, Worker: box.Worker,
		Created: box.Created, Expires: box.Expires, IdleMS: box.IdleMS, Snapshot: box.Snapshot, SnapshotTime: box.SnapshotTime,
	}
}

// usable says why a sandbox can take no work, which is nil if it is running or paused.
func usable(box *sandboxes.Sandbox) error {
	switch {
	case box.State == jobs.SandboxEnded:
		return errorf(Conflict, "the sandbox has ended: %s", box.Reason)
	case box.State == jobs.SandboxLost && box.Snapshot == "":
		return errorf(Conflict, "the sandbox is lost, and has no snapshot to go back to: %s", box.Reason)
	case box.State == jobs.SandboxLost:
		return errorf(Conflict, "the sandbox is lost: %s; resume it to go back to its snapshot of %s", box.Reason, box.SnapshotTime.Format(time.RFC3339))
	default:
		return nil
	}
}

// SandboxFilter selects sandboxes. The zero value selects them all.
type SandboxFilter struct {
	Session string
	States  []jobs.SandboxState // any of them
	Labels  []string            // each name=value
}

func (f SandboxFilter) validate() error {
	for _, state := range f.States {
		if !slices.Contains(jobs.SandboxStates(), state) {
			return jobs.Invalid("state", "must be one of %v", jobs.SandboxStates())
		}
	}
	if slices.ContainsFunc(f.Labels, func(label string) bool { return !strings.Contains(label, "=") }) {
		return jobs.Invalid("label", "must be name=value")
	}
	return nil
}

func (f SandboxFilter) matches(box *sandboxes.Sandbox) bool {
	lacks := func(label string) bool { return !hasLabel(box.Spec.Labels, label) }
	return (f.Session == "" || f.Session == box.Session) && (f.States == nil || slices.Contains(f.States, box.State)) &&
		!slices.ContainsFunc(f.Labels, lacks)
}

// Sandboxes returns a page of the caller's sandboxes, the newest first.
func (s *Service) Sandboxes(ctx context.Context, c Caller, filter SandboxFilter, page Page) (*api.SandboxList, error) {
	size, sizeErr := page.size()
	before, cursorErr := parseSequence(page.Cursor)
	if err := cmp.Or(filter.validate(), sizeErr, cursorErr); err != nil {
		return nil, err
	}
	ctx, cancel := queueContext(ctx)
	defer cancel()
	view := s.cfg.Scheduler.Sandboxes()
	if err := view.CatchUp(ctx, c.tenant); err != nil {
		return nil, err
	}
	found := view.Of(c.tenant, func(box *sandboxes.Sandbox) bool { return (before == 0 || box.Origin < before) && filter.matches(box) })
	slices.SortFunc(found, func(a, b *sandboxes.Sandbox) int { return cmp.Compare(b.Origin, a.Origin) })
	list := new(api.SandboxList)
	if len(found) > size {
		found, list.Next = found[:size], strconv.FormatUint(found[size-1].Origin, 10)
	}
	for _, box := range found {
		list.Sandboxes = append(list.Sandboxes, c.summarizeSandbox(box))
	}
	return list, nil
}

// SandboxAudit returns a page of a sandbox's own trail. Each of its jobs has another.
func (s *Service) SandboxAudit(ctx context.Context, c Caller, id, cursor string) (*api.Trail, error) {
	key, keyErr := c.sandboxKey(id)
	from, cursorErr := parseSequence(cursor)
	if err := cmp.Or(keyErr, cursorErr); err != nil {
		return nil, err
	}
	if err := c.share.Hold(ctx, 2*trailPageBytes); err != nil {
		return nil, err
	}
	ctx, cancel := queueContext(ctx)
	defer cancel()
	events, next, err := s.cfg.Queue.Sandboxes.Trail(ctx, key, from, trailPageEvents, trailPageBytes)
	if err != nil {
		return nil, err
	}
	trail := &api.Trail{Events: events}
	if next != 0 {
		trail.Next = strconv.FormatUint(next, 10)
	}
	return trail, nil
}

// SandboxArchive prepares an archive of the files in which a sandbox's latest snapshot differs
// from its image. That needs no worker, and so no worker that could restore the snapshot.
func (s *Service) SandboxArchive(ctx context.Context, c Caller, id string) (*Archive, error) {
	box, err := s.loadSandbox(ctx, c, id)
	switch {
	case err != nil:
		return nil, err
	case box.State == jobs.SandboxEnded:
		return nil, usable(box)
	case box.Snapshot == "":
		return nil, errorf(Conflict, "the sandbox has no snapshot: pause it first")
	}
	size := box.Spec.Limits.DiskMB << 20
	write := func(to io.Writer) error {
		ctx, cancel := transferContext(ctx, size)
		defer cancel()
		files, err := s.cfg.Queue.Checkpoints.Open(ctx, box.Tenant, box.Snapshot, executor.CheckpointFiles)
		if err != nil {
			return err
		}
		_, err = io.Copy(to, files)
		return errors.Join(err, files.Close())
	}
	return &Archive{Size: size, Write: write}, nil
}
