package checkpoints

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const folderPrefix = "mayfly-checkpoints-"

// folder is one node's private folder. The node holds a lock on it for as long as it lives,
// which tells it from one that a crash has left.
type folder struct {
	path string
	lock *os.File
}

// cacheParent returns the user's cache folder if that can be written to. It is the better
// place, since the temporary folder is often in memory.
func cacheParent() string {
	const writable = 0o2
	caches, err := os.UserCacheDir()
	if err != nil || os.MkdirAll(caches, 0o700) != nil || syscall.Access(caches, writable) != nil {
		return os.TempDir()
	}
	return caches
}

func newFolder(parent string) (*folder, error) {
	for {
		path, err := os.MkdirTemp(parent, folderPrefix)
		if err != nil {
			return nil, fmt.Errorf("make a folder for checkpoints; XDG_CACHE_HOME chooses where: %w", err)
		}
		// Until it is locked, a node that starts may take it for abandoned.
		if f, err := lockFolder(path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EWOULDBLOCK) {
			return f, err
		}
	}
}

func lockFolder(path string) (*folder, error) {
	lock, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		_, err = os.Lstat(path) // whoever had the lock may have removed it
	}
	if err != nil {
		lock.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return &folder{path, lock}, nil
}

func (f *folder) remove() {
	_ = os.RemoveAll(f.path) // what is left is abandoned, and goes when a node next starts
	f.lock.Close()
}

// removeAbandoned removes the folders of nodes that have died, as far as this user can.
func removeAbandoned(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), folderPrefix) {
			continue
		}
		if f, err := lockFolder(filepath.Join(parent, entry.Name())); err == nil {
			f.remove()
		}
	}
}
