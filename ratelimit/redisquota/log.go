package redisquota

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/redis/go-redis/v9"
)

// go-redis has one logger for the process, which writes plain lines to stderr, in
// among the JSON. What it reports also reaches the caller as an error.
func init() { redis.SetLogger(debugLog{}) }

type debugLog struct{}

func (debugLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, "redis client", "detail", fmt.Sprintf(format, args...))
}
