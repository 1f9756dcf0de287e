package redisquota

import (
	"context"
	"time"

	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/ratelimit/internal/terms"
)

// Begin implements [ratelimit.Store].
func (s *Store) Begin(ctx context.Context, job ratelimit.Job, attempt int, reserve, ttl time.Duration) (ratelimit.Balances, error) {
	return s.draw(ctx, s.scripts.begin, job, attempt, ratelimit.Draw{Reserved: reserve}, ttl)
}

// Draw implements [ratelimit.Store].
func (s *Store) Draw(ctx context.Context, job ratelimit.Job, attempt int, draw ratelimit.Draw, ttl time.Duration) (ratelimit.Balances, error) {
	return s.draw(ctx, s.scripts.draw, job, attempt, draw, ttl)
}

func (s *Store) draw(ctx context.Context, sc script, job ratelimit.Job, attempt int, draw ratelimit.Draw, ttl time.Duration) (ratelimit.Balances, error) {
	if err := terms.CheckDraw(attempt, draw, ttl); err != nil {
		return ratelimit.Balances{}, err
	}
	keys, args := operands(job, s.idle, attempt, ttl)
	answer, err := s.run(ctx, sc, keys, append(args, draw.Used.Milliseconds(), draw.Reserved.Milliseconds()))
	if err != nil {
		return ratelimit.Balances{}, err
	}
	return balances(job, answer)
}

// Charge implements [ratelimit.Store].
func (s *Store) Charge(ctx context.Context, job ratelimit.Job, total time.Duration) (ratelimit.Balances, error) {
	if err := terms.CheckCharge(1, total); err != nil {
		return ratelimit.Balances{}, err
	}
	keys, args := operands(terms.Sandbox(job), s.idle, 0, total)
	answer, err := s.run(ctx, s.scripts.charge, keys, args)
	if err != nil {
		return ratelimit.Balances{}, err
	}
	return balances(job, answer)
}

// balances decodes the answer of a script that draws or charges.
func balances(job ratelimit.Job, answer []any) (ratelimit.Balances, error) {
	if len(answer) == 3 {
		return ratelimit.Balances{}, verdict(job, answer)
	}
	var n [4]int64
	ok := len(answer) == len(n)
	for i := 0; ok && i < len(n); i++ {
		n[i], ok = answer[i].(int64)
	}
	if !ok {
		return ratelimit.Balances{}, unexpected(answer)
	}
	return ratelimit.Balances{Session: terms.Balance(n[0], n[1]), Tenant: terms.Balance(n[2], n[3])}, nil
}
