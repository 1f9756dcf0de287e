// Package snapshot keeps the files of sessions in the store's blobs.
//
// A snapshot is an immutable list of entries, itself a blob, whose digest is its id.
// Entries name the pieces of other blobs that hold their content, so a snapshot shares
// whatever has not changed with the one before it.
package snapshot

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// File is a file, a folder or a link with its content, which for a link is the target.
// It has the fields of executor.File.
type File struct {
	Path    string
	Mode    fs.FileMode
	Content []byte

	// Reader, if set, has Size bytes that stand in place of Content.
	Reader io.Reader
	Size   int64

	ModTime time.Time
	Inode   uint32
}

// Entry is a file, a folder or a link of a snapshot.
type Entry struct {
	Path    string      `cbor:"1,keyasint"`
	Mode    fs.FileMode `cbor:"2,keyasint"`
	Inode   uint32      `cbor:"8,keyasint,omitempty"` // the same for hard links to one file
	Size    int64       `cbor:"3,keyasint,omitempty"`
	Target  []byte      `cbor:"4,keyasint,omitempty"`
	Digest  string      `cbor:"5,keyasint,omitempty"` // of a file's content
	Pieces  []piece     `cbor:"6,keyasint,omitempty"`
	ModTime int64       `cbor:"7,keyasint"` // in nanoseconds since 1970
}

// piece is a part of a blob.
type piece struct {
	Blob   string `cbor:"1,keyasint"`
	Offset int64  `cbor:"2,keyasint,omitempty"`
	Size   int64  `cbor:"3,keyasint"`
}

// same reports whether two entries are alike, wherever their content is stored.
func (e Entry) same(other Entry) bool {
	return e.sameContent(other) && e.ModTime == other.ModTime && e.Inode == other.Inode
}

func (e Entry) sameContent(other Entry) bool {
	return e.Path == other.Path && e.Mode == other.Mode && e.Digest == other.Digest && bytes.Equal(e.Target, other.Target)
}

// firstBlob returns the blob in which a file starts, and is empty if it has no pieces.
func (e Entry) firstBlob() string {
	if len(e.Pieces) == 0 {
		return ""
	}
	return e.Pieces[0].Blob
}

// Snapshot is one state of a workspace. The zero value is that of a session with no files.
type Snapshot struct {
	ID      string
	Entries []Entry // sorted by path, with every folder that leads to one. They are shared, and never changed.
	// Fixtures has the digest of each fixture file that the workspace was given, by its path.
	Fixtures map[string]string

	shared *Snapshot // see [Session.share]
}

// Bytes returns the size of the files and links together.
func (s Snapshot) Bytes() (total int64) {
	for _, entry := range s.Entries {
		total += entry.Size
	}
	return total
}

// Find returns the entry at a path. It follows no link.
func (s Snapshot) Find(path string) (Entry, bool) {
	entry := find(s.Entries, path)
	return entry, entry.Path != ""
}

// Since returns the paths that an earlier snapshot had and this one lacks, and those at which this one differs.
func (s Snapshot) Since(earlier Snapshot) (removed []string, written map[string]bool) {
	for _, entry := range earlier.Entries {
		if _, still := s.Find(entry.Path); !still {
			removed = append(removed, entry.Path)
		}
	}
	written = map[string]bool{}
	for _, entry := range s.Entries {
		if !entry.same(find(earlier.Entries, entry.Path)) {
			written[entry.Path] = true
		}
	}
	return removed, written
}

// blobsOf returns the digests of the blobs that hold the content of entries, each once.
func blobsOf(entries []Entry) []string {
	digests := map[string]bool{}
	for _, entry := range entries {
		for _, piece := range entry.Pieces {
			digests[piece.Blob] = true
		}
	}
	return slices.Sorted(maps.Keys(digests))
}

// QuotaError means that a workspace would be too large. Its text is meant for the submitter.
type QuotaError string

func (e QuotaError) Error() string { return string(e) }

func (s Snapshot) within(maxBytes int64) error { return fits(s.Bytes(), len(s.Entries), maxBytes) }

func fits(bytes int64, entries int, maxBytes int64) error {
	switch {
	case bytes > maxBytes:
		return QuotaError(fmt.Sprintf("the workspace would take %d bytes, and its quota is %d (the policy's workspace.max_mb)", bytes, maxBytes))
	case entries > jobs.MaxWorkspaceEntries:
		return QuotaError(fmt.Sprintf("the workspace would have %d files, folders and links, and the most is %d", entries, jobs.MaxWorkspaceEntries))
	default:
		return nil
	}
}
