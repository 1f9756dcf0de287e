//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
)

// chargeSlack is how far below its limit a version 1 group's peak can be when
// an allocation of several pages runs into it.
const chargeSlack = 1 << 20

// Memory is what has happened to a group's memory.
type Memory struct {
	// Peak is the most bytes in use at once, with caches and the kernel's own.
	// It is zero on version 2 before Linux 5.19.
	Peak int64
	// Kills counts the processes that the OOM killer has taken, one at a time.
	Kills int64
	// OwnLimit says that there were kills, and that the group's own limit had run
	// out, not just the node's or an ancestor's. Version 1 keeps no such record:
	// there it says that the group has been at its limit.
	OwnLimit bool
}

// SetMemory changes the memory limit. If the group holds more than that and
// cannot give it back, version 1 fails with EBUSY and version 2 kills.
func (g *Group) SetMemory(bytes int64) error {
	if bytes <= 0 {
		return fmt.Errorf("a memory limit of %d bytes is not positive", bytes)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	b := g.tree.serving[limitMemory]
	if err := g.limitMemory(bytes); err != nil || b == nil || g.tree.v2 {
		return err
	}
	// An earlier peak must not pass for having reached the new limit.
	peak, err := b.number(g.name+"/memory.max_usage_in_bytes", "")
	if err != nil || peak < bytes-chargeSlack {
		return err
	}
	g.earlierPeak = max(g.earlierPeak, peak)
	return g.set(b, "memory.max_usage_in_bytes", 0)
}

func (g *Group) limitMemory(bytes int64) error {
	b := g.tree.serving[limitMemory]
	if b == nil || bytes == 0 {
		return nil
	}
	if g.tree.v2 {
		return g.set(b, "memory.max", bytes) // the tree forbids swap
	}
	files := []string{"memory.limit_in_bytes"}
	if g.tree.memsw {
		files = append(files, "memory.memsw.limit_in_bytes")
	}
	if g.limit > 0 && bytes > g.limit { // the second may never be below the first
		slices.Reverse(files)
	}
	for _, file := range files {
		if err := g.set(b, file, bytes); err != nil {
			return err
		}
	}
	g.limit = bytes
	return nil
}

// Memory returns the zero value if there is no memory controller.
func (g *Group) Memory() (Memory, error) {
	switch b := g.tree.serving[limitMemory]; {
	case b == nil:
		return Memory{}, nil
	case g.tree.v2:
		return g.memoryV2(b)
	default:
		return g.memoryV1(b)
	}
}

// Anonymous returns the bytes that the group's processes hold in no file, or zero if there is
// no memory controller.
func (g *Group) Anonymous() (int64, error) {
	switch b := g.tree.serving[limitMemory]; {
	case b == nil:
		return 0, nil
	case g.tree.v2:
		return b.number(g.name+"/memory.stat", "anon")
	default:
		return b.number(g.name+"/memory.stat", "rss")
	}
}

// Held returns the bytes that the group has in use, less those of files that the host can drop
// from its cache. It is zero if there is no memory controller.
func (g *Group) Held() (int64, error) {
	b, total := g.tree.serving[limitMemory], "/memory.usage_in_bytes"
	if b == nil {
		return 0, nil
	}
	if g.tree.v2 {
		total = "/memory.current"
	}
	used, err := b.number(g.name+total, "")
	stat, statErr := b.read(g.name + "/memory.stat")
	active, _ := parseNumber(stat, "active_file")
	inactive, _ := parseNumber(stat, "inactive_file")
	return max(0, used-active-inactive), errors.Join(err, statErr)
}

func (g *Group) memoryV1(b *branch) (Memory, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	kills, err := b.number(g.name+"/memory.oom_control", "oom_kill")
	if err != nil {
		return Memory{}, err
	}
	peak, err := b.number(g.name+"/memory.max_usage_in_bytes", "")
	if err != nil {
		return Memory{}, err
	}
	own := kills > 0 && g.limit > 0 && peak >= g.limit-chargeSlack
	return Memory{Peak: max(peak, g.earlierPeak), Kills: kills, OwnLimit: own}, nil
}

func (g *Group) memoryV2(b *branch) (Memory, error) {
	events, err := b.read(g.name + "/memory.events")
	if err != nil {
		return Memory{}, err
	}
	peak, err := b.number(g.name+"/memory.peak", "")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Memory{}, err
	}
	kills, _ := parseNumber(events, "oom_kill")
	ooms, _ := parseNumber(events, "oom") // counted in the group whose limit ran out
	return Memory{Peak: peak, Kills: kills, OwnLimit: kills > 0 && ooms > 0}, nil
}
