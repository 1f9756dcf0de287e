package snapshot

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	// pieceBytes is what a large file is cut into, so that appending to it stores only its end.
	pieceBytes = 2 << 20
	// Files of up to smallBytes share blobs, called packs, of up to pieceBytes.
	smallBytes = 128 << 10
	// Once a snapshot has more than loosePacks, each change gathers up to gatherBytes from
	// the emptiest into one. So files that came one at a time do not cost a read each.
	loosePacks  = 16
	gatherBytes = 256 << 10
	// width is how many blobs one caller moves at a time.
	width = 8
	// keepEvery is well within [queue.BlobGrace].
	keepEvery = time.Minute
)

// each calls do for every item, a few at a time.
func each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(width)
	for _, item := range items {
		group.Go(func() error { return do(ctx, item) })
	}
	return group.Wait()
}

// Read returns entries with their content. It reads each blob once.
func (s Session) Read(ctx context.Context, entries ...Entry) ([]File, error) {
	type copying struct {
		from piece
		into []byte
	}
	files, wanted := make([]File, len(entries)), map[string][]copying{}
	for i, entry := range entries {
		content := make([]byte, entry.Size)
		files[i] = File{entry.Path, entry.Mode, content}
		content = content[copy(content, entry.Target):]
		for _, piece := range entry.Pieces {
			wanted[piece.Blob] = append(wanted[piece.Blob], copying{piece, content})
			content = content[piece.Size:]
		}
	}
	return files, each(ctx, blobsOf(entries), func(ctx context.Context, digest string) error {
		content, err := s.queue.GetBlob(ctx, s.blob(digest))
		if err != nil {
			return err
		}
		for _, want := range wanted[digest] {
			part, err := want.from.in(content)
			if err != nil {
				return err
			}
			copy(want.into, part)
		}
		return nil
	})
}

// describe returns the entry of a file, without its pieces.
func describe(file File) Entry {
	entry := Entry{Path: file.Path, Mode: file.Mode, Size: int64(len(file.Content))}
	if file.Mode.Type() == fs.ModeSymlink {
		entry.Target = file.Content
	} else if file.Mode.IsRegular() {
		entry.Digest = audit.Digest(file.Content)
	}
	return entry
}

// write returns the entries of files, and stores the content that known does not have.
func (s Session) write(ctx context.Context, files []File, known []Entry) ([]Entry, error) {
	stored := map[string][]piece{} // by the digest of a file
	for _, entry := range known {
		stored[entry.Digest] = entry.Pieces
	}
	var batch batch
	entries := make([]Entry, len(files))
	for i, file := range files {
		entries[i] = describe(file)
		if digest := entries[i].Digest; digest != "" {
			if _, has := stored[digest]; !has {
				stored[digest] = batch.add(file.Content)
			}
			entries[i].Pieces = stored[digest]
		}
	}
	batch.seal()
	return entries, each(ctx, batch.blobs, func(ctx context.Context, blob newBlob) error {
		name, err := s.queue.PutBlob(ctx, s.tenant, blob.content)
		for _, piece := range blob.pieces {
			piece.Blob = name.Digest
		}
		return err
	})
}

// batch lays content out in blobs.
type batch struct {
	blobs []newBlob
	pack  newBlob // the one being filled
}

type newBlob struct {
	content []byte
	pieces  []*piece // which wait for its digest
}

func (b *batch) add(content []byte) []piece {
	pieces := make([]piece, (len(content)+pieceBytes-1)/pieceBytes)
	for i, part := range slices.Collect(slices.Chunk(content, pieceBytes)) {
		if pieces[i].Size = int64(len(part)); len(content) > smallBytes {
			b.blobs = append(b.blobs, newBlob{part, []*piece{&pieces[i]}})
			continue
		}
		if len(b.pack.content)+len(part) > pieceBytes {
			b.seal()
		}
		pieces[i].Offset = int64(len(b.pack.content))
		b.pack = newBlob{append(b.pack.content, part...), append(b.pack.pieces, &pieces[i])}
	}
	return pieces
}

func (b *batch) seal() {
	if len(b.pack.pieces) > 0 {
		b.blobs, b.pack = append(b.blobs, b.pack), newBlob{}
	}
}

// scattered returns the files of the packs that are worth gathering into one.
func scattered(entries []Entry) (files []Entry) {
	packs, live := map[string][]Entry{}, map[string]int64{}
	for _, entry := range entries {
		if len(entry.Pieces) == 1 && entry.Size <= smallBytes {
			pack := entry.Pieces[0].Blob
			packs[pack], live[pack] = append(packs[pack], entry), live[pack]+entry.Size
		}
	}
	if len(packs) <= loosePacks {
		return nil
	}
	var size int64
	for i, pack := range slices.SortedFunc(maps.Keys(packs), func(a, b string) int { return cmp.Compare(live[a], live[b]) }) {
		if size += live[pack]; size > gatherBytes && i < loosePacks/2 {
			return nil // too few would be spared
		} else if size > gatherBytes {
			break
		}
		files = append(files, packs[pack]...)
	}
	return files
}

// store returns the snapshot of entries whose content is stored, which is from if they
// are no different.
func (s Session) store(ctx context.Context, entries []Entry, from Snapshot) (Snapshot, error) {
	if from.ID != "" && slices.EqualFunc(entries, from.Entries, Entry.same) {
		return from, s.keep(ctx, from)
	}
	loose, err := s.Read(ctx, scattered(entries)...)
	if err != nil {
		return Snapshot{}, err
	}
	gathered, err := s.write(ctx, loose, nil)
	if err != nil {
		return Snapshot{}, err
	}
	next := Snapshot{Entries: treeOf(slices.Concat(entries, gathered)).entries()}
	list, err := encode(next.Entries)
	if err != nil {
		return Snapshot{}, err
	}
	blob, err := s.queue.PutBlob(ctx, s.tenant, list)
	if err != nil {
		return Snapshot{}, err
	}
	next.ID = blob.Digest
	return next, s.keep(ctx, next)
}

// keep counts as a use of every blob of a snapshot. It comes before each write of a
// workspace, which then expires within the retention, and so before any of them is pruned.
func (s Session) keep(ctx context.Context, snapshot Snapshot) error {
	if snapshot.ID == "" {
		return nil
	}
	return each(ctx, append(blobsOf(snapshot.Entries), snapshot.ID), func(ctx context.Context, digest string) error {
		blob, now := s.blob(digest), time.Now()
		if kept, ok := s.kept.Get(blob); ok && now.Sub(kept) < keepEvery {
			return nil
		}
		_, err := s.queue.KeepBlob(ctx, blob)
		if err == nil {
			s.kept.Add(blob, now)
		}
		return err
	})
}
