package audit

import (
	"strings"
	"testing"
	"time"
)

func TestARecordSaysWhenItMayLackSomething(t *testing.T) {
	events := map[string]Event{
		"asked":       {Type: Submitted, Request: &Request{Record: true}},
		"unasked":     {Type: Submitted, Request: &Request{}},
		"created":     {Type: Created, Sandbox: &SandboxEvent{Spec: &SandboxSpec{Record: true}}},
		"pruned":      {Type: Observed, Index: 2, Observation: Observation{Closes: true}},
		"closed":      {Type: Observed, Observation: Observation{Closes: true}},
		"full":        {Type: Observed, Observation: Observation{Incomplete: "it is full"}},
		"saved":       {Type: Paused, Sandbox: &SandboxEvent{Standing: &Standing{SnapshotTime: time.Unix(1, 0)}}},
		"handed_back": {Type: Interrupted},
	}
	for words, want := range map[string]string{
		"asked finished":                                         "",
		"asked started observed closed finished":                 "",
		"asked started handed_back started closed finished":      "",
		"created resumed paused resumed closed paused ended":     "",
		"unasked started finished":                               "not recorded",
		"asked started finished":                                 "not closed",
		"asked started observed faulted started closed":          "not closed",
		"asked started observed handed_back started closed":      "not closed",
		"asked started full closed finished":                     "it is full",
		"created resumed saved ended":                            "not closed",
		"pruned finished":                                        "missing",
		"created resumed closed observed ended":                  "not closed",
		"created resumed closed lost rolled_back resumed closed": "lost",
	} {
		var trail []Entry
		for word := range strings.FieldsSeq(words) {
			event, special := events[word]
			if !special {
				event.Type = Type(word)
			}
			trail = append(trail, Entry{Event: event})
		}
		if _, got := Activity(trail); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: incomplete because %q, want %q", words, got, want)
		}
	}
}
