package ratelimit

import "fmt"

// Counter counts one kind of a session's calls.
type Counter struct {
	Name  string // any text; counters of the same name in a session are one
	Limit int64  // zero is unlimited
}

// Call is one call of a program's to a mocked host.
type Call struct {
	Tenant, Session, ID string
	Counters            []Counter // at least one, each with a name of its own
}

// CapError refuses a call, because one of its counters is at its limit.
type CapError struct{ Counter }

func (e *CapError) Error() string {
	return fmt.Sprintf("the counter %q is at its limit of %d calls", e.Name, e.Limit)
}
