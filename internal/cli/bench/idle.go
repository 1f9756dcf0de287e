//go:build linux

package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/gvisor"
	"github.com/mayfly-fleet/mayfly/executor/native"
	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/internal/worker/backends"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// startupGrace lets a start finish what it does in the background.
	startupGrace = 500 * time.Millisecond
	// idleWatch is how long the use of CPU is watched.
	idleWatch = 2 * time.Second
)

// gauge reads one part of what idle sandboxes cost.
type gauge struct {
	name string
	read func() (float64, error)
}

var gauges = map[Metric][]gauge{
	Memory: {
		{"the Pss (private and proportional memory) of the worker and its descendants", processTreeMemory},
		{"the machine's Slab, KernelStack, PageTables and Percpu", kernelMemory},
	},
	CPU: {{"the use of the worker and its descendants", func() (float64, error) { return processTreeCPU(idleWatch) }}},
}

// idle measures what each of count further warm Python sandboxes adds. The first is
// started beforehand, so that what all of them share is left out.
func (s *sandboxSuite) idle(metric Metric, count int) measureFunc {
	return func(ctx context.Context) (_ Figure, err error) {
		rules, err := config.Load(s.fleets.ConfigPath)
		if err != nil {
			return Figure{}, err
		}
		python := rules.Languages["python"]
		if python.Image != "" {
			return Figure{}, unavailable("it needs a python language with no image")
		}
		backend, err := s.openBackend(ctx)
		if err != nil {
			return Figure{}, err
		}
		defer func() { err = errors.Join(err, backend.Close()) }()
		figure, err := costOfEach(ctx, backend, python, metric, count)
		if errors.Is(err, fs.ErrPermission) {
			return Figure{}, unavailable(fmt.Sprintf("it needs root (%v)", err))
		}
		return figure, err
	}
}

type closingBackend interface {
	executor.Backend
	Close() error
}

func (s *sandboxSuite) openBackend(ctx context.Context) (closingBackend, error) {
	o, owner := s.Fleet.Sandboxes, "bench-"+jobs.NewID()
	if s.info.Backend == backends.GVisor {
		return gvisor.New(ctx, gvisor.Config{
			Owner: owner, Logger: s.Fleet.Logger, GuestPath: o.Guest, RuntimePath: o.GVisorPath, ImageCache: o.ImageCache,
			NoTemplates: o.NoTemplates, AcceptUnenforced: o.AcceptUnenforced,
		})
	}
	return native.New(ctx, native.Config{
		Owner: owner, Logger: s.Fleet.Logger, GuestPath: o.Guest, ImageCache: o.ImageCache,
		NoTemplates: o.NoTemplates, AcceptUnenforced: o.AcceptUnenforced,
	})
}

func costOfEach(ctx context.Context, backend executor.Backend, lang executor.Language, metric Metric, count int) (_ Figure, err error) {
	image, err := backend.Prepare(ctx, lang)
	if err != nil {
		return Figure{}, err
	}
	var boxes []executor.Sandbox
	defer func() {
		for _, box := range boxes {
			err = errors.Join(err, box.Destroy(context.WithoutCancel(ctx)))
		}
	}()
	var readings [2][]float64
	for i, total := range [...]int{1, 1 + count} {
		for len(boxes) < total {
			box, err := backend.Start(ctx, image, executor.ShapeOf(jobs.DefaultLimits()))
			if err != nil {
				return Figure{}, err
			}
			boxes = append(boxes, box)
		}
		time.Sleep(startupGrace)
		debug.FreeOSMemory()
		if readings[i], err = readAll(gauges[metric]); err != nil {
			return Figure{}, err
		}
	}
	return addedByEach(gauges[metric], metric, readings, count), nil
}

func readAll(gauges []gauge) (readings []float64, err error) {
	for _, g := range gauges {
		reading, err := g.read()
		if err != nil {
			return nil, err
		}
		readings = append(readings, reading)
	}
	return readings, nil
}

// addedByEach shares out the growth between two readings of the gauges over count sandboxes.
func addedByEach(gauges []gauge, metric Metric, readings [2][]float64, count int) Figure {
	figure := Figure{Runs: count}
	var parts []string
	for i, g := range gauges {
		added := max(0, readings[1][i]-readings[0][i]) / float64(count)
		figure.Value += added
		parts = append(parts, fmt.Sprintf("%.2f %s to %s", added, metric, g.name))
	}
	figure.Note = "each adds " + strings.Join(parts, ", and ")
	return figure
}

// processTree returns this process and its descendants.
func processTree() ([]procfs.Proc, error) {
	all, err := procfs.AllProcs()
	var family []procfs.Proc
	children := map[int][]procfs.Proc{}
	for _, p := range all {
		if stat, err := p.Stat(); p.PID == os.Getpid() {
			family = append(family, p)
		} else if err == nil && stat.State != "Z" { // else it has exited
			children[stat.PPID] = append(children[stat.PPID], p)
		}
	}
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i].PID]...)
	}
	return family, err
}

func processTreeMemory() (mib float64, err error) {
	family, err := processTree()
	for _, p := range family {
		sizes, err := p.ProcSMapsRollup()
		if err != nil {
			return 0, err
		}
		mib += float64(sizes.Pss) / (1 << 20)
	}
	return mib, err
}

// processTreeCPU reads each process's own clock, since /proc rounds to ticks. It leaves out
// those that end meanwhile, as the pool's spare sandboxes do.
func processTreeCPU(watch time.Duration) (percent float64, err error) {
	family, err := processTree()
	read := func() map[int]time.Duration {
		used := map[int]time.Duration{}
		for _, p := range family {
			var now unix.Timespec
			clock := int32(^p.PID<<3 | 2) // as clock_getcpuclockid makes it
			if unix.ClockGettime(clock, &now) == nil {
				used[p.PID] = time.Duration(now.Nano())
			}
		}
		return used
	}
	before := read()
	time.Sleep(watch)
	for pid, after := range read() {
		percent += 100 * (after - before[pid]).Seconds() / watch.Seconds()
	}
	return percent, err
}

// kernelMemory returns what the kernel holds for namespaces, mounts, cgroups and
// tasks, on the whole machine.
func kernelMemory() (mib float64, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	info, err := proc.Meminfo()
	for _, kib := range []*uint64{info.Slab, info.KernelStack, info.PageTables, info.Percpu} {
		if kib != nil {
			mib += float64(*kib) / 1024
		}
	}
	return mib, err
}
