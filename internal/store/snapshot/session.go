package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"
	"weak"

	"github.com/cenkalti/backoff/v7"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// ErrNoSnapshot means that a session does not have a snapshot, or no longer.
var ErrNoSnapshot = errors.New("the session has no such snapshot, or it has expired or given way to later ones")

// ConflictError means that something is in the way of a change. Its text is meant for the caller.
type ConflictError string

func (e ConflictError) Error() string { return string(e) }

// Blobs holds the content of snapshots. [*blobs.Store] is one.
type Blobs interface {
	Get(ctx context.Context, blob blobs.Blob) ([]byte, error)
	Renew(ctx context.Context, blob blobs.Blob) error
	NewHold(tenant string) *blobs.Hold
}

// Workspaces records which snapshots each session has. [*blobs.Workspaces] is one.
type Workspaces interface {
	Get(ctx context.Context, tenant, session string) (*blobs.Workspace, error)
	Set(ctx context.Context, w *blobs.Workspace) error
	Prepare(ctx context.Context, w *blobs.Workspace, seq uint64, last *audit.Entry, snapshot string) error
	Await(ctx context.Context, w *blobs.Workspace, tenant, job string, latestStart time.Time) error
	Drop(ctx context.Context, tenant, session string) (had bool, _ error)
}

// Store is one node's access to all workspaces. It is safe for concurrent use.
type Store struct {
	blobs      Blobs
	workspaces Workspaces
	kept       *lru.Cache[blobs.Blob, time.Time] // when this node last used each

	inUse    *lru.Cache[blobs.Blob, weak.Pointer[Snapshot]]
	decoding singleflight.Group
}

// NewStore returns the snapshots whose content is in one store, and whose heads are in another.
func NewStore(content Blobs, heads Workspaces) *Store {
	kept, _ := lru.New[blobs.Blob, time.Time](16 << 10) // its one error is for a size below 1
	inUse, _ := lru.New[blobs.Blob, weak.Pointer[Snapshot]](1 << 10)
	return &Store{blobs: content, workspaces: heads, kept: kept, inUse: inUse}
}

// Session is the workspace of one session.
type Session struct {
	*Store
	tenant, name string
	hold         *blobs.Hold // nil unless it is being changed
}

// Session returns a session's workspace, whether or not it has files.
func (s *Store) Session(tenant, name string) Session {
	return Session{Store: s, tenant: tenant, name: name}
}

// holding returns the session with a new hold, through which it stores blobs. The caller must
// release that once the workspace is written.
func (s Session) holding() Session {
	s.hold = s.blobs.NewHold(s.tenant)
	return s
}

// Contents returns the blobs that hold the content of a snapshot, for a [blobs.Collector].
func (s *Store) Contents(ctx context.Context, list blobs.Blob) ([]string, error) {
	snapshot, err := s.Session(list.Tenant, "").load(ctx, list.Digest)
	return blobsOf(snapshot.Entries), err
}

func (s Session) blob(digest string) blobs.Blob { return blobs.Blob{Tenant: s.tenant, Digest: digest} }

// State is a workspace as it stands.
type State struct {
	Snapshot
	Expires time.Time
	Policy  string // of its latest job, if it has had one
}

// State returns what the session has now.
func (s Session) State(ctx context.Context) (state State, _ error) {
	err := retryConflicts(ctx, func() error {
		w, current, err := s.read(ctx)
		if err == nil {
			state = State{current, w.Expires, w.Policy}
		}
		return err
	})
	return state, err
}

func (s Session) read(ctx context.Context) (*blobs.Workspace, Snapshot, error) {
	w, err := s.workspaces.Get(ctx, s.tenant, s.name)
	if err != nil {
		return nil, Snapshot{}, err
	}
	current, err := s.load(ctx, w.Snapshot())
	return w, current, err
}

// retryConflicts repeats try for as long as another writer comes between its read and its write.
// It also tries again after a missing blob, which a deletion since the read may have taken.
func retryConflicts(ctx context.Context, try func() error) error {
	const mostMissing = 3
	missing := 0
	transient := func(err error) bool {
		if errors.Is(err, blobs.ErrNoBlob) && missing < mostMissing {
			missing++
			return true
		}
		return errors.Is(err, store.ErrSuperseded) || errors.Is(err, blobs.ErrUndecided)
	}
	pauses := &backoff.ExponentialBackOff{
		InitialInterval: 3 * time.Millisecond, RandomizationFactor: 1.0 / 3, Multiplier: 2, MaxInterval: 300 * time.Millisecond,
	}
	gaveUp, err := wait.Retry(ctx, pauses, transient, try)
	if gaveUp {
		return fmt.Errorf("%w: %w", blobs.ErrUndecided, ctx.Err())
	}
	return err
}

// change gives the session the snapshot that apply makes of its own, unless that is none.
func (s Session) change(ctx context.Context, limits audit.WorkspaceLimits, apply func(Snapshot) (Snapshot, error)) (state State, _ error) {
	err := retryConflicts(ctx, func() error {
		w, current, err := s.read(ctx)
		if err != nil {
			return err
		}
		next, err := apply(current)
		if err != nil || next.ID == "" {
			return err
		}
		if err := s.hold.Confirm(ctx); err != nil {
			return err
		}
		w.Advance(next.ID)
		w.Changed = time.Now().UTC()
		extend(w, time.Now().Add(limits.Idle()))
		state = State{next, w.Expires, w.Policy}
		return s.workspaces.Set(ctx, w)
	})
	return state, err
}

