//go:build linux

package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/prometheus/procfs"

	"github.com/mayfly-fleet/mayfly/internal/wait"
)

const (
	// liveSettle is longer than a live kernel takes to find that it is idle.
	liveSettle = 4 * time.Second
	// liveWatch is how long the use of CPU is watched. Go's runtimes wake once in that time.
	liveWatch = 2 * time.Minute
	// idleTargetCount is the number of sandboxes that the target for CPU is about.
	idleTargetCount = 500
)

// liveGauges count a sandbox's own memory as shared memory, since not all of it is mapped.
var liveGauges = []gauge{
	{"the Pss of the fleet and its descendants, less shared memory", processTreeUnshared},
	{"the machine's Shmem", sharedMemory},
	{"its Slab, KernelStack, PageTables and Percpu", kernelMemory},
}

// idleLive returns two measures of count live sandboxes that have each run a command. Whichever
// is taken first makes both figures.
func (s *sandboxSuite) idleLive(count int) (memory, cpu measureFunc) {
	var figures map[Metric]Figure
	measure := func(metric Metric) measureFunc {
		return func(ctx context.Context) (_ Figure, err error) {
			if figures == nil {
				figures, err = s.fleets.costOfIdle(ctx, count)
			}
			if errors.Is(err, fs.ErrPermission) {
				return Figure{}, unavailable(fmt.Sprintf("it needs root (%v)", err))
			}
			return figures[metric], err
		}
	}
	return measure(Memory), measure(CPU)
}

// costOfIdle leaves out what the fleet costs with one sandbox.
func (f fleets) costOfIdle(ctx context.Context, count int) (_ map[Metric]Figure, err error) {
	started, err := f.start(ctx, caller{})
	if err != nil {
		return nil, err
	}
	ids := make([]string, 1+count)
	defer func() { err = errors.Join(err, started.end(context.WithoutCancel(ctx), ids...), started.close()) }()
	var memory [2][]float64
	var cpu [2]float64
	for i, span := range [...][2]int{{0, 1}, {1, len(ids)}} {
		err := each(ctx, span[0], span[1], usualParallel(), func(ctx context.Context, n int) (err error) {
			if ids[n], err = started.create(ctx); err != nil {
				return err
			}
			return started.checkedStep(ctx, ids[n], "bash", oneLineBash(n))
		})
		if err != nil {
			return nil, err
		}
		debug.FreeOSMemory()
		if !wait.For(ctx, liveSettle) {
			return nil, ctx.Err()
		}
		if cpu[i], err = processTreeCPU(min(liveWatch, time.Duration(span[1])*idleWatch)); err != nil {
			return nil, err
		}
		if memory[i], err = readAll(liveGauges); err != nil {
			return nil, err
		}
	}
	return map[Metric]Figure{
		Memory: addedByEach(liveGauges, Memory, memory, count),
		CPU:    {Value: max(0, cpu[1]-cpu[0]) * idleTargetCount / float64(count), Runs: count, Note: fmt.Sprintf("beside %.2f%% for the fleet with one", cpu[0])},
	}, nil
}

func processTreeUnshared() (mib float64, err error) {
	family, err := processTree()
	for _, p := range family {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", p.PID))
		if errors.Is(err, fs.ErrPermission) { // any other error is of a process that has ended
			return 0, err
		}
		for _, match := range unsharedPss.FindAllSubmatch(text, -1) {
			kib, _ := strconv.ParseFloat(string(match[1]), 64) // it is digits
			mib += kib / 1024
		}
	}
	return mib, err
}

var unsharedPss = regexp.MustCompile(`(?m)^Pss_(?:Anon|File): *(\d+) kB`)

func sharedMemory() (mib float64, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	info, err := proc.Meminfo()
	if info.Shmem != nil {
		mib = float64(*info.Shmem) / 1024
	}
	return mib, err
}
