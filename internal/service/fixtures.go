package service

import (
	"cmp"
	"context"
	"errors"
	"time"
	"weak"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/store/fixtures"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// PutFixtures gives a session mocks, files and variables. size is about how many bytes they take.
func (s *Service) PutFixtures(ctx context.Context, c Caller, session string, given *policy.Fixtures, size int64) (*api.AttachedFixtures, error) {
	if err := s.MayUseFixtures(c, session); err != nil {
		return nil, err
	}
	if err := given.Validate(); err != nil {
		return nil, err
	}
	release, err := s.reserveBlob(c, size)
	if err != nil {
		return nil, err
	}
	defer release()
	ctx, cancel := queueContext(ctx)
	defer cancel()
	blob, err := s.cfg.Queue.Fixtures.Put(ctx, c.tenant, given)
	if err != nil {
		return nil, err
	}
	// The log comes first, because a write that fails may have taken effect.
	s.cfg.Logger.InfoContext(ctx, "attaching fixtures", "tenant", c.tenant, "session", session, "actor", c.actor, "digest", blob.Digest)
	err = s.cfg.Attachments.Attach(ctx, blob, session)
	if errors.Is(err, fixtures.ErrAttachmentsFull) {
		return nil, errorf(Unavailable, "%v", fixtures.ErrAttachmentsFull)
	} else if err != nil {
		return nil, err
	}
	return &api.AttachedFixtures{Digest: blob.Digest}, nil
}

// Fixtures returns a session's fixtures.
func (s *Service) Fixtures(ctx context.Context, c Caller, session string) (*policy.Fixtures, error) {
	if err := s.MayUseFixtures(c, session); err != nil {
		return nil, err
	}
	fixtures, _, err := s.attached(ctx, c, session)
	if err == nil && fixtures == nil {
		return nil, errorf(NotFound, "id: the session has no fixtures")
	}
	return fixtures, err
}

// JobFixtures returns the fixtures that were stamped on a job. An approver may see them,
// since they are part of what would run.
func (s *Service) JobFixtures(ctx context.Context, c Caller, id string) (*policy.Fixtures, error) {
	if err := s.fixturesAllowed(c); err != nil && !c.holder.Approves {
		return nil, err
	}
	job, err := s.load(ctx, c, id)
	if err != nil {
		return nil, err
	}
	ctx, cancel := queueContext(ctx)
	defer cancel()
	fixtures, err := s.cfg.Queue.Fixtures.Get(ctx, blobs.Blob{Tenant: c.tenant, Digest: job.Request.Fixtures})
	if errors.Is(err, blobs.ErrNoBlob) {
		return nil, errorf(NotFound, "id: the job had no fixtures, or they have passed the retention")
	}
	return fixtures, err
}

// DeleteFixtures needs no permission, so that a tenant that loses it can clear up.
func (s *Service) DeleteFixtures(ctx context.Context, c Caller, session string) (api.RemovedFixtures, error) {
	if err := jobs.ValidateName("id", session); err != nil {
		return api.RemovedFixtures{}, err
	}
	ctx, cancel := queueContext(ctx)
	defer cancel()
	had, err := s.cfg.Attachments.Detach(ctx, c.tenant, session)
	if had {
		s.cfg.Logger.InfoContext(ctx, "removing fixtures", "tenant", c.tenant, "session", session, "actor", c.actor)
	}
	return api.RemovedFixtures{Removed: had}, err
}

// MayUseFixtures says why the caller may not read or replace a session's fixtures. The
// methods that do so check it too; a front end may ask before it reads a body.
func (s *Service) MayUseFixtures(c Caller, session string) error {
	return cmp.Or(s.fixturesAllowed(c), jobs.ValidateName("id", session))
}

func (s *Service) fixturesAllowed(c Caller) error {
	if s.guarded.Load() && !c.settings.Fixtures {
		return errorf(Forbidden, "this tenant may not use fixtures: its operator can allow that with fixtures: true")
	}
	return nil
}

// attached returns a session's fixtures, or nil if it has none, and counts as a use.
func (s *Service) attached(ctx context.Context, c Caller, session string) (*policy.Fixtures, fixtures.Attachment, error) {
	ctx, cancel := queueContext(ctx)
	defer cancel()
	attachment, err := s.cfg.Attachments.Use(ctx, c.tenant, session)
	switch {
	case errors.Is(err, fixtures.ErrNoFixtures):
		return nil, attachment, nil
	case errors.Is(err, blobs.ErrNoBlob):
		return nil, attachment, jobs.Invalid("session", "its fixtures have passed the retention: attach them again, or remove them")
	case err != nil:
		return nil, attachment, err
	}
	fixtures, err := s.cfg.Queue.Fixtures.Get(ctx, blobs.Blob{Tenant: c.tenant, Digest: attachment.Digest})
	return fixtures, attachment, err
}

// resolveWithFixtures resolves a job as a worker will run it, with its session's files and
// variables, and stamps it with the fixtures and mocks that the worker must use.
func (s *Service) resolveWithFixtures(ctx context.Context, c Caller, job *jobs.Job, box *sandboxes.Sandbox) (*audit.Request, error) {
	fixtures, attachment, err := s.attached(ctx, c, job.Session)
	if err != nil {
		return nil, err
	}
	if fixtures != nil && !job.Wake { // the first step brings their files
		job = fixtures.Apply(job)
		if err := job.Validate(); err != nil {
			return nil, withFixtures(err)
		}
	}
	request, err := s.resolve(ctx, c, job, box)
	if err != nil {
		return nil, err
	}
	request.Fixtures, request.Attachment = attachment.Digest, attachment.ID
	request.Mocks, err = s.policyMocks(ctx, c, request.Policy)
	if err != nil {
		return nil, err
	}
	rules := c.rules.Policies[request.Policy]
	if request.Network == nil && (len(rules.Mocks) > 0 || fixtures != nil && len(fixtures.Mocks) > 0) {
		closed := policy.Network{Egress: []policy.Egress{}, Inspect: rules.Network.Inspect, Limits: rules.Network.Limits}
		request.Network, err = closed.Apply(job)
	}
	return request, err
}

// withFixtures explains the faults of a job that was valid without them.
func withFixtures(err error) error {
	var errs []error
	for _, field := range jobs.FieldErrors(err) {
		errs = append(errs, jobs.Invalid(field.Field, "%s, once the session's fixtures are added", field.Cause))
	}
	return errors.Join(errs...)
}

type policyOfTenant struct{ policy, tenant string }

type storedBlob struct {
	rules  weak.Pointer[config.Config]
	digest string
	at     time.Time
	// generation is the queue's when the blob was stored.
	generation uint64
}

const (
	maxStoredMocks = 1024
	// storeMocksEvery is well within [blobs.Grace].
	storeMocksEvery = time.Minute
)

// policyMocks returns the digest of a blob with a policy's mocks and cap, if it has either.
func (s *Service) policyMocks(ctx context.Context, c Caller, name string) (digest string, err error) {
	mocks := c.rules.Policies[name].Fixtures()
	if len(mocks.Mocks) == 0 && mocks.MaxCalls == 0 {
		return "", nil
	}
	key, rules, now := policyOfTenant{name, c.tenant}, weak.Make(c.rules), time.Now()
	generation := s.cfg.Queue.Generation()
	stored, ok := s.storedMocks.Get(key)
	if ok && stored.rules == rules && stored.generation == generation && now.Sub(stored.at) < storeMocksEvery {
		return stored.digest, nil
	}
	ctx, cancel := queueContext(ctx)
	defer cancel()
	blob, err := s.cfg.Queue.Fixtures.Put(ctx, c.tenant, mocks)
	if err != nil {
		return "", err
	}
	s.storedMocks.Add(key, storedBlob{rules, blob.Digest, now, generation})
	return blob.Digest, nil
}
