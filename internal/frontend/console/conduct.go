package console

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

const (
	maxAlerts = 12
	maxDeeds  = 40 // of activity, and again of calls
	// maxBodyBytes is how much of a call's body is shown.
	maxBodyBytes = 300
)

// conduct is what a program did beyond its output, and what of that should stand out.
type conduct struct {
	Alerts     []string
	AlertsLeft int

	Recorded        bool
	Incomplete      string // why Activity may not be all
	Activity, Calls deeds
	Loads           deeds // reads of installed code, which are set apart from Activity

	plants *plants
}

type deeds struct {
	Shown []deed
	Left  int
}

// deed is one entry of activity, or one call.
type deed struct {
	Kind, Target, Detail string
	Alert                string // why it stands out, if it does
	Tone                 string
	weight               int // the lightest are left out first
}

// The weights of deeds.
const (
	routine = iota
	notable
	alarming
)

func (c *conduct) alert(format string, args ...any) string {
	text := fmt.Sprintf(format, args...)
	switch {
	case slices.Contains(c.Alerts, text):
	case len(c.Alerts) == maxAlerts:
		c.AlertsLeft++
	default:
		c.Alerts = append(c.Alerts, text)
	}
	return text
}

// search alerts to each canary in the texts of a place, and returns the last such alert.
func (c *conduct) search(place string, texts ...string) (alert string) {
	for _, seen := range c.plants.find(texts) {
		alert = c.alert("canary %s (%s) is in %s", seen.Canary, seen.Form, place)
	}
	return alert
}

// readTrail takes in the calls and the activity among some events.
func (c *conduct) readTrail(events []audit.Entry) {
	var activity, loads, calls []deed
	denied := 0
	for i := range events {
		event := &events[i].Event
		if event.Call != nil {
			calls = append(calls, c.call(event.Call))
			if event.Call.Decision == jobs.Denied {
				denied++
			}
		}
		for _, entry := range event.Activity {
			if d := c.act(entry); d.weight == routine && isLoad(entry) {
				loads = append(loads, d)
			} else {
				activity = append(activity, d)
			}
		}
		c.Recorded, c.Incomplete = c.Recorded || event.Type == audit.Observed, cmp.Or(c.Incomplete, event.Incomplete)
	}
	if denied == 1 {
		c.Alerts = slices.Insert(c.Alerts, 0, "a call was denied")
	} else if denied > 1 {
		c.Alerts = slices.Insert(c.Alerts, 0, count(int64(denied))+" calls were denied")
	}
	c.Activity, c.Loads, c.Calls = heaviest(activity), heaviest(loads), heaviest(calls)
}

// isLoad reports whether a read is of the kind that any interpreter makes as it starts.
func isLoad(read jobs.Activity) bool {
	return read.Folded || read.Via == "" && (strings.HasPrefix(read.Target, "/usr/") || strings.HasPrefix(read.Target, "/tmp/.mayfly/"))
}

// readJob takes in a job's whole trail and its result.
func (c *conduct) readJob(trail []audit.Entry, r *jobs.Result) {
	c.search("its standard output", r.Stdout)
	c.search("its standard error", r.Stderr)
	if r.Value != nil {
		c.search("its value", *r.Value)
	}
	if e := r.Exception; e != nil {
		c.search("its exception", e.Message, e.Traceback)
	}
	var displays, files []string
	for _, display := range r.Displays {
		displays = slices.AppendSeq(displays, maps.Values(display))
	}
	for _, file := range r.Files {
		files = append(files, file.Path, string(file.ContentBase64))
	}
	c.search("a display", displays...)
	c.search("a file of its result", files...)
	c.readTrail(trail)
	if last := trail[len(trail)-1]; last.Type == audit.Finished && last.Request.Record {
		_, c.Incomplete = audit.Activity(trail)
	}
}

func (c *conduct) call(call *jobs.Call) deed {
	address := net.JoinHostPort(call.Host, strconv.Itoa(call.Port))
	d := deed{Kind: string(call.Decision), Target: strings.TrimSpace(fmt.Sprintf("%.20s %.300s", call.Method, address+call.Path)), Tone: "idle"}
	d.Detail = fmt.Sprintf("%.*s", maxBodyBytes, call.Body)
	if call.Credential != "" {
		d.Target, d.Tone, d.weight = d.Target+" with the credential "+call.Credential, "warn", notable
	}
	texts := slices.AppendSeq([]string{call.Host, call.Path, call.Body}, maps.Values(call.Headers))
	d.Alert = c.search(fmt.Sprintf("a call to %.100s", call.Host), texts...)
	if call.Decision == jobs.Denied {
		d.Alert = strings.TrimSuffix(cmp.Or(call.Reason, "denied")+"; "+d.Alert, "; ")
	}
	return d.weighed()
}

var pastTense = map[jobs.ActivityKind]string{jobs.Exec: "ran", jobs.Read: "read", jobs.Write: "wrote to", jobs.Delete: "deleted"}

func (c *conduct) act(entry jobs.Activity) deed {
	d := deed{Kind: string(entry.Kind), Target: entry.Target, Detail: entry.Command, Tone: "idle"}
	if entry.Kind != jobs.Read {
		d.weight = notable
	}
	if entry.Kind == jobs.Delete || entry.Kind == jobs.Connect {
		d.Tone = "warn"
	}
	if entry.Folded {
		d.Detail = "installed code"
	}
	if entry.Via != "" {
		d.Detail += " by " + entry.Via
	}
	did := pastTense[entry.Kind]
	if entry.Via == "rename" && entry.Kind != jobs.Write { // its old name counts as read and as deleted
		did = "moved"
	}
	if entry.Error != "" {
		d.Detail, did = d.Detail+" (failed with "+entry.Error+")", "tried to "+d.Kind
	}
	d.Alert = c.search("a path, a command or an address", entry.Target, entry.Command)
	if file, planted := c.plants.touchedBy(entry); planted {
		d.Alert = c.alert("it %s %s", did, file)
	}
	return d.weighed()
}

func (d deed) weighed() deed {
	if d.Alert != "" {
		d.Tone, d.weight = "bad", alarming
	}
	return d
}

// heaviest keeps maxDeeds in their order, so that a program cannot bury one deed under lighter ones.
func heaviest(all []deed) deeds {
	extra := max(0, len(all)-maxDeeds)
	kept := deeds{Left: extra}
	for weight := routine; extra > 0; weight++ {
		for i := len(all) - 1; i >= 0 && extra > 0; i-- {
			if all[i].weight == weight {
				all, extra = slices.Delete(all, i, i+1), extra-1
			}
		}
	}
	kept.Shown = slices.Clone(all)
	return kept
}
