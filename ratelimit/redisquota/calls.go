package redisquota

import (
	"context"
	"net/url"

	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/ratelimit/internal/terms"
)

// Count implements [ratelimit.Store].
func (s *Store) Count(ctx context.Context, call ratelimit.Call) (nth int64, err error) {
	if err := terms.CheckCall(call); err != nil {
		return 0, err
	}
	keys := []any{tallyKey(call.Tenant, call.Session, "call", call.ID)}
	args := []any{s.idle.Milliseconds()}
	for _, counter := range call.Counters {
		keys, args = append(keys, tallyKey(call.Tenant, call.Session, "counter", counter.Name)), append(args, counter.Limit)
	}
	answer, err := s.run(ctx, s.scripts.count, keys, args)
	if err != nil {
		return 0, err
	}
	if len(answer) == 1 {
		switch n, _ := answer[0].(int64); {
		case n > 0:
			return n, nil
		case n < 0 && -n <= int64(len(call.Counters)):
			return 0, &ratelimit.CapError{Counter: call.Counters[-n-1]}
		}
	}
	return 0, unexpected(answer)
}

// Keep implements [ratelimit.Store].
func (s *Store) Keep(ctx context.Context, tenant, session string, counters []string) error {
	keys := make([]any, len(counters))
	for i, name := range counters {
		keys[i] = tallyKey(tenant, session, "counter", name)
	}
	_, err := s.run(ctx, s.scripts.keep, keys, []any{s.idle.Milliseconds()})
	return err
}

func tallyKey(tenant, session, kind, name string) string {
	return tenantPrefix(tenant) + kind + ":" + url.QueryEscape(session) + ":" + url.QueryEscape(name)
}
