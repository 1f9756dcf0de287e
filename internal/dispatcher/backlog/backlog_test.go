package backlog

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unique"

	"github.com/mayfly-fleet/mayfly/internal/store/membership"
	"github.com/mayfly-fleet/mayfly/jobs"
)

var python = membership.Need{Isolation: jobs.Container, Language: "python", CPUs: 1, MemoryMB: 256}

func lane(name string, isolation jobs.Isolation, slots int64) Lane {
	offer := membership.Capabilities{Isolation: isolation, Languages: []string{"python"}, CPUs: 2, MemoryMB: 256 * slots}
	return Lane{Name: name, Capabilities: offer, Workers: 1, Slots: slots}
}

type fixture struct {
	*Backlog
	origin uint64
}

func newFixture(lanes ...Lane) *fixture {
	f := &fixture{Backlog: New(nil)}
	f.SetLanes(lanes)
	return f
}

func (f *fixture) submit(n int, group Group) {
	if group.Need == (membership.Need{}) {
		group.Need = python
	}
	for range n {
		f.origin++
		f.Add(&Job{Origin: f.origin, Group: unique.Make(group), Room: 10})
	}
}

// order finishes up to n jobs one by one, and returns their sessions.
func (f *fixture) order(n int) string {
	var sessions strings.Builder
	for range n {
		job := f.Next()
		if job == nil {
			break
		}
		sessions.WriteString(job.Group.Value().Session)
		f.Remove(job)
	}
	return sessions.String()
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSessionsTakeTurns(t *testing.T) {
	f := newFixture(lane("x", jobs.Container, 1))
	f.submit(10_000, Group{Session: "a"})
	expect(t, f.order(3), "aaa")
	f.submit(2, Group{Session: "b"})
	expect(t, f.order(6), "babaaa")
}

func TestAStreamOfNewcomersStarvesNobody(t *testing.T) {
	f := newFixture(lane("x", jobs.Container, 1))
	f.submit(100, Group{Session: "a"})
	order := []string{f.order(1)}
	for _, newcomer := range "uvwxyz" {
		f.submit(1, Group{Session: string(newcomer)})
		order = append(order, f.order(1))
	}
	expect(t, strings.Join(order, ""), "auavwax")
}

func TestInventingSessionsGainsNothing(t *testing.T) {
	f := newFixture(lane("x", jobs.Container, 1))
	for _, session := range "abcdef" {
		f.submit(5, Group{Tenant: "many", Session: string(session)})
	}
	f.submit(5, Group{Tenant: "one", Session: "-"})
	expect(t, f.order(8), "a-b-c-d-")
}

func TestInteractiveGoesFirstAndBatchStillGoes(t *testing.T) {
	f := newFixture(lane("x", jobs.Container, 1))
	f.submit(100, Group{Session: "b", Priority: jobs.Batch})
	f.submit(10, Group{Session: "i", Priority: jobs.Interactive})
	expect(t, f.order(15), "iiiibiiiibiibbb")
}

func TestACapHoldsUpOnlyItsOwner(t *testing.T) {
	for name, capped := range map[string]Group{
		"session": {Tenant: "t", Session: "c", SessionCap: 2},
		"tenant":  {Tenant: "u", Session: "c", TenantCap: 2},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(lane("x", jobs.Container, 8))
			f.submit(100, capped)
			first, _ := f.Next(), f.Next()
			f.submit(3, Group{Tenant: "t", Session: "o"})
			expect(t, f.order(9), "ooo")
			f.Remove(first)
			expect(t, f.order(1), "c")
		})
	}
}

func TestLanesStayShort(t *testing.T) {
	f := newFixture(lane("x", jobs.Container, 2))
	f.submit(10, Group{Session: "a"})
	first, second := f.Next(), f.Next()
	if second == nil || f.Next() != nil {
		t.Fatal("want exactly one unclaimed job for each slot")
	}
	f.Place(first, first.Lane, "worker")
	if f.Next() == nil || f.Next() != nil {
		t.Fatal("want a claim to make room for exactly one more")
	}
}

func TestALaneHoldsOneRoundOfLargeJobs(t *testing.T) {
	large := python
	large.MemoryMB = 1024
	f := newFixture(lane("x", jobs.Container, 16))
	f.submit(16, Group{Session: "a", Need: large})
	released := 0
	for f.Next() != nil {
		released++
	}
	if released != 4 {
		t.Errorf("%d were released, and 4 fit the memory", released)
	}
}

