package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// The limits of a saved trail. A server writes far less.
const (
	maxEventBytes = 1 << 20
	maxTrailBytes = 64 << 20 // of one job
)

// savedTrail is a file that `mayfly audit --json` wrote, and the jobs in it to verify.
type savedTrail struct {
	path         string
	job, session string // any, if empty
	prunedBefore time.Time
}

// extent is where one event is in the file.
type extent struct{ offset, size int64 }

// verify reads the file twice, because jobs' events are interleaved: once to find
// them, and then a job at a time.
func (s savedTrail) verify(ctx context.Context, keys []audit.Key, sum *verifyReport) error {
	if info, err := os.Stat(s.path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("--trail %s must be a regular file, since it is read twice", s.path)
	}
	file, err := os.Open(s.path)
	if err != nil {
		return fmt.Errorf("--trail: %w", err)
	}
	defer file.Close()
	trails, err := s.locate(ctx, file)
	if err != nil {
		return fmt.Errorf("%s: %w", s.path, err)
	}
	sessions := savedSessions{}
	for _, extents := range trails {
		trail, err := readEvents(file, extents)
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return fmt.Errorf("%s: %w", s.path, err)
		}
		findings := audit.Verify(trail, keys, s.prunedBefore)
		sessions.add(trail, len(findings) == 0)
		if err := sum.Trail(trail, findings); err != nil {
			return err
		}
	}
	if s.job != "" || len(trails) == 1 && s.session == "" { // one job's trail does not claim to be its session's
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(sessions)) {
		if err := sum.Session(sessions[name].Findings(s.prunedBefore)); err != nil {
			return err
		}
	}
	return nil
}

// savedSessions has the chain of each session in a file.
type savedSessions map[string]*audit.Chain

func (s savedSessions) add(trail []audit.Entry, sound bool) {
	name := fmt.Sprintf("%q%q", trail[0].Tenant, trail[0].Session)
	if s[name] == nil {
		s[name] = new(audit.Chain)
	}
	if sound {
		s[name].Add(trail)
	} else {
		s[name].Excuse(trail[0].Job)
	}
}

// locate returns where each chosen job's events are, in order of first appearance.
func (s savedTrail) locate(ctx context.Context, file io.Reader) (trails [][]extent, err error) {
	places, lines := map[fingerprint]int{}, bufio.NewReaderSize(file, maxEventBytes)
	var offset int64
	for number := 1; !errors.Is(err, io.EOF); number++ {
		var line []byte
		line, err = lines.ReadSlice('\n')
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			return nil, fmt.Errorf("line %d is over %d MiB", number, maxEventBytes>>20)
		case ctx.Err() != nil, err != nil && !errors.Is(err, io.EOF):
			return nil, cmp.Or(ctx.Err(), err)
		}
		at := extent{offset, int64(len(line))}
		offset += at.size
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		entry, err := decodeEvent(line)
		if err != nil {
			return nil, fmt.Errorf("line %d is not an event as --json prints it: %w", number, err)
		}
		if s.job != "" && entry.Job != s.job || s.session != "" && entry.Session != s.session {
			continue
		}
		job := fingerprintOf(&entry.Event)
		place, seen := places[job]
		if !seen {
			place = len(trails)
			places[job] = place
			trails = append(trails, nil)
		}
		trails[place] = append(trails[place], at)
	}
	if len(trails) == 0 {
		return nil, errors.New("it holds no event to verify")
	}
	return trails, nil
}

func readEvents(file io.ReaderAt, extents []extent) ([]audit.Entry, error) {
	var trail []audit.Entry
	var size int64
	for _, at := range extents {
		size += at.size
		if size > maxTrailBytes {
			return nil, fmt.Errorf("the trail of job %s is over %d MiB", trail[0].Job, maxTrailBytes>>20)
		}
		line := make([]byte, at.size)
		if _, err := file.ReadAt(line, at.offset); err != nil {
			return nil, err
		}
		entry, err := decodeEvent(line)
		if err != nil {
			return nil, err
		}
		trail = append(trail, entry)
	}
	return trail, nil
}

// decodeEvent refuses a member that it does not know, which a reader of the file
// would see and no signature would cover.
func decodeEvent(line []byte) (entry audit.Entry, err error) {
	err = json.Unmarshal(line, &entry, json.RejectUnknownMembers(true))
	return entry, err
}
