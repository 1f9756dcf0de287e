package service

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/dispatcher/scheduler"
	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/internal/store/blobs"
	"github.com/mayfly-fleet/mayfly/internal/store/callbacks"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/ratelimit"
)

var (
	// ErrDiskFull means that the disk which holds the log has no room for new work.
	ErrDiskFull = errors.New("the disk of the data folder is full, or nearly: new work is refused until space is freed there")

	errNoQuotas = errors.New("the quota store is unreachable")
	errJobLost  = errors.New("the job store lost the job, because NATS came back without it")
)

// transientErrors are those after which the caller should try again, the narrower ones first.
var transientErrors = []error{
	ErrDiskFull, errNoQuotas, errJobLost, blobs.ErrFull, callbacks.ErrFull, store.ErrFull,
	store.ErrUnwritable, store.ErrStreamsLost, store.ErrUnavailable,
}

// SameID ends the message of an error after which a job may or may not be stored.
const SameID = "; try again with the same job id"

// Kind is the class of an [Error], from which a front end picks its status.
type Kind int

// The kinds of error.
const (
	Internal Kind = iota
	Invalid
	Unauthenticated
	Forbidden
	NotFound
	Conflict
	TooLarge
	OverQuota
	Unavailable
	TimedOut
	Gone
)

// Error is a failure in words that were written for the caller.
type Error struct {
	Kind       Kind
	Message    string
	Fields     []*jobs.FieldError // of [Invalid]
	RetryAfter time.Duration      // zero if waiting would not help
}

func (e *Error) Error() string { return e.Message }

func errorf(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) after(wait time.Duration) *Error {
	e.RetryAfter = wait
	return e
}

// Busy is the error for a dispatcher that has too many of something.
func Busy(what string) error {
	return errorf(Unavailable, "the dispatcher has too many %s", what).after(time.Second)
}

// BodyTooLarge is the error for a body of more than limit bytes.
func BodyTooLarge(limit int64) error {
	return errorf(TooLarge, "body: is larger than the limit of %d bytes", limit)
}

// IsKind reports whether err, which may be nil, is of a kind.
func IsKind(err error, kind Kind) bool { return err != nil && classify(err).Kind == kind }

// Explain returns what the caller is told of err. If the fleet is at fault, it logs the
// cause under route.
func (s *Service) Explain(ctx context.Context, route string, err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if errors.Is(err, store.ErrUnavailable) {
		err = errors.Join(err, s.storeFault()) // which may say why
	}
	e := classify(err)
	if (e.Kind == Internal || e.Kind == Unavailable) && ctx.Err() == nil {
		s.cfg.Logger.WarnContext(ctx, "a request failed", "route", route, "error", err)
	}
	return e
}

// classify lets no text through but what was written for callers.
func classify(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if fields := jobs.FieldErrors(err); len(fields) > 0 {
		return invalid(fields)
	}
	if denied, ok := errors.AsType[*ratelimit.DeniedError](err); ok {
		return errorf(OverQuota, "%v", denied).after(denied.RetryAfter)
	}
	if full, ok := errors.AsType[*scheduler.FullError](err); ok {
		return errorf(Unavailable, "%v", full).after(time.Second)
	}
	if errors.Is(err, blobs.ErrShareFull) {
		return errorf(OverQuota, "%v", blobs.ErrShareFull)
	}
	for _, transient := range transientErrors {
		if errors.Is(err, transient) {
			return errorf(Unavailable, "%v%s", transient, SameID).after(time.Second)
		}
	}
	switch {
	case errors.Is(err, blobs.ErrTooLarge):
		return errorf(TooLarge, "tests: %v", err)
	case errors.Is(err, sandboxes.ErrNoSandbox):
		return errorf(NotFound, "id: %v", sandboxes.ErrNoSandbox)
	case errors.Is(err, sandboxes.ErrTrailFull):
		return errorf(Conflict, "%v", sandboxes.ErrTrailFull)
	case errors.Is(err, store.ErrNotFound):
		return errorf(NotFound, "id: there is no such job, or it is older than the retention")
	case errors.Is(err, store.ErrCorrupt):
		return errorf(Internal, "%v", err)
	default:
		return errorf(Internal, "the dispatcher failed; its log has the cause")
	}
}

func invalid(fields []*jobs.FieldError) *Error {
	causes := make([]string, len(fields))
	for i, field := range fields {
		causes[i] = field.Error()
	}
	return &Error{Kind: Invalid, Message: strings.Join(causes, "; "), Fields: fields}
}
