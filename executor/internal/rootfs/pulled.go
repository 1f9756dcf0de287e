//go:build linux

package rootfs

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Each image that a job has named has a folder in the section "pulled". That is a cache of its
// own, so that one pull waits for no other, and it is evicted whole. Whoever uses or fills it
// holds a shared lock on it. Its record was last modified when it was last used.
const (
	pulledSection = "pulled"
	trashSection  = "trash"
	recordName    = "record.json"

	maxNames   = 32      // that one record has
	blockBytes = 4 << 10 // about the least that a file takes
)

// pullRecord describes a pulled image. A folder without one is being filled, or is what a
// failure has left.
type pullRecord struct {
	Key   string // of the root that was measured
	Bytes int64
	Names map[string]namedPull

	dir  string
	used time.Time
}

// namedPull is what a name was last found to stand for.
type namedPull struct {
	Pin  executor.ImagePin
	Time time.Time
}

// holdPulled returns a store on an image's own folder, which is not evicted until that is closed.
func (s *Store) holdPulled(ctx context.Context, identity string) (*Store, error) {
	sec, err := s.section(pulledSection)
	if err != nil {
		return nil, err
	}
	own := &Store{cfg: s.cfg, dir: filepath.Join(sec.dir, fmt.Sprintf("%.20x", sha256.Sum256([]byte(identity))))}
	for {
		if err := os.MkdirAll(own.dir, 0o700); err != nil {
			return nil, err
		}
		err := section{store: own}.hold(own.dir)
		if beingEvicted := errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EWOULDBLOCK); !beingEvicted {
			return own, err
		}
		if !wait.For(ctx, lockPoll) {
			return nil, ctx.Err()
		}
	}
}

// Release lets the image be evicted.
func (p *Pulled) Release() {
	now := time.Now()
	_ = os.Chtimes(filepath.Join(p.Store.dir, recordName), now, now) // at worst it is evicted early
	p.Store.Close()
}

func readRecord(dir string) (record pullRecord) {
	name := filepath.Join(dir, recordName)
	data, readErr := os.ReadFile(name)
	info, statErr := os.Stat(name)
	if readErr != nil || statErr != nil || json.Unmarshal(data, &record) != nil {
		return pullRecord{Names: map[string]namedPull{}, dir: dir}
	}
	record.dir, record.used = dir, info.ModTime()
	return record
}

// notePull writes the record of an image's own store. Of two that do so at once, one's
// name is lost, which costs a look at the registry.
func (s *Store) notePull(name string, pin executor.ImagePin, root Root) error {
	record := readRecord(s.dir)
	if record.Key != root.Key {
		record.Key, record.Bytes = root.Key, diskBytes(filepath.Join(s.dir, imageSection))
	}
	if len(record.Names) >= maxNames {
		clear(record.Names)
	}
	record.Names[name] = namedPull{pin, time.Now()}
	file, err := os.CreateTemp(s.dir, recordName)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(record), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), filepath.Join(s.dir, recordName))
}

// diskBytes returns what a folder takes of the disk, less what is below except.
func diskBytes(dir string, except ...string) (total int64) {
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, _ error) error { // what has gone takes nothing
		if entry == nil || slices.Contains(except, name) {
			return filepath.SkipDir
		}
		if info, err := entry.Info(); err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return total
}

// records returns one for each folder, the least recently used first.
func (s *Store) records() ([]pullRecord, error) {
	sec, err := s.section(pulledSection)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(sec.dir)
	records := make([]pullRecord, len(entries))
	for i, entry := range entries {
		records[i] = readRecord(filepath.Join(sec.dir, entry.Name()))
	}
	slices.SortFunc(records, func(a, b pullRecord) int { return a.used.Compare(b.used) })
	return records, err
}

// lastPull returns the image in the cache that a name stood for last.
func (s *Store) lastPull(name string) (_ executor.ImagePin, ok bool) {
	var last namedPull
	records, _ := s.records() // without them it is pulled again
	for _, record := range records {
		if pull := record.Names[name]; pull.Time.After(last.Time) {
			last = pull
		}
	}
	return last.Pin, !last.Time.IsZero()
}

// Trim is [executor.Puller.Trim]. It also removes what failed pulls have left.
func (s *Store) Trim(_ context.Context, maxBytes int64) (left executor.PulledImages, _ error) {
	records, err := s.records()
	if err != nil {
		return left, err
	}
	trash, err := s.section(trashSection)
	if err != nil {
		return left, err
	}
	for i := range records {
		record := &records[i]
		record.Bytes += diskBytes(record.dir, filepath.Join(record.dir, imageSection)) // what was made of it
		left.Bytes += record.Bytes
	}
	for _, record := range records {
		if (record.Key == "" || left.Bytes > maxBytes) && evict(record, trash.dir) {
			left.Bytes -= record.Bytes
		} else {
			left.Names = append(left.Names, slices.Sorted(maps.Keys(record.Names))...)
		}
	}
	slices.Reverse(left.Names)
	doomed, err := os.ReadDir(trash.dir)
	for _, entry := range doomed {
		err = errors.Join(err, os.RemoveAll(filepath.Join(trash.dir, entry.Name())))
	}
	return left, err
}

// evict moves an image's folder to the trash, unless it is held or was used since its record was read.
func evict(record pullRecord, trash string) bool {
	lock, err := tryLock(record.dir, unix.LOCK_EX)
	if err != nil {
		return false
	}
	defer lock.Close()
	if now := readRecord(record.dir); !isAt(lock, record.dir) || !now.used.Equal(record.used) {
		return false
	}
	return os.Rename(record.dir, filepath.Join(trash, jobs.NewID())) == nil
}
