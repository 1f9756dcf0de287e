package audit

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Verify checks the events of one job, in the order in which they are stored, and
// returns what is wrong with them, by event. A sound trail has no findings.
//
// A trail may lack its first events if the job has finished and was submitted
// before prunedBefore. One that lacks its last events is the trail of an
// unfinished job, and is sound.
func Verify(trail []Entry, keys []Key, prunedBefore time.Time) []Finding {
	v := &verifier{keys: keys, chain: map[int]*link{}, damaged: map[int]bool{}}
	links := make([]*link, len(trail))
	for i, entry := range trail {
		links[i] = open(entry)
	}
	v.owner = ownerOf(links)
	own := v.sift(links)
	v.build(own)
	v.checkStrays(own)
	v.checkDamaged(links)
	v.checkGaps(prunedBefore)
	v.checkChain(own)
	slices.SortStableFunc(v.findings, func(a, b Finding) int { return cmp.Compare(a.Index, b.Index) })
	return v.findings
}

// link is an entry as it was signed or, if it is not authentic, as it is shown.
type link struct {
	Entry
	hash        string
	authentic   bool // its seal holds, with whatever key
	misreported bool
}

func open(shown Entry) *link {
	seal := shown.Seal
	signed, err := seal.Open()
	if err != nil || len(seal.Key) != ed25519.PublicKeySize || !ed25519.Verify(seal.Key, seal.Signed, seal.Signature) {
		return &link{Entry: shown}
	}
	return &link{Entry: signed, hash: seal.Hash(), authentic: true, misreported: !sameEvent(&shown.Event, &signed.Event)}
}

