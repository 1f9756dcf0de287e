package worker

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/store/joblog"
	"github.com/mayfly-fleet/mayfly/internal/wait"
	"github.com/mayfly-fleet/mayfly/ratelimit"
)

// An attempt reserves the CPU time that it would use in some time ahead, and draws
// again when it has used half. That time is short when little is left, so that the
// attempts that share a budget hear of each other in time, and long when much is, so as
// to spare the store.
const minAhead, maxAhead = 250 * time.Millisecond, 4 * time.Second

// budget holds one attempt to the CPU budgets of its session and its tenant, which other
// attempts draw on too. If the store cannot be reached, its latest answer holds.
type budget struct {
	store   ratelimit.Store
	job     ratelimit.Job
	attempt int
	ttl     time.Duration
	due     chan struct{} // it is time to draw

	mu       sync.Mutex
	used     time.Duration
	cores    float64 // that the program is using
	ahead    time.Duration
	reserved time.Duration
	redrawAt time.Duration         // in terms of used
	most     time.Duration         // that used may reach
	tightest ratelimit.DeniedError // names the budget that sets most
}

// newBudget returns nil for a job that has no CPU budget, or whose live sandbox is held to it.
func newBudget(store ratelimit.Store, job *joblog.Job, ttl time.Duration) *budget {
	quota := job.Quota()
	if quota.SessionQuota.CPUMS == 0 && quota.TenantQuota.CPUMS == 0 || job.Request.Step != nil {
		return nil
	}
	return &budget{
		store: store, job: quota, attempt: job.Last.Index, ttl: ttl, due: make(chan struct{}, 1),
		cores: job.Request.Largest().CPUs, ahead: minAhead,
	}
}

// begin takes the attempt's lease and its first reservation, in one call of the store.
func (b *budget) begin(ctx context.Context) error {
	draw := b.nextDraw()
	balances, err := b.store.Begin(ctx, b.job, b.attempt, draw.Reserved, b.ttl)
	if err == nil {
		b.update(draw, balances)
	}
	return err
}

// draw tells the store what the attempt has used, and learns what is left. If that
// fails, the next report or tick tries again.
func (b *budget) draw(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, quotaTimeout)
	defer cancel()
	draw := b.nextDraw()
	if balances, err := b.store.Draw(ctx, b.job, b.attempt, draw, b.ttl); err == nil {
		b.update(draw, balances)
	}
}

func (b *budget) nextDraw() ratelimit.Draw {
	b.mu.Lock()
	defer b.mu.Unlock()
	return ratelimit.Draw{Used: b.used, Reserved: time.Duration(b.cores * float64(b.ahead))}
}

// update takes in the store's answer to a draw.
func (b *budget) update(draw ratelimit.Draw, balances ratelimit.Balances) {
	b.mu.Lock()
	defer b.mu.Unlock()
	cover, first := math.Inf(1), true // how many times over the reservations can be met
	consider := func(scope ratelimit.Scope, limit int64, balance ratelimit.Balance) {
		if limit == 0 {
			return
		}
		cover = min(cover, float64(balance.Left)/float64(balance.Reserved+time.Millisecond))
		if most := draw.Used.Truncate(time.Millisecond) + balance.Left; first || most < b.most {
			b.most, b.tightest, first = most, ratelimit.DeniedError{Scope: scope, Budget: ratelimit.CPUMS, Limit: limit}, false
		}
	}
	consider(ratelimit.OfSession, b.job.SessionQuota.CPUMS, balances.Session)
	consider(ratelimit.OfTenant, b.job.TenantQuota.CPUMS, balances.Tenant)

	b.reserved, b.redrawAt = draw.Reserved, draw.Used+max(draw.Reserved/2, minAhead/10)
	if cover < 2 {
		b.redrawAt = draw.Used + time.Millisecond
	}
	// Together the attempts reserve about a quarter of what is left.
	b.ahead = max(minAhead, min(maxAhead, time.Duration(float64(b.ahead)*min(2, cover/4))))
}

// keep draws whenever that is due, and before the latest draw lapses, until ctx ends.
func (b *budget) keep(ctx context.Context) { wait.EveryOr(ctx, b.ttl/4, b.due, b.draw) }

// observe takes in the attempt's CPU time so far, and how many cores it is using.
func (b *budget) observe(used time.Duration, cores float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used, b.cores = used, cores
	if asleep := cores == 0 && b.reserved > 0; asleep || b.used >= b.redrawAt {
		wait.Notify(b.due)
	}
}

func (b *budget) left() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.most - b.used
}

// whyStopped returns the reason of a job that has used all that it had left.
func (b *budget) whyStopped() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tightest.Error() + ", so the job was stopped before its end"
}