func extend(w *blobs.Workspace, until time.Time) {
	if until.After(w.Expires) {
		w.Expires = until.UTC()
	}
}

// Put writes a file, with the folders that lead to it, as the workspace's latest edit. It
// replaces a file or a link, and with a zero mode keeps a file's permissions.
func (s Session) Put(ctx context.Context, file File, limits audit.WorkspaceLimits) (State, error) {
	return s.Replace(ctx, file, "", limits)
}

// Replace is Put, but unless digest is empty it refuses if the file that is there has another.
func (s Session) Replace(ctx context.Context, file File, digest string, limits audit.WorkspaceLimits) (State, error) {
	s = s.holding()
	defer s.hold.Release(ctx)
	var written []Entry
	return s.change(ctx, limits, func(current Snapshot) (Snapshot, error) {
		if err := current.admits(file.Path); err != nil {
			return Snapshot{}, err
		}
		if digest != "" && find(current.Entries, file.Path).Digest != digest {
			return Snapshot{}, ConflictError(fmt.Sprintf("%q has changed, or is gone", file.Path))
		}
		_, size := file.open()
		entry := Entry{Path: file.Path, Mode: cmp.Or(file.Mode, 0o644), Size: size, ModTime: editTime(current.Entries)}
		if before := find(current.Entries, file.Path); file.Mode == 0 && before.Digest != "" {
			entry.Mode = before.Mode
		}
		next := Snapshot{Entries: edit(current.Entries, nil, []Entry{entry})}
		err := next.within(limits.MaxBytes)
		if err == nil && written == nil {
			written, err = s.write(ctx, func(w *writer) error { return w.add(file) }) // current's blobs may be gone by the next try
		}
		if err != nil {
			return Snapshot{}, err
		}
		at, _ := search(next.Entries, file.Path)
		entry.Digest, entry.Pieces = written[0].Digest, written[0].Pieces
		next.Entries[at] = entry
		return s.store(ctx, next.Entries, current)
	})
}

// admits says what is in the way of a file.
func (s Snapshot) admits(file string) error {
	if find(s.Entries, file).Mode.IsDir() {
		return ConflictError(fmt.Sprintf("%q is a folder; delete it first", file))
	}
	for at := parent(file); at != ""; at = parent(at) {
		if outer, has := s.Find(at); outer.Mode.Type() == fs.ModeSymlink {
			return ConflictError(fmt.Sprintf("%q is a link, and links are never followed", at))
		} else if has && !outer.Mode.IsDir() {
			return ConflictError(fmt.Sprintf("%q is a file, not a folder", at))
		}
	}
	return nil
}

// Remove takes out a file, a link or a whole folder, if it is there.
func (s Session) Remove(ctx context.Context, at string, limits audit.WorkspaceLimits) (State, error) {
	s = s.holding()
	defer s.hold.Release(ctx)
	return s.change(ctx, limits, func(current Snapshot) (Snapshot, error) {
		if current.ID == "" {
			return current, nil
		}
		return s.store(ctx, edit(current.Entries, []string{at}, nil), current)
	})
}

// Fork gives the session a snapshot that another of its tenant has or had, or with no id
// the latest. Nothing is copied.
func (s Session) Fork(ctx context.Context, from, id string, limits audit.WorkspaceLimits) (State, error) {
	source, err := s.workspaces.Get(ctx, s.tenant, from)
	if err != nil {
		return State{}, err
	}
	id = cmp.Or(id, source.Snapshot())
	if !slices.Contains(source.Snapshots, id) {
		return State{}, ErrNoSnapshot
	}
	s = s.holding()
	defer s.hold.Release(ctx)
	if err := s.hold.KeepSnapshot(ctx, id); err != nil {
		return State{}, err
	}
	// The hold counts only if the source had the snapshot until it was stored.
	snapshot, err := s.Session(s.tenant, from).At(ctx, id)
	if err == nil {
		err = s.keep(ctx, snapshot)
	}
	if errors.Is(err, blobs.ErrNoBlob) {
		return State{}, ErrNoSnapshot
	} else if err != nil {
		return State{}, err
	}
	return s.change(ctx, limits, func(current Snapshot) (Snapshot, error) {
		if len(current.Entries) > 0 && current.ID != id {
			return Snapshot{}, ConflictError("the session has files already; delete its workspace first, or fork into a new session")
		}
		return snapshot, snapshot.within(limits.MaxBytes)
	})
}

// Delete removes the workspace, and reports whether it had a snapshot.
func (s Session) Delete(ctx context.Context) (had bool, _ error) {
	err := retryConflicts(ctx, func() error {
		found, err := s.workspaces.Drop(ctx, s.tenant, s.name)
		had = had || found
		return err
	})
	return had, err
}

// Extend keeps the session's files, and those that earlier jobs have yet to save, until a time
// and in any case until a job has finished. The job cannot start after latestStart.
func (s Session) Extend(ctx context.Context, until time.Time, job string, latestStart time.Time) error {
	return retryConflicts(ctx, func() error {
		w, current, err := s.read(ctx)
		if err != nil {
			return err
		}
		if err := s.keep(ctx, current); err != nil {
			return err
		}
		if until.After(w.Awaited) {
			w.Awaited = until.UTC()
		}
		return s.workspaces.Await(ctx, w, s.tenant, job, latestStart)
	})
}
