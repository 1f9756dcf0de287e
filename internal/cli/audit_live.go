package cli

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// verifyConcurrency is how many jobs, each with its code and output, are held at a time.
const verifyConcurrency = 4

// fingerprint is a fixed-size hash of a job's tenant and id.
type fingerprint [16]byte

func fingerprintOf(e *audit.Event) fingerprint {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q", e.Tenant, e.Job))
	return fingerprint(sum[:])
}

// liveTrail verifies the trails that a server holds.
type liveTrail struct {
	conn   connection
	sum    *verifyReport
	pinned bool // keys are the user's, and never change
	keys   atomic.Pointer[[]audit.Key]

	mu    sync.Mutex
	chain audit.Chain
}

func (l *liveTrail) withChain(use func(*audit.Chain)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use(&l.chain)
}

func (l *liveTrail) fetchKeys(ctx context.Context) error {
	if l.pinned {
		return nil
	}
	keys, err := l.conn.AuditKeys(ctx)
	if err != nil {
		return err
	}
	l.keys.Store(&keys)
	return nil
}

// verifySession reads a session's events only to learn of its jobs, and asks for
// each job's trail. So it holds no trail open while a long queue is worked off.
func (l *liveTrail) verifySession(ctx context.Context, session string) error {
	var last *api.Trail
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(1 + verifyConcurrency)
	group.Go(func() error {
		seen := map[fingerprint]bool{}
		for page, err := range l.conn.SessionTrail(ctx, session) {
			if err != nil {
				return err
			}
			last = page
			for _, entry := range page.Events {
				if job := fingerprintOf(&entry.Event); !seen[job] && ctx.Err() == nil {
					seen[job] = true
					group.Go(func() error { return l.verifyMember(ctx, entry.Job) })
				}
			}
		}
		return ctx.Err()
	})
	if err := group.Wait(); err != nil {
		return err
	}
	l.chain.Expect("the server", last.Latest)
	missing := l.chain.Findings(last.PrunedBefore)
	if l.sum.jobs == 0 && len(missing) == 0 {
		return fmt.Errorf("session %s has no audit trail", session)
	}
	return l.sum.Session(missing)
}

// verifyMember verifies a job that the session's trail has shown.
func (l *liveTrail) verifyMember(ctx context.Context, id string) error {
	l.withChain(func(chain *audit.Chain) { chain.Excuse(id) }) // until its trail is known to be sound
	if err := l.verifyJob(ctx, id, "", l.conn.Trail); !isHTTPStatus(err, http.StatusNotFound) {
		return err
	}
	return nil // the retention has taken it meanwhile
}

// verifyJob verifies the trail that read returns, which must be of session unless that is empty.
func (l *liveTrail) verifyJob(ctx context.Context, id, session string, read func(context.Context, string) (*api.Trail, error)) error {
	trail, err := read(ctx, id)
	switch {
	case isHTTPStatus(err, http.StatusInternalServerError):
		return l.sum.Trail(nil, []audit.Finding{{Job: id, Kind: audit.Unreadable, Detail: "the server cannot read the trail: " + err.Error()}})
	case err != nil:
		return err
	case len(trail.Events) == 0:
		return fmt.Errorf("job %s has no audit trail", id)
	}
	findings, err := l.checkEvents(ctx, trail)
	if err != nil {
		return err
	}
	switch first := trail.Events[0]; {
	case len(findings) > 0: // then nothing says what the contents should be
	case first.Job != id:
		findings = []audit.Finding{{Job: id, Index: first.Index, Kind: audit.Foreign, Detail: fmt.Sprintf("the whole trail was signed for job %q", first.Job)}}
	case session != "" && first.Session != session:
		return fmt.Errorf("job %s belongs to session %s, not %s", id, first.Session, session)
	default:
		if findings, err = l.checkContents(ctx, trail); err != nil {
			return err
		}
	}
	if len(findings) == 0 {
		l.withChain(func(chain *audit.Chain) { chain.Add(trail.Events) })
	}
	return l.sum.Trail(trail.Events, findings)
}

func (l *liveTrail) checkEvents(ctx context.Context, trail *api.Trail) ([]audit.Finding, error) {
	verify := func() []audit.Finding { return audit.Verify(trail.Events, *l.keys.Load(), trail.PrunedBefore) }
	findings := verify()
	if l.pinned || !slices.ContainsFunc(findings, func(f audit.Finding) bool { return f.Kind == audit.UnknownKey }) {
		return findings, nil
	}
	if err := l.fetchKeys(ctx); err != nil { // a node may have joined since they were fetched
		return nil, err
	}
	return verify(), nil
}

// checkContents asks for the job and the output of a sound trail. The server
// compares each with its signed digest before it answers.
func (l *liveTrail) checkContents(ctx context.Context, trail *api.Trail) (findings []audit.Finding, err error) {
	judge := func(event audit.Entry, what string, err error) error {
		switch gone := isHTTPStatus(err, http.StatusNotFound); {
		case gone && event.Request != nil && event.Request.Time.Before(trail.PrunedBefore):
		case gone:
			findings = append(findings, audit.Finding{Job: event.Job, Index: event.Index, Kind: audit.Unreadable, Detail: what + " is missing"})
		case isHTTPStatus(err, http.StatusInternalServerError):
			findings = append(findings, audit.Finding{Job: event.Job, Index: event.Index, Kind: audit.Unreadable, Detail: what + ": " + err.Error()})
		default:
			return err
		}
		return nil
	}
	if first := trail.Events[0]; first.Type == audit.Submitted {
		_, err := l.conn.Request(ctx, first.Job)
		if err := judge(first, "the stored job", err); err != nil {
			return nil, err
		}
	}
	if last := trail.Events[len(trail.Events)-1]; last.Type == audit.Finished {
		_, err := l.conn.Get(ctx, last.Job)
		if err := judge(last, "the stored output", err); err != nil {
			return nil, err
		}
	}
	return findings, nil
}
