package executor

import (
	"context"
	"fmt"

	"github.com/mayfly-fleet/mayfly/executor/activity"
)

// This file finds each step of a run its sandbox.

// step runs a command in a sandbox that holds the run's files and nothing else.
func (r *run) step(ctx context.Context, key poolKey, cmd Command) (Outcome, error) {
	key.shape = r.opts.Workspace.fit(key.shape)
	if err := r.acquireSandbox(ctx, key); err != nil {
		return Outcome{}, err
	}
	out, err := r.monitored(cmd, key.shape, func(cmd Command) (Outcome, error) { return RunCommand(ctx, r.box, cmd) })
	r.addUnenforced(out.Unenforced...)
	if err == nil {
		err = r.checkExternalKill(ctx, key, cmd, out)
	}
	r.box.note(out, err)
	if err != nil {
		r.releaseSandbox()
		return out, fmt.Errorf("run %s: %w", cmd.Args[0], err)
	}
	return out, nil
}

// stepUnpooled is [run.step] in a sandbox from outside the pool, which is destroyed
// before it returns.
func (r *run) stepUnpooled(ctx context.Context, key poolKey, cmd Command) (out Outcome, err error) {
	err = r.pool.runTask(func(context.Context) error {
		box, err := r.backend.Start(ctx, key.image, key.shape)
		if err != nil {
			return fmt.Errorf("start a sandbox: %w", err)
		}
		defer destroy(context.WithoutCancel(ctx), box, r.log)
		r.recordSandbox(&lease{Sandbox: box})
		if renewer, ok := box.(Renewer); ok { // most jobs find a kernel that is not new
			if err := renewer.Renew(ctx); err != nil {
				return fmt.Errorf("renew a sandbox: %w", err)
			}
		}
		if err = box.Put(ctx, r.files); err == nil {
			out, err = RunCommand(ctx, box, cmd)
		}
		return err
	})
	return out, err
}

// acquireSandbox gets a sandbox ready for a step.
func (r *run) acquireSandbox(ctx context.Context, key poolKey) error {
	key.session, key.shape.Recorded = r.session, r.opts.Observer != nil
	if r.reuse(ctx, key) {
		return nil
	}
	// A warm sandbox can die unnoticed. Nothing has run in it, so trying another is
	// safe. Each try uses one up, so this ends at a cold start.
	const kept = 8 // about as many kernels as wait for one session
	for tries := r.pool.limits.perKey + kept; ; tries-- {
		r.releaseSandbox()
		box, err := r.pool.acquire(ctx, key)
		if err != nil {
			return fmt.Errorf("start a sandbox: %w", err)
		}
		r.box, r.key = box, key
		r.recordSandbox(box)
		if key.shape.Recorded {
			r.unwatch = box.Sandbox.(Observable).Activity().Watch(activity.NoLabel, r.opts.Observer)
		}
		if err = r.putFiles(ctx, box); err == nil {
			return nil
		}
		box.spoiled = true
		if isVerdict(err) || !box.warm || tries == 0 || ctx.Err() != nil {
			r.releaseSandbox()
			return fmt.Errorf("write the job's files: %w", err)
		}
	}
}

// reuse reports whether it has cleared and refilled the previous step's sandbox.
func (r *run) reuse(ctx context.Context, key poolKey) bool {
	// A spare is the better choice where clearing means starting a resident program again.
	if r.box == nil || r.key != key || key.residentMB() > 0 && r.pool.hasReady(key) {
		return false
	}
	clearer, ok := r.box.Sandbox.(Clearer)
	return ok && clearer.Clear(ctx) == nil && key.launch(ctx, r.box.Sandbox) == nil && r.putFiles(ctx, r.box) == nil
}

// releaseSandboxes gives up the program's sandbox and its checker's.
func (r *run) releaseSandboxes() {
	r.releaseSandbox()
	if r.checker != nil {
		r.checker.releaseSandbox()
	}
}

// releaseSandbox gives up the sandbox, if there is one.
func (r *run) releaseSandbox() {
	if r.unwatch != nil {
		r.unwatch()
		r.unwatch = nil
	}
	if r.box != nil {
		r.box.release()
		r.box = nil
	}
}
