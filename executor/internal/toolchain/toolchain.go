//go:build linux

// Package toolchain gives each language its root file system, for the backends that can
// run one on the node's own programs: an image, or what it needs of the host.
package toolchain

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/rootfs"
)

// Config configures a [Store].
type Config struct {
	Roots     rootfs.Config
	GuestPath string // runners are looked for beside it
	Logger    *slog.Logger
	// Backend runs a language's setup, and Serve gets it ready to start sandboxes on a root.
	Backend executor.Backend
	Serve   func(context.Context, executor.Language, rootfs.Root) (executor.Image, error)
}

// Store finds and prepares languages. It is safe for concurrent use.
type Store struct {
	Config
	roots *rootfs.Store

	mu    sync.Mutex             // held while one of hosts is opened
	hosts map[string]rootfs.Root // by what a language needs; opened once, so that its digest stays
}

// New returns a store.
func New(cfg Config) *Store {
	return &Store{Config: cfg, roots: rootfs.New(cfg.Roots), hosts: map[string]rootfs.Root{}}
}

// Close lets go of the roots.
func (s *Store) Close() error { return s.roots.Close() }

// Prepare is [executor.Backend.Prepare]. It unpacks the language's image, or else runs its
// setup on the node's own programs.
func (s *Store) Prepare(ctx context.Context, lang executor.Language) (executor.Image, error) {
	root, err := s.rootOf(ctx, lang)
	if err != nil {
		return executor.Image{}, err
	}
	return s.Serve(ctx, lang, root)
}

// Combined returns one root that shows what each of the languages sees of the host. It has
// none of their setups, which take long and differ from node to node.
func (s *Store) Combined(ctx context.Context, languages []executor.Language) (rootfs.Root, error) {
	var all rootfs.Needs
	for _, lang := range languages {
		needs := hostNeeds(lang)
		for _, program := range needs.Programs {
			all.Programs = append(all.Programs, program, rootfs.HostProgram(program, needs.SearchPath))
		}
		all.Mentioned = slices.Concat(all.Mentioned, filepath.SplitList(needs.SearchPath), needs.Mentioned)
		all.Paths = append(all.Paths, needs.Paths...)
	}
	return s.hostRoot(ctx, all)
}

// Pull is [rootfs.Store.Pull].
func (s *Store) Pull(ctx context.Context, pin executor.ImagePin, maxBytes int64) (*rootfs.Pulled, error) {
	return s.roots.Pull(ctx, pin, maxBytes)
}

// Trim is [executor.Puller.Trim].
func (s *Store) Trim(ctx context.Context, maxBytes int64) (executor.PulledImages, error) {
	return s.roots.Trim(ctx, maxBytes)
}

// Find is [executor.Finder.Find]. A program in the workspace is taken on trust.
func (s *Store) Find(ctx context.Context, lang executor.Language) (string, error) {
	if lang.Runner != "" {
		found, err := s.findRunner(ctx, lang.Runner)
		return found.digest, err
	}
	if err := needs(lang); err != nil {
		return "", err
	}
	program := lang.Program()
	inWorkspace := strings.Contains(program, "/") && !path.IsAbs(program) || strings.HasPrefix(program, executor.SetupDir+"/")
	if !inWorkspace && rootfs.HostProgram(program, lang.Env["PATH"]) == "" {
		install := "install " + program + " with the system's package manager"
		if lang.Packages != "" {
			install = "run `apt-get install " + lang.Packages + "` or the like"
		} else if strings.HasPrefix(program, "/tmp/") {
			install = "move it, since a sandbox has its own /tmp"
		}
		return "", fmt.Errorf("%w: this machine has no %s that a sandbox can see; %s, "+
			"give the language its full path or an image, or leave it out with --languages", executor.ErrNotInstalled, program, install)
	}
	return s.hostDigest(ctx, lang)
}

// hostDigest identifies what a language sees of the host. The extra languages that the
// system's packages provide share the system's digest, so that offering them makes no roots.
func (s *Store) hostDigest(ctx context.Context, lang executor.Language) (string, error) {
	needs := hostNeeds(lang)
	if lang.Extra && needs.SearchPath == "" && needs.Paths == nil && !path.IsAbs(lang.Program()) {
		needs = rootfs.Needs{}
	}
	host, err := s.hostRoot(ctx, needs)
	return host.Digest, err
}

// needs reports whether the host lacks the file that a language needs beside its program.
func needs(lang executor.Language) error {
	if lang.Needs.File == "" || rootfs.HostProgram(lang.Needs.File, "") != "" {
		return nil
	}
	return fmt.Errorf("%w: this machine has no %s; install it with %s", executor.ErrNotInstalled, lang.Needs.File, lang.Needs.Installer)
}

// underUsr finds the paths in a command such as g++ -I/usr/local/boost.
var underUsr = regexp.MustCompile(`(?:^|[\s:=,"']|-[A-Za-z]+)(/usr/[\w./+@-]+)`)

// hostNeeds returns what a language must see of the host. A job has no say in that.
func hostNeeds(lang executor.Language) rootfs.Needs {
	needs := rootfs.Needs{Programs: []string{lang.Program(), lang.Run[0]}, SearchPath: lang.Env["PATH"], Paths: lang.HostPaths}
	if len(lang.Compile) > 0 {
		needs.Programs = append(needs.Programs, lang.Compile[0])
	}
	for _, text := range slices.Concat(lang.Compile, lang.Run, slices.Sorted(maps.Values(lang.Env)), []string{lang.Setup}) {
		for _, match := range underUsr.FindAllStringSubmatch(text, -1) {
			needs.Mentioned = append(needs.Mentioned, match[1])
		}
	}
	return needs
}

func (s *Store) hostRoot(ctx context.Context, needs rootfs.Needs) (rootfs.Root, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := fmt.Sprintf("%q", needs)
	if host, opened := s.hosts[key]; opened {
		return host, nil
	}
	host, err := s.roots.OpenHost(ctx, needs)
	if err != nil {
		return host, fmt.Errorf("make a root from the host's programs: %w", err)
	}
	s.hosts[key] = host
	return host, nil
}
