//go:build linux

package rootfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/internal/wait"
)

// The cache has a section for host roots, for images, for each setup and for each [Kind].
// In a section:
//
//	KEY/root   a finished root; whoever uses it holds a shared lock on KEY
//	lock       held exclusively by the one process that may change the section
//	partial    what that process is building or removing
//
// An entry appears and disappears by a rename, so it is whole or absent.
const (
	rootName    = "root"
	lockName    = "lock"
	partialName = "partial"
)

// lockPoll is how often a busy lock is tried: a blocking flock ignores contexts.
const lockPoll = 5 * time.Millisecond

// cacheDir returns the cache's folder, choosing and making it the first time.
func (s *Store) cacheDir() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dir != "" {
		return s.dir, nil
	}
	dir, err := makePrivateDir(s.cfg.CacheDir)
	if err != nil && s.cfg.CacheDir == "" {
		dir, err = os.MkdirTemp("", "mayfly-roots-")
		s.temporary = err == nil
	}
	if err != nil {
		return "", fmt.Errorf("no folder for the image cache; choose one with --image-cache: %w", err)
	}
	s.dir, err = filepath.Abs(dir)
	return s.dir, err
}

// makePrivateDir makes dir, or the default if it is empty, and checks that no other user
// can choose what sandboxes run by writing to it.
func makePrivateDir(dir string) (string, error) {
	if dir == "" {
		caches, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(caches, "mayfly", "roots")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	var stat unix.Stat_t
	if err := errors.Join(unix.Stat(dir, &stat), unix.Access(dir, unix.W_OK)); err != nil {
		return "", fmt.Errorf("%s: %w", dir, err)
	}
	if int(stat.Uid) != os.Geteuid() || stat.Mode&0o022 != 0 {
		return "", fmt.Errorf("%s must belong to this user, and no other may write to it", dir)
	}
	return dir, nil
}

// section is a folder of cache entries.
type section struct {
	store *Store
	dir   string
}

func (s *Store) section(name string) (section, error) {
	dir, err := s.cacheDir()
	if err != nil {
		return section{}, err
	}
	dir = filepath.Join(dir, name)
	// Files that an image kept private are readable in its root.
	return section{s, dir}, os.MkdirAll(dir, 0o700)
}

// provide returns an entry's folder, held until the store closes. If the entry is
// missing, build fills an empty folder while no one else changes the section.
func (sec section) provide(ctx context.Context, key string, build func(dir string) error) (string, error) {
	entry := filepath.Join(sec.dir, key)
	if sec.hold(entry) == nil {
		return entry, nil
	}
	lock, err := sec.lock(ctx)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := sec.hold(entry); !errors.Is(err, fs.ErrNotExist) {
		return entry, err
	}
	partial := filepath.Join(sec.dir, partialName)
	if err := errors.Join(os.RemoveAll(partial), os.Mkdir(partial, 0o700)); err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := build(partial); err != nil {
		return "", err
	}
	if err := os.Rename(partial, entry); err != nil {
		return "", err
	}
	return entry, sec.hold(entry)
}

// hold keeps an entry from being swept.
func (sec section) hold(entry string) error {
	lock, err := tryLock(entry, unix.LOCK_SH)
	if err != nil {
		return err
	}
	// It may have been swept between the opening and the locking.
	if !isAt(lock, entry) {
		lock.Close()
		return fs.ErrNotExist
	}
	sec.store.mu.Lock()
	defer sec.store.mu.Unlock()
	sec.store.held = append(sec.store.held, lock)
	return nil
}

// isAt reports whether an open file still has its name.
func isAt(file *os.File, name string) bool {
	opened, _ := file.Stat()
	current, err := os.Stat(name)
	return err == nil && os.SameFile(opened, current)
}

// sweep removes the entries that nobody holds, as far as it can. Only a build
// may call it.
func (sec section) sweep() {
	entries, _ := os.ReadDir(sec.dir)
	for _, e := range entries {
		if !e.IsDir() || e.Name() == partialName {
			continue
		}
		entry, doomed := filepath.Join(sec.dir, e.Name()), filepath.Join(sec.dir, partialName, e.Name())
		if lock, err := tryLock(entry, unix.LOCK_EX); err == nil {
			_ = os.Rename(entry, doomed)
			lock.Close()
			_ = os.RemoveAll(doomed)
		}
	}
}

// lock waits for the right to change the section, which closing the file gives up.
func (sec section) lock(ctx context.Context) (*os.File, error) {
	name := filepath.Join(sec.dir, lockName)
	if err := os.WriteFile(name, nil, 0o600); err != nil {
		return nil, err
	}
	for {
		if lock, err := tryLock(name, unix.LOCK_EX); !errors.Is(err, unix.EWOULDBLOCK) {
			return lock, err
		}
		if !wait.For(ctx, lockPoll) {
			return nil, fmt.Errorf("wait for the process that holds %s: %w", name, ctx.Err())
		}
	}
}

func tryLock(name string, how int) (*os.File, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB); err != nil {
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", name, err)
	}
	return file, nil
}
