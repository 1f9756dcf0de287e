// Package membership tells the nodes of a fleet of each other, by heartbeats.
package membership

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Interval is how often each node says that it is alive.
const Interval = time.Second

// Heartbeat is what a node says of itself. Heartbeats are not stored.
type Heartbeat struct {
	Node    string
	Role    audit.Role
	Started time.Time
	Leaving bool        // this is the node's last
	Holds   bool        // it takes a hold on what it saves
	Worker  WorkerState `cbor:",omitzero"`
}

// WorkerState is what a worker offers, and how it is doing.
type WorkerState struct {
	Capabilities     Capabilities `cbor:"Offer"`
	Backend, Runtime string
	Emulated         bool    `cbor:",omitzero"`
	Slots, Busy      int     // Busy exceeds Slots when sleeping programs have lent theirs
	Waiting          Waiting `cbor:",omitzero"`
	Warm             int
	WarmHits         int64
	ColdStarts       int64
	Draining         bool
	Unhealthy        string `cbor:"Sick"` // why it takes no jobs, if that is so
	// Images are those that it has pulled, as from [ImageKeys].
	Images []uint32 `cbor:",omitzero"`
}

// ImageKey stands for an image's full name. If two share one, a job may be sent to a worker that must pull its image.
func ImageKey(name string) uint32 { return crc32.ChecksumIEEE([]byte(name)) }

// ImageKeys returns those of as many names as a heartbeat has room for, from the first.
func ImageKeys(names []string) (keys []uint32) {
	const most = 512
	for _, name := range names[:min(len(names), most)] {
		keys = append(keys, ImageKey(name))
	}
	return keys
}

// Waiting is the jobs that a worker has pulled and has no room for yet.
type Waiting struct {
	Jobs    []Size
	Passing Size // the largest job that could start ahead of them
}

// Size is the cores and the memory of a job.
type Size struct {
	CPUs     float64
	MemoryMB int64
}

// Equal reports whether two heartbeats say the same.
func (w Waiting) Equal(other Waiting) bool {
	return w.Passing == other.Passing && slices.Equal(w.Jobs, other.Jobs)
}

// Ready reports whether the worker takes jobs.
func (w WorkerState) Ready() bool { return !w.Draining && w.Unhealthy == "" }

// Capabilities is the jobs that a worker can run. Workers with the same ones share a
// lane, so each pulls from one lane and can run whatever it gets.
type Capabilities struct {
	Isolation jobs.Isolation
	Languages []string // sorted
	CPUs      float64  // the most for one job
	MemoryMB  int64    // the most for one job
	// Judges says that it knows functions, checkers, interactors and the level gvisor-shared,
	// which earlier releases do not.
	Judges bool `cbor:",omitzero"`
	Live   bool `cbor:",omitzero"` // it has live sandboxes
	// Records says that it can record what programs do.
	Records bool `cbor:",omitzero"`
	// ImageLanguages are those that it runs in an image that a job names, sorted. Earlier releases have none.
	ImageLanguages []string `cbor:",omitzero"`
}

// Lane returns the name of their lane.
func (c Capabilities) Lane() string {
	name := fmt.Appendf(nil, "%q %q %v %d", c.Isolation, c.Languages, c.CPUs, c.MemoryMB)
	if c.Judges { // an earlier release's worker must find its lane under the name that it knows
		name = append(name, " judges"...)
	}
	if c.Records {
		name = append(name, " records"...)
	}
	if c.Live {
		name = append(name, " live"...)
	}
	if len(c.ImageLanguages) > 0 {
		name = fmt.Appendf(name, " images %q", c.ImageLanguages)
	}
	return audit.Digest(name)[:16]
}

// HasOwnLane reports whether the worker also pulls from its [OwnLane].
func (c Capabilities) HasOwnLane() bool { return c.Live || len(c.ImageLanguages) > 0 }

// Runs reports whether it has a job's language, on the node or in the job's image.
func (c Capabilities) Runs(need Need) bool {
	languages := c.Languages
	if need.Image != "" {
		languages = c.ImageLanguages
	}
	return slices.Contains(languages, need.Language) || need.Language == "" && len(languages) > 0
}

// OwnLane returns the name of the lane that a worker has to itself, for the jobs of its live
// sandboxes and for those that prefer it.
func OwnLane(worker string) string { return "own-" + audit.Digest([]byte(worker))[:16] }

