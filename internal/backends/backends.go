// Package backends turns a node's flags into a running executor. It is the one
// place that links every backend.
package backends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/docker"
	"github.com/mayfly-fleet/mayfly/internal/command"
)

// The values of --backend.
const (
	Auto   = "auto"
	Docker = "docker"
)

// Options are the settings that an operator chooses.
type Options struct {
	Backend, Runtime, AppArmor, Guest string

	Languages  []string // all that are configured, if empty
	Warm       int
	PoolMemory int64 // bytes
}

// Flags defines a flag for each option.
func (o *Options) Flags(flags *pflag.FlagSet, defaultBackend string) {
	flags.StringVar(&o.Backend, "backend", defaultBackend, "what makes the sandboxes: docker, or auto for the strongest at hand")
	flags.StringVar(&o.Runtime, "runtime", "", "OCI runtime of the engine, such as runsc (default: the engine's)")
	flags.StringVar(&o.AppArmor, "apparmor", "", "AppArmor `profile` for sandboxes (default: the engine's)")
	flags.StringVar(&o.Guest, "guest", "", "`path` of mayfly-guest (default: beside this program, or on PATH)")
	flags.StringSliceVar(&o.Languages, "languages", nil, "run only these of the configured languages")
	flags.IntVar(&o.Warm, "warm", executor.DefaultWarm, "most sandboxes kept ready for one image and set of limits; -1 for none")
	command.SizeVar(flags, &o.PoolMemory, "pool-memory", executor.DefaultPoolMemoryMB<<20, "memory for all ready sandboxes together")
}

// Sandboxes is an executor whose pool is being kept.
type Sandboxes struct {
	*executor.Executor
	backend     backend
	stop        context.CancelFunc
	maintaining sync.WaitGroup
	err         error
}

type backend interface {
	executor.Backend
	Close() error
}

// Open checks the backend and every language's image, and starts to fill the
// pool. owner names the node, whose leftovers alone are reaped. ctx bounds only
// the start.
func Open(ctx context.Context, o Options, configured map[string]executor.Language, owner string, logger *slog.Logger) (*Sandboxes, error) {
	languages, err := o.choose(configured)
	if err != nil {
		return nil, err
	}
	s := new(Sandboxes)
	if s.backend, err = o.open(ctx, owner, logger); err != nil {
		return nil, err
	}
	s.Executor, err = executor.New(ctx, executor.Config{
		Backend: s.backend, Languages: languages, Warm: o.Warm, PoolMemoryMB: o.PoolMemory >> 20, Logger: logger,
	})
	if err != nil {
		s.backend.Close()
		return nil, err
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.maintaining.Go(func() { s.err = s.Maintain(ctx) })
	return s, nil
}

// Close destroys every sandbox.
func (s *Sandboxes) Close() error {
	s.stop()
	s.maintaining.Wait()
	return errors.Join(s.err, s.backend.Close())
}

func (o Options) choose(configured map[string]executor.Language) (map[string]executor.Language, error) {
	if len(o.Languages) == 0 {
		return configured, nil
	}
	chosen := map[string]executor.Language{}
	for _, name := range o.Languages {
		language, known := configured[name]
		if !known {
			return nil, fmt.Errorf("there is no language %q; choose from %s", name, strings.Join(slices.Sorted(maps.Keys(configured)), ", "))
		}
		chosen[name] = language
	}
	return chosen, nil
}

func (o Options) open(ctx context.Context, owner string, logger *slog.Logger) (backend, error) {
	switch o.Backend {
	case Auto, "":
		engine, err := docker.Probe(ctx, "")
		if err != nil {
			return nil, err
		}
		o.Runtime = cmp.Or(o.Runtime, engine.GVisorRuntime)
	case Docker:
	default:
		return nil, fmt.Errorf("--backend %q is not docker or auto", o.Backend)
	}
	return docker.New(ctx, docker.Config{Runtime: o.Runtime, AppArmor: o.AppArmor, Owner: owner, GuestPath: o.Guest, Logger: logger})
}
