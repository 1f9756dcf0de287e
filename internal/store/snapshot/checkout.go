package snapshot

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
)

// transferTime is what an attempt may take beside its steps.
const transferTime = 5 * time.Minute

// ErrDeleted means that a workspace was deleted while a job had it.
var ErrDeleted = errors.New("the workspace was deleted while the job ran")

// errBaseGone means that files which a job left unchanged may have lost their content.
var errBaseGone = errors.New("the workspace no longer keeps the snapshot that the job started from")

// Checkout is a workspace as one attempt of a job found it.
type Checkout struct {
	Session
	Base Snapshot
	// Merged says that what [Checkout.Prepare] stored has more changes than the job's own.
	Merged bool

	job      *joblog.Job
	epoch    string
	fixtures map[string]string // see [Checkout.NewFixtures]

	left    *writer // of what the job left
	bytes   int64
	entries int
	refused error
}

// Checkout returns the workspace of a job that this node has claimed, and keeps it from
// expiring while the job runs. It can save files until ctx ends, and the caller must close it.
func (s *Store) Checkout(ctx context.Context, job *joblog.Job) (*Checkout, error) {
	c, request := &Checkout{Session: s.Session(job.Last.Tenant, job.Last.Session).holding(), job: job}, job.Request
	err := retryConflicts(ctx, func() error {
		w, base, err := c.read(ctx)
		if err != nil {
			return err
		}
		if err := c.keep(ctx, base); err != nil {
			return err
		}
		c.Base, c.epoch = base, w.Epoch
		w.Policy, w.InUse = request.Policy, base.ID
		extend(w, time.Now().Add(max(request.Workspace.Idle(), request.CompileLimits.Timeout()+request.Limits.Timeout()+transferTime)))
		return s.workspaces.Set(ctx, w)
	})
	if err != nil {
		return nil, err
	}
	c.left = c.newWriter(ctx, c.Base.Entries)
	return c, nil
}

// Mark names the files of a copy that outlasts the job: the snapshot that was prepared from it,
// if any, and the base in case that is never committed.
func (c *Checkout) Mark(prepared string) string {
	return strings.Join([]string{c.epoch, prepared, c.Base.ID}, " ")
}

// Marked returns the snapshot that an earlier checkout's mark names, or the zero value if the
// session no longer has it. dropped says that the whole workspace has been since.
func (c *Checkout) Marked(ctx context.Context, mark string) (_ Snapshot, dropped bool, _ error) {
	epoch, ids, _ := strings.Cut(mark, " ")
	if epoch != c.epoch {
		return Snapshot{}, mark != "", nil
	}
	for _, id := range strings.SplitN(ids, " ", 2) {
		if id != "" && id == c.Base.ID {
			return c.Base, false, nil
		}
		if marked, err := c.At(ctx, id); !errors.Is(err, ErrNoSnapshot) {
			return marked, false, err
		}
	}
	return Snapshot{}, false, nil
}

// Save takes the next entry that the job left, and stores its content. A refusal, such as of
// the quota, is kept for [Checkout.Prepare] to return, so that the caller can read on.
func (c *Checkout) Save(file File) error {
	_, size := file.open()
	c.bytes, c.entries = c.bytes+size, c.entries+1
	if !c.accepting() {
		return nil
	}
	err := c.left.add(file)
	if errors.Is(err, blobs.ErrFull) || errors.Is(err, blobs.ErrTooLarge) {
		c.refused = err
		return nil
	}
	return err
}

func (c *Checkout) accepting() bool { return c.refusal() == nil }

// refusal says why what the job has left so far cannot be saved.
func (c *Checkout) refusal() error {
	return cmp.Or(c.refused, fits(c.bytes, c.entries, c.job.Request.Workspace.MaxBytes))
}

// Close waits for any uploads that are still under way, and lets go of what was not prepared.
func (c *Checkout) Close() {
	c.left.abandon()
	c.hold.Release(context.Background())
}

// finish returns what was saved, with the entries of the base that are skipped and whose
// folders are still there.
func (c *Checkout) finish(skipped func(path string) bool) (left []Entry, err error) {
	if err := c.refusal(); err != nil {
		return nil, err
	}
	left, err = c.left.finish()
	var kept []Entry
	for _, entry := range c.Base.Entries {
		if at := parent(entry.Path); skipped != nil && skipped(entry.Path) && (at == "" || find(left, at).Mode.IsDir() || find(kept, at).Mode.IsDir()) {
			entry.Inode = 0 // the numbers are new in each snapshot
			kept = append(kept, entry)
		}
	}
	if len(kept) > 0 {
		left = edit(left, nil, kept)
	}
	return left, err
}

// Prepare stores the entries that were saved, and of the base those at skipped paths. That becomes
// the session's if the job's next record is a result that names the snapshot. Uploads and
// deletions since the checkout are kept, and undone holds the paths at which they replace the
// job's own changes.
func (c *Checkout) Prepare(ctx context.Context, skipped func(path string) bool) (next Snapshot, undone []string, _ error) {
	limits := c.job.Request.Workspace
	left, err := c.finish(skipped)
	if err != nil {
		return next, nil, err
	}
	err = retryConflicts(ctx, func() error {
		w, current, err := c.read(ctx)
		switch {
		case err != nil:
			return err
		case w.Epoch != c.epoch:
			return ErrDeleted
		case c.Base.ID != "" && !w.Keeps(c.Base.ID):
			return errBaseGone
		}
		next = Snapshot{Entries: left}
		c.Merged = current.ID != c.Base.ID
		if c.Merged {
			next.Entries, undone = merge(c.Base.Entries, left, current.Entries)
		}
		if err := next.within(limits.MaxBytes); err != nil {
			return err
		}
		next, err = c.store(ctx, next.Entries, current.remembering(c.fixtures))
		if err != nil {
			return err
		}
		w.Expires = time.Now().Add(limits.Idle()).UTC()
		extend(w, w.Awaited)
		if err := c.hold.Confirm(ctx); err != nil {
			return err
		}
		return c.workspaces.Prepare(ctx, w, c.job.Last.Seq, &c.job.Last.Entry, next.ID)
	})
	return next, undone, err
}
