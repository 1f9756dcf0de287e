package store

import (
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// The names of the streams.
const (
	LogStream      = "MAYFLY_LOG"
	LaneStream     = "MAYFLY_LANES"
	StateStream    = "MAYFLY_STATE"
	BlobStream     = "MAYFLY_BLOBS"
	FixtureStream  = "MAYFLY_FIXTURES"
	CallbackStream = "MAYFLY_CALLBACKS"
	ReceiptStream  = "MAYFLY_RECEIPTS"
	ChainStream    = "MAYFLY_CHAINS"
	SignInStream   = "MAYFLY_SIGNINS"
	SandboxStream  = "MAYFLY_SANDBOXES"
)

var streamNames = []string{LogStream, LaneStream, StateStream, BlobStream, FixtureStream, CallbackStream, ReceiptStream, ChainStream, SignInStream, SandboxStream}

const (
	// ChunkSize is the most content in one message. It leaves room under NATS's default
	// max_payload for base64, in which a stored message comes back.
	ChunkSize = 512 << 10
	// MessageOverhead covers a message's subject, its headers and JetStream's framing.
	MessageOverhead = 1 << 10
	// RenewAfter is how long one use of a blob or of a session's fixtures stands for those that follow it.
	RenewAfter = time.Minute
	// MaxAttachments is the most sessions of a fleet that have fixtures at one time.
	MaxAttachments = 100_000
	// MaxCallbacks is the most callbacks that a fleet owes, and again the most receipts that it keeps.
	MaxCallbacks = 1_000_000
	// maxChains is the most sessions whose chains' ends are kept. One more drops those of the longest idle.
	maxChains = 1_000_000
	// SignInLifetime is the longest that a sign-in is kept.
	SignInLifetime = 12 * time.Hour
	// MaxSignIns bounds those of one tenant and name. One more ends the oldest.
	MaxSignIns = 100
)

// maxBlobBytes returns the size of the blobs' stream.
func (l Layout) maxBlobBytes() int64 { return l.MaxBytes / 4 }

// sizedStreams returns the streams for which the server reserves room. Neither has an age limit.
// JetStream's would drop a job that is still queued, so the scheduler applies the retention, and
// package blobs knows what is in use.
func (l Layout) sizedStreams() []jetstream.StreamConfig {
	return []jetstream.StreamConfig{{
		Name: BlobStream, Subjects: []string{BlobPrefix + "*.*.*"},
		MaxBytes: l.maxBlobBytes(), MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew,
	}, {
		Name: LogStream, Subjects: []string{JobPrefix + ">", ChunkPrefix + "*"},
		MaxBytes: l.MaxBytes, Discard: jetstream.DiscardNew, DenyDelete: true,
	}}
}

// smallStreams returns the other streams.
func (l Layout) smallStreams() []jetstream.StreamConfig {
	laneStorage := jetstream.FileStorage
	if l.LanesInMemory {
		laneStorage = jetstream.MemoryStorage
	}
	var attachmentAge time.Duration // it lapses after the retention, and before its blob does
	if l.Retention > 0 {
		attachmentAge = l.Retention + 2*RenewAfter
	}
	return []jetstream.StreamConfig{{
		// One ticket for each job and lane makes releasing idempotent.
		Name: LaneStream, Subjects: []string{LanePrefix + "*.*"}, Storage: laneStorage, Retention: jetstream.WorkQueuePolicy,
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
	}, {
		Name: StateStream, Subjects: []string{statePrefix + ">"},
		MaxMsgsPerSubject: 1, MaxMsgs: 100_000, MaxMsgSize: 4 << 10, Discard: jetstream.DiscardNew,
	}, {
		Name: FixtureStream, Subjects: []string{FixturesPrefix + "*"},
		MaxMsgsPerSubject: 1, MaxMsgs: MaxAttachments, MaxAge: attachmentAge, Discard: jetstream.DiscardNew,
	}, {
		Name: CallbackStream, Subjects: []string{CallbackPrefix + "*"},
		MaxMsgsPerSubject: 1, MaxMsgs: MaxCallbacks, Discard: jetstream.DiscardNew,
	}, {
		Name: ReceiptStream, Subjects: []string{ReceiptPrefix + "*"},
		MaxMsgsPerSubject: 1, MaxMsgs: MaxCallbacks, MaxAge: l.Retention,
	}, {
		// Every new session looks here, and a direct read costs less. One that is a little stale does no harm.
		Name: ChainStream, Subjects: []string{ChainPrefix + "*.*"},
		MaxMsgsPerSubject: 1, MaxMsgs: maxChains, MaxAge: l.Retention, AllowDirect: true,
	}, {
		Name: SignInStream, Subjects: []string{SignInPrefix + "*.*"},
		MaxMsgsPerSubject: MaxSignIns, MaxAge: SignInLifetime,
	}, {
		Name: SandboxStream, Subjects: []string{SandboxPrefix + "*.*.*"}, DenyDelete: true,
	}}
}
