package jobs

import (
	"cmp"
	"errors"
	"time"
)

// Limits bound what one program may use. A zero field takes its default.
type Limits struct {
	TimeoutMS   int64   `json:"timeout_ms,omitzero" yaml:"timeout_ms" required:"false" doc:"Wall time."`
	CPUMS       int64   `json:"cpu_ms,omitzero" yaml:"cpu_ms" required:"false" doc:"CPU time. Unset, only timeout_ms applies."`
	MemoryMB    int64   `json:"memory_mb,omitzero" yaml:"memory_mb" required:"false" doc:"Memory in MiB, with no swap."`
	CPUs        float64 `json:"cpus,omitzero" yaml:"cpus" required:"false" doc:"Cores."`
	Pids        int64   `json:"pids,omitzero" yaml:"pids" required:"false" doc:"Processes and threads."`
	DiskMB      int64   `json:"disk_mb,omitzero" yaml:"disk_mb" required:"false" doc:"Size of each writable folder in MiB."`
	OutputBytes int64   `json:"output_bytes,omitzero" yaml:"output_bytes" required:"false" doc:"Bytes kept of each output stream."`
}

// DefaultLimits returns the limits of a job that states none.
func DefaultLimits() Limits {
	return Limits{TimeoutMS: 10_000, MemoryMB: 256, CPUs: 1, Pids: 64, DiskMB: 64, OutputBytes: 64 << 10}
}

// DefaultCeilings returns the most that a job may ask for under a policy that
// states no ceilings.
func DefaultCeilings() Limits {
	return Limits{TimeoutMS: 300_000, MemoryMB: 2048, CPUs: 4, Pids: 512, DiskMB: 1024, OutputBytes: 16 << 20}
}

// MinLimits returns the least that a sandbox can be held to.
func MinLimits() Limits {
	return Limits{TimeoutMS: 1, CPUMS: 1, MemoryMB: 16, CPUs: 0.05, Pids: 1, DiskMB: 1, OutputBytes: 1}
}

// MaxLimits returns the most that a policy may allow.
func MaxLimits() Limits {
	const day = 24 * 60 * 60 * 1000
	return Limits{TimeoutMS: day, CPUMS: 1024 * day, MemoryMB: 1 << 20, CPUs: 1024, Pids: 1 << 16, DiskMB: 1 << 20, OutputBytes: 64 << 20}
}

// Timeout returns the wall-time limit.
func (l Limits) Timeout() time.Duration { return time.Duration(l.TimeoutMS) * time.Millisecond }

// CPUTime returns the CPU-time limit, or zero for none.
func (l Limits) CPUTime() time.Duration { return time.Duration(l.CPUMS) * time.Millisecond }

// Or returns l with each unset limit taken from fallback.
func (l Limits) Or(fallback Limits) Limits {
	return Limits{
		TimeoutMS:   cmp.Or(l.TimeoutMS, fallback.TimeoutMS),
		CPUMS:       cmp.Or(l.CPUMS, fallback.CPUMS),
		MemoryMB:    cmp.Or(l.MemoryMB, fallback.MemoryMB),
		CPUs:        cmp.Or(l.CPUs, fallback.CPUs),
		Pids:        cmp.Or(l.Pids, fallback.Pids),
		DiskMB:      cmp.Or(l.DiskMB, fallback.DiskMB),
		OutputBytes: cmp.Or(l.OutputBytes, fallback.OutputBytes),
	}
}

// Within checks the limits that l sets against ceilings, and returns them with
// the rest filled in: each takes its default, or its ceiling if that is lower.
// The error joins one [*FieldError] for each limit out of range.
func (l Limits) Within(ceilings Limits) (Limits, error) {
	var errs []error
	def, low, high := DefaultLimits(), MinLimits(), ceilings.Or(MaxLimits())
	resolved := Limits{
		TimeoutMS:   bound(&errs, "timeout_ms", l.TimeoutMS, def.TimeoutMS, low.TimeoutMS, high.TimeoutMS),
		CPUMS:       bound(&errs, "cpu_ms", l.CPUMS, ceilings.CPUMS, low.CPUMS, high.CPUMS),
		MemoryMB:    bound(&errs, "memory_mb", l.MemoryMB, def.MemoryMB, low.MemoryMB, high.MemoryMB),
		CPUs:        bound(&errs, "cpus", l.CPUs, def.CPUs, low.CPUs, high.CPUs),
		Pids:        bound(&errs, "pids", l.Pids, def.Pids, low.Pids, high.Pids),
		DiskMB:      bound(&errs, "disk_mb", l.DiskMB, def.DiskMB, low.DiskMB, high.DiskMB),
		OutputBytes: bound(&errs, "output_bytes", l.OutputBytes, def.OutputBytes, low.OutputBytes, high.OutputBytes),
	}
	return resolved, errors.Join(errs...)
}

func bound[T int64 | float64](errs *[]error, name string, asked, def, low, high T) T {
	switch {
	case asked == 0:
		return min(def, high)
	case asked > high:
		*errs = append(*errs, Invalid("limits."+name, "%v is over the ceiling of %v", asked, high))
	case cmp.Less(asked, low): // unlike <, true of NaN
		*errs = append(*errs, Invalid("limits."+name, "%v is under the minimum of %v", asked, low))
	}
	return asked
}
