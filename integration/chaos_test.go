package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
)

// TestChaos keeps a fleet under load while its parts fail, and then holds it to
// the promise. The seed fixes the jobs and the order of the faults, and not their
// timing.
func TestChaos(t *testing.T) {
	least := int64(tier.Size(t, 50, 1000))
	c := newChaos(t, chaosSeed(t), "--languages=python", "--warm=2")
	ctx, abort := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer abort()
	for range chaosCallers {
		callers.Go(func() { c.call(ctx) })
	}
	c.round(!tier.All())
	for c.finished.Load() < least && !t.Failed() {
		if tier.All() {
			c.round(false)
		}
		c.progress()
	}
	c.enough.Store(true)
	callers.Wait()

	c.checkLog()
	c.checkTrails()
	c.checkQuotas()
	c.checkNothingIsLeft()
}

func chaosSeed(t *testing.T) uint64 {
	seed := uint64(rand.Uint32())
	if text := os.Getenv("MAYFLY_TEST_SEED"); text != "" {
		seed = must.Get(strconv.ParseUint(text, 10, 64))
	}
	t.Logf("seed %d; repeat it with `make chaos SEED=%[1]d`", seed)
	return seed
}

// chaos is three workers, two dispatchers, three NATS servers and Redis, with the
// load that they are under. Only the test's goroutine inflicts faults.
type chaos struct {
	*fleet
	seed    uint64
	dice    *rand.Rand
	began   time.Time
	cluster map[string]*testenv.Service
	js      jetstream.JetStream

	workers     [3]*node
	workerFlags []string
	links       [3]*testenv.Proxy // each worker's way to NATS
	dispatchers [2]atomic.Pointer[node]
	leader      int        // the dispatcher that has run longest
	everyone    []*process // the dead too
	faults      int

	issued, finished atomic.Int64
	enough           atomic.Bool
	mu               sync.Mutex // guards accepted while there are callers
	accepted         []*chaosJob
}

func newChaos(t *testing.T, seed uint64, workerFlags ...string) *chaos {
	c := &chaos{fleet: &fleet{t: t, redis: testenv.Redis(t)}, seed: seed, dice: rand.New(rand.NewPCG(seed, 0)), cluster: testenv.NATSCluster(t, 3)}
	c.workerFlags = workerFlags
	var addrs []string
	for _, server := range c.cluster {
		addrs = append(addrs, server.Addr)
	}
	servers := strings.Join(addrs, ",")
	c.configure(servers, chaosPolicies)
	for i := range c.dispatchers {
		c.startDispatcher(i)
	}
	for i := range c.workers {
		c.links[i] = testenv.NewProxy(t, "tcp", addrs...)
		c.startWorker(i)
	}
	conn := must.Get(nats.Connect(servers, nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond)))
	t.Cleanup(conn.Close)
	c.js, c.began = must.Get(jetstream.New(conn, jetstream.WithDefaultTimeout(2*time.Second))), time.Now()
	return c
}

func (c *chaos) startDispatcher(i int) {
	n := c.dispatcher("--replicas=3", "--claim-ttl=3s")
	c.dispatchers[i].Store(n)
	c.everyone = append(c.everyone, n.process)
}

func (c *chaos) startWorker(i int) {
	c.workers[i] = c.worker(append([]string{"--nats=" + c.links[i].Addr, "--slots=2"}, c.workerFlags...)...)
	c.everyone = append(c.everyone, c.workers[i].process)
}

// front returns a dispatcher that is up, between faults.
func (c *chaos) front() *node { return c.dispatchers[c.leader].Load() }

// progress waits until a few more jobs have finished.
func (c *chaos) progress() {
	c.t.Helper()
	goal := c.finished.Load() + 3
	must.Eventually(c.t, "the fleet finishes more jobs", func() bool { return c.finished.Load() >= goal })
}

func (c *chaos) note(format string, args ...any) {
	c.t.Helper()
	c.faults++
	c.t.Logf("%4.0fs %5d jobs: %s", time.Since(c.began).Seconds(), c.finished.Load(), fmt.Sprintf(format, args...))
}

// insist asks NATS until it answers.
func insist[T any](t *testing.T, what string, ask func() (T, error)) (answer T) {
	t.Helper()
	must.Eventually(t, "NATS tells "+what, func() bool {
		var err error
		answer, err = ask()
		return err == nil
	})
	return answer
}
