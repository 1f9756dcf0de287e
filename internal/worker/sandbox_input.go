package worker

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sync/semaphore"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// stepControls reach the program of a job in a live sandbox.
type stepControls struct {
	executor.Controls
	// turn is held while input is written, so that the input of two requests is never mixed.
	turn  *semaphore.Weighted
	typed sandboxes.Typed
}

// expose returns the hook that lets dispatchers control a job's program, until done is called.
func (a *sandboxAccess) expose(key joblog.Key, job *jobs.Job) (onStart func(executor.Controls), done func()) {
	onStart = func(controls executor.Controls) {
		step := &stepControls{Controls: controls, turn: semaphore.NewWeighted(1), typed: sandboxes.Typed{Terminal: job.Terminal != nil}}
		step.record(job.Input())
		a.steps.Store(key, step)
	}
	return onStart, func() { a.steps.Delete(key) }
}

func (a *sandboxAccess) serveControls(mux *relay.Mux) {
	serve := func(verb string, handle func(context.Context, *stepControls, sandboxes.Control, io.ReadWriter) (any, error)) {
		relay.HandleStream(mux, verb, func(ctx context.Context, in sandboxes.Control, caller io.ReadWriteCloser) error {
			found, _ := a.steps.Load(joblog.Key{Tenant: in.Tenant, ID: in.Job})
			step, running := found.(*stepControls)
			if !running {
				return refuse(sandboxes.NotRunning, "the program is not running")
			}
			release, err := a.admit(in.Tenant)
			if err != nil {
				return err
			}
			defer release()
			out, err := handle(ctx, step, in, caller)
			if err != nil {
				return refusal(err)
			}
			return relay.Send(caller, out)
		})
	}
	serve(sandboxes.InputVerb, sendInput)
	serve(sandboxes.TypedVerb, func(ctx context.Context, step *stepControls, _ sandboxes.Control, _ io.ReadWriter) (any, error) {
		if err := step.turn.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer step.turn.Release(1)
		return step.typed, nil
	})
	serve(sandboxes.SignalVerb, func(_ context.Context, step *stepControls, in sandboxes.Control, _ io.ReadWriter) (any, error) {
		return nil, step.Signal(in.Signal)
	})
	serve(sandboxes.ResizeVerb, func(_ context.Context, step *stepControls, in sandboxes.Control, _ io.ReadWriter) (any, error) {
		return nil, step.Resize(in.Terminal)
	})
}

func sendInput(ctx context.Context, step *stepControls, in sandboxes.Control, caller io.ReadWriter) (any, error) {
	if err := step.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer step.turn.Release(1)
	if in.After != nil && *in.After != step.typed.Size {
		return nil, refuse(sandboxes.Overtaken, "other input came first")
	}
	if err := relay.Send(caller, nil); err != nil {
		return nil, err
	}
	if _, err := io.Copy(step, caller); err != nil || !in.Close {
		return nil, err
	}
	if err := step.Close(); !errors.Is(err, executor.ErrInputClosed) && !errors.Is(err, executor.ErrStepEnded) {
		return nil, err
	}
	return nil, nil
}

// Write passes input on, and keeps it for a guard. The caller holds the turn.
func (s *stepControls) Write(p []byte) (int, error) {
	s.record(p)
	return s.Controls.Write(p)
}

func (s *stepControls) record(input []byte) {
	s.typed.Size += int64(len(input))
	if s.typed.Size > sandboxes.MaxTyped {
		s.typed.Content = nil
	} else {
		s.typed.Content = append(s.typed.Content, input...)
	}
}
