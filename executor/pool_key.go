package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// poolKey is all that must be equal for one sandbox to serve in place of another.
type poolKey struct {
	image    Image
	shape    Shape
	resident resident
	session  session
	live     bool // the key is that of [Kernel]s
}

// isKept reports whether the key is that of kernels which a session has used.
func (k poolKey) isKept() bool { return k.session != session{} }

// resident is the program that waits in a pool's sandboxes. The zero value is none.
type resident struct {
	lang    *Language
	stackMB int64
}

// key returns the key of the sandboxes in which the language's programs can run.
func (l prepared) key(shape Shape, limits jobs.Limits) poolKey {
	key := poolKey{image: l.image, shape: shape}
	if l.ResidentMB > 0 {
		key.resident = resident{l.Language, limits.StackMB}
	}
	return key
}

// defaultKey returns the key of the language's jobs that state no limits.
func (l prepared) defaultKey() poolKey {
	return l.key(ShapeOf(jobs.DefaultLimits()), jobs.DefaultLimits())
}

// residentMB returns the memory of the program that waits in a sandbox of the key.
func (k poolKey) residentMB() int64 {
	if k.resident.lang == nil {
		return 0
	}
	return k.resident.lang.ResidentMB
}

// start returns a sandbox of the key that is ready for a job's files.
func (k poolKey) start(ctx context.Context, backend Backend) (pooled, error) {
	if k.live {
		return backend.(LiveBackend).StartKernel(ctx, k.image, k.shape)
	}
	box, err := backend.Start(ctx, k.image, k.shape)
	if err != nil {
		return nil, err
	}
	if err := k.launch(ctx, box); err != nil {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), destroyTimeout)
		defer cancel()
		return nil, errors.Join(err, box.Destroy(cleanup))
	}
	return box, nil
}

// launch starts the key's resident program, if it has one, in an empty sandbox.
func (k poolKey) launch(ctx context.Context, box Sandbox) error {
	lang := k.resident.lang
	if lang == nil {
		return nil
	}
	launcher, ok := box.(Launcher)
	if !ok {
		return errors.New("this backend cannot start a program ahead of its job")
	}
	cmd := lang.limited(lang.Run, jobs.Limits{
		TimeoutMS: startTimeout.Milliseconds(), MemoryMB: k.shape.MemoryMB, CPUs: k.shape.CPUs, Pids: k.shape.Pids, StackMB: k.resident.stackMB,
	})
	if k.shape.Proxied {
		maps.Copy(cmd.Env, proxyEnv())
	}
	if err := launcher.Launch(ctx, cmd); err != nil {
		return fmt.Errorf("start %s ahead of its job: %w", cmd.Args[0], err)
	}
	return nil
}
