package service

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/cenkalti/backoff/v7"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/store/relay"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

// MaxInputBytes bounds the input that one call sends to a running job.
const MaxInputBytes = 8 << 20

// signals are those that a caller can send to a job's program.
var signals = []string{
	"SIGHUP", "SIGINT", "SIGQUIT", "SIGABRT", "SIGKILL", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGTERM", "SIGCONT", "SIGSTOP", "SIGTSTP", "SIGWINCH",
}

// SendInput returns once a job's program has been given more input, and with last, its end.
func (s *Service) SendInput(ctx context.Context, c Caller, id string, input []byte, last bool) error {
	if len(input) > MaxInputBytes {
		return BodyTooLarge(MaxInputBytes)
	}
	return s.control(ctx, c, id, func(job *joblog.Job, in sandboxes.Control) error {
		guard, err := c.enforcedGuard(job.Request.Policy)
		if err != nil {
			return err
		}
		if guard != nil && len(input) > 0 {
			var typed sandboxes.Typed
			if err := hangUp(s.openStream(ctx, job.Last.Node, sandboxes.TypedVerb, "", in, &typed)); err != nil {
				return err
			}
			if err := screenInput(ctx, *guard, typed, input); err != nil {
				return err
			}
			in.After = &typed.Size
		}
		in.Close = last
		stream, err := s.openStream(ctx, job.Last.Node, sandboxes.InputVerb, "", in, nil)
		if err != nil {
			return err
		}
		defer stream.Close()
		return stream.send(bytes.NewReader(input), nil)
	})
}

// AwaitProgram returns once a job's program has started. It is a [Conflict] if the job has ended.
func (s *Service) AwaitProgram(ctx context.Context, c Caller, id string) error {
	return s.SendInput(ctx, c, id, nil, false)
}

// screenInput reads input together with all that came before it, so that sending a text in parts
// hides nothing.
func screenInput(ctx context.Context, guard policy.Guard, before sandboxes.Typed, input []byte) error {
	if before.Size+int64(len(input)) > sandboxes.MaxTyped {
		return errorf(TooLarge, "the policy's guardrails must read a running job's input whole, and can read %d bytes at most", sandboxes.MaxTyped)
	}
	if before.Terminal && bytes.ContainsFunc(input, editsLine) {
		return errorf(Forbidden, "under the policy's guardrails a terminal takes no key that edits a line, since they could not read the result")
	}
	ruling, err := screenWithTimeout(ctx, guard, &jobs.Job{StdinBase64: slices.Concat(before.Content, input)})
	switch {
	case err != nil:
		return err
	case ruling.Blocks():
		return errorf(Forbidden, "%s", ruling.Reason)
	case ruling.Holds():
		return errorf(Forbidden, "%s; a running job's input cannot wait for that, so send it in a job's stdin", ruling.Reason)
	default:
		return nil
	}
}

// editsLine is true of every control key but Enter, Ctrl-C and Ctrl-D.
func editsLine(key rune) bool {
	return unicode.IsControl(key) && !strings.ContainsRune("\r\n\x03\x04", key)
}

// Signal sends a job's program a signal, such as SIGINT.
func (s *Service) Signal(ctx context.Context, c Caller, id, signal string) error {
	if !slices.Contains(signals, signal) {
		return jobs.Invalid("signal", "%.32q is not one of %s", signal, strings.Join(signals, ", "))
	}
	return s.control(ctx, c, id, func(job *joblog.Job, in sandboxes.Control) error {
		in.Signal = signal
		return hangUp(s.openStream(ctx, job.Last.Node, sandboxes.SignalVerb, "", in, nil))
	})
}

// Resize changes the size of a job's terminal.
func (s *Service) Resize(ctx context.Context, c Caller, id string, size jobs.Terminal) error {
	if err := size.Validate(); err != nil {
		return err
	}
	return s.control(ctx, c, id, func(job *joblog.Job, in sandboxes.Control) error {
		in.Terminal = size
		return hangUp(s.openStream(ctx, job.Last.Node, sandboxes.ResizeVerb, "", in, nil))
	})
}

// control waits for a job's program to start, and calls try until that has had an effect or has failed.
func (s *Service) control(ctx context.Context, c Caller, id string, try func(*joblog.Job, sandboxes.Control) error) error {
	if !s.waiters.TryAcquire(1) {
		return Busy("callers waiting")
	}
	defer s.waiters.Release(1)
	waiting, stop := s.waitContext(ctx, api.MaxWaitSeconds*time.Second)
	defer stop()
	tooEarly := func(err error) bool {
		return relay.KindOf(err) == sandboxes.NotRunning || relay.KindOf(err) == sandboxes.Overtaken
	}
	pauses := &backoff.ExponentialBackOff{InitialInterval: 2 * time.Millisecond, Multiplier: 1.5, MaxInterval: 250 * time.Millisecond}
	gaveUp, err := wait.Retry(waiting, pauses, tooEarly, func() error {
		job, err := s.load(ctx, c, id)
		switch {
		case err != nil:
			return err
		case job.Request.Step == nil:
			return errorf(Conflict, "only a job in a live sandbox takes input and signals while it runs")
		case job.Final():
			return errorf(Conflict, "the job has ended")
		case !job.Running():
			return &relay.Error{Kind: sandboxes.NotRunning}
		default:
			return try(job, sandboxes.Control{Tenant: c.tenant, Job: id})
		}
	})
	if gaveUp {
		return errorf(Unavailable, "the job's program has not started yet").after(time.Second)
	}
	return err
}
