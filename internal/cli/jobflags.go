package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"github.com/mayfly-fleet/mayfly/internal/command/flagvar"
	"github.com/mayfly-fleet/mayfly/internal/worker/backends"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// jobFlags holds the fields of a job that `run` sets and `batch` gives defaults to.
type jobFlags struct{ job jobs.Job }

func (f *jobFlags) register(flags *pflag.FlagSet) {
	j, l := &f.job, &f.job.Limits
	flags.StringVarP(&j.Language, "language", "l", "", "`name` of the language: python, bash, or another that the fleet offers")
	flagvar.Suggest(flags, "language", backends.BuiltIn()...)
	flags.StringVarP(&j.Session, "session", "s", "", "`name` of the session, the scope of quotas and audit")
	flags.StringVar(&j.Policy, "policy", "", "`name` of the operator's policy to run under")
	flags.StringVar((*string)(&j.Isolation), "isolation", "", "weakest `level` of isolation allowed: "+jobs.IsolationChoices)
	flagvar.Suggest(flags, "isolation", jobs.Isolations()...)
	flags.StringVar((*string)(&j.Priority), "priority", "", "`class` in the queue: interactive or batch")
	flagvar.Suggest(flags, "priority", jobs.Interactive, jobs.Batch)
	flags.BoolVar(&j.Record, "record", false, "put what the program runs, reads, writes, deletes and connects to in its trail")
	flags.IntVar(&j.MaxAttempts, "max-attempts", 0, "most attempts after faults of the fleet (default 3)")
	flags.Func("deadline", "latest start: an RFC 3339 `time`, or a duration from now", deadline(&j.Deadline))
	flags.FuncP("env", "e", "environment variable as `NAME=VALUE`; repeatable", pair(&j.Env))
	flags.Func("label", "label as `NAME=VALUE`, copied to the result; repeatable", pair(&j.Labels))

	flags.Func("timeout", "limit on wall `time` (default 10s)", milliseconds(&l.TimeoutMS))
	flags.Func("cpu-time", "limit on CPU `time` (default: none)", milliseconds(&l.CPUMS))
	flags.Func("memory", "memory limit, a `size` (default 256MiB)", size(&l.MemoryMB, units.MiB))
	flags.Func("stack", "`size` of the stack, for deep recursion (default: all the memory)", size(&l.StackMB, units.MiB))
	flags.Func("disk", "`size` of each writable folder (default 64MiB)", size(&l.DiskMB, units.MiB))
	flags.Func("max-output", "`size` kept of each output stream (default 64KiB)", size(&l.OutputBytes, 1))
	flags.Func("cpus", "`number` of cores (default 1)", positive(&l.CPUs))
	flags.Func("pids", "`number` of processes and threads (default 64)", positive(&l.Pids))
}

// check finds a bad flag once, before any job is blamed for it.
func (f *jobFlags) check() error {
	_, err := f.job.Limits.Within(jobs.Limits{})
	return errors.Join(f.job.Validate(), err)
}

// fill gives job what it leaves out. Isolation is a minimum, so the stronger holds.
func (f *jobFlags) fill(job *jobs.Job) {
	d := &f.job
	job.Language = cmp.Or(job.Language, d.Language)
	job.Session = cmp.Or(job.Session, d.Session)
	job.Policy = cmp.Or(job.Policy, d.Policy)
	job.Priority = cmp.Or(job.Priority, d.Priority)
	job.MaxAttempts = cmp.Or(job.MaxAttempts, d.MaxAttempts)
	job.Record = job.Record || d.Record
	job.Deadline = cmp.Or(job.Deadline, d.Deadline)
	job.Limits = job.Limits.Or(d.Limits)
	job.Env, job.Labels = overlay(d.Env, job.Env), overlay(d.Labels, job.Labels)
	if job.Isolation == "" || d.Isolation.Satisfies(job.Isolation) {
		job.Isolation = d.Isolation
	}
}

// settings returns the flags that can change a verdict or its row. The others say
// only when and on whose account a job runs, and may change for a resume.
func (f *jobFlags) settings() (string, error) {
	job := f.job
	job.Session, job.Priority, job.Deadline, job.MaxAttempts = "", "", time.Time{}, 0
	line, err := jsonLine(job)
	return string(line), err
}

func overlay(base, top map[string]string) map[string]string {
	if len(base) == 0 {
		return top
	}
	both := maps.Clone(base)
	maps.Copy(both, top)
	return both
}

// The parsers below refuse zero, which in a job means the default and so cannot
// mean what the user typed.

func milliseconds(into *int64) func(string) error {
	return func(text string) error {
		d, err := time.ParseDuration(text)
		if err != nil || d < time.Millisecond {
			return errors.New("write a time of at least 1ms with its unit, as in 5s")
		}
		*into = d.Milliseconds()
		return nil
	}
}

// size parses a whole number of units. A bare number is refused unless the unit is
// a byte: --memory 256 means bytes to Docker and MiB in a job.
func size(into *int64, unit int64) func(string) error {
	return func(text string) error {
		bytes, err := flagvar.ParseSize(text)
		_, notBare := strconv.ParseFloat(text, 64)
		switch {
		case err != nil, bytes <= 0, unit > 1 && notBare == nil:
			return errors.New("write a size above zero with its unit, as in 64MiB")
		case bytes%unit != 0:
			return fmt.Errorf("it must be a multiple of %s", units.BytesSize(float64(unit)))
		}
		*into = bytes / unit
		return nil
	}
}

func positive[T int64 | float64](into *T) func(string) error {
	return func(text string) error {
		n, err := strconv.ParseFloat(text, 64)
		switch {
		case err != nil || !(n > 0) || math.IsInf(n, 0):
			return errors.New("write a number above zero")
		case float64(T(n)) != n:
			return errors.New("write a whole number")
		}
		*into = T(n)
		return nil
	}
}

func deadline(into *time.Time) func(string) error {
	return func(text string) error {
		if d, err := time.ParseDuration(text); err == nil && d > 0 {
			*into = time.Now().Add(d).UTC()
			return nil
		}
		at, err := time.Parse(time.RFC3339, text)
		if err != nil {
			return errors.New("write it as 10m or as 2030-01-02T15:04:05Z")
		}
		*into = at
		return nil
	}
}

func pair(into *map[string]string) func(string) error {
	return func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok || name == "" {
			return errors.New("write it as NAME=VALUE")
		}
		if *into == nil {
			*into = map[string]string{}
		}
		(*into)[name] = value
		return nil
	}
}
