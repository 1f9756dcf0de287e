package sandboxes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// MaxSandboxes bounds those of a fleet that have not ended.
	MaxSandboxes = 100_000
	// MaxEvents is the length of a trail from which it takes only changes of state.
	MaxEvents = 100_000
	// OutOfTime is the reason for which an overdue sandbox ends.
	OutOfTime = "its lifetime ran out"
)

var (
	// ErrNoSandbox means that the tenant has no such sandbox. It is a [store.ErrNotFound] too.
	ErrNoSandbox = store.KindOf(store.ErrNotFound, "there is no such sandbox, or it ended longer ago than the retention")
	// ErrMoved means that a sandbox no longer runs where it did. It is a [store.ErrSuperseded] too.
	ErrMoved = store.KindOf(store.ErrSuperseded, "the sandbox no longer runs on this worker")
	// ErrTrailFull means that a sandbox has [MaxEvents].
	ErrTrailFull = fmt.Errorf("the sandbox's trail has reached its %d events; fork it, and go on in the copy", MaxEvents)
)

// Snapshots is where the snapshots of sandboxes are kept.
type Snapshots interface {
	Keep(ctx context.Context, tenant, sandbox string, version uint64, until time.Time, digests ...string) error
}

// Store is one node's access to the sandboxes. It is safe for concurrent use.
type Store struct {
	conn      *store.Conn
	stream    *store.Stream
	snapshots Snapshots
}

// New returns the sandboxes of a fleet.
func New(conn *store.Conn, snapshots Snapshots) *Store {
	return &Store{conn, conn.Stream(store.SandboxStream), snapshots}
}

// Create stores a new sandbox, from all of box but its Origin. If the id is taken, it stores
// nothing and returns the sandbox that has it, with [store.ErrSuperseded].
func (s *Store) Create(ctx context.Context, box Sandbox, actor string) (*Sandbox, error) {
	env, err := store.Encode(box.Env)
	if err != nil {
		return nil, err
	}
	event := audit.Event{Type: audit.Created, Time: box.Created, Actor: actor, Payload: audit.Digest(env)}
	event.Sandbox = &audit.SandboxEvent{Spec: box.Spec, Standing: &box.Standing}
	box.Origin, err = s.append(ctx, &box, nil, event, env)
	if errors.Is(err, store.ErrSuperseded) {
		existing, loadErr := s.Load(ctx, box.Key)
		if loadErr != nil {
			return nil, loadErr
		}
		return existing, err
	} else if err != nil {
		return nil, err
	}
	box.seq = box.Origin
	return &box, nil
}

// Load returns a sandbox as it stands.
func (s *Store) Load(ctx context.Context, key Key) (*Sandbox, error) {
	box, _, err := s.load(ctx, key)
	return box, err
}

// load also returns the last record. That is read first, so the sandbox is never older.
func (s *Store) load(ctx context.Context, key Key) (*Sandbox, *record, error) {
	last, err := asRecord(s.stream.Last(ctx, key.subject(anyKind)))
	first := last
	if err == nil && last.Type != audit.Created {
		first, err = asRecord(s.stream.Last(ctx, key.subject(createdKind)))
	}
	latest := last
	if err == nil && last.Sandbox.Standing == nil {
		latest, err = asRecord(s.stream.Last(ctx, key.subject(stateKind)))
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, nil, ErrNoSandbox
	case err != nil:
		return nil, nil, err
	case audit.Digest(first.env) != first.Payload:
		return nil, nil, fmt.Errorf("sandbox record %d: %w: its variables do not match their digest", first.seq, store.ErrCorrupt)
	}
	box := first.sandbox()
	box.seq = last.seq
	if err := store.Decode(first.env, &box.Env); err != nil {
		return nil, nil, err
	}
	return box.after(&latest.Event), last, nil
}

