package blobs

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store"
)

// blobIndex is every head of the blobs' stream up to a sequence, with a count of the
// references to each blob.
type blobIndex struct {
	seq        uint64
	tenants    map[string]*tenantBlobs // by the token in their subjects
	tombstones map[string]blobHead     // by subject
}

func newBlobIndex() *blobIndex {
	return &blobIndex{tenants: map[string]*tenantBlobs{}, tombstones: map[string]blobHead{}}
}

// tenantBlobs is one tenant's part of a [blobIndex]. Maps are by the name in a head's subject.
type tenantBlobs struct {
	token   string
	charged int64 // the sum over its heads
	wanted  int64 // the room that a writer waits for

	blobs  map[string]*indexedBlob
	unused map[string]*indexedBlob // those of workspaces that no snapshot refers to
	// roots are the heads that keep snapshots: workspaces, sandboxes and holds. One in a newer
	// format may keep anything, and is in unknown.
	roots     map[string]blobHead
	unknown   map[string]bool
	awaited   map[string]time.Time        // when to look again at a workspace that a job keeps past its expiry
	snapshots map[string]*indexedSnapshot // that roots keep
	unlisted  map[string]*indexedSnapshot // those whose blobs are not counted yet
}

type indexedBlob struct {
	name    string
	seq     uint64 // zero if it is referred to, and not stored
	charged int64
	holder  string
	whole   bool
	users   int // snapshots
}

type indexedSnapshot struct {
	roots      int
	checkpoint bool           // its list is a [Manifest]
	blobs      []*indexedBlob // its list, and its content once that is known
}

func (x *blobIndex) tenant(token string) *tenantBlobs {
	if x.tenants[token] == nil {
		x.tenants[token] = &tenantBlobs{
			token: token, blobs: map[string]*indexedBlob{}, unused: map[string]*indexedBlob{}, roots: map[string]blobHead{},
			unknown: map[string]bool{}, awaited: map[string]time.Time{},
			snapshots: map[string]*indexedSnapshot{}, unlisted: map[string]*indexedSnapshot{},
		}
	}
	return x.tenants[token]
}

// apply takes in a head, which replaces any earlier one of its subject.
func (x *blobIndex) apply(subject string, head blobHead, newerFormat bool) {
	x.seq = head.seq
	tenant, name, _ := strings.Cut(strings.TrimSuffix(strings.TrimPrefix(subject, store.BlobPrefix), "."+headToken), ".")
	t := x.tenant(tenant)
	delete(x.tombstones, subject)
	delete(t.unknown, name)
	switch {
	case newerFormat:
		t.unknown[name] = true
	case head.dropped():
		x.tombstones[subject] = head
	}
	t.set(name, head)
}

func (t *tenantBlobs) subject(name string) string {
	return store.BlobPrefix + t.token + "." + name + "." + headToken
}

// set gives a name its head, which is the zero one if it has none.
func (t *tenantBlobs) set(name string, head blobHead) {
	switch {
	case name == wantedName:
		t.wanted = head.Wanted
	case Blob{Digest: name}.valid():
		blob := t.blob(name)
		t.charged += head.Charged - blob.charged
		blob.seq, blob.charged, blob.holder, blob.whole = head.seq, head.Charged, head.Holder, head.Whole
		if head.dropped() {
			blob.seq = 0
		}
		t.refile(blob)
	default:
		old := t.roots[name]
		t.charged += head.Charged - old.Charged
		for _, id := range head.snapshots() {
			t.keep(id, head.Sandbox != nil)
		}
		for _, id := range old.snapshots() {
			t.letGo(id)
		}
		t.roots[name] = head
		delete(t.awaited, name)
		if head.dropped() {
			delete(t.roots, name)
		}
	}
}

// snapshots returns those that a head keeps.
func (h blobHead) snapshots() []string { return slices.Concat(h.earlier(), h.current()) }

// earlier returns the snapshots that a workspace had before its latest.
func (h blobHead) earlier() []string {
	if h.Workspace == nil || len(h.Workspace.Snapshots) == 0 {
		return nil
	}
	return h.Workspace.Snapshots[:len(h.Workspace.Snapshots)-1]
}

