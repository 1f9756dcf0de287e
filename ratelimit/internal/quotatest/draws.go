package quotatest

import (
	"math"
	"time"

	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/ratelimit/internal/terms"
)

const ms = time.Millisecond

func (s *scene) draw(job ratelimit.Job, attempt int, used, reserved time.Duration) error {
	_, err := s.store.Draw(s.Context(), job, attempt, ratelimit.Draw{Used: used, Reserved: reserved}, lease)
	return err
}

func (s *scene) begin(job ratelimit.Job, attempt int, reserved time.Duration) error {
	_, err := s.store.Begin(s.Context(), job, attempt, reserved, lease)
	return err
}

func (s *scene) balances(job ratelimit.Job) ratelimit.Balances {
	s.Helper()
	job.ID = "one that has no lease, and so draws nothing"
	balances, err := s.store.Draw(s.Context(), job, 1, ratelimit.Draw{Used: time.Hour}, lease)
	s.ok(err)
	return balances
}

// left checks the default session's balance.
func (s *scene) left(left, reserved time.Duration) {
	s.Helper()
	if got, want := s.balances(s.job("")).Session, (ratelimit.Balance{Left: left, Reserved: reserved}); got != want {
		s.Fatalf("the balance is %+v, want %+v", got, want)
	}
}

func drawsShareABudget(s *scene) {
	s.session = quota{CPUMS: 500}
	a, b, c := s.job("a"), s.job("b"), s.job("c")
	s.ok(s.begin(a, 1, 250*ms), s.begin(b, 1, 250*ms), s.begin(b, 1, 250*ms))
	s.left(500*ms, 500*ms)
	s.denied(s.begin(c, 1, ms), ratelimit.OfSession, ratelimit.CPUMS, 500, terms.Busy)

	s.ok(s.draw(a, 1, 10*ms, 0), s.begin(c, 1, 250*ms)) // a sleeps
	s.ok(s.draw(b, 1, 400*ms, 250*ms))                  // into what c has reserved
	s.left(90*ms, 500*ms)
	s.ok(s.settle(b, 1, 420), s.draw(b, 1, 400*ms, 250*ms)) // a draw that comes late
	s.left(70*ms, 250*ms)
	s.ok(s.draw(c, 1, 90*ms, 0))
	s.left(-20*ms, 0)

	d := s.job("d")
	s.denied(s.begin(d, 1, ms), ratelimit.OfSession, ratelimit.CPUMS, 500, terms.Busy)
	s.ok(s.settle(c, 1, 90))
	s.denied(s.begin(d, 1, ms), ratelimit.OfSession, ratelimit.CPUMS, 500, 0)
}

func drawsSpanSessions(s *scene) {
	s.tenant = quota{CPUMS: 500}
	a, b := s.jobIn("a", "a"), s.jobIn("b", "b")
	s.ok(s.begin(a, 1, 250*ms), s.draw(a, 1, 300*ms, 250*ms))
	s.denied(s.begin(b, 1, ms), ratelimit.OfTenant, ratelimit.CPUMS, 500, terms.Busy)
	if got, want := s.balances(b), (ratelimit.Balances{Tenant: ratelimit.Balance{Left: 200 * ms, Reserved: 250 * ms}}); got != want {
		s.Errorf("the balances are %+v, want %+v", got, want)
	}
	b.TenantQuota.CPUMS = math.MaxInt64
	if got := s.balances(b).Tenant.Left; got != terms.MaxLeft {
		s.Errorf("%v is left of the largest budget", got)
	}
}

