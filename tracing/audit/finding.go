package audit

import "fmt"

// Kind says what is wrong with an event.
type Kind string

// What [Verify] can find.
const (
	Changed     Kind = "changed"     // not the event that was signed, or that the chain names
	Removed     Kind = "removed"     // missing from the chain
	Reordered   Kind = "reordered"   // stored after an event that follows it
	Inserted    Kind = "inserted"    // no part of the chain
	Duplicated  Kind = "duplicated"  // stored again
	AfterFinal  Kind = "after_final" // follows the job's result
	Foreign     Kind = "foreign"     // signed for another job
	Misreported Kind = "misreported" // shown with other fields than were signed
	UnknownKey  Kind = "unknown_key" // signed with a key that is not listed
	RevokedKey  Kind = "revoked_key" // signed with a key that is no longer trusted
	WrongNode   Kind = "wrong_node"  // signed with the key of another node
	Forbidden   Kind = "forbidden"   // not its signer's to write
)

// Unreadable is not for [Verify] to find: the store cannot produce an event, or the
// job or output whose digest it holds.
const Unreadable Kind = "unreadable"

// Finding is one thing wrong with a trail. Job and Detail can hold text that a
// forger chose.
type Finding struct {
	Job    string `json:"job"`   // empty if it is about an export as a whole
	Index  int    `json:"index"` // of the event at fault
	Kind   Kind   `json:"kind"`
	Detail string `json:"detail"`
}

func (f Finding) String() string {
	if f.Job == "" && f.Index == 0 {
		return fmt.Sprintf("the file: %s: %s", f.Kind, f.Detail)
	}
	return fmt.Sprintf("job %q, event %d: %s: %s", f.Job, f.Index, f.Kind, f.Detail)
}
