package backlog

import (
	"cmp"
	"unique"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// turns holds the waiting jobs as a tree in which siblings take turns:
//
//	priority → tenant → session → group → jobs, oldest first
//
// A branch exists only while a job waits under it.
type turns struct {
	interactive, batch node
	branches           map[place]*node
	steps              int // the jobs that are for live sandboxes
}

// place identifies a branch by its parent and by either a name or a group.
type place struct {
	parent *node
	name   string
	group  unique.Handle[Group]
}

// node is a branch or a job. Its children form a ring, and first is the one
// whose turn it is.
type node struct {
	place
	first, prev, next *node
	served            *node // the child that had the latest turn, if it is still there
	job               *Job
}

// add puts job behind the others of its group, or ahead of them.
func (t *turns) add(job *Job, ahead bool) {
	group := job.Group.Value()
	if group.Sandbox != "" {
		t.steps++
	}
	root := &t.interactive
	if group.Priority == jobs.Batch {
		root = &t.batch
	}
	tenant := t.branch(place{parent: root, name: group.Tenant})
	session := t.branch(place{parent: tenant, name: group.Session})
	job.turn = &node{place: place{parent: t.branch(place{parent: session, group: job.Group})}, job: job}
	job.turn.link()
	if ahead {
		job.turn.parent.first = job.turn
	}
}

func (t *turns) branch(at place) *node {
	branch := t.branches[at]
	if branch == nil {
		branch = &node{place: at}
		t.branches[at] = branch
		branch.link()
	}
	return branch
}

// remove takes job out, and with it every branch that it leaves empty.
func (t *turns) remove(job *Job) {
	for n := job.turn; n.parent != nil && n.first == nil; n = n.parent {
		n.unlink()
		delete(t.branches, n.place)
	}
	job.turn = nil
	if job.Group.Value().Sandbox != "" {
		t.steps--
	}
}

// link puts n behind its siblings, but for the one that has just had its turn.
func (n *node) link() {
	parent := n.parent
	if parent.first == nil {
		parent.first, n.prev, n.next = n, n, n
		return
	}
	behind := cmp.Or(parent.served, parent.first)
	n.prev, n.next = behind.prev, behind
	n.prev.next, behind.prev = n, n
	if parent.first == parent.served {
		parent.first = n
	}
}

func (n *node) unlink() {
	n.prev.next, n.next.prev = n.next, n.prev
	if n.parent.served == n {
		n.parent.served = nil
	}
	switch {
	case n.next == n:
		n.parent.first = nil
	case n.parent.first == n:
		n.parent.first = n.next
	}
}

// pick offers n's children to choose in turn, and sends the first that yields a
// job to the back. Those that were passed over keep their place.
func (n *node) pick(choose func(child *node) *Job) *Job {
	for child := n.first; child != nil; {
		if job := choose(child); job != nil {
			child.unlink()
			n.served = nil
			child.link()
			n.served = child
			return job
		}
		child = child.next
		if child == n.first {
			break
		}
	}
	return nil
}