// Change appends the event that decide makes of a sandbox as it stands, unless that is nil, and
// returns the sandbox after it. If another node writes first, decide is asked again. With an error
// of decide's, the sandbox is as decide saw it.
func (s *Store) Change(ctx context.Context, key Key, decide func(*Sandbox) (*audit.Event, error)) (*Sandbox, error) {
	for {
		box, last, err := s.load(ctx, key)
		if err != nil {
			return nil, err
		}
		event, err := decide(box)
		if event == nil || err != nil {
			return box, err
		}
		if last.Index+1 >= MaxEvents && (event.Sandbox.Standing == nil || event.Type == audit.Updated) {
			return box, ErrTrailFull
		}
		event.Time = time.Now().UTC()
		switch seq, err := s.append(ctx, box, last, *event, nil); {
		case err == nil:
			changed := *box.after(event)
			changed.seq = seq
			return &changed, nil
		case !errors.Is(err, store.ErrSuperseded):
			return nil, err
		}
	}
}

// Report is [Store.Change] for the worker that started a sandbox, as running shows it. It is
// [ErrMoved] once that run is over.
func (s *Store) Report(ctx context.Context, running *Sandbox, decide func(*Sandbox) *audit.Event) (*Sandbox, error) {
	return s.Change(ctx, running.Key, func(now *Sandbox) (*audit.Event, error) {
		if !now.SameRun(running) {
			return nil, ErrMoved
		}
		return decide(now), nil
	})
}

// CommitSnapshot is [Store.Report] for an event that gives the sandbox a new snapshot. The one
// before is kept until then, so that whichever the record names is whole.
func (s *Store) CommitSnapshot(ctx context.Context, running *Sandbox, digest string, decide func(*Sandbox) *audit.Event) (*Sandbox, error) {
	box, err := s.Change(ctx, running.Key, func(now *Sandbox) (*audit.Event, error) {
		if !now.SameRun(running) {
			return nil, ErrMoved
		}
		event := decide(now)
		event.Sandbox.Standing.Snapshot = digest
		return event, s.Keep(ctx, now, now.Snapshot, digest)
	})
	switch {
	case err == nil:
		s.keepOnly(ctx, box, digest)
	case box != nil && box.State == jobs.SandboxEnded:
		s.keepOnly(ctx, box)
	}
	return box, err
}

// keepOnly lets go of a sandbox's other snapshots. If that fails they stay until its latest end.
func (s *Store) keepOnly(ctx context.Context, box *Sandbox, digests ...string) {
	if err := s.Keep(ctx, box, digests...); err != nil && !errors.Is(err, store.ErrSuperseded) {
		s.conn.Logger.WarnContext(ctx, "a sandbox keeps a snapshot that it no longer needs", "tenant", box.Tenant, "sandbox", box.ID, "error", err)
	}
}

// append signs event, and stores it after last, which is nil for the first.
func (s *Store) append(ctx context.Context, box *Sandbox, last *record, event audit.Event, env []byte) (seq uint64, _ error) {
	event.Tenant, event.Session, event.Job, event.Sandbox.ID = box.Tenant, box.Session, box.ID, box.ID
	var before *audit.Entry
	var after uint64
	if last != nil {
		before, after = &last.Entry, last.seq
	}
	entry, err := s.conn.Signer.Sign(event, before)
	if err != nil {
		return 0, err
	}
	data, err := store.Encode(envelope{entry.Seal, env})
	if err != nil {
		return 0, err
	}
	all := box.subject(anyKind)
	seq, err = s.stream.Publish(ctx, box.subject(kindOf(&event)), data, jetstream.WithExpectLastSequenceForSubject(after, all))
	if !errors.Is(err, store.ErrSuperseded) {
		return seq, err
	}
	switch next, readErr := s.stream.Next(ctx, after+1, all); {
	case readErr == nil && bytes.Equal(next.Data, data): // an earlier try was stored, and only its answer was lost
		return next.Sequence, nil
	case readErr != nil && !errors.Is(readErr, store.ErrNotFound):
		return 0, readErr
	default:
		return 0, err
	}
}

// End ends a sandbox wherever it stands, and lets go of its snapshot. It also returns the
// worker on which it was running, if any.
func (s *Store) End(ctx context.Context, key Key, actor, reason string) (_ *Sandbox, worker string, _ error) {
	return s.endIf(ctx, key, actor, reason, func(box *Sandbox) bool { return box.State != jobs.SandboxEnded })
}

