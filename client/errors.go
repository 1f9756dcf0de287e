package client

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/api"
)

// maxRetryAfter caps what a server can ask a client to wait.
const maxRetryAfter = 24 * time.Hour

// Error is an answer other than success. Status is always the HTTP status.
type Error struct {
	api.Problem
	// RetryAfter is how long the server asked to be left alone, and zero when
	// waiting would not help. The client has already waited as long as its patience
	// allows.
	RetryAfter time.Duration

	fromProxy bool // the answer was no problem document
}

func (e *Error) Error() string {
	causes := []string{cmp.Or(e.Detail, e.Title)}
	for _, field := range e.Errors {
		if !strings.Contains(e.Detail, field.Field) || !strings.Contains(e.Detail, field.Message) {
			causes = append(causes, field.Field+": "+field.Message)
		}
	}
	return fmt.Sprintf("%s (HTTP %d)", strings.Join(causes, "; "), e.Status)
}

// QuotaSpent reports a refusal by a quota that no waiting refills.
func (e *Error) QuotaSpent() bool {
	return e.Status == http.StatusTooManyRequests && e.RetryAfter == 0
}

// Is matches a refusal of a path in a live sandbox with the error of package fs for it.
func (e *Error) Is(target error) bool {
	if len(e.Errors) != 1 || e.Errors[0].Field != "path" {
		return false
	}
	switch e.Status {
	case http.StatusNotFound:
		return target == fs.ErrNotExist
	case http.StatusConflict:
		return target == fs.ErrExist
	case http.StatusForbidden:
		return target == fs.ErrPermission
	default:
		return false
	}
}

func hasStatus(err error, status int) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Status == status
}

// UnreachableError means that no answer came. A job that was being submitted may
// or may not have been accepted; submitting it again under the same ID is safe.
type UnreachableError struct {
	Server string
	Err    error

	lost bool // the server had been there
}

func (e *UnreachableError) Error() string {
	if e.lost {
		return fmt.Sprintf("lost the server at %s: %v", e.Server, e.Err)
	}
	return fmt.Sprintf("cannot reach a server at %s (%v): check the URL, or start one with `mayfly serve`", e.Server, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }

func newError(response *http.Response, body []byte) *Error {
	e := &Error{RetryAfter: retryAfter(response.Header.Get("Retry-After"))}
	if err := json.Unmarshal(body, &e.Problem); err != nil || e.Title+e.Detail == "" {
		e.fromProxy = true
		e.Problem = api.Problem{
			Title:  http.StatusText(response.StatusCode),
			Detail: "the answer is not Mayfly's: check the server's URL and any proxy before it",
		}
		if target, err := response.Location(); err == nil {
			e.Detail = "the server redirects to " + target.Redacted() + ": use that address"
		}
	}
	e.Status = response.StatusCode
	return e
}

// retryAfter parses either form of the header. It returns zero only if the
// header is missing or malformed: "now" is a short positive time.
func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return min(max(time.Duration(seconds)*time.Second, firstBackoff), maxRetryAfter)
	}
	if at, err := http.ParseTime(header); err == nil {
		return min(max(time.Until(at), firstBackoff), maxRetryAfter)
	}
	return 0
}

func (c *Client) protocolError(cause error) error {
	return fmt.Errorf("%s does not answer as a Mayfly server does: %w", c.server, cause)
}
