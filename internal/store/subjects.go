package store

import (
	"encoding/base64"
	"strings"
)

// The subjects are laid out so that NATS permissions can tell roles apart:
//
//	mayfly.job.TENANT.ID.SESSION.TYPE   a record of the log
//	mayfly.chunk.ROLE                   part of a payload too large for its record
//	mayfly.blob.TENANT.DIGEST.N, .head  a part of a blob, and its size and last use
//	mayfly.blob.TENANT.sessionNAME.head which snapshot a session has
//	mayfly.blob.TENANT.sandboxNAME.head which checkpoints a live sandbox keeps
//	mayfly.blob.TENANT.holdNAME.head    blobs that are being saved
//	mayfly.blob.TENANT.wanted.head      room that a writer waits for
//	mayfly.blob.TENANT.account.bytes    what a tenant's blobs take
//	mayfly.fixtures.SESSION             which blob holds a session's fixtures
//	mayfly.callback.JOB                 a result that is owed to a URL
//	mayfly.receipt.JOB                  how that ended
//	mayfly.chain.TENANT.SESSION         the latest jobs of a session, which its next one names
//	mayfly.signin.TENANT.NAME           a session of the console
//	mayfly.sandbox.TENANT.ID.KIND       an event of a live sandbox
//	mayfly.lane.LANE.ORIGIN             a ticket
//	mayfly.state.checkpoint             where the oldest unfinished job starts
//	mayfly.state.key.ROLE.KEY_NAME      a node's audit key
//	mayfly.roll.ROLE                    a heartbeat (not stored)
//	mayfly.roll.call                    a request for heartbeats (not stored)
//	mayfly.node.NAME.holds, .recheck    a question or a nudge to a worker (not stored)
//	mayfly.node.NAME.output             a question about a running job's output (not stored)
//	mayfly.relay.NAME                   a dispatcher's request about a live sandbox (not stored)
const (
	JobPrefix               = "mayfly.job."
	ChunkPrefix             = "mayfly.chunk."
	BlobPrefix              = "mayfly.blob."
	FixturesPrefix          = "mayfly.fixtures."
	CallbackPrefix          = "mayfly.callback."
	ReceiptPrefix           = "mayfly.receipt."
	ChainPrefix             = "mayfly.chain."
	SignInPrefix            = "mayfly.signin."
	SandboxPrefix           = "mayfly.sandbox."
	LanePrefix              = "mayfly.lane."
	statePrefix             = "mayfly.state."
	CheckpointSubject       = statePrefix + "checkpoint"
	keyPrefix               = statePrefix + "key."
	HeartbeatPrefix         = "mayfly.roll."
	HeartbeatRequestSubject = HeartbeatPrefix + "call"
	NodePrefix              = "mayfly.node."
	RelayPrefix             = "mayfly.relay."
	inboxPrefix             = "_INBOX_mayfly."
)

// Token makes any text one token of a subject. The prefix keeps it from being
// empty.
func Token(text string) string { return "_" + base64.RawURLEncoding.EncodeToString([]byte(text)) }

// FromToken returns the text of a token, or as much of it as can be read.
func FromToken(token string) string {
	text, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(token, "_"))
	return string(text)
}