func sameEvent(a, b *Event) bool {
	options := json.JoinOptions(json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	left, leftErr := json.Marshal(a, options)
	right, rightErr := json.Marshal(b, options)
	return leftErr == nil && rightErr == nil && bytes.Equal(left, right)
}

// owner is the job that an event is about.
type owner struct{ tenant, session, job string }

func (l *link) owner() owner { return owner{l.Tenant, l.Session, l.Job} }

// ownerOf returns the job that most of the authentic events are about.
func ownerOf(links []*link) (most owner) {
	votes := map[owner]int{}
	for i, l := range links {
		if l.authentic {
			votes[l.owner()]++
		}
		if i == 0 || votes[l.owner()] > votes[most] {
			most = l.owner()
		}
	}
	return most
}

// verifier works out which events form the job's chain, so that one act of
// tampering is named for what it is, and not by all that follows from it.
type verifier struct {
	keys     []Key
	owner    owner
	chain    map[int]*link // by index
	final    *link         // the end of the chain, if the job has finished
	damaged  map[int]bool  // indexes whose event is there, but is not authentic
	findings []Finding
}

func (v *verifier) report(index int, kind Kind, format string, args ...any) {
	v.findings = append(v.findings, Finding{v.owner.job, index, kind, fmt.Sprintf(format, args...)})
}

// sift returns the job's own authentic events, once each.
func (v *verifier) sift(links []*link) (own []*link) {
	seen := map[string]bool{}
	for _, l := range links {
		switch {
		case !l.authentic:
		case l.owner() != v.owner:
			v.report(l.Index, Foreign, "it was signed for job %q in session %q of tenant %q", l.Job, l.Session, l.Tenant)
		case seen[l.hash]:
			v.report(l.Index, Duplicated, "it is stored more than once")
		default:
			seen[l.hash], own = true, append(own, l)
			if l.misreported {
				v.report(l.Index, Misreported, "its fields differ from the bytes that were signed")
			}
		}
	}
	return own
}

// build picks one event for each index, up to the first result. Of rivals it
// picks the one that is best tied to the others, and else the first stored.
func (v *verifier) build(own []*link) {
	named, present := map[string]bool{}, map[string]bool{"": true}
	for _, l := range own {
		named[l.Prev], present[l.hash] = true, true
	}
	ties := func(l *link) (n int) {
		if named[l.hash] {
			n += 2
		}
		if present[l.Prev] {
			n++
		}
		return n
	}
	for _, l := range own {
		if rival := v.chain[l.Index]; l.Index >= 0 && (rival == nil || ties(l) > ties(rival)) {
			v.chain[l.Index] = l
		}
	}
	for _, index := range slices.Sorted(maps.Keys(v.chain)) {
		if v.final != nil {
			delete(v.chain, index)
		} else if kind := v.chain[index].Type; kind == Finished || kind == Ended {
			v.final = v.chain[index]
		}
	}
}

// checkStrays names the authentic events that are not in the chain.
func (v *verifier) checkStrays(own []*link) {
	for _, l := range own {
		switch {
		case v.chained(l):
		case v.final != nil && l.Index > v.final.Index:
			v.report(l.Index, AfterFinal, "%q by %q follows the job's result", l.Type, l.Node)
		default:
			v.report(l.Index, Inserted, "%q by %q is no part of the chain", l.Type, l.Node)
		}
	}
}

// checkDamaged names the events whose seals do not hold. Nothing in them can be
// believed, so their neighbours say which events they stand for.
func (v *verifier) checkDamaged(links []*link) {
	index := 0
	if first := slices.IndexFunc(links, v.chained); first >= 0 {
		index = max(links[first].Index-first, 0)
	} else if len(links) > 0 {
		index = max(links[0].Index, 0)
	}
	for _, l := range links {
		switch {
		case v.chained(l):
			index = l.Index + 1
		case l.authentic:
		case v.final != nil && index > v.final.Index:
			v.report(index, AfterFinal, "an event with no valid signature follows the job's result")
		case v.chain[index] != nil:
			v.report(index, Inserted, "an event with no valid signature is stored before it")
		default:
			v.report(index, Changed, "its signature does not match")
			v.damaged[index] = true
			index++
		}
	}
}

func (v *verifier) chained(l *link) bool { return v.chain[l.Index] == l }

// checkGaps names each run of missing events by its first.
func (v *verifier) checkGaps(prunedBefore time.Time) {
	pruned := v.final != nil && v.final.Request != nil && v.final.Request.Time.Before(prunedBefore)
	indexes := slices.AppendSeq(slices.Collect(maps.Keys(v.chain)), maps.Keys(v.damaged))
	slices.Sort(indexes)
	next := 0
	for _, index := range indexes {
		switch {
		case index == next, next == 0 && pruned:
		case index == next+1:
			v.report(next, Removed, "it is missing")
		default:
			v.report(next, Removed, "events %d to %d are missing", next, index-1)
		}
		next = index + 1
	}
}

// checkChain checks the order, the hashes and the signers of the chain.
func (v *verifier) checkChain(own []*link) {
	var stored *link // the one stored before
	for _, l := range own {
		if !v.chained(l) {
			continue
		}
		if stored != nil && l.Index < stored.Index {
			v.report(l.Index, Reordered, "it is stored after event %d", stored.Index)
		}
		stored = l
		if v.disowned(l) && !v.disowned(v.chain[l.Index+1]) {
			v.report(l.Index, Changed, "it is not the event that event %d follows", l.Index+1)
		}
		v.checkSigner(l)
	}
	if first := v.chain[0]; first != nil && first.Sandbox == nil && v.final != nil && !v.disowned(first) && !sameRequest(first.Request, v.final.Request) {
		v.report(v.final.Index, Changed, "it describes another request than the one that was submitted")
	}
}

// disowned reports whether the event after l names another as its predecessor.
func (v *verifier) disowned(l *link) bool {
	next := v.chain[l.Index+1]
	return next != nil && next.Prev != l.hash
}

func sameRequest(a, b *Request) bool {
	return a != nil && b != nil && a.Digest == b.Digest && a.Time.Equal(b.Time)
}
