package quotatest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/ratelimit/internal/terms"
)

// Compare makes the same random calls on two stores, and fails at the first
// answer or standing that differs. It makes no draws, which need not outlive a store.
func Compare(t *testing.T, seed uint64, steps int, a, b Subject) {
	compare(t, seed, steps, a, b, randomCall)
}

// CompareDraws is [Compare] for jobs that draw while they run.
func CompareDraws(t *testing.T, seed uint64, steps int, a, b Subject) {
	compare(t, seed, steps, a, b, func(random *rand.Rand) call {
		c := randomCall(random)
		c.method = pick(random, "Acquire", "Begin", "Begin", "Draw", "Draw", "Settle", "Charge")
		c.draw = ratelimit.Draw{Used: pick(random, 0, c.amount), Reserved: pick(random, 0, time.Second, time.Minute)}
		return c
	})
}

func compare(t *testing.T, seed uint64, steps int, a, b Subject, next func(*rand.Rand) call) {
	random := rand.New(rand.NewPCG(seed, 0))
	now := Epoch
	for step := range steps {
		if random.IntN(3) == 0 {
			now = now.Add(randomPause(random))
			a.SetTime(now)
			b.SetTime(now)
		}
		c := next(random)
		if gotA, gotB := c.outcome(t, a), c.outcome(t, b); gotA != gotB {
			t.Fatalf("seed %d, step %d, %+v:\n first: %+v\nsecond: %+v", seed, step, c, gotA, gotB)
		}
	}
}

type call struct {
	method  string
	job     ratelimit.Job
	attempt int
	amount  time.Duration
	draw    ratelimit.Draw
}

type outcome struct {
	refusal  ratelimit.DeniedError
	standing ratelimit.Session
	balances ratelimit.Balances
}

func (c call) outcome(t *testing.T, store ratelimit.Store) (o outcome) {
	var err error
	switch ctx := t.Context(); c.method {
	case "Admit":
		err = store.Admit(ctx, c.job)
	case "Refund":
		err = store.Refund(ctx, c.job)
	case "Acquire":
		err = store.Acquire(ctx, c.job, c.attempt, c.amount)
	case "Renew":
		err = store.Renew(ctx, c.job, c.attempt, c.amount)
	case "Begin":
		o.balances, err = store.Begin(ctx, c.job, c.attempt, c.draw.Reserved, time.Minute+c.amount)
	case "Draw":
		o.balances, err = store.Draw(ctx, c.job, c.attempt, c.draw, time.Minute+c.amount)
	case "Settle":
		err = store.Settle(ctx, c.job, c.attempt, c.amount)
	case "Charge":
		o.balances, err = store.Charge(ctx, c.job, c.amount)
	default:
		err = fmt.Errorf("no method %s", c.method)
	}
	if denied, ok := errors.AsType[*ratelimit.DeniedError](err); ok {
		o.refusal, err = *denied, nil
	}
	if err == nil {
		o.standing, err = store.Session(t.Context(), c.job.Tenant, c.job.Session)
	}
	if err != nil {
		t.Fatalf("%+v: %v", c, err)
	}
	return o
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// randomCall draws from few names and small limits, so that calls meet each other.
func randomCall(random *rand.Rand) call {
	limits := func(scale int64) quota {
		limit := func(most int64) int64 { return pick(random, 0, 0, 1+random.Int64N(most*scale)) }
		return quota{Jobs: limit(12), JobsPerMinute: limit(3), CPUMS: limit(60_000), Concurrent: limit(2)}
	}
	return call{
		method: pick(random, "Admit", "Admit", "Admit", "Refund", "Acquire", "Acquire", "Renew", "Settle", "Settle"),
		job: ratelimit.Job{
			Tenant: pick(random, "a", "a", "a", "b"), Session: pick(random, "a", "b"), ID: strconv.Itoa(random.IntN(8)),
			SessionQuota: limits(1), TenantQuota: limits(2),
		},
		attempt: pick(random, 1, 1, 2, 3),
		amount:  time.Duration(1+random.IntN(30)) * time.Second,
	}
}

// randomPause is mostly short, and sometimes exactly a time at which something expires.
func randomPause(random *rand.Rand) time.Duration {
	if random.IntN(15) == 0 {
		return pick(random, terms.Window, terms.Settled, Idle, terms.Unfinished, terms.Unfinished)
	}
	return pick(random, time.Second, time.Duration(random.IntN(4000))*time.Millisecond)
}