// Expire is [Store.End] for a sandbox whose lifetime is over. It leaves any other as it is.
func (s *Store) Expire(ctx context.Context, key Key) (*Sandbox, error) {
	box, _, err := s.endIf(ctx, key, "", OutOfTime, func(box *Sandbox) bool { return box.Overdue(time.Now()) })
	return box, err
}

func (s *Store) endIf(ctx context.Context, key Key, actor, reason string, due func(*Sandbox) bool) (box *Sandbox, worker string, err error) {
	box, err = s.Change(ctx, key, func(box *Sandbox) (*audit.Event, error) {
		if !due(box) {
			return nil, nil
		}
		event := box.Becomes(audit.Ended, jobs.SandboxEnded, reason)
		event.Actor, worker = actor, box.Worker
		return event, nil
	})
	if err == nil && box.State == jobs.SandboxEnded && box.Snapshot != "" {
		s.keepOnly(ctx, box)
	}
	return box, worker, err
}

// Keep says which snapshots a sandbox needs from now on, unless that has been said of it as it
// stood later.
func (s *Store) Keep(ctx context.Context, box *Sandbox, digests ...string) error {
	return s.snapshots.Keep(ctx, box.Tenant, box.ID, box.seq, box.Spec.LatestEnd, slices.DeleteFunc(digests, func(digest string) bool { return digest == "" })...)
}

// Pin keeps a sandbox's latest snapshot for its copies, whatever becomes of the sandbox, until
// unpin is called or for [StartTime] twice over. It is [store.ErrSuperseded] if the sandbox may
// have let go of that snapshot already.
func (s *Store) Pin(ctx context.Context, box *Sandbox) (unpin func(), _ error) {
	pin := &Sandbox{Key: Key{box.Tenant, "\x00pin " + jobs.NewID()}, Spec: &audit.SandboxSpec{LatestEnd: time.Now().Add(2 * StartTime)}}
	unpin = func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), store.TryTimeout)
		defer cancel()
		s.keepOnly(ctx, pin)
	}
	if err := s.Keep(ctx, pin, box.Snapshot); err != nil {
		return nil, err
	}
	now, err := s.Load(ctx, box.Key)
	if err == nil && (now.Snapshot != box.Snapshot || now.State == jobs.SandboxEnded) {
		err = store.ErrSuperseded
	}
	if err != nil {
		unpin()
		return nil, err
	}
	return unpin, nil
}

// Trail returns up to most of a sandbox's events from a sequence on, and the sequence of the
// one after them, which is zero if there is none.
func (s *Store) Trail(ctx context.Context, key Key, from uint64, most, mostBytes int) (trail []audit.Entry, next uint64, _ error) {
	for size := 0; ; {
		r, err := asRecord(s.stream.Next(ctx, max(from, 1), key.subject(anyKind)))
		switch {
		case errors.Is(err, store.ErrNotFound) && from == 0:
			return nil, 0, ErrNoSandbox
		case errors.Is(err, store.ErrNotFound):
			return trail, 0, nil
		case err != nil:
			return nil, 0, err
		case len(trail) == most || size > mostBytes:
			return trail, r.seq, nil
		}
		trail, from, size = append(trail, r.Entry), r.seq+1, size+len(r.Seal.Signed)
	}
}

// Prune drops the trails of the sandboxes that ended before a time.
func (s *Store) Prune(ctx context.Context, before time.Time) error {
	for from := uint64(1); ; {
		msg, err := s.stream.Next(ctx, from, store.SandboxPrefix+"*.*."+endedKind)
		if errors.Is(err, store.ErrNotFound) {
			return nil
		} else if err != nil || !msg.Time.Before(before) {
			return err
		}
		from = msg.Sequence + 1
		if err := s.stream.Purge(ctx, msg.Subject[:len(msg.Subject)-len(endedKind)]+anyKind, from); err != nil {
			return err
		}
	}
}

// Ping returns once the store has answered.
func (s *Store) Ping(ctx context.Context) error {
	_, err := s.stream.Info(ctx)
	return err
}
