//go:build linux

package main

import (
	"sync"
	_ "unsafe" // for go:linkname

	"gvisor.dev/gvisor/pkg/gomaxprocs"
	"gvisor.dev/gvisor/pkg/sentry/platform"
)

// quietSystrap is gVisor's platform systrap, set up for many small kernels on a full node.
type quietSystrap struct{ platform.Constructor }

func registerQuietSystrap() {
	if systrap, err := platform.Lookup("systrap"); err == nil {
		platform.Register("systrap-quiet", quietSystrap{systrap})
	}
}

// fastPathControl starts the goroutine that lets systrap's threads spin as they wait for each
// other. It wakes every 400 µs, which is all that an idle kernel costs. And spinning spends a
// job's CPU quota, on cores that other jobs could use.
//
//go:linkname fastPathControl gvisor.dev/gvisor/pkg/sentry/platform/systrap.latencyMonitoring
var fastPathControl sync.Once

// addProcessor acts once, since a restore makes a second platform.
var addProcessor = sync.OnceFunc(func() { gomaxprocs.Add(1) })

func (q quietSystrap) New(opts platform.Options) (platform.Platform, error) {
	fastPathControl.Do(func() {})
	p, err := q.Constructor.New(opts)
	// With one CPU, the kernel's goroutines would wait up to 20 ms behind one that is blocked
	// in a host call. This comes last, since systrap gives programs as many threads as it finds.
	addProcessor()
	return p, err
}
