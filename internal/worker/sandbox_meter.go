package worker

import (
	"context"
	"sync"
	"time"

	"github.com/mayfly-fleet/mayfly/ratelimit"
)

// minCharge is the least CPU time that is worth a call of the quota store between steps.
const minCharge = 20 * time.Millisecond

// meter follows the CPU time of a whole sandbox. Its session is charged that, and nothing for
// each step, so that background processes count and nothing counts twice.
type meter struct {
	mu        sync.Mutex
	base      time.Duration // what starting it took
	at        time.Time     // when the present measurement began
	used      time.Duration // by then
	milliCPUs int64         // in the one before
	charged   time.Duration
	spent     *ratelimit.DeniedError // the budget that has run out, if one has
}

// measure brings the sandbox's part of the node and its session's charge up to date. The
// charge is exact only if that is asked for. If it fails, the next makes up for it.
func (b *liveSandbox) measure(ctx context.Context, exact bool) (computing bool, spent *ratelimit.DeniedError) {
	h, m := b.host, &b.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	usage, now := b.live.Usage(), time.Now()
	used := max(0, usage.CPU-m.base)
	if elapsed := now.Sub(m.at); elapsed >= measureOver {
		m.milliCPUs, m.used, m.at = int64((used-m.used)*core/elapsed), used, now
		if m.milliCPUs < core/10 { // as for a job
			m.milliCPUs = 0
		}
	}
	h.mu.Lock()
	if b.life.Err() == nil {
		b.hold(resources{m.milliCPUs, usage.MemoryBytes >> 20})
	}
	account := b.run.Meter(b.sessionQuota, b.tenantQuota)
	h.mu.Unlock()

	if used-m.charged >= minCharge || m.spent != nil || exact && used > m.charged {
		ctx, cancel := context.WithTimeout(ctx, quotaTimeout)
		defer cancel()
		if balances, err := h.cfg.Quotas.Charge(ctx, account, used); err == nil {
			m.charged, m.spent = used, spentBudget(account, balances)
		}
	}
	return m.milliCPUs > 0, m.spent
}

// charge brings the session's charge exactly up to date.
func (b *liveSandbox) charge(ctx context.Context) { _, _ = b.measure(ctx, true) }

// holdIfSpent keeps the sandbox frozen for as long as it is over quota, whether or not it can be paused.
func (b *liveSandbox) holdIfSpent(spent bool) {
	b.host.mu.Lock()
	was := b.spent
	b.spent = spent
	b.host.mu.Unlock()
	switch {
	case spent && !was:
		b.freeze(false)
	case was && !spent:
		b.changing.Lock()
		defer b.changing.Unlock()
		b.thaw()
	}
}

func spentBudget(account ratelimit.Job, balances ratelimit.Balances) *ratelimit.DeniedError {
	switch session, tenant := account.SessionQuota.CPUMS, account.TenantQuota.CPUMS; {
	case session > 0 && balances.Session.Left <= 0:
		return &ratelimit.DeniedError{Scope: ratelimit.OfSession, Budget: ratelimit.CPUMS, Limit: session}
	case tenant > 0 && balances.Tenant.Left <= 0:
		return &ratelimit.DeniedError{Scope: ratelimit.OfTenant, Budget: ratelimit.CPUMS, Limit: tenant}
	default:
		return nil
	}
}

// hold replaces what the sandbox takes of the node's capacity. The host's lock is held.
func (b *liveSandbox) hold(now resources) {
	if now != b.held {
		b.host.capacity.keep(resources{now.milliCPUs - b.held.milliCPUs, now.memoryMB - b.held.memoryMB})
		b.held = now
	}
}

// keep adds to what live sandboxes hold, which they do without asking.
func (c *capacity) keep(more resources) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept.milliCPUs += more.milliCPUs
	c.kept.memoryMB += more.memoryMB
	c.schedule()
}

// pressure reports whether live sandboxes hold memory without which the next job could never
// start, and whether the node has less than they and the running jobs have been given.
func (c *capacity) pressure() (crowded, overdrawn bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next, inUseMB := c.usual, c.kept.memoryMB
	if len(c.waiting) > 0 {
		next = c.waiting[0].need
	}
	for _, s := range c.running {
		inUseMB += s.inUseMB
	}
	overdrawn = c.kept.memoryMB > 0 && inUseMB > c.total.memoryMB
	return overdrawn || c.kept.memoryMB > 0 && c.kept.memoryMB+next.memoryMB > c.total.memoryMB, overdrawn
}
