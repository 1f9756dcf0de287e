//go:build !linux

package bench

import (
	"errors"
	"syscall"
)

func supported() error {
	return errors.New("the benchmark needs Linux, where its baselines and the sandboxes share one kernel")
}

// The rest is not reached, since [Run] asks supported first.

func limitMemory(int, uint64) error          { return errors.ErrUnsupported }
func inMemory(string) bool                   { return false }
func killOnParentExit() *syscall.SysProcAttr { return nil }

func (*sandboxSuite) idle(Metric, int) measureFunc           { return nil }
func (*sandboxSuite) idleLive(int) (memory, cpu measureFunc) { return nil, nil }
