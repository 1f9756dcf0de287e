package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/mayfly-fleet/mayfly/internal/wait"
)

// Defaults for the fields that a [Config] leaves out.
const (
	DefaultWarm            = 4
	DefaultPoolMemoryMB    = 512
	DefaultImageBytes      = 10 << 30
	DefaultImageCacheBytes = 32 << 30
)

const (
	reapEvery    = time.Minute
	checkTimeout = time.Minute // for a language's empty program, on a busy node
)

// ErrClosed is returned for a job that outlives [Executor.Maintain].
var ErrClosed = errors.New("the executor has shut down")

// Config configures an [Executor]. Only Backend is required.
type Config struct {
	Backend Backend
	// Languages is [DefaultLanguages] if empty.
	Languages map[string]Language
	// Warm is the most sandboxes kept ready for one image and shape. Zero
	// means DefaultWarm, and a negative number none.
	Warm int
	// PoolMemoryMB bounds the memory of all waiting sandboxes together. Zero means
	// DefaultPoolMemoryMB.
	PoolMemoryMB int64
	// ImageBytes bounds each image that a job names, unpacked, and ImageCacheBytes all that
	// the node keeps. Zero means DefaultImageBytes and DefaultImageCacheBytes.
	ImageBytes, ImageCacheBytes int64
	// GuestPath is where probes find mayfly-guest. Empty means beside this program,
	// or on PATH.
	GuestPath string
	// Logger is [slog.Default] if nil.
	Logger *slog.Logger
}

// Executor runs jobs. It is safe for concurrent use, and does not limit how
// many run at once.
type Executor struct {
	backend   Backend
	node      Node
	languages map[string]*languageEntry // by language; jobs get theirs from [Executor.language]
	pool      *pool
	checkers  *lru.Cache[checkerDigest, builtChecker]
	log       *slog.Logger

	images         *imageCache
	imageLanguages map[string]*Language
	liveDefault    liveDefault

	guestPath string
}

// Info describes what an executor offers.
type Info struct {
	Node
	Live      bool              // it can run live sandboxes
	Languages []string          // sorted
	Images    map[string]string // the digest of each language's image
	// ImageLanguages are those that can run in a named image, sorted. The node itself may lack them.
	ImageLanguages []string
}

// Stats counts how jobs got their sandboxes, and says what is at hand for the next.
type Stats struct {
	WarmHits   int64 // jobs that found one ready
	ColdStarts int64 // jobs that had to wait for one
	Warm       int   // sandboxes ready now
	// Images are the full names of those that the node has pulled and still has, the last used first.
	Images []string
}

// New fetches each language's image and runs an empty program in it, except for
// the languages that wait for their first job. It leaves no sandbox behind:
// the pool fills once [Executor.Maintain] runs.
func New(ctx context.Context, cfg Config) (*Executor, error) {
	if cfg.Backend == nil {
		return nil, errors.New("executor: no backend")
	}
	if cfg.PoolMemoryMB < 0 {
		return nil, fmt.Errorf("the pool's memory is %d MiB; it cannot be negative", cfg.PoolMemoryMB)
	}
	if len(cfg.Languages) == 0 {
		cfg.Languages = DefaultLanguages()
	}
	e := &Executor{backend: cfg.Backend, log: cmp.Or(cfg.Logger, slog.Default()), guestPath: cfg.GuestPath}
	e.checkers, _ = lru.New[checkerDigest, builtChecker](keptCheckers) // its one error is for a size below 1
	if err := e.loadLanguages(ctx, cfg.Languages); err != nil {
		return nil, err
	}
	e.node = e.backend.Node()
	e.pool = newPool(e.backend, e.log, poolLimits{
		perKey: max(0, cmp.Or(cfg.Warm, DefaultWarm)),
		starts: max(2, int(2*e.node.CPUs)),

		totalMB:    cmp.Or(cfg.PoolMemoryMB, DefaultPoolMemoryMB),
		overheadMB: max(1, e.node.OverheadMB),

		headStart: e.node.HeadStart,
	})
	e.imageLanguages = languagesForImages(cfg.Languages)
	e.images = newImageCache(cfg, e.pool, e.log)
	for _, lang := range e.ready() {
		e.pool.pin(lang.defaultKey())
	}
	return e, nil
}

// Maintain keeps the pool filled and reaps leftovers until ctx ends. Then it
// stops the jobs that still run, destroys every sandbox, and waits for all that.
// Call it once.
func (e *Executor) Maintain(ctx context.Context) {
	var reaper sync.WaitGroup
	reaper.Go(func() { e.reap(ctx) })
	reaper.Go(func() { e.images.maintain(ctx) })
	e.pool.maintain(ctx)
	reaper.Wait()
	e.images.close()
}

func (e *Executor) reap(ctx context.Context) {
	for {
		pass, cancel := context.WithTimeout(ctx, reapEvery)
		if err := e.backend.Reap(pass); err != nil && ctx.Err() == nil {
			e.log.Warn("cannot reap leftover sandboxes", "err", err)
		}
		cancel()
		if !wait.For(ctx, reapEvery) {
			return
		}
	}
}

// Check reports whether the backend is healthy now. An engine can answer and
// still start nothing, so after a failed start it tries one of the default
// shape, which no job can have made fail.
func (e *Executor) Check(ctx context.Context) error {
	if err := e.backend.Check(ctx); err != nil {
		return err
	}
	for name, lang := range e.ready() {
		if err := e.pool.probe(ctx, lang.defaultKey()); err != nil {
			return fmt.Errorf("start a sandbox for %s: %w", name, err)
		}
	}
	return nil
}

// Info describes the backend, its node and the languages.
func (e *Executor) Info() Info {
	info := Info{Node: e.node, Languages: slices.Sorted(maps.Keys(e.languages)), Images: map[string]string{}, ImageLanguages: e.imageLanguageNames()}
	_, info.Live = e.backend.(LiveBackend)
	for name, entry := range e.languages {
		info.Images[name] = entry.digest
	}
	return info
}

// Stats returns the pool's counters.
func (e *Executor) Stats() Stats {
	stats := e.pool.stats()
	stats.Images = e.images.cached()
	return stats
}
