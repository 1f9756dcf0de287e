//go:build linux

package toolchain

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/internal/rootfs"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// What a language's setup may take, and leave.
const (
	setupTimeoutMS = 20 * 60 * 1000
	setupMemoryMB  = 4096
	setupMB        = 1024
	setupFiles     = 20_000
)

// rootOf returns a language's image, or the host's root with what its setup makes.
func (s *Store) rootOf(ctx context.Context, lang executor.Language) (rootfs.Root, error) {
	if lang.Image != "" {
		return s.roots.Open(ctx, lang.Image)
	}
	host, err := s.hostRoot(ctx, hostNeeds(lang))
	if err == nil {
		host.Digest, err = s.hostDigest(ctx, lang)
	}
	if err == nil && lang.Runner != "" {
		return s.withRunner(ctx, lang.Runner)
	}
	if err != nil || lang.Setup == "" {
		return host, err
	}
	setup := rootfs.Setup{
		Recipe:    fmt.Sprintf("%q %q", lang.Setup, lang.Env),
		Toolchain: rootfs.HostProgram(lang.Program(), lang.Env["PATH"]),
		Needs:     hostNeeds(lang),
		Make:      func() ([]executor.File, error) { return s.runSetup(ctx, lang, host) },
	}
	if lang.SetupFollowsPackages {
		setup.Version = host.Digest
	}
	root, err := s.roots.OpenHostWith(ctx, setup)
	if err != nil {
		return root, fmt.Errorf("run its setup: %w", err)
	}
	root.Digest = host.Digest
	return root, nil
}

// runSetup runs a language's setup in a sandbox, and returns the workspace.
func (s *Store) runSetup(ctx context.Context, lang executor.Language, host rootfs.Root) (_ []executor.File, err error) {
	s.Logger.Warn("setting up a toolchain, once; its jobs wait for that", "toolchain", lang.Program())
	image, err := s.Serve(ctx, lang, host)
	if err != nil {
		return nil, err
	}
	limits := jobs.Limits{TimeoutMS: setupTimeoutMS, MemoryMB: setupMemoryMB, CPUs: min(s.Backend.Node().CPUs, 4), DiskMB: setupMB}.Or(jobs.DefaultCompileLimits())
	box, err := s.Backend.Start(ctx, image, executor.ShapeOf(limits))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, box.Destroy(context.WithoutCancel(ctx))) }()
	switch out, err := executor.RunCommand(ctx, box, lang.SetupCommand(limits)); {
	case err != nil:
		return nil, errors.New(err.Error()) // even a verdict is on no job
	case out.Exceeded != "":
		return nil, fmt.Errorf("it reached its %s limit", out.Exceeded)
	case out.Signal != "":
		return nil, fmt.Errorf("it died of %s", out.Signal)
	case out.ExitCode != 0:
		return nil, fmt.Errorf("it exited with %d: %.500q", out.ExitCode, bytes.TrimSpace(out.Stderr.Bytes))
	}
	made, err := box.Get(ctx, executor.Selection{Patterns: []string{"**"}, Tree: true, MaxBytes: setupMB << 20, MaxFiles: setupFiles})
	if err == nil && len(made.Omitted) > 0 {
		err = fmt.Errorf("it may leave %d MiB in %d files, and left more: %v", setupMB, setupFiles, made.Omitted[0])
	}
	return made.Files, err
}