func TestAJobThatWaitsAtAWorkerHoldsUpOnlyItsLike(t *testing.T) {
	large := python
	large.CPUs = 2
	waiting := membership.Waiting{Jobs: []membership.Size{large.Size()}, Passing: membership.Size{CPUs: 1, MemoryMB: 512}}
	blocked := func() Lane {
		l := lane("x", jobs.Container, 2)
		l.Workers, l.Slots = 0, 0
		l.Join(2, waiting)
		return l
	}
	f := newFixture(lane("x", jobs.Container, 2))
	released := func() (sessions string) {
		for job := f.Next(); job != nil; job = f.Next() {
			sessions += job.Group.Value().Session
		}
		return sessions
	}
	f.submit(10, Group{Session: "L", Need: large})
	expect(t, released(), "L")
	f.submit(1, Group{Session: "a"})
	expect(t, released(), "")
	f.SetLanes([]Lane{blocked()})
	expect(t, released(), "a")
	f.Remove(f.Get(f.origin))
	expect(t, released(), "")

	withAnother := blocked()
	withAnother.Join(2, membership.Waiting{})
	f.SetLanes([]Lane{withAnother})
	expect(t, released(), "L")
}

func TestJobsGoOnlyWhereTheyCanRun(t *testing.T) {
	strong, vm := python, python
	strong.Isolation, vm.Isolation = jobs.GVisor, jobs.VM
	f := newFixture(lane("gvisor", jobs.GVisor, 2), lane("runc", jobs.Container, 1))
	f.submit(1, Group{Session: "a", Need: vm})
	f.submit(1, Group{Session: "a", Need: strong})
	f.submit(2, Group{Session: "a"})
	var got []string
	for job := f.Next(); job != nil; job = f.Next() {
		got = append(got, fmt.Sprint(job.Group.Value().Need.Isolation, ">", job.Lane))
	}
	expect(t, strings.Join(got, " "), "gvisor>gvisor container>runc container>gvisor")
}

func TestAJobLeavesADeadLaneOnlyForABetterOne(t *testing.T) {
	f := newFixture(lane("old", jobs.Container, 1))
	f.submit(2, Group{Session: "a"})
	job := f.Next()
	if f.SetLanes(nil); f.Stranded(job) {
		t.Error("stranded with nowhere to go")
	}
	if f.SetLanes([]Lane{lane("new", jobs.GVisor, 1)}); !f.Stranded(job) {
		t.Fatal("not stranded")
	}
	if f.Requeue(job); f.Next() != job || job.Lane != "new" {
		t.Error("the job lost its place at the front")
	}
}

// Whatever happens in whatever order, no cap is passed, every job goes in the
// end, and nothing is left behind.
func TestRandomHistories(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := newFixture(lane("x", jobs.Container, 3), lane("y", jobs.GVisor, 2))
		for range 2000 {
			job := f.Get(1 + random.Uint64N(f.origin+1))
			switch step := random.IntN(6); {
			case step == 0:
				f.submit(1, Group{
					Tenant: fmt.Sprint(random.IntN(3)), Session: fmt.Sprint(random.IntN(3)), SessionCap: 2, TenantCap: 3,
					Priority: []jobs.Priority{jobs.Interactive, jobs.Batch}[random.IntN(2)],
				})
			case step == 1:
				f.Next()
			case job == nil:
			case step == 2:
				f.Remove(job)
			case step == 3:
				f.Requeue(job)
			case job.Lane != "":
				f.Place(job, job.Lane, []string{"", "worker"}[step-4])
			}
			for who, active := range f.active {
				if active > 3 || who.session != "" && active > 2 {
					t.Fatalf("seed %d: %v has %d jobs out", seed, who, active)
				}
			}
		}
		for job := range f.Out() {
			f.Remove(job)
		}
		f.order(2000)
		if left := f.Len() + len(f.out) + len(f.loads) + len(f.active) + len(f.waiting.branches) + int(f.Room()); left != 0 {
			t.Fatalf("seed %d: left behind: %+v", seed, f.Backlog)
		}
	}
}
