package audit

import (
	"crypto/sha256"
	"fmt"
	"time"
)

// Link names a job of a session by its submission. Each submission has links to earlier ones,
// which makes one chain of all the session's trails. Jobs that are submitted at the same time
// cannot name each other, so the chain forks there, and the next submission names both ends.
type Link struct {
	Job  string    `json:"job"`
	Hash string    `json:"sha256" doc:"Of the job's submitted event."`
	Time time.Time `json:"time" doc:"Of that event, which tells whether the retention has dropped it."`
}

// Link returns the link to a submission.
func (e *Entry) Link() Link { return Link{Job: e.Job, Hash: e.Seal.Hash(), Time: e.Time} }

// Chain finds the jobs that are missing from one session. It keeps about 100 bytes for each
// job, if they are added in about the order of their submission. The zero value is empty.
type Chain struct {
	// present has, by the hash of each job's id, that of its submission. That is zero if
	// the submission is gone or in doubt, of which the job's own trail tells.
	present map[sum]sum
	open    []claim
}

type sum = [sha256.Size]byte

// claim is a link whose job has not been seen as it names it.
type claim struct {
	Link
	by string // who says so
}

func keyOf(text string) sum { return sha256.Sum256([]byte(text)) }

// Add takes in a trail in which [Verify] has found nothing wrong.
func (c *Chain) Add(trail []Entry) {
	first := &trail[0]
	c.Excuse(first.Job)
	if first.Type == Submitted {
		c.present[keyOf(first.Job)] = keyOf(first.Seal.Hash())
		c.Expect(fmt.Sprintf("job %q", first.Job), first.Follows)
	}
}

// Excuse notes a job that is not missing, although its trail cannot be believed or read.
func (c *Chain) Excuse(job string) {
	if c.present == nil {
		c.present = map[sum]sum{}
	}
	c.present[keyOf(job)] = sum{}
}

// Expect notes that somebody names these jobs as the session's.
func (c *Chain) Expect(by string, links []Link) {
	for _, link := range links {
		if c.present[keyOf(link.Job)] != keyOf(link.Hash) {
			c.open = append(c.open, claim{link, by})
		}
	}
}

// Findings names each job that is missing or was replaced, once all have been added. Those that
// were submitted before prunedBefore may be missing, and their ids may have been used again.
func (c *Chain) Findings(prunedBefore time.Time) (findings []Finding) {
	named := map[string]bool{}
	for _, claim := range c.open {
		hash, present := c.present[keyOf(claim.Job)]
		holds := present && (hash == sum{} || hash == keyOf(claim.Hash))
		if holds || claim.Time.Before(prunedBefore) || named[claim.Job] {
			continue
		}
		named[claim.Job] = true
		kind, what := Removed, "the whole job is missing"
		if present {
			kind, what = Changed, "another job has taken its place"
		}
		detail := fmt.Sprintf("%s: %s names it, as submitted at %s", what, claim.by, claim.Time.UTC().Format(time.RFC3339Nano))
		findings = append(findings, Finding{Job: claim.Job, Kind: kind, Detail: detail})
	}
	return findings
}
