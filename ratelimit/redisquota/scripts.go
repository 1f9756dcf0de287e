package redisquota

import (
	"crypto/sha1"
	"embed"
	"encoding/binary"
	"fmt"
	"net/url"
	"time"

	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/ratelimit/internal/terms"
)

// keyPrefix starts every key. Its number is the version of the stored format.
const keyPrefix = "mayfly:quota:1:"

// redisClock defines now by the server's clock, so that nodes need not agree on the time.
const redisClock = `local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)`

//go:embed lua
var luaFiles embed.FS

type script struct{ source, sha string }

type scripts struct{ admit, refund, acquire, renew, begin, draw, settle, charge, session, count, keep script }

// newScripts assembles the scripts around clock, which is Lua that defines now.
func newScripts(clock string) scripts {
	head := fmt.Sprintf("%s\nlocal WINDOW, UNFINISHED, SETTLED, BUSY, COUNTED, AMPLE = %d, %d, %d, %d, %d, %d\n", clock,
		terms.Window.Milliseconds(), terms.Unfinished.Milliseconds(),
		terms.Settled.Milliseconds(), terms.Busy.Milliseconds(), terms.Counted.Milliseconds(), terms.Ample.Milliseconds())
	join := func(names ...string) script {
		source := []byte(head)
		for _, name := range names {
			text, err := luaFiles.ReadFile("lua/" + name + ".lua")
			if err != nil {
				panic(err) // the files are compiled in
			}
			source = append(source, text...)
		}
		return script{string(source), fmt.Sprintf("%x", sha1.Sum(source))}
	}
	return scripts{
		admit: join("prelude", "admit"), refund: join("prelude", "refund"), session: join("prelude", "session"),
		acquire: join("prelude", "lease", "acquire"), renew: join("prelude", "renew"),
		begin: join("prelude", "lease", "draws", "begin"), draw: join("prelude", "draws", "draw"), settle: join("prelude", "draws", "settle"),
		charge: join("prelude", "draws", "charge"), count: join("tallies", "count"), keep: join("tallies", "keep"),
	}
}

// tenantPrefix makes the tenant the keys' hash tag. Names are escaped, so they hold no
// brace or colon and no two can meet in one key.
func tenantPrefix(tenant string) string {
	return keyPrefix + "{tenant=" + url.QueryEscape(tenant) + "}:"
}

// operands returns the keys and arguments that lua/prelude.lua describes.
func operands(job ratelimit.Job, idle time.Duration, attempt int, amount time.Duration) (keys, args []any) {
	tenant := tenantPrefix(job.Tenant)
	session := url.QueryEscape(job.Session)
	member := session + ":" + url.QueryEscape(job.ID)
	quotas := appendQuota(appendQuota(make([]byte, 0, 2*quotaSize), job.SessionQuota), job.TenantQuota)
	keys = []any{
		tenant + "ledger:" + session, tenant + "ledger",
		tenant + "leases:" + session, tenant + "leases",
		tenant + "job:" + member,
		tenant + "draws:" + session, tenant + "draws", tenant + "draw:" + member,
	}
	return keys, []any{idle.Milliseconds(), quotas, member, attempt, amount.Milliseconds()}
}

const quotaSize = 4 * 8

func appendQuota(b []byte, q ratelimit.Quota) []byte {
	for _, limit := range [...]int64{q.Jobs, q.JobsPerMinute, q.CPUMS, q.Concurrent} {
		b = binary.BigEndian.AppendUint64(b, uint64(limit))
	}
	return b
}

// verdict turns a script's answer into nil or a refusal.
func verdict(job ratelimit.Job, answer []any) error {
	if len(answer) == 0 {
		return nil
	}
	if len(answer) == 3 {
		scope, ok1 := answer[0].(string)
		budget, ok2 := answer[1].(string)
		wait, ok3 := answer[2].(int64)
		if ok1 && ok2 && ok3 {
			return terms.Deny(job, ratelimit.Scope(scope), ratelimit.Budget(budget), time.Duration(wait)*time.Millisecond)
		}
	}
	return unexpected(answer)
}

// standing decodes the answer of lua/session.lua.
func standing(answer []any) (ratelimit.Session, error) {
	var n [8]int64
	if len(answer) != 1+len(n) {
		return ratelimit.Session{}, unexpected(answer)
	}
	quota, ok := answer[0].(string)
	for i := 0; ok && i < len(n); i++ {
		n[i], ok = answer[1+i].(int64)
	}
	if !ok || len(quota) != quotaSize {
		return ratelimit.Session{}, unexpected(answer)
	}
	limit := func(i int) int64 { return int64(binary.BigEndian.Uint64([]byte(quota[8*i:]))) }
	return ratelimit.Session{
		Quota:      ratelimit.Quota{Jobs: limit(0), JobsPerMinute: limit(1), CPUMS: limit(2), Concurrent: limit(3)},
		Used:       ratelimit.Usage{Jobs: n[0], JobsPerMinute: n[1], CPUMS: n[2], Concurrent: n[3]},
		TenantUsed: ratelimit.Usage{Jobs: n[4], JobsPerMinute: n[5], CPUMS: n[6], Concurrent: n[7]},
	}, nil
}

func unexpected(answer []any) error {
	return fmt.Errorf("a quota script gave the unexpected answer %v", answer)
}
