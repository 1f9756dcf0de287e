// Package problem gives errors their HTTP statuses, which all front ends share.
package problem

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/service"
)

// Error is a failure as an HTTP client sees it.
type Error struct {
	api.Problem
	RetryAfter time.Duration // in whole seconds; zero if waiting would not help
}

func (e *Error) Error() string { return e.Detail }

var statuses = map[service.Kind]int{
	service.Internal:        http.StatusInternalServerError,
	service.Invalid:         http.StatusUnprocessableEntity,
	service.Unauthenticated: http.StatusUnauthorized,
	service.Forbidden:       http.StatusForbidden,
	service.NotFound:        http.StatusNotFound,
	service.Conflict:        http.StatusConflict,
	service.TooLarge:        http.StatusRequestEntityTooLarge,
	service.OverQuota:       http.StatusTooManyRequests,
	service.Unavailable:     http.StatusServiceUnavailable,
	service.Gone:            http.StatusGone,
	service.TimedOut:        http.StatusGatewayTimeout,
}

// New returns a problem that a front end found by itself.
func New(status int, format string, args ...any) *Error {
	return &Error{Problem: api.Problem{Status: status, Title: http.StatusText(status), Detail: fmt.Sprintf(format, args...)}}
}

// After invites another try once wait, rounded up to a second, has passed.
func (e *Error) After(wait time.Duration) *Error {
	e.RetryAfter = time.Duration(math.Ceil(wait.Seconds())) * time.Second
	return e
}

// Explain is [service.Service.Explain] with a status.
func Explain(ctx context.Context, svc *service.Service, route string, err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	cause := svc.Explain(ctx, route, err)
	e := New(statuses[cause.Kind], "%s", cause.Message).After(cause.RetryAfter)
	for _, field := range cause.Fields {
		e.Errors = append(e.Errors, api.FieldProblem{Field: field.Field, Message: field.Cause})
	}
	return e
}
