package history

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// Group is the sum of some jobs.
type Group struct {
	api.Totals
	Seq uint64 // of one of the jobs, whose record says what they have in common
}

func newGroup(seq uint64) *Group { return &Group{api.Totals{Statuses: map[jobs.Status]int{}}, seq} }

func (g *Group) add(job *Job) {
	g.Jobs++
	g.Statuses[job.Status.Value()]++
	g.CPUMS += job.CPUMS
	g.WallMS += int64(job.WallMS)
	if job.Denied {
		g.Denied++
	}
}

// Total adds up the matches.
func (v *View) Total(q Query) api.Totals {
	total := newGroup(0)
	for job := range v.Matches(q) {
		total.add(job)
	}
	return total.Totals
}

// BySession adds up the matches of each session, the most CPU time first.
func (v *View) BySession(q Query) []*Group {
	return groups(v, q, func(job *Job) (string, bool) { return job.Owner.Value().Session, true })
}

// ByLabel is [View.BySession] for each value of a label. It leaves out the jobs that lack the label.
func (v *View) ByLabel(q Query, name string) []*Group {
	wanted := hashLabel(name, "") >> valueBits
	return groups(v, q, func(job *Job) (uint64, bool) {
		i := slices.IndexFunc(job.Labels, func(hash uint64) bool { return hash>>valueBits == wanted })
		if i < 0 {
			return 0, false
		}
		return job.Labels[i], true
	})
}

func groups[K comparable](v *View, q Query, keyOf func(*Job) (K, bool)) []*Group {
	byKey := map[K]*Group{}
	for job := range v.Matches(q) {
		key, has := keyOf(job)
		if !has {
			continue
		}
		if byKey[key] == nil {
			byKey[key] = newGroup(job.Seq)
		}
		byKey[key].add(job)
	}
	return slices.SortedFunc(maps.Values(byKey), func(a, b *Group) int {
		return cmp.Or(cmp.Compare(b.CPUMS, a.CPUMS), cmp.Compare(b.Seq, a.Seq))
	})
}
