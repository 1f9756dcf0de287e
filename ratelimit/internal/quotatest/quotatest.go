// Package quotatest is the suite that every [ratelimit.Store] passes.
package quotatest

import (
	"errors"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/ratelimit"
)

// Idle is the idle time that a store under test must have.
const Idle = time.Hour

// Epoch is where the clock of a store under test starts.
var Epoch = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// A Subject is an empty store whose clock stands at [Epoch].
type Subject struct {
	ratelimit.Store
	// SetTime moves the store's clock, which otherwise stands still.
	SetTime func(time.Time)
}

// Run runs the suite, one scenario at a time, each on a subject from open.
func Run(t *testing.T, open func(*testing.T) Subject) {
	for _, sc := range []struct {
		name string
		run  func(*scene)
	}{
		{"a job passes through", passesThrough},
		{"every call can be repeated", repeats},
		{"totals are spent for good", totals},
		{"the tenant's quota spans its sessions", tenantSpans},
		{"a refund undoes an admission", refunds},
		{"a rate says exactly when to return", rateWaits},
		{"no window holds more than the rate", rateWindows},
		{"leases cap concurrency and lapse", leases},
		{"a retry takes over and is charged once", retries},
		{"a late retry is not counted again", lateRetry},
		{"the worker has the last word", lastWord},
		{"counters expire when idle", expiry},
		{"a queued job outlasts the idle time", longQueue},
		{"names cannot collide", names},
		{"bad arguments change nothing", badArguments},
		{"racing admissions are atomic", racingAdmissions},
		{"racing leases are atomic", racingLeases},
		{"racing repeats count once", racingRepeats},
		{"running jobs share a CPU budget", drawsShareABudget},
		{"the tenant's CPU budget spans running sessions", drawsSpanSessions},
		{"a dead worker's draw lapses", drawsLapse},
		{"a start reserves nothing of an ample budget", ampleBudgets},
		{"racing draws are atomic", racingDraws},
		{"a live sandbox is charged as it goes", charges},
		{"racing charges count once", racingCharges},
		{"calls are numbered and capped", callCaps},
		{"counts of calls expire unless they are kept", callExpiry},
		{"racing calls each get one number", racingCalls},
		{"a closed store fails closed", closed},
	} {
		t.Run(sc.name, func(t *testing.T) { sc.run(&scene{T: t, store: open(t), now: Epoch}) })
	}
}

// lease is how long the scenarios' leases last.
const lease = 10 * time.Second

// A scene is one scenario's store, with shorthand for calling and checking it.
type scene struct {
	*testing.T
	store Subject
	now   time.Time

	session, tenant ratelimit.Quota // given to the jobs that job and jobIn make
}

func (s *scene) job(id string) ratelimit.Job { return s.jobIn("session", id) }

func (s *scene) jobIn(session, id string) ratelimit.Job {
	return ratelimit.Job{Tenant: "tenant", Session: session, ID: id, SessionQuota: s.session, TenantQuota: s.tenant}
}

func (s *scene) pass(d time.Duration) {
	s.now = s.now.Add(d)
	s.store.SetTime(s.now)
}

func (s *scene) admit(job ratelimit.Job) error  { return s.store.Admit(s.Context(), job) }
func (s *scene) refund(job ratelimit.Job) error { return s.store.Refund(s.Context(), job) }

func (s *scene) acquire(job ratelimit.Job, attempt int) error {
	return s.store.Acquire(s.Context(), job, attempt, lease)
}

func (s *scene) renew(job ratelimit.Job, attempt int) error {
	return s.store.Renew(s.Context(), job, attempt, lease)
}

func (s *scene) settle(job ratelimit.Job, attempt int, cpuMS int) error {
	return s.store.Settle(s.Context(), job, attempt, time.Duration(cpuMS)*time.Millisecond)
}

func (s *scene) ok(errs ...error) {
	s.Helper()
	if err := errors.Join(errs...); err != nil {
		s.Fatal(err)
	}
}

func (s *scene) denied(err error, scope ratelimit.Scope, budget ratelimit.Budget, limit int64, wait time.Duration) {
	s.Helper()
	want := ratelimit.DeniedError{Scope: scope, Budget: budget, Limit: limit, RetryAfter: wait}
	got, ok := errors.AsType[*ratelimit.DeniedError](err)
	if !ok {
		s.Fatalf("got %v, want the refusal %+v", err, want)
	}
	if *got != want {
		s.Fatalf("refusal is %+v, want %+v", *got, want)
	}
}

func (s *scene) standing(session string) ratelimit.Session {
	s.Helper()
	standing, err := s.store.Session(s.Context(), "tenant", session)
	s.ok(err)
	return standing
}

// used checks the usage of the default session and of a tenant that has no other.
func (s *scene) used(want ratelimit.Usage) {
	s.Helper()
	if got := s.standing("session"); got.Used != want || got.TenantUsed != want {
		s.Fatalf("the session has used %+v and the tenant %+v, want %+v", got.Used, got.TenantUsed, want)
	}
}
