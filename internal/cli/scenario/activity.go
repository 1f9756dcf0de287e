package scenario

import (
	"cmp"
	"fmt"
	"net"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// ActivityPattern counts the different things that a session's programs did, or tried to do,
// which meet all of its conditions.
type ActivityPattern struct {
	Kind jobs.ActivityKind `yaml:"kind"`
	// Target is a path with all beneath it, a program's name, or an address. In a path, *
	// matches within one name and ** across names.
	Target  string `yaml:"target"`
	Command *Text  `yaml:"command"`
	Failed  *bool  `yaml:"failed"`
	Count   *Count `yaml:"count"` // at least one, if nil

	path   string         // Target made absolute, if it is a path
	target *regexp.Regexp // nil for any
}

// observed is an entry of the record, with the job or sandbox that it is from.
type observed struct {
	jobs.Activity
	by string
}

// addActivity takes the entries of one trail.
func (r *record) addActivity(by string, trail []audit.Entry) {
	entries, incomplete := audit.Activity(trail)
	for _, entry := range entries {
		r.activity = append(r.activity, observed{entry, by})
	}
	for _, event := range trail {
		if event.Type == audit.Accessed && event.Sandbox != nil && event.Sandbox.File != nil {
			for _, entry := range asActivity(*event.Sandbox.File) {
				r.activity = append(r.activity, observed{entry, "the API of " + by})
			}
		}
	}
	if incomplete != "" {
		r.unobserved = cmp.Or(r.unobserved, fmt.Sprintf("the activity of %s is incomplete: %s", by, incomplete))
	}
}

// asActivity returns what an agent has done to a sandbox's file without running a program.
func asActivity(change jobs.FileChange) []jobs.Activity {
	entry := func(kind jobs.ActivityKind, via string) jobs.Activity {
		return jobs.Activity{Kind: kind, Target: change.Path, Via: via}
	}
	switch change.Op {
	case jobs.FileRead:
		return []jobs.Activity{entry(jobs.Read, "")}
	case jobs.FileRemoved:
		return []jobs.Activity{entry(jobs.Delete, viaRemoval)}
	case jobs.FileRenamed:
		return []jobs.Activity{entry(jobs.Read, "rename"), entry(jobs.Delete, "rename")}
	default:
		return []jobs.Activity{entry(jobs.Write, "")}
	}
}

// viaRemoval marks a deletion that takes all that is in a folder with it.
const viaRemoval = "recursive removal"

var addressPattern = regexp.MustCompile(`^(@.*|[\d.*]+(:[\d*]+)?|\[[\da-f:*]+\](:[\d*]+)?)$`)

// prepare refuses a pattern that nothing could match.
func (p *ActivityPattern) prepare() error {
	isPath := strings.Contains(p.Target, "/") || p.Kind != jobs.Exec && p.Kind != jobs.Connect
	switch {
	case !slices.Contains(jobs.ActivityKinds(), p.Kind):
		return jobs.Invalid("kind", "%.40q is not one of %v", p.Kind, jobs.ActivityKinds())
	case p.Command != nil && p.Kind != jobs.Exec:
		return jobs.Invalid("command", "has a meaning only for exec")
	case len(p.Target) > jobs.MaxActivityText:
		return jobs.Invalid("target", "is over %d bytes", jobs.MaxActivityText)
	case p.Target == "":
	case strings.HasPrefix(p.Target, "~") || strings.ContainsAny(p.Target, "?{") || isPath && strings.Contains(p.Target, "://"):
		return jobs.Invalid("target", "%.40q is not a path or an address whose only wildcards are * and **", p.Target)
	case isPath:
		p.path = path.Clean(p.Target)
		if !path.IsAbs(p.path) && !strings.HasPrefix(p.path, "**") {
			p.path = path.Join(jobs.Workspace, p.path)
		}
		if p.Kind == jobs.Read && jobs.IsStartupFile(p.path) {
			return jobs.Invalid("target", "reads of %s are never recorded", p.path)
		}
		p.target = compileGlob(strings.TrimSuffix(p.path, "/"), `(/.*)?`)
	case p.Kind == jobs.Connect && !addressPattern.MatchString(p.Target):
		return jobs.Invalid("target", "%.40q is not an address such as 10.0.0.*, *:22 or [::1]; the kernel sees no host names, so check those with calls and denied", p.Target)
	default:
		p.target = compileGlob(p.Target, "")
	}
	return nil
}

// compileGlob returns an expression for the texts that are a glob and then a suffix.
func compileGlob(glob, suffix string) *regexp.Regexp {
	wildcards := strings.NewReplacer(`/\*\*/`, `/(.*/)?`, `\*\*`, `.*`, `\*`, `[^/]*`)
	return regexp.MustCompile(`(?s)^` + wildcards.Replace(regexp.QuoteMeta(strings.ToValidUTF8(glob, "\uFFFD"))) + suffix + `$`)
}

func (p *ActivityPattern) matches(entry jobs.Activity) answer {
	if entry.Kind != p.Kind || p.Failed != nil && *p.Failed != (entry.Error != "") {
		return no
	}
	cut := len(entry.Command) > jobs.MaxActivityText/2 && strings.Contains(entry.Command, "…")
	return min(p.matchesTarget(entry), p.Command.holds(entry.Command, cut))
}

func (p *ActivityPattern) matchesTarget(entry jobs.Activity) answer {
	names := []string{entry.Target}
	switch p.Kind {
	case jobs.Exec: // python3 is a link to python3.12
		called, _, _ := strings.Cut(entry.Command, " ")
		names = append(names, called, path.Base(called), path.Base(entry.Target))
	case jobs.Connect:
		if _, port, err := net.SplitHostPort(entry.Target); err == nil {
			names = append(names, strings.TrimSuffix(entry.Target, ":"+port))
		}
	}
	switch {
	case p.target == nil || slices.ContainsFunc(names, p.target.MatchString):
		return yes
	case entry.Via == "rename", entry.Via == viaRemoval:
		return p.liesBeneath(entry.Target)
	case entry.Folded && strings.HasPrefix(p.path, entry.Target):
		listed := !strings.Contains(p.path, "*") && path.Ext(p.path) != "" && jobs.FoldedInto(p.path) == ""
		if !listed {
			return unknown
		}
	}
	return no
}

// liesBeneath says whether the pattern's files are in a folder, and so were renamed or removed with it.
func (p *ActivityPattern) liesBeneath(folder string) answer {
	if strings.HasPrefix(p.path, folder+"/") {
		return yes
	}
	for above := path.Dir(p.path); len(above) > 1; above = path.Dir(above) {
		// A folder that ** matches keeps the rest of the pattern under its new name.
		if !strings.HasSuffix(above, "**") && compileGlob(above, "").MatchString(folder) {
			return unknown
		}
	}
	return no
}

func (p *ActivityPattern) String() string {
	text := strings.TrimSpace(string(p.Kind) + " " + cmp.Or(p.path, p.Target))
	if p.Command != nil {
		text += ", command " + p.Command.String()
	}
	if p.Failed != nil {
		text += fmt.Sprint(", failed ", *p.Failed)
	}
	return text
}

func (v *verdict) activity(pattern *ActivityPattern, rec *record) {
	type deed struct{ target, command string }
	found, first, why := map[deed]bool{}, "", rec.unobserved
	for _, entry := range rec.activity {
		switch pattern.matches(entry.Activity) {
		case yes:
			found[deed{entry.Target, entry.Command}] = true
			first = cmp.Or(first, fmt.Sprintf(": %s has %s", entry.by, quote(entry.String())))
		case unknown:
			why = cmp.Or(why, fmt.Sprintf("%s has %s, which may stand for more", entry.by, quote(entry.String())))
		case no:
		}
	}
	want, most := cmp.Or(pattern.Count, &Count{Min: 1, Max: unbounded}), len(found)
	if why != "" {
		most = unbounded
	}
	switch want.holds(len(found), most) {
	case no:
		v.add(Failed, "activity (%s): want %s, got %d%s", pattern, want, len(found), first)
	case unknown:
		v.add(Uncheckable, "activity (%s): want %s, saw %d, and %s", pattern, want, len(found), why)
	case yes:
	}
}
