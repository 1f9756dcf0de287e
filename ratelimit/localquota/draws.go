package localquota

import (
	"context"
	"time"

	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/ratelimit/internal/terms"
)

// A draw is a running attempt's. It is not in the journal, because the attempt ends
// with the process.
type draw struct{ lapses, used, reserved int64 }

// Begin implements [ratelimit.Store].
func (s *Store) Begin(ctx context.Context, job ratelimit.Job, attempt int, reserve, ttl time.Duration) (balances ratelimit.Balances, err error) {
	first := ratelimit.Draw{Reserved: reserve}
	if err := terms.CheckDraw(attempt, first, ttl); err != nil {
		return balances, err
	}
	err = s.transact(ctx, job, func(t *txn) error {
		ample, err := t.mayBegin(int64(attempt))
		if err != nil {
			return err
		}
		if err := t.acquire(int64(attempt), ttl.Milliseconds()); err != nil {
			return err
		}
		if earlier := t.state.draws[t.accounts[0].key][t.jobKey]; !ample || earlier.lapses > t.now {
			t.draw(int64(attempt), first, ttl)
		}
		balances = t.balances()
		return nil
	})
	return balances, err
}

// Draw implements [ratelimit.Store].
func (s *Store) Draw(ctx context.Context, job ratelimit.Job, attempt int, d ratelimit.Draw, ttl time.Duration) (balances ratelimit.Balances, err error) {
	if err := terms.CheckDraw(attempt, d, ttl); err != nil {
		return balances, err
	}
	err = s.transact(ctx, job, func(t *txn) error {
		t.draw(int64(attempt), d, ttl)
		balances = t.balances()
		return nil
	})
	return balances, err
}

// Charge implements [ratelimit.Store].
func (s *Store) Charge(ctx context.Context, job ratelimit.Job, total time.Duration) (balances ratelimit.Balances, err error) {
	if err := terms.CheckCharge(1, total); err != nil {
		return balances, err
	}
	err = s.transact(ctx, terms.Sandbox(job), func(t *txn) error {
		t.charge(total.Milliseconds())
		balances = t.balances()
		return nil
	})
	return balances, err
}

func (t *txn) charge(total int64) {
	added := max(0, total-t.mark.cpu)
	for i := range t.accounts {
		t.accounts[i].cpu += added
		t.putLedger(t.accounts[i])
	}
	t.mark.cpu += added
	t.putMark(terms.Unfinished)
	t.mark.cpu = 0 // unlike a job's charge it will not be replaced, so the balances include it
}

// mayBegin refuses an attempt for which the other jobs leave no CPU time, and says whether
// they leave ample.
func (t *txn) mayBegin(attempt int64) (ample bool, _ error) {
	if attempt < t.mark.attempt {
		return true, nil
	}
	if err := t.spent(false); err != nil {
		return false, err
	}
	ample = true
	for _, a := range t.accounts {
		if a.limits.CPUMS == 0 {
			continue
		}
		others := t.balance(a, t.jobKey)
		if others.Reserved >= others.Left {
			return false, terms.Deny(t.job, a.scope, ratelimit.CPUMS, terms.Busy)
		}
		ample = ample && others.Left-others.Reserved > terms.Ample
	}
	return ample, nil
}

// draw replaces the job's draw, if the attempt has the lease.
func (t *txn) draw(attempt int64, d ratelimit.Draw, ttl time.Duration) {
	if !t.holds(attempt) {
		return
	}
	lapses := (second(t.now+ttl.Milliseconds()) + 1) * 1000
	for _, a := range t.accounts {
		if t.state.draws[a.key] == nil {
			t.state.draws[a.key] = map[key]draw{}
		}
		t.state.draws[a.key][t.jobKey] = draw{lapses, d.Used.Milliseconds(), d.Reserved.Milliseconds()}
	}
}

func (t *txn) balances() ratelimit.Balances {
	return ratelimit.Balances{Session: t.balance(t.accounts[0], key{}), Tenant: t.balance(t.accounts[1], key{})}
}

// balance leaves out the job's own charge, which is about to be replaced, and the draw
// of the job that except names.
func (t *txn) balance(a account, except key) ratelimit.Balance {
	if a.limits.CPUMS == 0 {
		return ratelimit.Balance{}
	}
	left, reserved := a.limits.CPUMS-max(0, a.cpu-t.mark.cpu), int64(0)
	for job, d := range t.state.draws[a.key] {
		if job != except && d.lapses > t.now {
			left, reserved = left-d.used, reserved+d.reserved
		}
	}
	return terms.Balance(left, reserved)
}
