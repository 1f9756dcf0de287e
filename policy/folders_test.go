package policy

import (
	"reflect"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/jobs"
)

func TestAJobCanOnlyTightenItsFolders(t *testing.T) {
	list := func(folders ...string) []string { return append([]string{}, folders...) }
	for name, c := range map[string]struct {
		policy, job, want Folders
		refusal           string
	}{
		"neither says":       {},
		"the policy's":       {policy: Folders{list("/tmp"), true}, want: Folders{list("/tmp"), true}},
		"the policy's none":  {policy: Folders{Writable: list()}, want: Folders{Writable: list()}},
		"the job's":          {job: Folders{list("/workspace"), true}, want: Folders{list("/workspace"), true}},
		"the job's none":     {policy: Folders{Writable: list("/tmp")}, job: Folders{Writable: list()}, want: Folders{Writable: list()}},
		"wider":              {policy: Folders{Writable: list("/tmp")}, job: Folders{Writable: list("/dev/shm")}, refusal: "the policy allows only /tmp"},
		"wider than none":    {policy: Folders{Writable: list()}, job: Folders{Writable: list("/tmp")}, refusal: "the policy allows no folder"},
		"not one of a box's": {job: Folders{Writable: list("/tmp/")}, refusal: "only /workspace, /tmp, /dev/shm"},
		"twice":              {job: Folders{Writable: list("/tmp", "/tmp")}, refusal: "twice"},
	} {
		job, err := Policy{Folders: c.policy}.Apply(jobs.Job{Writable: c.job.Writable, NoExec: c.job.NoExec})
		if got := (Folders{job.Writable, job.NoExec}); c.refusal == "" && (err != nil || !reflect.DeepEqual(got, c.want)) {
			t.Errorf("%s: got %#v, %v; want %#v", name, got, err, c.want)
		}
		if c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
	}
	if err := (Policy{Folders: Folders{Writable: list("/etc")}}).Validate(); err == nil {
		t.Error("a policy made /etc writable")
	}
}
