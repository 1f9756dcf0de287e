package sandboxes

import (
	"fmt"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// The last token of a record's subject. Only a dispatcher may write the first kind.
const (
	createdKind = "created"
	stateKind   = "state" // it changes the standing
	endedKind   = "ended"
	noteKind    = "note" // it changes nothing
	anyKind     = "*"
)

func (k Key) subject(kind string) string {
	return store.SandboxPrefix + store.Token(k.Tenant) + "." + store.Token(k.ID) + "." + kind
}

func kindOf(event *audit.Event) string {
	switch {
	case event.Type == audit.Created:
		return createdKind
	case event.Type == audit.Ended:
		return endedKind
	case event.Sandbox.Standing != nil:
		return stateKind
	default:
		return noteKind
	}
}

// envelope is a record as it is stored. The variables are beside the event, which holds only
// their digest, because a trail is shown to more people than a secret should be.
type envelope struct {
	Seal audit.Seal `cbor:"1,keyasint"`
	Env  []byte     `cbor:"2,keyasint,omitempty"`
}

// record is one event of a sandbox, and its place in the stream.
type record struct {
	audit.Entry
	seq uint64
	env []byte
}

func (r *record) key() Key { return Key{r.Tenant, r.Job} }

// decodeRecord counts a record only under the subject that its event belongs to, since
// permissions are by subject.
func decodeRecord(seq uint64, subject string, data []byte) (*record, error) {
	var stored envelope
	if err := store.Decode(data, &stored); err != nil {
		return nil, fmt.Errorf("sandbox record %d: %w", seq, err)
	}
	entry, err := stored.Seal.Open()
	if err != nil {
		return nil, fmt.Errorf("sandbox record %d: %w: %w", seq, store.ErrCorrupt, err)
	}
	r, about := &record{entry, seq, stored.Env}, entry.Sandbox
	complete := about != nil && (r.Type != audit.Created || about.Spec != nil) && (kindOf(&r.Event) == noteKind || about.Standing != nil)
	if !complete || subject != r.key().subject(kindOf(&r.Event)) {
		return nil, fmt.Errorf("sandbox record %d: %w: its event is incomplete, or under another's subject", seq, store.ErrCorrupt)
	}
	return r, nil
}

func asRecord(msg *store.Message, err error) (*record, error) {
	if err != nil {
		return nil, err
	}
	return decodeRecord(msg.Sequence, msg.Subject, msg.Data)
}

// sandbox returns the sandbox as its first record has it, without its variables.
func (r *record) sandbox() *Sandbox {
	return &Sandbox{Key: r.key(), Standing: *r.Sandbox.Standing, Session: r.Session, Created: r.Time, Spec: r.Sandbox.Spec, Origin: r.seq}
}