// Need is what a job asks of a worker.
type Need struct {
	Isolation jobs.Isolation
	Language  string // empty if it only starts a live sandbox
	Image     string // the full name of the one that it names, if any
	Live      bool
	CPUs      float64
	MemoryMB  int64

	Recording       bool
	Judging         bool   // it has a function, a checker or an interactor
	CheckerLanguage string // empty unless it has one of the last two
}

// String describes it to a submitter.
func (n Need) String() string {
	what := n.Language
	if n.CheckerLanguage != "" {
		what += " and a checker or interactor in " + n.CheckerLanguage
	} else if n.Judging {
		what += " functions"
	}
	if n.Recording {
		what += ", recorded (which takes the gvisor backend),"
	}
	if n.Live {
		what = strings.TrimPrefix(what+" in a live sandbox", " in ")
	}
	if n.Image != "" {
		what += " in a named image"
	}
	return fmt.Sprintf("%s with %s isolation, %v CPUs and %d MiB", what, n.Isolation, n.CPUs, n.MemoryMB)
}

// Size returns the job's size.
func (n Need) Size() Size { return Size{n.CPUs, n.MemoryMB} }

// NeedOf returns what a job asks of a worker.
func NeedOf(r *audit.Request) Need {
	size := r.Largest()
	need := Need{Isolation: r.Isolation, Language: r.Language, Live: r.Live, CPUs: size.CPUs, MemoryMB: size.MemoryMB, Judging: r.Function != ""}
	need.Recording, need.Image = r.Record, r.Image
	if r.Checker != nil {
		need.Judging, need.CheckerLanguage = true, r.Checker.Language
	}
	return need
}

// Meets reports whether they cover need.
func (c Capabilities) Meets(need Need) bool {
	if need.Recording && !c.Records {
		return false
	}
	if !c.Judges && (need.Judging || need.Isolation == jobs.GVisorShared) || need.Live && !c.Live {
		return false
	}
	return c.Isolation.Satisfies(need.Isolation) && c.Runs(need) &&
		c.CPUs >= need.CPUs && c.MemoryMB >= need.MemoryMB &&
		(need.CheckerLanguage == "" || slices.Contains(c.Languages, need.CheckerLanguage))
}

// Members sends this node's heartbeats, and hears those of the others.
type Members struct{ conn *store.Conn }

// New returns a node's view of its fleet.
func New(conn *store.Conn) *Members { return &Members{conn} }

// Announce sends this node's heartbeat now, at every Interval, whenever a
// dispatcher asks for it, and whenever changed fires. When ctx ends it sends
// a last one and returns. worker is nil on a dispatcher.
func (m *Members) Announce(ctx context.Context, worker func() WorkerState, changed <-chan struct{}) error {
	asked := make(chan *nats.Msg, 16)
	sub, err := m.conn.NATS.ChanSubscribe(store.HeartbeatRequestSubject, asked)
	if err != nil {
		return fmt.Errorf("listen for dispatchers: %w", err)
	}
	defer func() { _ = sub.Unsubscribe() }()
	ticker := time.NewTicker(Interval)
	defer ticker.Stop()
	beat := Heartbeat{Node: m.conn.Signer.Node, Role: m.conn.Signer.Role, Started: time.Now().UTC(), Holds: true}
	for {
		beat.Leaving = ctx.Err() != nil
		if worker != nil {
			beat.Worker = worker()
		}
		data, err := store.Encode(beat)
		if err != nil {
			return err
		}
		_ = m.conn.NATS.Publish(store.HeartbeatPrefix+string(beat.Role), data) // the next one makes up for it
		if beat.Leaving {
			return nil
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-asked:
		case <-changed:
		}
	}
}

// SubscribeHeartbeats asks every node for its heartbeat, and calls receive with each,
// one at a time, until stop is called.
func (m *Members) SubscribeHeartbeats(receive func(Heartbeat)) (stop func(), err error) {
	sub, err := m.conn.NATS.Subscribe(store.HeartbeatPrefix+"*", func(msg *nats.Msg) {
		var beat Heartbeat
		if store.Decode(msg.Data, &beat) == nil && msg.Subject == store.HeartbeatPrefix+string(beat.Role) {
			receive(beat)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("listen for heartbeats: %w", err)
	}
	_ = m.conn.NATS.Publish(store.HeartbeatRequestSubject, nil) // heartbeats come by themselves too
	return func() { _ = sub.Unsubscribe() }, nil                // fails only if the connection is closed
}
