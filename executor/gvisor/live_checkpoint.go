//go:build linux

package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/gvisor/control"
)

// A checkpoint has these beside [control.StateFiles] and [executor.CheckpointFiles].
const (
	manifestFile = "manifest.json"
	// guestFile is there because the saved guest has its program mapped, whatever release restores it.
	guestFile = "guest"
)

// checkpointFormat goes up when a change of Mayfly's makes earlier checkpoints unfit to restore,
// such as one in what a root of the same digest holds.
const checkpointFormat = 1

// manifest says what a node needs to restore a checkpoint.
type manifest struct {
	Format int `json:"format"`
	control.Runtime
	Platform string `json:"platform"`
	Root     string `json:"root"` // its digest
}

// restorableOn returns an error that wraps [executor.ErrIncompatible], or nil.
func (m manifest) restorableOn(node manifest) error {
	lacking := slices.DeleteFunc(slices.Clone(m.CPUFeatures), func(name string) bool { return slices.Contains(node.CPUFeatures, name) })
	for _, part := range []struct{ name, saved, here string }{
		{"snapshot format", fmt.Sprint(m.Format), fmt.Sprint(node.Format)},
		{"architecture", m.Arch, node.Arch},
		{"gVisor", m.GVisor, node.GVisor},
		{"gVisor platform", m.Platform, node.Platform},
		{"root file system", m.Root, node.Root},
	} {
		if part.saved != part.here {
			return fmt.Errorf("%w: it was saved with %s %.100s, and this node has %s", executor.ErrIncompatible, part.name, part.saved, part.here)
		}
	}
	if len(lacking) > 0 {
		return fmt.Errorf("%w: this node's CPU lacks %.300s", executor.ErrIncompatible, strings.Join(lacking, ", "))
	}
	return nil
}

// describeRuntime asks it until it has answered once.
func (b *Backend) describeRuntime(ctx context.Context) (runtime control.Runtime, err error) {
	if known := b.runtime.Load(); known != nil {
		return *known, nil
	}
	text, err := exec.CommandContext(ctx, b.cfg.RuntimePath, control.DescribeCommand).Output()
	if err == nil {
		err = json.Unmarshal(text, &runtime)
	}
	if err != nil {
		return runtime, fmt.Errorf("ask %s for its version: %w", runtimeName, err)
	}
	b.runtime.Store(&runtime)
	return runtime, nil
}

// Checkpoint implements [executor.Kernel].
func (k *liveKernel) Checkpoint(ctx context.Context, dir string) error {
	if err := k.allowFor(dir); err != nil {
		return err
	}
	var files []*os.File
	for _, name := range append([]string{manifestFile, guestFile}, append(control.StateFiles(), executor.CheckpointFiles)...) {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer file.Close()
		files = append(files, file)
	}
	_, err := io.Copy(files[1], io.NewSectionReader(k.guest, 0, math.MaxInt64))
	if err = errors.Join(err, json.NewEncoder(files[0]).Encode(k.manifest)); err == nil {
		err = k.call(ctx, control.Save, files[2:]...)
	}
	if err != nil {
		return fmt.Errorf("save the sandbox: %w", err)
	}
	return nil
}

// allowFor makes room in the cgroup for a checkpoint that is written to memory, and for the
// earlier ones that it is still charged for.
func (k *liveKernel) allowFor(dir string) error {
	if !inMemory(dir) {
		return nil
	}
	held, err := k.group.Held()
	return errors.Join(err, k.group.SetMemory(held+k.memory+3*k.shape.DiskMB*mib))
}

// openCheckpoint checks that one can be restored, and opens its files for the kernel.
func (k *liveKernel) openCheckpoint(dir string, given map[int]*os.File) error {
	text, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return err
	}
	var saved manifest
	if err := json.Unmarshal(text, &saved); err != nil {
		return fmt.Errorf("%w: its manifest is of another format: %v", executor.ErrIncompatible, err)
	}
	if err := saved.restorableOn(k.manifest); err != nil {
		return err
	}
	for i, name := range control.StateFiles() {
		if given[control.StateFD+i], err = os.Open(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	k.guest, err = os.Open(filepath.Join(dir, guestFile))
	return err
}
