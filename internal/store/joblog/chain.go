package joblog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/mayfly-fleet/mayfly/internal/store"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// A submission links to earlier ones of its session: see [audit.Link]. It names only jobs that are
// known to be stored, so it waits for no other submission, and one that fails leaves no gap.
//
// A dispatcher learns of them from its own writes and by following the log. What it cannot read
// again from the checkpoint on, the leader has saved. Going over a limit below leaves a job that no
// other names, and never a false finding.
const (
	maxChains = 32 << 10 // sessions in memory
	maxEnds   = 2048     // of one session
	maxLinks  = 16       // in one submission; the next takes the rest
	saveTime  = 5 * time.Second
)

type sessionKey struct{ tenant, session string }

func (k sessionKey) subject() string {
	return store.ChainPrefix + store.Token(k.tenant) + "." + store.Token(k.session)
}

// end is a submission that no other has been seen to name.
type end struct {
	audit.Link
	taken bool // by a submission of this node's
}

// chain is where one session's chain ends.
type chain struct {
	ends   []end  // the latest last
	seq    uint64 // the log has them all up to here
	loaded bool   // ends has those that were saved
}

func (c *chain) index(link audit.Link) int {
	return slices.IndexFunc(c.ends, func(e end) bool { return e.Hash == link.Hash })
}

func (c *chain) links() []audit.Link {
	links := make([]audit.Link, len(c.ends))
	for i, e := range c.ends {
		links[i] = e.Link
	}
	return links
}

func (c *chain) add(link audit.Link) {
	if c.index(link) >= 0 {
		return
	}
	if len(c.ends) >= maxEnds {
		spare := max(0, slices.IndexFunc(c.ends, func(e end) bool { return e.taken }))
		c.ends = slices.Delete(c.ends, spare, spare+1)
	}
	c.ends = append(c.ends, end{Link: link})
}

// take returns the links of a new submission: the ends that no other of this node's has taken, and
// always the latest, or submissions that overlap would form strands that could be removed whole.
func (c *chain) take() (links []audit.Link) {
	for i := range c.ends {
		if e := &c.ends[i]; i == len(c.ends)-1 || !e.taken && len(links) < maxLinks-1 {
			e.taken = true
			links = append(links, e.Link)
		}
	}
	return links
}

// chains holds those of the sessions that were active lately.
type chains struct {
	mu      sync.Mutex
	recent  *simplelru.LRU[sessionKey, *chain]
	unsaved map[sessionKey]*chain
}

func newChains() *chains {
	cs := &chains{unsaved: map[sessionKey]*chain{}}
	cs.recent, _ = simplelru.NewLRU(maxChains, func(key sessionKey, _ *chain) { delete(cs.unsaved, key) }) // its one error is for a size below 1
	return cs
}

// with calls use with a session's chain, under the lock.
func (cs *chains) with(key sessionKey, use func(*chain)) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c, known := cs.recent.Get(key)
	if !known {
		c = new(chain)
		cs.recent.Add(key, c)
	}
	use(c)
}

// stored makes a submission an end of its chain. If the record comes from following the log, those
// that it names are ends no longer: dropped any sooner, the follower would add them again.
func (cs *chains) stored(record *Record, followed bool) {
	key, link := sessionKey{record.Tenant, record.Session}, record.Link()
	cs.with(key, func(c *chain) {
		for _, named := range record.Follows {
			if i := c.index(named); i >= 0 && followed {
				c.ends = slices.Delete(c.ends, i, i+1)
			}
		}
		c.add(link)
		c.seq, cs.unsaved[key] = max(c.seq, record.Seq), c
	})
}

// release leaves the links of a submission that may not be stored to another.
func (cs *chains) release(key sessionKey, links []audit.Link) {
	cs.with(key, func(c *chain) {
		for _, link := range links {
			if i := c.index(link); i >= 0 {
				c.ends[i].taken = false
			}
		}
	})
}

func (cs *chains) forget() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.recent.Purge()
}

// readChain returns what read makes of a session's chain, once that has the ends that were saved.
func (l *Log) readChain(ctx context.Context, key sessionKey, read func(*chain) []audit.Link) (links []audit.Link, _ error) {
	loaded := false
	l.chains.with(key, func(c *chain) {
		loaded = c.loaded
		if loaded {
			links = read(c)
		}
	})
	if loaded {
		return links, nil
	}
	var saved []audit.Link
	_, err := l.conn.Stream(store.ChainStream).Get(ctx, key.subject(), &saved)
	if err != nil && !errors.Is(err, store.ErrNotFound) && !store.IsDamaged(err) {
		return nil, err
	}
	l.chains.with(key, func(c *chain) {
		for _, link := range slices.Backward(saved) {
			if !c.loaded && c.index(link) < 0 && len(c.ends) < maxEnds {
				c.ends = slices.Insert(c.ends, 0, end{Link: link})
			}
		}
		c.loaded, links = true, read(c)
	})
	return links, nil
}

// Latest returns the ends of a session's chain, which are the jobs that no other may name yet.
func (l *Log) Latest(ctx context.Context, tenant, session string) ([]audit.Link, error) {
	return l.readChain(ctx, sessionKey{tenant, session}, (*chain).links)
}

// saveChains stores the ends that have changed, for saveTime at most. The next call does the rest.
func (l *Log) saveChains(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, saveTime)
	defer cancel()
	cs := l.chains
	cs.mu.Lock()
	unsaved := maps.Clone(cs.unsaved)
	cs.mu.Unlock()
	for key, c := range unsaved {
		cs.mu.Lock()
		links, seq := c.links(), c.seq
		cs.mu.Unlock()
		if err := l.stream.Sync(ctx, seq); err != nil { // they must not outlast the jobs that they name
			return err
		}
		if _, err := l.conn.Stream(store.ChainStream).Put(ctx, key.subject(), links); err != nil {
			return err
		}
		cs.mu.Lock()
		if c.seq == seq {
			delete(cs.unsaved, key)
		}
		cs.mu.Unlock()
	}
	return nil
}