// current returns the snapshots that a head keeps however full the store is.
func (h blobHead) current() (ids []string) {
	if h.Hold != nil {
		ids = append(ids, h.Hold.Snapshot)
	}
	if h.Sandbox != nil {
		ids = append(ids, h.Sandbox.Manifests...)
	}
	if w := h.Workspace; w != nil {
		ids = append(ids, w.Snapshot(), w.InUse)
		if w.Pending != nil {
			ids = append(ids, w.Pending.Snapshot)
		}
	}
	return slices.DeleteFunc(ids, func(id string) bool { return id == "" })
}

func (t *tenantBlobs) blob(name string) *indexedBlob {
	if t.blobs[name] == nil {
		name = strings.Clone(name)
		t.blobs[name] = &indexedBlob{name: name}
	}
	return t.blobs[name]
}

// refile puts a blob that has changed where it now belongs.
func (t *tenantBlobs) refile(blob *indexedBlob) {
	delete(t.unused, blob.name)
	switch {
	case blob.users > 0:
	case blob.seq == 0:
		delete(t.blobs, blob.name)
	case blob.holder != "":
		t.unused[blob.name] = blob
	}
}

func (t *tenantBlobs) keep(id string, checkpoint bool) {
	if t.snapshots[id] == nil {
		snapshot := &indexedSnapshot{checkpoint: checkpoint}
		t.snapshots[id], t.unlisted[id] = snapshot, snapshot
		t.use(snapshot, id)
	}
	t.snapshots[id].roots++
}

// use notes that a snapshot needs some blobs.
func (t *tenantBlobs) use(snapshot *indexedSnapshot, names ...string) {
	for _, name := range names {
		blob := t.blob(name)
		blob.users++
		t.refile(blob)
		snapshot.blobs = append(snapshot.blobs, blob)
	}
}

func (t *tenantBlobs) letGo(id string) {
	snapshot := t.snapshots[id]
	snapshot.roots--
	if snapshot.roots > 0 {
		return
	}
	delete(t.snapshots, id)
	delete(t.unlisted, id)
	for _, blob := range snapshot.blobs {
		blob.users--
		t.refile(blob)
	}
}

// ended returns the names of the workspaces and sandboxes that are past their expiry, and of the
// holds that have lapsed.
func (t *tenantBlobs) ended(now time.Time) (names []string) {
	for name, head := range t.roots {
		switch {
		case head.Workspace != nil && !now.Before(head.Workspace.Expires),
			head.Sandbox != nil && !now.Before(head.Sandbox.Until),
			head.Hold != nil && now.Sub(head.used) >= Grace:
			names = append(names, name)
		}
	}
	return names
}

// garbage returns the blobs that nothing needs. Every snapshot that is stored must be listed.
func (t *tenantBlobs) garbage() (blobs []*indexedBlob) {
	if len(t.unused) == 0 {
		return nil
	}
	droppable := t.droppable()
	for _, blob := range t.unused {
		if droppable(blob) {
			blobs = append(blobs, blob)
		}
	}
	return blobs
}

// droppable returns a test of whether nothing but snapshots keeps a blob.
func (t *tenantBlobs) droppable() func(*indexedBlob) bool {
	holds, oldest := map[string]bool{}, uint64(math.MaxUint64)
	for _, head := range t.roots {
		if hold := head.Hold; hold != nil {
			holds[hold.ID], oldest = true, min(oldest, cmp.Or(hold.Since, head.seq))
		}
	}
	return func(blob *indexedBlob) bool {
		return len(t.unknown) == 0 && blob.holder != "" && !holds[blob.holder] && (blob.holder != anyHold || blob.seq < oldest)
	}
}

// largestHistory returns the workspace whose earlier snapshots would free the most, and is empty
// if none would free anything.
func (t *tenantBlobs) largestHistory() (name string) {
	needed := map[*indexedBlob]bool{}
	for _, head := range t.roots {
		for _, id := range head.current() {
			for _, blob := range t.snapshots[id].blobs {
				needed[blob] = true
			}
		}
	}
	droppable := t.droppable()
	var largest int64
	for candidate, head := range t.roots {
		var size int64
		counted := map[*indexedBlob]bool{}
		for _, id := range head.earlier() {
			for _, blob := range t.snapshots[id].blobs {
				if !needed[blob] && !counted[blob] && droppable(blob) {
					counted[blob] = true
					size += blob.charged
				}
			}
		}
		if size > largest {
			name, largest = candidate, size
		}
	}
	return name
}