func drawsLapse(s *scene) {
	s.session = quota{CPUMS: 500}
	dead, retried := s.job("dead"), s.job("retried")
	s.ok(s.begin(dead, 1, 100*ms), s.begin(retried, 1, 100*ms), s.draw(dead, 1, 200*ms, 100*ms), s.draw(retried, 1, 150*ms, 100*ms))
	s.pass(lease)
	s.left(150*ms, 200*ms)
	s.ok(s.begin(retried, 2, 50*ms), s.draw(retried, 1, time.Second, 0))
	s.left(300*ms, 150*ms)
	s.pass(time.Second)
	s.left(500*ms, 50*ms)
	s.ok(s.settle(dead, 1, 0), s.settle(retried, 2, 0))
	s.left(500*ms, 0)
	s.used(usage{Jobs: 2})
	if s.draw(dead, 1, -ms, 0) == nil || s.draw(dead, 1, 0, -ms) == nil || s.draw(dead, 0, 0, 0) == nil {
		s.Error("a bad draw was taken")
	}
}

func ampleBudgets(s *scene) {
	s.session = quota{CPUMS: (terms.Ample + time.Second).Milliseconds(), Concurrent: 2}
	a, b := s.job("a"), s.job("b")
	s.ok(s.begin(a, 1, 250*ms))
	s.left(terms.Ample+time.Second, 0)
	s.ok(s.draw(a, 1, 600*ms, 400*ms), s.begin(b, 1, 250*ms))
	s.left(terms.Ample+400*ms, 650*ms)
	s.denied(s.begin(s.job("c"), 1, ms), ratelimit.OfSession, ratelimit.Concurrent, 2, terms.Busy)
	s.ok(s.begin(a, 2, 100*ms)) // in place of the attempt that died
	s.left(terms.Ample+time.Second, 350*ms)
}

func racingDraws(s *scene) {
	s.tenant = quota{CPUMS: 1700}
	if granted := s.race(func(i int) error { return s.begin(s.racer(i), 1, 100*ms) }); granted != 17 {
		s.Errorf("%d jobs each reserved 100 ms of 1700", granted)
	}
}

func (s *scene) charge(job ratelimit.Job, total time.Duration) ratelimit.Balances {
	s.Helper()
	balances, err := s.store.Charge(s.Context(), job, total)
	s.ok(err)
	return balances
}

func charges(s *scene) {
	s.session, s.tenant = quota{CPUMS: 500, Jobs: 1, Concurrent: 1}, quota{CPUMS: 900}
	box := s.job("a")
	s.charge(box, 100*ms)
	s.charge(box, 150*ms)
	s.charge(box, 150*ms)
	s.charge(box, 100*ms) // one that comes late
	s.used(usage{CPUMS: 150})

	namesake := s.job("a")
	s.ok(s.begin(namesake, 1, 50*ms), s.draw(namesake, 1, 30*ms, 50*ms))
	want := ratelimit.Balances{Session: ratelimit.Balance{Left: 270 * ms, Reserved: 50 * ms}, Tenant: ratelimit.Balance{Left: 670 * ms, Reserved: 50 * ms}}
	if got := s.charge(box, 200*ms); got != want {
		s.Errorf("the balances are %+v, want %+v", got, want)
	}
	s.ok(s.settle(namesake, 1, 40))

	s.pass(Idle / 2) // far longer than a settled job is remembered
	if got := s.charge(box, 600*ms).Session.Left; got != -140*ms {
		s.Errorf("%v is left of a budget that is overdrawn by 140 ms", got)
	}
	s.used(usage{Jobs: 1, CPUMS: 640})
	s.session.Jobs = 0
	s.denied(s.admit(s.job("b")), ratelimit.OfSession, ratelimit.CPUMS, 500, 0)

	s.pass(2 * Idle) // paused until the counters have expired
	s.charge(box, 610*ms)
	s.used(usage{CPUMS: 10})
	if _, err := s.store.Charge(s.Context(), box, -ms); err == nil {
		s.Error("a negative total was taken")
	}
}

func racingCharges(s *scene) {
	s.race(func(i int) error {
		_, err := s.store.Charge(s.Context(), s.job("a"), time.Duration(i%10)*ms)
		return err
	})
	s.used(usage{CPUMS: 9})
}
