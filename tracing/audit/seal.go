package audit

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Seal is the proof of one event.
type Seal struct {
	Signed    []byte `json:"signed" doc:"The event as the exact bytes that were hashed and signed."`
	Key       []byte `json:"key" doc:"The signer's Ed25519 public key."`
	Signature []byte `json:"signature"`
}

// Hash returns what the following event names as [Event.Prev].
func (s Seal) Hash() string { return Digest(s.Signed) }

// Open returns the event that was sealed. It does not check the signature.
func (s Seal) Open() (Entry, error) {
	entry := Entry{Seal: s}
	if err := json.Unmarshal(s.Signed, &entry.Event); err != nil {
		return Entry{}, fmt.Errorf("decode audit event: %w", err)
	}
	return entry, nil
}

// Entry is an event with its proof.
type Entry struct {
	Event
	Seal Seal `json:"seal"`
}

// Digest returns the SHA-256 of data in hexadecimal.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// Signer seals the events of one node.
type Signer struct {
	Node string
	Role Role
	Key  ed25519.PrivateKey
}

// Public returns the key against which the signer's events verify.
func (s Signer) Public() Key {
	return Key{Node: s.Node, Role: s.Role, Key: hex.EncodeToString(s.Key[ed25519.SeedSize:])}
}

// Sign seals event as the node's own, chained to prev if there is one.
func (s Signer) Sign(event Event, prev *Entry) (Entry, error) {
	event.Node = s.Node
	if prev != nil {
		event.Index, event.Prev = prev.Index+1, prev.Seal.Hash()
	}
	// A reason can quote an error of the system, which may be any bytes.
	signed, err := json.Marshal(&event, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return Entry{}, fmt.Errorf("encode audit event: %w", err)
	}
	return Entry{event, Seal{Signed: signed, Key: s.Key[ed25519.SeedSize:], Signature: ed25519.Sign(s.Key, signed)}}, nil
}

// Role is what a node does in the fleet.
type Role string

// Only a dispatcher may submit a job, and only a worker may start one.
const (
	Dispatcher Role = "dispatcher"
	Worker     Role = "worker"
)

// Key is the public audit key of a node.
type Key struct {
	Key     string `json:"key" yaml:"key" doc:"Ed25519, in hexadecimal."`
	Node    string `json:"node" yaml:"node"`
	Role    Role   `json:"role" yaml:"role" enum:"dispatcher,worker"`
	Revoked bool   `json:"revoked,omitzero" yaml:"revoked" required:"false"`
}
